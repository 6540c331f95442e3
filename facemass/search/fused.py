"""The strategy for any graph on a GPU: sweeps, and a multiplier in each region."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from math import prod
from typing import Any, NamedTuple

from facemass.device import WARP
from facemass.errors import NotApplicable
from facemass.graph.nodes import passes_of, products_in
from facemass.graph.phases import Phases
from facemass.graph.work import Kind, work_of
from facemass.schedule.schedule import Schedule
from facemass.schedule.tensor_cores import TensorCores
from facemass.search.climbing import climb
from facemass.search.rating import STAGGERED, rated, schedule_for
from facemass.search.subject import Candidate, Subject
from facemass.search.tile_counts import (
    BASE_REGISTERS,
    registers_needed,
    sweep_registers,
    temporaries,
)
from facemass.search.unit import registers_of_a_thread

_ELEMENTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)
_WARPS = (*range(1, 11), 12, 14, 16, 20)
_TASKS = ((8, 16), (16, 8), (16, 16), (8, 32), (16, 32))  # rows and slots
_TALL_TASKS, _WIDE_TASKS = ((32, 8), (32, 16)), ((8, 48), (16, 24), (16, 48), (24, 16))
_FOLDED_TASKS = ((8, 8), (8, 16), (16, 8), (8, 32))
_BLOCKS = ((1, 4), (2, 4), (4, 4), (2, 8), (4, 8))  # slots and rows in registers
_LARGE_ENTRIES = 8192  # of matrices, which the first-level cache loses while data passes through
_FEWEST_FOLDED_ROWS, _FEWEST_LOCAL_ENTRIES, _MOST_BAKED = 20, 1500, 4096
_FEW_SUMS = 16  # of a lane
_FEWEST_BUSY = 0.45  # of the warps, while they multiply on tensor cores
_NODES_OF_A_THREAD = (0.2, 24)
_MOST_EARLY, _MOST_TEAMS, _SCRATCH_GROUPS = 128, 8, 2
_KINDS = ("bake_matrix", "tile_registers", "use_tensor_cores")


class _Tile(NamedTuple):
    """All that a candidate has, but for its share of a compute unit."""

    elements: int
    threads: int
    multipliers: int  # their number among the ways to multiply
    traces: bool
    share: bool


_Multipliers = tuple[list[Any], dict[str, bool]]  # the steps after `stage`, and its keywords


def fused(subject: Subject) -> list[Candidate]:
    """Tiles go to global memory only if none fits in local memory."""
    return _candidates(subject, scratch=False) or _candidates(subject, scratch=True)


def _candidates(subject: Subject, scratch: bool) -> list[Candidate]:
    graph = subject.graph_on("gpu")
    shared = (x for p in work_of(Phases(graph)) for w in p for x in w.loads.get(Kind.SHARED, ()))
    traces = sorted({False, subject.forms.traced != graph})
    shares = sorted({False, any(x.varies_by_element for x in shared)}, reverse=True)
    ways, found = list(_multipliers(subject)), list[Candidate]()

    def prediction(tile: _Tile) -> float:
        own = []
        with suppress(NotApplicable):
            own = list(rated(subject, _occupancies(subject, tile, ways[tile.multipliers], scratch)))
        found.extend(own)
        return max((candidate.prediction for candidate in own), default=0)

    forms = list(product(traces, shares))
    tiles = [_Tile(*shape, *form) for shape in _shapes(subject, ways) for form in forms]
    climb(tiles, prediction, tiles[:: len(forms)] if subject.is_thorough else ())
    return found


def _shapes(subject: Subject, ways: Sequence[_Multipliers]) -> Iterator[tuple[int, int, int]]:
    """The elements, threads and multipliers of the tiles that fit, and keep their warps busy."""
    graph = subject.forms.graph
    passes = ((x.length, passes_of(x.axes)) for x in (*graph, *products_in(graph)))
    nodes, jobs = map(max, zip((1, 1), *((n, n * k) for n, k in passes), strict=True))
    warp = subject.device.warp
    sizes = [warp * warps for warps in _WARPS if warp * warps <= subject.device.max_group_size]
    for (way, (steps, form)), elements in product(enumerate(ways), _ELEMENTS):
        try:
            schedule = schedule_for(
                subject, [["stage", [elements, sizes[-1]], {"rewrite": True} | form], *steps]
            )
        except NotApplicable:
            continue
        if elements > 1 and schedule.rough_local_bytes > subject.device.local_memory:
            continue
        tasks = _tasks_on_tensor_cores(schedule)
        for threads in sizes:
            fewest, most = (share * threads for share in _NODES_OF_A_THREAD)
            warps = threads // warp
            is_busy = fewest <= elements * jobs and elements * nodes <= most
            is_even = not tasks or max(n / (-(-n // warps) * warps) for n in tasks) >= (
                0.8 if max(tasks) > warps else _FEWEST_BUSY
            )
            if (is_busy and is_even) or (elements == 1 and threads == sizes[-1]):
                yield elements, threads, way


def _tasks_on_tensor_cores(schedule: Schedule) -> list[int]:
    """The number of warps' tasks in each part of each region."""
    return [
        prod(shape.tasks(part, schedule.elements))
        for region in schedule.phases.regions
        if isinstance(multiplier := schedule.multiplier(region.number), TensorCores)
        for shape, part in multiplier.each_part(region)
    ]


