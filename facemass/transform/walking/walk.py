"""`walk`: a work-item goes through its element's nodes, a few in each turn.

In layout F a warp's lanes then lie side by side in memory, with no tile between. Registers hold
only the shorter side of the product, and the turns share the code that loads and stores.
"""

from contextlib import nullcontext

import loopy as lp
import numpy as np

from facemass.errors import NotApplicable, OtherMatrix, RecipeError
from facemass.graph.contraction import find_contraction
from facemass.graph.rotation import find_rotations
from facemass.transform.emit.arrays import GlobalMemory
from facemass.transform.emit.literals import to_bake
from facemass.transform.emit.statements import LANE, Statements
from facemass.transform.staging.tile_sweep import TileSweep
from facemass.transform.staging.tiles import COMPONENT
from facemass.transform.tags import Dispatch
from facemass.transform.walking.along_columns import along_columns
from facemass.transform.walking.along_rows import along_rows
from facemass.transform.walking.route import Route
from facemass.transform.walking.walker import Walker


def walk(
    program: lp.TranslationUnit,
    nodes: int,
    threads: int,
    fold: bool = False,
    parts: int = 1,
    rotate: bool = False,
    align: bool = False,
) -> lp.TranslationUnit:
    """A turn takes up to `nodes` nodes, or with `fold` at least an orbit.

    `parts` work-groups share out an element's turns. With `rotate`, three all run the same third
    of the code, each on the element turned another way. `align` is as for `stage`.
    """
    kernel = program.default_entrypoint
    whole, code = find_contraction(kernel), Statements(kernel)
    blocks, share = whole.known_blocks(kernel), whole.in_turn(COMPONENT)
    route = Route.of(blocks, to_bake(blocks, fold), nodes, bool(share.summed))
    if not route.along_rows and (parts > 1 or align):
        raise NotApplicable("parts and align are for a walk along the rows")
    route = route.rotated(_rotations(blocks, parts)) if rotate else route.in_parts(parts)
    arrays = GlobalMemory(code, share)
    sweep = TileSweep(arrays, threads, threads, align=align)

    # Neighbouring groups take the parts and the components of a tile, and find it in the cache.
    components = whole.count(whole.batch)
    spread = 1 if share.summed else components
    with sweep.groups(parts * spread) as group, code.loop(LANE.name, threads, "l.0"):
        part = code.let("part", group % parts)
        walker = Walker(sweep, sweep.locate(code.let("tile", group // (parts * spread))))
        if not share.summed:
            code.let(COMPONENT.name, group // parts % spread)
        with code.loop(COMPONENT.name, components, "unr_hint.1") if share.summed else nullcontext():
            if route.along_rows:
                along_rows(walker, route, part)
            else:
                along_columns(walker, route)
    return program.with_kernel(code.build(code.take()).tagged(Dispatch(sweep.step, None)))


def _rotations(blocks: np.ndarray, parts: int) -> np.ndarray:
    if parts != 3:
        raise RecipeError("rotate needs 3 parts")
    if (rotations := find_rotations(blocks)) is None:
        raise OtherMatrix("rotate needs three matrices like the derivatives of a tetrahedron")
    return rotations
