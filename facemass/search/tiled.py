"""Strategies for one product, as it is written, whose tiles pass through local memory."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import product
from math import ceil, gcd
from typing import Any

from facemass.codegen.vectors import VECTOR_BYTES
from facemass.device import WARP
from facemass.errors import NotApplicable
from facemass.graph.repeats import with_repeats
from facemass.graph.single import SingleProduct
from facemass.schedule.multipliers import Baked
from facemass.schedule.tensor_cores import TensorCores
from facemass.search.rating import counts_of, rated, schedule_for
from facemass.search.subject import Candidate, Subject
from facemass.search.unit import registers_of_a_thread

SINGLE, PERSISTENT, DOUBLE_BUFFERED = range(3)
_ELEMENTS = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512)
_SHORTEST_ALIGNED_BYTES = 256  # In shorter runs, the overlap costs more than whole sectors save.
_FEWEST_TO_FOLD, _WORTH_FOLDING = 200, 0.8  # nonzeros, and the share of the operations left
_FEWEST_TO_REPEAT, _FEWEST_FOLDED_NODES = 800, 35
_RESIDENT_REGISTERS = 80
_TILES_OF_A_GROUP, _MOST_GROUPS = 4, 64
_MOST_CONVEYED_WORDS = 3000  # of literals. Lone warps cannot hide the instruction cache's misses.


def baked_staged(subject: Subject) -> Iterator[Candidate]:
    """The matrix entries as literals."""
    single = subject.known_product()
    for fold in fold_choices(subject, single):
        yield from _baked(subject, single, {"fold": fold})


def repeated_block(subject: Subject) -> Iterator[Candidate]:
    """One baked block that serves every face."""
    single = subject.known_product()
    if single.stack.nonzeros < _FEWEST_TO_REPEAT:
        raise NotApplicable("the matrix fits in the instruction cache as it is")
    with_repeats(single)
    for fold in (False, True):
        yield from _baked(subject, single, {"fold": fold, "repeated": True})


def register_tiling(subject: Subject) -> Iterator[Candidate]:
    """A block of the product in each work-item's registers. It needs no PTX."""
    single = subject.product_on("gpu")
    height, vector = len(single.stack.matrix), VECTOR_BYTES // (4 * subject.words)
    for (elements, threads), slots, rows in product(
        _tiles(subject, (64, 128, 256)), (1, 2, 4, 6), (4, 8, 12)
    ):
        jobs = elements // slots * single.components * -(-height // rows)
        busy = (
            elements * single.components * height / (-(-jobs // threads) * threads * slots * rows)
        )
        if elements % slots == 0 and elements // slots * single.components >= 8 and busy > 0.8:
            step = ["tile_registers", [slots, rows], {"vector": vector}]
            yield from _staged(subject, elements, threads, step, {"slots": slots, "rows": rows})


def tensor_cores(subject: Subject) -> Iterator[Candidate]:
    """Each warp holds a band of the matrix in registers, or a part of that."""
    single = subject.product_on_tensor_cores()
    rows, columns = single.stack.matrix.shape
    for band, slots in product((16, 32), (8, 16, 24, 32)):
        bands, most = -(-rows // band), _RESIDENT_REGISTERS * 16 // band
        sizes = (WARP * bands * shares for shares in (1, 2, 4, 8) if 2 <= bands * shares <= 16)
        for (elements, threads), held in product(
            _tiles(subject, sizes),
            {min(columns + 7, n) // 8 * 8 for n in (most // 2, most, 2 * most)},
        ):
            if elements * single.components % (slots * threads // (WARP * bands)) == 0:
                options = {"rows": band, "slots": slots, "resident": held}
                yield from _staged(
                    subject, elements, threads, ["use_tensor_cores", options], options, True
                )


def folding(subject: Subject) -> Iterator[Candidate]:
    """A quarter of a tetrahedron's matrix on tensor cores."""
    single = subject.product_on_tensor_cores()
    sizes = [WARP * warps for warps in (2, 3, 4, 6, 8, 9, 12, 16)]
    for (options, bands), (elements, threads) in product(_folded(subject), _tiles(subject, sizes)):
        (runs, rest), warps = (
            divmod(elements * single.components, options["slots"]),
            threads // WARP,
        )
        if not rest and (bands * runs % warps == 0 or warps == 2 * bands * runs):
            yield from _staged(subject, elements, threads, ["fold_matrix", options], options, True)


def relaying(subject: Subject) -> Iterator[Candidate]:
    """The same for teams of warps, whose inputs go straight to local memory."""
    written, moved = subject.product_on_tensor_cores(), subject.forms.moved
    single = moved if moved.nodes == moved.columns else written
    queues = {False, len(single.by_component.graph) > 1}
    fixed = {"wide": not subject.by_rows, "tickets": True} | (
        {} if single is written else {"rewrite": True}
    )
    for (form, bands), elements, teams, queue in product(
        _folded(subject), (16, 32, 64), range(1, 9), queues
    ):
        for align in (
            _alignments(subject, elements) if bands * teams * elements <= 16 * form["slots"] else ()
        ):
            options = form | {"queue": queue, "align": align}
            with suppress(NotApplicable):
                steps: list[Any] = [
                    [
                        "relay",
                        [elements, teams],
                        fixed | options | {"groups_per_unit": _MOST_GROUPS},
                    ]
                ]
                steps[0][2]["groups_per_unit"] = round(counts_of(subject, steps).teams / teams)
                yield from rated(
                    subject, [Candidate({"elements": elements, "teams": teams} | options, steps)]
                )


def conveying(subject: Subject) -> Iterator[Candidate]:
    """A folded matrix in layout C, with warps of their own to move the tiles."""
    whole = subject.product_on_tensor_cores()
    single = whole.by_component if whole.is_separable else whole
    inputs = len(single.operand_loads) + len(single.factor_loads)
    if subject.by_rows or single.components > 1 or inputs < 4 or single.nodes != single.columns:
        raise NotApplicable("it is for layout C, and for kernels with several factors at each node")
    multipliers = [
        (["fold_matrix", form], WARP * bands / form["slots"]) for form, bands in _folded(subject)
    ]
    operations = Baked(fold=True).factored(single.stack, subject.problem.dtype).literals
    multipliers += [(["bake_matrix", {"fold": True}], 1)] * (
        subject.words * operations <= _MOST_CONVEYED_WORDS
    )
    sizes, widths = (
        ((256, 2), (256, 1), (384, 1), (512, 1)),
        {1, gcd(4 // subject.words, single.nodes)},
    )
    for (number, (step, share)), elements, (size, groups), width in product(
        enumerate(multipliers), (16, 32, 64), sizes, widths
    ):
        threads, registers = round(share * elements), registers_of_a_thread(size, groups)
        if threads % WARP or elements % step[-1].get("slots", 1) or 3 * threads > 2 * size:
            continue
        passes = ceil(elements * single.nodes / width / (size - threads))
        deepest = min(passes, (registers - 36) // (subject.words * width * inputs))
        for depth, lead in product({deepest, -(-deepest // 2)} - {0}, {0, passes // 2}):
            options = {"depth": depth, "wide": width > 1, "prefetch": lead}
            shape = {"elements": elements, "threads": threads, "movers": size - threads}
            limits = {"groups_per_unit": groups, "registers": registers} if groups > 1 else {}
            steps = [["convey", list(shape.values()), options | limits], step]
            yield from rated(subject, [Candidate(shape | options | {"multiplier": number}, steps)])


def fold_choices(subject: Subject, single: SingleProduct) -> list[bool]:
    """The values of `fold` that are worth baking. Memory hides the work of few nonzeros."""
    if single.stack.nonzeros < _FEWEST_TO_FOLD:
        return [False]
    operations = Baked(fold=True).factored(single.stack, subject.problem.dtype).operations()
    return [False, *[True] * (operations < _WORTH_FOLDING * single.stack.nonzeros)]


def _baked(
    subject: Subject, single: SingleProduct, options: dict[str, bool]
) -> Iterator[Candidate]:
    step, rows = (
        ["bake_matrix", {key: True for key in options if options[key]}],
        len(single.stack.matrix),
    )
    for elements, threads in _tiles(subject, (32, 64, 96, 128, 192, 256, 384, 512)):
        # Whole warps must take the same branch, and all must have work.
        slots = elements * single.components
        is_even = slots % threads == 0 or threads % slots == 0
        if is_even and slots % subject.device.warp == 0 and rows * slots >= min(4, rows) * threads:
            yield from _staged(subject, elements, threads, step, {"fold": options["fold"]})


def _folded(subject: Subject) -> list[tuple[dict[str, Any], int]]:
    """The keywords of each form of `fold_matrix`, and its bands."""
    if subject.forms.single.nodes < _FEWEST_FOLDED_NODES:
        raise NotApplicable("the matrix is small")
    schedule = schedule_for(subject, [["stage", [16, WARP]], ["fold_matrix"]])
    shape, (region,) = schedule.multiplier(0), schedule.phases.regions
    assert isinstance(shape, TensorCores)
    bands, _ = shape.tasks(region, 16)
    forms = product((16, 32), {False, subject.words == 1})
    return [({"slots": slots, "compact": compact}, bands) for slots, compact in forms]


def _tiles(subject: Subject, sizes: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Elements and threads. In layout F, other pairs would need addresses for each pass."""
    single = subject.forms.single
    slot_bytes = 4 * subject.words * single.components * sum(single.stack.matrix.shape)
    for threads, elements in product(sizes, _ELEMENTS):
        is_regular = not subject.by_rows or threads % elements == 0 or elements % threads == 0
        if is_regular and elements * slot_bytes <= subject.device.local_memory:
            yield elements, threads


def _alignments(subject: Subject, elements: int) -> set[bool]:
    return {False, subject.by_rows and 4 * subject.words * elements >= _SHORTEST_ALIGNED_BYTES}


def _staged(
    subject: Subject,
    elements: int,
    threads: int,
    step: list[Any],
    parameters: dict[str, int],
    on_tensor_cores: bool = False,
) -> Iterator[Candidate]:
    """With tensor cores, few groups fit, and each must overlap more by itself."""
    pipelines = (PERSISTENT, DOUBLE_BUFFERED) if on_tensor_cores else (SINGLE, PERSISTENT)
    for pipeline, align in product(pipelines, _alignments(subject, elements)):
        options: dict[str, int] = {"align": True} if align else {}
        options |= {"double_buffer": True} if pipeline == DOUBLE_BUFFERED else {}
        prefetches = [False]
        if pipeline != SINGLE:
            try:
                steps = [
                    ["stage", [elements, threads], options | {"groups_per_unit": _MOST_GROUPS}],
                    step,
                ]
                counts = counts_of(subject, steps)
            except NotApplicable:
                continue
            # Three groups on a unit overlap well enough without a second buffer or a prefetch.
            if (groups := round(counts.teams)) > 2 and pipeline == DOUBLE_BUFFERED:
                continue
            prefetches += [True] * (on_tensor_cores and groups <= 2)
            # Groups that take few tiles each even out the units. Alone, each would start idle.
            started = min(
                _MOST_GROUPS, subject.call_bytes / counts.useful_bytes / _TILES_OF_A_GROUP
            )
            waves = 1 if on_tensor_cores or groups == 1 else max(1, round(started / groups))
            options["groups_per_unit"] = groups * waves
        shape = {"elements": elements, "threads": threads, "schedule": pipeline, "align": align}
        for prefetch in prefetches:
            steps = [
                ["stage", [elements, threads], options | ({"prefetch": True} if prefetch else {})],
                step,
            ]
            yield from rated(
                subject, [Candidate(shape | {"prefetch": prefetch} | parameters, steps)]
            )
