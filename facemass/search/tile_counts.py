"""The counts of the pipelines whose tiles pass through local memory."""

from functools import lru_cache
from math import gcd, prod

from facemass.codegen.vectors import VECTOR_BYTES
from facemass.device import WARP
from facemass.errors import NotApplicable
from facemass.graph.nodes import Product, in_order
from facemass.graph.single import COMPONENT, FIELD
from facemass.graph.work import Kind, Work, cost_of
from facemass.schedule.loading import Loading
from facemass.schedule.pipelines import Conveyed, DoubleBuffered, Persistent, Single
from facemass.schedule.relaying import Relaying
from facemass.schedule.schedule import Schedule
from facemass.schedule.tensor_cores import ORBIT
from facemass.schedule.tile_layout import QUADS
from facemass.search.counts import Activity, Counts, Instructions, TaskCounts, runs_of, useful_share
from facemass.search.region_counts import Multiplication, multiplication_of
from facemass.search.subject import Subject
from facemass.search.unit import registers_of_a_thread

BASE_REGISTERS = 24
_TEAM_REGISTERS = 24  # that a team keeps from tile to tile
_REGISTER_SLACK = 1.2  # what the compiler takes without a limit, over what a kernel needs
_MOST_SPILLING = 1.15
_MOST_TEMPORARIES, _MOST_ADDRESSES, _OPERATIONS_OF_A_TEMPORARY = 16, 32, 8
_MANY_LOADS = 64  # of a job. Beyond them, the compiler holds each further one in registers.
_FEW_TILES = 4  # of a persistent group, with which the device evens out its units
_SCRATCH_SLOWDOWN = 8  # of an access to tiles in global memory


def of_tiles(schedule: Schedule, subject: Subject) -> Counts:
    pipeline, words, elements = schedule.pipeline, schedule.words, schedule.elements
    repeats = [phase.step.count if phase.step else 1 for phase in schedule.phases.sequence]
    regions = _multiplications(schedule, subject)
    multiplying = [[tasks for x in phase for tasks in x.tasks] for phase in regions]
    moving = [[_of_sweep(schedule, loading) for loading in phase] for phase in schedule.loadings]
    _, _, matrix_bytes, matrix_size, code_words = _summed(regions)
    in_scratch = getattr(pipeline, "scratch", False)
    local_bytes = 0 if in_scratch else schedule.rough_local_bytes
    needed = registers_needed(schedule, subject)
    groups, available = occupancy(schedule, subject, local_bytes, needed)

    useful = subject.element_bytes * elements * useful_share(schedule)
    useful /= prod(schedule.turns.values())
    written = useful * subject.written_share
    loadings = [x for phase in schedule.loadings for x in phase]
    waits = sum(n * _waits(phase) for n, phase in zip(repeats, schedule.loadings, strict=True))
    is_carried = schedule.early is None and not isinstance(pipeline, Single | Conveyed)
    prefetches = bool(
        pipeline.prefetch or (schedule.ahead > 1 or (schedule.ahead and pipeline.groups_per_unit))
    )
    covered, pending = waits if is_carried or prefetches else 0, useful - written
    if isinstance(pipeline, Conveyed):
        passes = max(x.passes / _width(schedule, x.work) for x in loadings)
        waits, pending = max(1, passes / pipeline.depth), pending * min(1, pipeline.depth / passes)
        covered = waits * prefetches
    elif schedule.early is None:
        covered = min(covered, waits := 1) / (1 + (is_carried and prefetches))
        waits = covered or waits
    elif schedule.ahead == 1:
        covered = _waits(schedule.loadings[-1])
    gathers = sum(x.work.jobs * x.work.count(Kind.GATHER) for x in loadings)
    started = pipeline.groups_per_unit and subject.call_bytes / useful / pipeline.groups_per_unit
    tiles = max(1, started or 1)  # of a group
    activities = [
        Activity.of(zip(repeats, x, strict=True), n)
        for x, n in ((moving, schedule.movers), (multiplying, schedule.threads))
    ]
    if in_scratch:
        activities = [
            Activity(*(x._replace(words=x.words + _SCRATCH_SLOWDOWN * x.local_words) for x in y))
            for y in activities
        ]
    return Counts(
        activities[0],
        activities[1],
        words,
        teams=groups * pipeline.teams,
        warps=schedule.group_size // pipeline.teams // WARP,
        useful_bytes=useful,
        written_bytes=written,
        local_bytes=groups * local_bytes,
        register_share=needed / available,
        memory_waits=waits - covered,
        covered_waits=covered,
        barriers=1 if pipeline.buffers > 1 else sum(repeats) - 1 + len(schedule.holding),
        overlaps=isinstance(pipeline, Conveyed) or isinstance(pipeline, DoubleBuffered) / 2,
        starts=1 / tiles,
        is_static=tiles > 2 * _FEW_TILES and pipeline.teams == 1,
        runs=runs_of(schedule, useful, written, elements),
        gathered_bytes=4 * words * elements * gathers,
        matrix_bytes=matrix_bytes,
        matrix_size=matrix_size,
        prefetched_bytes=useful * prefetches,
        pending_bytes=pending * (schedule.early is None) + 4 * words * elements * gathers,
        code_words=code_words,
        setup_bytes=schedule.multiplier_bytes,
    )


