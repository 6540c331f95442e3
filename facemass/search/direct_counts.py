"""The counts of the pipelines in which no warp waits for another. A team is then one warp."""

from math import gcd

from facemass.codegen.mma_shapes import COLUMNS
from facemass.codegen.vectors import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES
from facemass.device import WARP
from facemass.errors import NotApplicable
from facemass.graph.nodes import Load
from facemass.graph.single import COMPONENT, FIELD
from facemass.schedule.multipliers import Baked
from facemass.schedule.route import route_of
from facemass.schedule.schedule import Schedule
from facemass.schedule.streaming import Streaming
from facemass.schedule.tile_layout import QUADS
from facemass.search.counts import Activity, Counts, Instructions, runs_of, useful_share
from facemass.search.subject import Subject
from facemass.search.tile_counts import BASE_REGISTERS, occupancy

_MOST_OPERANDS = 150  # words of a work-item's own element, beyond which the compiler spills them


def of_stream(schedule: Schedule, subject: Subject) -> Counts:
    plan, words, elements = Streaming(schedule), schedule.words, schedule.elements
    pipeline, share, size = plan.pipeline, plan.share, schedule.dtype.itemsize
    warps, steps = schedule.threads // WARP, pipeline.hold * plan.all_row_runs or 1
    array = elements * pipeline.nodes * plan.sides / WARP  # a lane's numbers of one at the rows
    window = elements * COLUMNS * plan.depth / WARP  # and at the columns
    inputs, factors = _per_node(share.operand_loads), _per_node(share.factor_loads)
    before = after = 1
    if schedule.wide and not schedule.by_rows and not pipeline.fold:
        before = min(gcd(VECTOR_BYTES // size, share.columns), 2 * plan.depth)
        after = min(
            gcd(VECTOR_BYTES // size, share.nodes), 2 * pipeline.nodes // plan.instruction.rows
        )

    windows, products = plan.turns * plan.windows, plan.turns * steps
    operands = window * plan.column_runs * plan.components
    entries = pipeline.nodes * plan.row_runs * plan.column_runs * COLUMNS * plan.depth / WARP
    stored_words = entries * (1 if pipeline.compact else 2)
    results = len(share.graph) * (pipeline.hold or 1) * array
    results *= 1 if not pipeline.hold else plan.turns * plan.all_row_runs
    for turn in share.summed:
        results /= share.turns[turn]
    loaded, late = windows * window * inputs, products * array * factors
    moving = Instructions(
        arithmetic=loaded + late + windows * operands * pipeline.fold,
        indexing=(loaded + late + results) / 2 + 20 * windows,
        local=(late * pipeline.stash + (loaded + late) / 4 * pipeline.fold),
        local_words=2 * words * late * pipeline.stash,
        loads=loaded / before + late / after,
        stores=results / after,
        scattered=words * ((loaded / before) + (late + results) / after) / 2,
        words=words * (loaded + late + results),
    )
    in_warpgroups = pipeline.warpgroups and subject.device.has_warpgroups
    fragments = plan.windows * products
    multiply_adds = fragments * entries * elements * plan.components
    multiply_adds *= 2 if pipeline.fold and words == 1 else 1  # by instructions of half the depth
    multiplying = Instructions(
        products=multiply_adds * (not in_warpgroups),
        warpgroup_products=multiply_adds * in_warpgroups,
        splits=(windows * operands + fragments * entries * pipeline.compact) * (words == 1),
        local=fragments * stored_words / 4 * (not in_warpgroups),
        local_words=fragments * stored_words / (plan.team if in_warpgroups else 1),
        steps=fragments * (1 + 3 * in_warpgroups),
    )

    loading, held = words * window * inputs, 2 * operands
    if pipeline.hold:
        needed = max(loading, held + words * array) + words * array * (
            factors + len(share.graph) * bool(share.summed)
        )
    else:
        needed = (
            words * array * plan.row_runs * plan.components * (1 + (plan.afresh and in_warpgroups))
        )
        needed += loading + held if pipeline.load_ahead else max(loading, held)
    needed += words * (len(share.operand_loads) - inputs) * elements / QUADS  # of whole elements
    matrix_bytes = (
        plan.bands * plan.all_row_runs // plan.row_runs * plan.windows * stored_words * 4 * WARP
    )
    stash_bytes = pipeline.stash * factors * array * size * schedule.threads
    local_bytes = round(matrix_bytes + stash_bytes) + 2048 * pipeline.fold
    needed = BASE_REGISTERS + 10 + round(needed)
    _, available = occupancy(schedule, subject, local_bytes, needed)

    sharers = pipeline.parts * plan.teams * plan.spread
    useful = subject.element_bytes * elements / share.turns[FIELD] / sharers
    written = useful * subject.written_share
    lanes = (8, 8) if schedule.by_rows else (4, 4 if plan.instruction.rows == 8 else 8)
    pieces = (loaded, size * before * lanes[0]), (late + results, size * after * lanes[1])
    is_scattered = pipeline.fold and not schedule.by_rows
    sectors = sum(n * WARP * size / (size if is_scattered else piece) for n, piece in pieces)
    line_share = 1 if schedule.by_rows else LINE_BYTES / SECTOR_BYTES
    prefetches = pipeline.prefetch > 0
    first_waits = windows if not pipeline.hold else plan.turns
    last_waits = products * bool(factors)
    covered = first_waits * (prefetches or (pipeline.load_ahead and not pipeline.hold))
    covered += last_waits * (prefetches or pipeline.stash or pipeline.hold > 0)
    runs = runs_of(schedule, useful, written, plan.runs * elements)
    return Counts(
        Activity(moving, moving),
        Activity(multiplying, multiplying),
        words,
        teams=warps,
        warps=1,
        useful_bytes=useful,
        written_bytes=written,
        local_bytes=local_bytes,
        register_share=needed / available,
        memory_waits=first_waits + last_waits - covered,
        covered_waits=covered / (1 + (prefetches and pipeline.load_ahead)),
        is_static=True,
        runs=runs._replace(
            written=written / size / (elements if schedule.by_rows else pipeline.nodes)
        ),
        reread_bytes=loaded * WARP * size * (1 - 1 / (pipeline.parts * plan.teams)),
        lone_sectors=sectors,
        prefetched_bytes=useful * min(1, (pipeline.prefetch + 1) / windows) * prefetches,
        pending_bytes=window * inputs * WARP * size * line_share,
        setup_bytes=matrix_bytes,
    )


def of_walk(schedule: Schedule, subject: Subject) -> Counts:
    share, route, words = schedule.single, route_of(schedule), schedule.words
    assert share
    matrix, parts, size = route.matrix, len(route.parts), schedule.dtype.itemsize
    terms, results = share.turns[COMPONENT] if share.summed else 1, len(share.graph)
    turns = sum(map(len, route.parts)) / parts
    sides = len(share.operand_loads), len(share.factor_loads)
    once, along = sides if route.along_rows else sides[::-1]
    nodes = share.columns if route.along_rows else share.nodes
    loads = terms * (nodes * once + along * turns * route.width)
    stores = results * (turns * route.width if route.along_rows else share.nodes)
    passed = stores * (2 * terms * schedule.align + 2 * (terms - 1))
    moving = Instructions(
        arithmetic=loads,
        indexing=loads + stores * (1 + 6 * terms * schedule.align),
        local=passed,
        local_words=words * passed,
        loads=loads,
        stores=stores,
        words=words * (loads + stores),
        steps=terms * turns,
    )
    multiplying = Instructions(arithmetic=terms * matrix.operations(parts) / parts)

    live = words * (matrix.core.shape[route.along_rows] + route.width * (along + route.runs))
    waiting = route.width * ((terms > 1) * max(map(len, route.parts)) + 2 * schedule.align)
    local_bytes, needed = (
        waiting * results * schedule.threads * size,
        BASE_REGISTERS + round(1.15 * live),
    )
    groups, available = occupancy(schedule, subject, local_bytes, needed, slack=1)
    copies = parts * share.turns[FIELD] * share.turns.get(COMPONENT, 1) / terms
    useful = WARP * subject.element_bytes * useful_share(schedule) / copies
    written = useful * subject.written_share
    runs = runs_of(schedule, useful, written, schedule.threads)
    literals = matrix.operations() * len(route.cases) / (turns * parts)
    return Counts(
        Activity(moving, moving),
        Activity(multiplying, multiplying),
        words,
        teams=groups * schedule.threads // WARP,
        warps=schedule.threads // WARP,
        useful_bytes=useful,
        written_bytes=written,
        local_bytes=groups * local_bytes,
        register_share=needed / available,
        memory_waits=terms,
        covered_waits=terms * turns * (along > 0),
        barriers=terms * turns * schedule.align,
        starts=1,
        runs=runs if schedule.align else runs._replace(written=written / size / WARP / 2),
        reread_bytes=WARP * terms * once * nodes * size * (1 - 1 / parts),
        code_words=words * literals / parts**0.5 / 2,
    )


def of_private(schedule: Schedule, subject: Subject, threads: int) -> Counts:
    """With one element for each of a group's `threads`, and the matrix baked."""
    single, words, baked = schedule.single, schedule.words, schedule.multiplier(0)
    assert single and isinstance(baked, Baked)
    matrix, (rows, columns) = (
        baked.factored(single.stack, schedule.dtype),
        single.stack.matrix.shape,
    )
    if words * single.components * columns > _MOST_OPERANDS:
        raise NotApplicable("an element's operands do not fit in registers")
    loads = len(single.operand_loads) * single.columns + len(single.factor_loads) * single.nodes
    stores, stride = len(single.graph) * single.nodes, 1 if schedule.by_rows else single.columns
    accessed = words * (loads + stores)
    moving = Instructions(
        loads,
        indexing=loads + stores,
        loads=loads,
        stores=stores,
        words=accessed,
        scattered=accessed * (stride - 1) / 4,
    )
    multiplying = Instructions(arithmetic=single.components * matrix.operations())
    needed = BASE_REGISTERS + 16 + words * single.components * rows
    groups = subject.unit.groups(threads, 0, min(255, needed))
    if needed > 255 or not groups:
        raise NotApplicable("an element's products do not fit in registers")
    useful = WARP * subject.element_bytes / single.turns[FIELD]
    written = useful * subject.written_share
    runs = runs_of(schedule, useful, written, threads)
    return Counts(
        Activity(moving, moving),
        Activity(multiplying, multiplying),
        words,
        teams=groups * threads // WARP,
        warps=threads // WARP,
        useful_bytes=useful,
        written_bytes=written,
        local_bytes=0,
        register_share=needed / 255,
        memory_waits=1 + bool(single.factor_loads),
        starts=1,
        runs=runs._replace(
            written=written
            / schedule.dtype.itemsize
            / (WARP * 2 if schedule.by_rows else single.nodes)
        ),
        code_words=words * multiplying.arithmetic / 2,
    )


def _per_node(loads: list[Load]) -> int:
    return sum(bool(load.length) for load in loads)