def _multipliers(subject: Subject) -> Iterator[_Multipliers]:
    """Products along one axis of an element are baked, or inlined."""
    products = products_in(subject.forms.graph)
    along_axes: list[_Multipliers] = [([], {"inline": False})]
    if not all(x.is_dense for x in products):
        plain, in_place = ([["bake_matrix", {"in_place": True} if x else {}]] for x in (0, 1))
        along_axes = [(plain, {"inline": False}), ([], {"inline": True})]
        bare = ["stage", [1, WARP], {"rewrite": True}]
        with suppress(NotApplicable):
            sizes = [schedule_for(subject, [bare, *x]).rough_local_bytes for x in (in_place, plain)]
            along_axes += [(in_place, {"inline": False})] * (sizes[0] < sizes[1])
    for dense, (steps, form) in product(list(_for_dense_products(subject)) or [[]], along_axes):
        if not dense or (dense == ["bake_matrix", {}] and steps):
            yield steps, form
        else:
            yield [dense, *steps * (dense[0] != "tile_registers")], form


def _for_dense_products(subject: Subject) -> Iterator[list[Any]]:
    products = [x for x in products_in(subject.forms.graph) if x.is_dense]
    matrices = {matrix for product in products for matrix in product.matrices}
    if not matrices:
        return
    entries = sum(matrix.values.size for matrix in matrices)
    if sum(matrix.nonzeros for matrix in matrices) <= _MOST_BAKED:
        yield ["bake_matrix", {}]
    if not subject.has_tensor_cores:
        yield from (["tile_registers", list(x), {"vector": 4 // subject.words}] for x in _BLOCKS)
        return
    regions = [x for x in Phases(subject.forms.graph).regions if x.products[0].is_dense]
    has_stacks = any(
        len(x.members) * x.first.lines > 1 for region in regions for x in region.stacks
    )
    stacks: list[dict[str, int]] = [{}, {"stack": True}] if has_stacks else [{}]
    is_large = entries >= _LARGE_ENTRIES
    for (rows, slots), stack in product(
        (*_TASKS, *(_WIDE_TASKS if is_large else _TALL_TASKS)), stacks
    ):
        shape, sums = {"rows": rows, "slots": slots} | stack, rows * slots // WARP
        batch = max(len(TensorCores(rows, slots).batches(x)[0].products) for x in regions)
        # Smaller batches load fragments more often, and leave registers for more warps.
        batches: list[dict[str, int]] = [
            {},
            *[{"batch": -(-batch // 2)}] * (batch > 1 and batch * sums > _FEW_SUMS and not stack),
        ]
        for size, early in product(batches, [{}, {"early": 40}] if is_large else [{}]):
            yield ["use_tensor_cores", shape | size | early]
        if _FEWEST_LOCAL_ENTRIES <= entries < _LARGE_ENTRIES and sums <= 8:
            yield ["use_tensor_cores", shape | {"local": True}]
    if max(product.rows for product in products) >= _FEWEST_FOLDED_ROWS:
        places: list[dict[str, int]] = [{}, {"early": 48}, {"local": True}]
        for (rows, slots), stack, place in product(_FOLDED_TASKS, stacks, places):
            yield ["use_tensor_cores", {"rows": rows, "slots": slots, "fold": True} | stack | place]


def _occupancies(
    subject: Subject, tile: _Tile, way: _Multipliers, scratch: bool
) -> Iterator[Candidate]:
    """For ever fewer groups on a unit, which leaves registers for early loads.

    A matrix in local memory is shared by the teams of one persistent group instead.
    """
    threads, shape = tile.threads, [tile.elements, tile.threads]
    multipliers, flags = way[0], way[1] | {"traces": tile.traces, "share": tile.share}
    form = {"rewrite": True} | {key: True for key in flags if flags[key]}
    schedule = schedule_for(subject, [["stage", shape, form], *multipliers])
    parameters = {"elements": tile.elements, "threads": threads}
    parameters |= _parameters(multipliers) | flags
    in_teams, can_prefetch = bool(parameters["local"]), subject.has_tensor_cores
    most = _most_teams(subject, schedule, in_teams, scratch)
    for teams in [n for n in dict.fromkeys((most, 3 * most // 4, most // 2)) if n][: 3 - in_teams]:
        registers = registers_of_a_thread(threads, teams)
        limits = {"early": _early_registers(schedule, registers), "registers": registers}
        pipeline: dict[str, int] = {"scratch": True, "groups_per_unit": teams} if scratch else {}
        pipeline |= {"groups_per_unit": 1, "teams": teams} if in_teams else {}
        # What is fetched ahead must stay cached. A group's own later loads always do.
        keeps = teams * tile.elements * subject.element_bytes <= subject.unit.prefetch_bytes
        far = teams * subject.device.compute_units if keeps and not in_teams else 1
        for ahead in (0, far) if can_prefetch and (keeps or not pipeline) else (0,):
            options = form | limits | pipeline | ({"ahead": ahead} if ahead else {})
            if can_prefetch and teams <= 2 and not scratch and not (keeps and ahead):
                options |= STAGGERED
            steps = [["stage", shape, options], *multipliers]
            yield Candidate(parameters | limits | {"prefetch": bool(ahead)}, steps)


def _most_teams(subject: Subject, schedule: Schedule, in_teams: bool, scratch: bool) -> int:
    """The work-groups that fit on a unit, or the teams that fit in one beside their matrices."""
    unit, device, threads = subject.unit, subject.device, schedule.threads
    needed, local_bytes = registers_needed(schedule, subject), schedule.rough_local_bytes
    if scratch:
        return 0 if in_teams else min(unit.groups(threads, 0, needed), _SCRATCH_GROUPS)
    if not in_teams:
        return unit.groups(threads, local_bytes, needed)
    shared = schedule.multiplier_bytes
    room = max(0, device.local_memory - shared) // (local_bytes - shared)
    return min(unit.groups(threads, 0, needed), room, device.max_group_size // threads, _MOST_TEAMS)


def _early_registers(schedule: Schedule, registers: int) -> int:
    sweeps = [work for phase in schedule.work for work in phase]
    free = min(
        3 * registers // 4 - 8,
        registers - BASE_REGISTERS - schedule.words * max(map(temporaries, sweeps)),
        registers - max(sweep_registers(work, schedule.words) for work in sweeps),
    )
    return max(16, min(_MOST_EARLY, free // 8 * 8))


def _parameters(multipliers: list[Any]) -> dict[str, int]:
    first: list[Any] = multipliers[0] if multipliers else ["bake_matrix", {}]
    name, *parts = first
    keywords = dict(zip(("slots", "rows"), parts[0], strict=True)) if parts[1:] else parts[0]
    own = {
        key: keywords.get(key, 0) for key in ("rows", "slots", "batch", "stack", "fold", "local")
    }
    in_place = any(step[-1].get("in_place", False) for step in multipliers)
    return {
        "multiplier": _KINDS.index(name),
        **own,
        "lead": keywords.get("early", 0),
        "in_place": in_place,
    }
