"""A work-item for each element in layout F, which walks along the long side of a baked matrix."""

from collections.abc import Iterator
from itertools import product as combinations

from facemass.errors import NotApplicable
from facemass.graph.outline import ProductSizes
from facemass.strategies.baking import MOST_TO_FOLD, Baking, bakings
from facemass.strategies.candidate import Candidate, Subject
from facemass.strategies.unit import registers_of_a_thread
from facemass.strategies.walking_cost import Walk, copy_share
from facemass.transform.emit.arrays import SECTOR_BYTES
from facemass.transform.emit.statements import WARP
from facemass.transform.walking.route import Route

_FEWEST_NODES = 20
_NODES, _THREADS = (4, 8, 12), (64, 128, 256)
_PARTS = ((1, False), (2, False), (3, False), (2, True))  # and whether they go apart
_BASE_REGISTERS, _REGISTER_SLACK, _SPILLING = 20, 1.15, 1.06


def candidates(subject: Subject) -> Iterator[Candidate]:
    return (candidate for candidate, _ in choices(subject))


def choices(subject: Subject) -> Iterator[tuple[Candidate, Walk]]:
    product = subject.product_on("gpu")
    subject.nonzeros(MOST_TO_FOLD)
    nodes = product.factor_loads.nodes
    if subject.problem.layout != "F" or not product.turn or nodes < _FEWEST_NODES:
        raise NotApplicable(f"it is for sums of terms in layout F, from {_FEWEST_NODES} nodes")
    if nodes != product.operand_loads.nodes or product.rows == product.columns:
        raise NotApplicable("it is for several square matrices, such as derivatives")
    cheapest = sorted(bakings(product.blocks), key=Baking.operations)[:1]
    for form, most in combinations(cheapest, _NODES):
        route = Route.of(product.blocks, form.matrix, most, product.turn.sums_components)
        for threads, (parts, apart), align in combinations(_THREADS, _PARTS, (False, True)):
            if (route.along_rows and parts < len(route.turns)) or (parts == 1 and not align):
                options = {"fold": form.fold, "parts": parts, "apart": apart, "align": align}
                if walk := _walk(subject, product, form, route, threads, parts, apart, align):
                    steps = [["walk", [most, threads], options]]
                    promise = copy_share(walk, subject.unit) / subject.reloading
                    parameters = {"nodes": most, "threads": threads} | options
                    yield Candidate(parameters, steps, promise), walk


def _walk(
    subject: Subject,
    product: ProductSizes,
    form: Baking,
    route: Route,
    threads: int,
    parts: int,
    apart: bool,
    align: bool,
) -> Walk | None:
    """Unless it does not fit."""
    assert product.turn
    words, nodes, adds_up = product.itemsize // 4, route.nodes, product.turn.sums_components
    components = product.slots
    operands, factors = product.turn.operand_arrays, product.factor_loads.arrays // components
    results = product.results // (1 if adds_up else components)
    along, once = (factors, operands) if route.along_rows else (operands, factors)

    held = route.matrix.core.shape[route.along_rows]
    live = words * (held + route.width * (along + route.runs))
    needed, available = (
        _BASE_REGISTERS + round(_REGISTER_SLACK * live),
        registers_of_a_thread(threads),
    )
    waiting = adds_up * route.turns.size / parts + 2 * align * route.width
    local_bytes = round(waiting * results * threads * product.itemsize)
    if needed > _SPILLING * available or local_bytes > subject.device.local_memory:
        return None
    if threads > subject.device.max_group_size:
        return None
    groups = subject.unit.groups(threads, local_bytes, min(needed, available))
    share = components if adds_up else 1  # that one work-item takes
    padding = route.turns.size / nodes
    return Walk(
        words,
        warps=groups * threads // WARP,
        group_warps=threads // WARP,
        useful=1 - align * SECTOR_BYTES / product.itemsize / threads,
        moved_bytes=WARP * subject.field_bytes * share / components / parts,
        stored_bytes=WARP * results * nodes * product.itemsize / parts,
        reread_bytes=WARP * share * once * nodes * product.itemsize * (1 - 1 / parts),
        operations=share * form.operations(parts) / parts,
        loads=share * nodes * (once + along * padding / parts),
        stores=share * results * nodes * padding / parts,
        turns=share * len(route.turns) / parts,
        restarts=share,
        code=form.operations() / (parts if apart else 1),
        register_share=needed / available,
        waits_each_turn=along > 0,
        apart=apart,
        aligned=align,
    )
