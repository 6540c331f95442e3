"""Strategies for one product that goes straight from global memory to registers."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any

from facemass.codegen import wgmma
from facemass.codegen.mma_shapes import COLUMNS, QUARTET, ROWS, SLOTS
from facemass.device import WARP
from facemass.errors import NotApplicable, RecipeError
from facemass.graph.loops import element_loop_of
from facemass.graph.single import SingleProduct
from facemass.schedule.multipliers import Baked
from facemass.schedule.streaming import symmetry_of
from facemass.search.rating import STAGGERED, rated
from facemass.search.subject import Candidate, Subject
from facemass.search.tiled import fold_choices

_FEWEST_STREAMED = 3000  # entries. A smaller matrix fits in registers, where staging is faster.
_MOST_PADDING, _MOST_WINDOW_PADDING, _MOST_PARTS = 1.22, 1.1, 14
_PREFETCHES = ((1, 256, False), (2, 512, False), (2, 256, True))  # with the reach, and `stash`
_WORTH_PREFETCHING = 40  # candidates
_FEWEST_WALKED_NODES, _MOST_UNROTATED_WORDS = 20, 8000
_MOST_PRIVATE_LITERALS, _MOST_STRIDED_COLUMNS = 8192, 12


def streaming(subject: Subject) -> Iterator[Candidate]:
    """Warps that feed tensor cores, with the matrix in local memory."""
    written, single = subject.product_on_tensor_cores(), subject.forms.moved
    if single.stack.matrix.size < _FEWEST_STREAMED or single.columns < COLUMNS:
        raise NotApplicable("the matrix is small")
    fixed: dict[str, int] = {"groups_per_unit": 1, "wide": not subject.by_rows} | STAGGERED
    fixed |= {} if single is written else {"rewrite": True}

    def candidate(parameters: dict[str, Any]) -> Candidate:
        shape = [parameters[key] for key in ("nodes", "elements", "threads")]
        options = {key: x for key, x in list(parameters.items())[3:] if x or key == "load_ahead"}
        return Candidate(parameters, [["stream", shape, fixed | options]])

    plain = (x | {"prefetch": 0, "reach": 0, "stash": False} for x in _streams(subject, single))
    found = sorted(rated(subject, map(candidate, plain)), key=lambda x: -x.prediction)
    yield from found
    for best, (lead, reach, stash) in product(found[:_WORTH_PREFETCHING], _PREFETCHES):
        if not stash or len(single.factor_loads) > 2:
            parameters = {**best.parameters, "prefetch": lead, "reach": reach, "stash": stash}
            yield from rated(subject, [candidate(parameters)])


def _streams(subject: Subject, single: SingleProduct) -> Iterator[dict[str, Any]]:
    runs, _, column_runs, _ = single.blocks.shape
    forms = [(False, single.nodes, single.columns)]
    if symmetry := symmetry_of(single):
        pairs = QUARTET * -(-len(symmetry.pairs) // QUARTET)
        forms.append((True, pairs, 2 * pairs))
    kinds = [(False, False), *[(True, False)] * (subject.words == 1)]
    kinds += [(False, True)] * (subject.words == 1 and subject.device.has_warpgroups)
    for (fold, rows, columns), (compact, warpgroups) in product(forms, kinds):
        fragments = -(-columns // COLUMNS)
        # In layout F, a wider window makes no run of memory longer.
        depths = [1] if subject.by_rows else (1, 2, 4)
        depths = [n for n in depths if -(-fragments // n) * n <= _MOST_WINDOW_PADDING * fragments]
        room = subject.device.local_memory // (
            runs * column_runs * COLUMNS * fragments * (4 if compact else 8)
        )
        for nodes in range(8, min(room, rows + 7) + 1, 8) if not (fold and warpgroups) else ():
            # More parts than it needs would only read the operands more often.
            fewest = -(-rows // (room // nodes * nodes))
            for parts in range(fewest, min(fewest + 1, _MOST_PARTS) + 1):
                bands = -(-rows // (nodes * parts))
                if (
                    not (parts - 1) * bands * nodes
                    < rows
                    <= parts * bands * nodes
                    <= _MOST_PADDING * rows
                ):
                    continue
                orders = [(0, COLUMNS * n, ahead) for n in depths for ahead in (False, True)]
                orders += [(hold, 0, False) for hold in {1, bands}]
                spreads = {False, single.is_separable}
                for (hold, window, ahead), width, warps, spread in product(
                    orders, (1, 2), (8, 12, 16), spreads
                ):
                    teams = bands // (hold or 1) * (single.components if spread else 1)
                    if warps % (teams * (wgmma.WARPS if warpgroups else 1)) == 0:
                        is_turned = subject.by_rows or warpgroups or hold or nodes % ROWS
                        shape = {"nodes": nodes, "elements": width * (ROWS if is_turned else SLOTS)}
                        shape |= {"threads": WARP * warps, "parts": parts, "spread": spread}
                        shape |= {"window": window, "hold": hold, "load_ahead": ahead}
                        yield shape | {"fold": fold, "compact": compact, "warpgroups": warpgroups}


def walking(subject: Subject) -> Iterator[Candidate]:
    """A work-item for each element in layout F, which walks along the long side of the matrix."""
    single = subject.known_product()
    rows, columns = single.stack.matrix.shape
    if not subject.by_rows or single.nodes < _FEWEST_WALKED_NODES:
        raise NotApplicable(f"it is for layout F, from {_FEWEST_WALKED_NODES} nodes")
    if single.nodes != single.columns or rows == columns:
        raise NotApplicable("it is for several square matrices, such as derivatives")
    fold = fold_choices(subject, single)[-1]
    operations = Baked(fold=fold).factored(single.stack, subject.problem.dtype).operations()
    is_long = subject.words * operations > _MOST_UNROTATED_WORDS
    # A sum over components leaves no registers for the rotation.
    routes = [
        (1, False),
        (2, False),
        (3, False),
        *[(3, True)] * (is_long and not single.by_component.summed),
    ]
    for nodes, threads, (parts, rotate), align in product(
        (4, 8, 12), (64, 128, 256), routes, (False, True)
    ):
        options = {"fold": fold, "parts": parts, "rotate": rotate, "align": align}
        with suppress(RecipeError):
            parameters = {"nodes": nodes, "threads": threads} | options
            yield from rated(
                subject, [Candidate(parameters, [["walk", [nodes, threads], options]])]
            )


def baked(subject: Subject) -> Iterator[Candidate]:
    """An element for each work-item, the matrix entries as literals, and no local memory."""
    single, (element, _) = subject.known_product(), element_loop_of(subject.forms.kernel)
    if not subject.by_rows and single.stack.matrix.shape[1] > _MOST_STRIDED_COLUMNS:
        raise NotApplicable("in layout C, neighbouring work-items would read far apart")
    for fold, threads in product(fold_choices(subject, single), (64, 128, 256, 512)):
        literals = single.components * single.stack.nonzeros / (4 if fold else 1)
        if literals <= _MOST_PRIVATE_LITERALS and threads <= subject.device.max_group_size:
            split = ["split_iname", [element, threads], {"outer_tag": "g.0", "inner_tag": "l.0"}]
            steps = [["bake_matrix", {"fold": True} if fold else {}], split]
            yield from rated(subject, [Candidate({"threads": threads, "fold": fold}, steps)])
