"""`stage`: a work-group moves tiles of elements in and out through local memory.

Global memory is then read and written in long contiguous runs, whatever the multiplication does.
"""

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from facemass.transform.contraction import find_contraction
from facemass.transform.statements import LANE, Statements
from facemass.transform.tile_traffic import TileTraffic
from facemass.transform.tiles import declare_tiles, multiply_plainly

GROUPS = p.Variable("ngroups")


def stage(
    program: lp.TranslationUnit,
    elements: int,
    threads: int,
    groups_per_unit: int | None = None,
    align: bool = False,
) -> lp.TranslationUnit:
    """Gives each work-group of `threads` work-items a tile of `elements` elements.

    With `groups_per_unit`, only so many groups start on each compute unit, and each loops over
    tiles, loading the next into registers while it multiplies the current one.

    With `align` (layout F), each row of the result is written in whole memory sectors. Rows start
    anywhere, so each is cut at its own place, and tiles overlap by a sector.
    """
    kernel = program.default_entrypoint
    contraction = find_contraction(kernel)
    code = Statements(kernel)
    tiles = TileTraffic(code, contraction, elements, threads, align)
    staging = declare_tiles(code, contraction, elements, threads, tiles.by_rows, groups_per_unit)

    if groups_per_unit:
        code.arguments.append(lp.ValueArg(GROUPS.name, np.int32, is_input=True))
        groups = code.loop("group", GROUPS.name, "g.0")
    else:
        groups = code.loop("group", str(tiles.fields * tiles.padded_count), "g.0", step=tiles.step)

    with groups as group, code.loop(LANE.name, threads, "l.0"):
        tile = tiles.locate(group)
        tiles.fetch_operands(tile)
        tiles.fetch_factors(tile)
        if groups_per_unit:
            turns = code.let("nturns", (tiles.total() - group + GROUPS - 1) // GROUPS)
            with code.loop("turn", turns.name) as turn:
                tile, upcoming = (tiles.locate(group + GROUPS * (turn + n), turn) for n in (0, 1))
                tiles.fill(tile)
                tiles.fetch_operands(upcoming)
                code.barrier()
                multiply_plainly(code, staging)
                code.barrier()
                tiles.drain(tile)
                tiles.fetch_factors(upcoming)
        else:
            tiles.fill(tile)
            code.barrier()
            multiply_plainly(code, staging)
            code.barrier()
            tiles.drain(tile)
    return program.with_kernel(code.build(code.take()).tagged(staging))