def of_relay(schedule: Schedule, subject: Subject) -> Counts:
    plan, words, elements = Relaying(schedule, subject.device), schedule.words, schedule.elements
    single, shape, pipeline = plan.single, plan.shape, plan.pipeline
    in_bulk = plan.may_be_in_bulk and subject.device.has_wide_tensor_cores
    (before, inputs), (after, _) = plan.layouts(in_bulk)
    components = single.turns.get(COMPONENT, 1)
    (region,) = (x for phase in _multiplications(schedule, subject) for x in phase)
    (tasks,), results = region.tasks, len(single.graph)
    leaving = results / (components if plan.adds_up else 1)

    # A lane computes its operands from the inputs, and its results from the factors.
    (loop,) = shape.batches(schedule.phases.regions[0])[0].loops
    columns = ORBIT * loop.columns * shape.slots / WARP
    operations = [
        sum(map(cost_of, in_order(roots, lambda x: () if isinstance(x, Product) else x.operands)))
        for roots in (plan.operands, single.graph)
    ]
    reads = columns * (len(plan.inputs) - len(plan.operands))
    reads += shape.sums * (len(plan.factors) + leaving - single.stack.runs)
    reads += columns * len(plan.element_inputs) * (plan.faces > 1)
    reads += len(plan.element_inputs + plan.element_factors) * shape.slots / QUADS
    in_lanes = Instructions(
        arithmetic=columns * operations[0] + shape.sums * (operations[1] + results * plan.adds_up),
        indexing=columns * (plan.faces > 1) * 8 / shape.slots * 4,
        local=reads,
        local_words=words * reads,
        loads=len(plan.uncopied) * (columns if plan.faces > 1 else shape.slots / QUADS),
        cache_waits=bool(plan.uncopied) * 4,
    )
    each = Instructions.total([(1, tasks.each), (1, in_lanes)])
    loaded = elements * (inputs * single.columns + len(plan.factors) * single.nodes) / WARP
    stored = elements * leaving * single.nodes / WARP
    width = (
        gcd(VECTOR_BYTES // (4 * words), single.columns)
        if schedule.wide and not schedule.by_rows
        else 1
    )
    copies = Instructions(local_words=words * (loaded + stored))
    if not in_bulk:
        indexing = loaded / width + stored * (1 + 3 * schedule.align)
        counts = {"loads": loaded / width, "stores": stored, "words": words * (loaded + stored)}
        copies = copies._replace(**counts, indexing=indexing, local=stored)
    warps = schedule.threads // WARP

    local_bytes = plan.local_bytes(in_bulk)
    held = results * shape.sums * plan.adds_up
    needed = BASE_REGISTERS + tasks.registers + words * held
    groups, available = occupancy(schedule, subject, local_bytes, needed, slack=1)
    useful = (
        subject.element_bytes * elements * useful_share(schedule) / single.turns[FIELD] / components
    )
    written = useful * subject.written_share
    return Counts(
        Activity(copies, Instructions.total([(1 / warps, copies)])),
        Activity(Instructions.total([(warps, each)]), each),
        words,
        teams=groups * pipeline.teams,
        warps=warps,
        useful_bytes=useful,
        written_bytes=written,
        local_bytes=groups * local_bytes,
        register_share=needed / available,
        memory_waits=1,
        covered_waits=bool(plan.factors) + pipeline.queue * (results - 1),
        barriers=3 + bool(plan.factors),
        is_static=not pipeline.tickets,
        runs=runs_of(schedule, useful, written, elements),
        pending_bytes=(useful - written) * (not in_bulk),
        bulk_runs=in_bulk * (before.runs * inputs + after.runs * (len(plan.factors) + leaving)),
        setup_bytes=schedule.multiplier_bytes,
    )


def occupancy(
    schedule: Schedule,
    subject: Subject,
    local_bytes: int,
    needed: int,
    slack: float = _REGISTER_SLACK,
) -> tuple[int, int]:
    """The work-groups on a unit, and the registers that a work-item then has."""
    threads, device = schedule.group_size, subject.device
    most = schedule.registers or registers_of_a_thread(threads)
    if local_bytes > device.local_memory or threads > device.max_group_size:
        raise NotApplicable("it does not fit the device")
    if schedule.threads % device.warp or schedule.movers % device.warp:
        raise NotApplicable("it would leave a part of a warp idle")
    if needed > _MOST_SPILLING * most:
        raise NotApplicable("it would spill registers")
    taken = schedule.registers or min(most, round(slack * needed))
    groups = max(1, subject.unit.groups(threads, local_bytes, taken))
    return min(groups, schedule.pipeline.groups_per_unit or groups), most


def registers_needed(schedule: Schedule, subject: Subject) -> int:
    """Where there is a limit on early loads, without those."""
    regions, pipeline = _multiplications(schedule, subject), schedule.pipeline
    tasks, resident, *_ = _summed(regions)
    multiplying = max((x.registers for x in tasks), default=0)
    if schedule.early is not None:
        sweeps = (sweep_registers(x, schedule.words) for phase in schedule.work for x in phase)
        looping = _TEAM_REGISTERS * bool(schedule.multiplier_bytes)
        return BASE_REGISTERS + looping + resident + max(multiplying, *sweeps)
    loaded = [
        sum(_passes_under_way(schedule, x) * sum(map(len, x.early.values())) for x in phase)
        for phase in schedule.loadings
    ]
    first, later = schedule.words * loaded[0], schedule.words * sum(loaded[1:])
    if isinstance(pipeline, Persistent | DoubleBuffered):
        return BASE_REGISTERS + 4 + resident + first + later + multiplying
    if isinstance(pipeline, Conveyed):
        return BASE_REGISTERS + 8 + resident + max(first + later, multiplying)
    return BASE_REGISTERS + resident + later + max(first, multiplying)


def temporaries(work: Work) -> int:
    """The reals that a work-item holds beside what it loads."""
    return min(_MOST_TEMPORARIES, int(work.arithmetic) // _OPERATIONS_OF_A_TEMPORARY)


@lru_cache(maxsize=256)
def sweep_registers(work: Work, words: int) -> int:
    loads = (loads for kind, loads in work.loads.items() if kind != Kind.INDEX)
    reals = sum(map(len, loads)) + len(work.sweep.stores)
    held = min(reals, 8 + reals // 2, 32) + temporaries(work) // 2 + work.held
    held += min(_MANY_LOADS // 2 + 8, max(0, reals - _MANY_LOADS))
    addresses = sum(len(work.loads.get(kind, ())) for kind in (Kind.GATHER, Kind.PICK))
    return words * held + min(addresses, _MOST_ADDRESSES)


def _passes_under_way(schedule: Schedule, loading: Loading) -> int:
    if isinstance(schedule.pipeline, Conveyed):
        return min(loading.passes, schedule.pipeline.depth * _width(schedule, loading.work))
    return loading.passes


def _width(schedule: Schedule, work: Work) -> int:
    is_wide = schedule.wide and not schedule.by_rows
    return gcd(VECTOR_BYTES // schedule.dtype.itemsize, work.sweep.length) if is_wide else 1


def _multiplications(schedule: Schedule, subject: Subject) -> list[list[Multiplication]]:
    facts = subject.device.has_wide_tensor_cores
    return [
        [
            multiplication_of(
                schedule.multiplier(x.number), x, schedule.team, x.number in schedule.holding, facts
            )
            for x in phase.regions
        ]
        for phase in schedule.phases.sequence
    ]


def _summed(phases: list[list[Multiplication]]) -> Multiplication:
    return Multiplication.total(x for phase in phases for x in phase)


def _waits(phase: list[Loading]) -> float:
    """Early loads have half arrived when they are needed, and all sweeps wait for them at once."""
    early = max((bool(x.early) + (Kind.GATHER in x.early) for x in phase), default=0)
    late = [(x.bursts, x.work.loads.keys() - x.early.keys()) for x in phase]
    return early / 2 + sum(
        n * (bool(kinds & {Kind.INDEX, Kind.PLAIN}) + (Kind.GATHER in kinds)) for n, kinds in late
    )


def _of_sweep(schedule: Schedule, loading: Loading) -> TaskCounts:
    work, words, width = loading.work, schedule.words, _width(schedule, loading.work)
    plain, scattered = work.count(Kind.PLAIN, Kind.INDEX), work.count(Kind.PICK, Kind.GATHER)
    shared = work.count(Kind.SHARED)
    is_late = (Kind.SHARED in work.loads or Kind.PICK in work.loads) and schedule.early is not None
    each = Instructions(
        arithmetic=work.arithmetic,
        indexing=work.indexing + 3 + 4 * work.stores * (schedule.align and schedule.by_rows),
        local=work.tile_accesses,
        local_words=words * work.tile_accesses,
        loads=plain / width + scattered + shared,
        stores=work.stores / width,
        words=words * (plain + work.stores) + shared,
        scattered=words * scattered,
        steps=1 / loading.burst + work.chain,
        cache_waits=is_late / loading.burst,
    )
    return TaskCounts(-(-work.jobs * schedule.elements // WARP), each)
