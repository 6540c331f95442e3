"""The orders in which a work-group loads, multiplies and stores its tiles.

Time runs to the right. L, M and S load, multiply and store the tile with that number, and each bar
is a barrier. A graph with several regions has more phases between the first L and the last S.

    single, private   L0 | M0 | S0
    persistent        L0 | M0 | S0 L1 | M1 | S1 ...   the loads of L1 may start before M0
    double-buffered   L0 | L1 M0 | L2 S0 M1 | ...     half of the warps multiply first
    conveyed          L0 | L1    | L2 S0    | ...     producer warps
                         | M0    | M1       | ...     consumer warps
"""

from collections.abc import Iterator
from contextlib import nullcontext

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.statements import GROUPS, LANE, TURN, less, turns_of
from facemass.device import WARP, Device
from facemass.errors import NotApplicable
from facemass.graph.single import FIELD
from facemass.graph.work import Kind
from facemass.kernel.definition import FIELD as FIELD_LOOP
from facemass.lower.arrays import GlobalMemory
from facemass.lower.tiled.group import Group
from facemass.lower.tiled.passes import Burst, Crew
from facemass.lower.tiled.phases import PhaseWriter
from facemass.lower.tiled.sweeps import SweepWriter
from facemass.lower.tiled.team import Team, tile_scheduler
from facemass.lower.tiling import Spot, Tiling
from facemass.schedule.pipelines import Conveyed, Persistent
from facemass.schedule.schedule import Schedule


def single(schedule: Schedule, memory: GlobalMemory, device: Device) -> None:
    """A work-group takes one tile, and the other groups on its unit hide its waits."""
    code, tiling = memory.code, Tiling.of(schedule, memory, are_whole=schedule.elements == 1)
    with tiling.groups() as number, code.loop(LANE.name, schedule.threads, "l.0"):
        crew = Crew(code, LANE, schedule.threads, device.warp)
        team = Team(code, 1, schedule.threads)
        writer = PhaseWriter(Group(schedule, tiling, crew, device), crew)
        schedule.stagger.write(code, number, tiling.total())
        code.mark_start()

        def prefetch(now: int) -> None:
            """What later phases load of the group's own tile, and earlier ones of a later tile."""
            if schedule.ahead:
                writer.prefetch(lambda phase: number + schedule.ahead * (phase <= now), False)

        writer.write(tiling.locate(number), team.meet, prefetch)


def private(schedule: Schedule, memory: GlobalMemory, device: Device) -> None:
    """With one element the tiles are registers, and the loop over elements stays as it is.

    With more, as suits a CPU, the loop `iblock` over blocks of elements takes its place.
    """
    code, elements = memory.code, schedule.elements
    has_fields = bool(schedule.single) and FIELD_LOOP in code.kernel.all_inames()
    code.within = frozenset([FIELD_LOOP] * has_fields + [memory.iel] * (elements == 1))
    blocks = code.loop("iblock", str(memory.count), step=elements)
    with blocks if elements > 1 else nullcontext(p.Variable(memory.iel)) as block:
        crew = Crew(code, 0, 1, unroll=elements == 1)
        tiling = Tiling.of(schedule, memory, elements == 1)
        writer = PhaseWriter(Group(schedule, tiling, crew, device), crew)
        is_small = elements == 1 and schedule.single and schedule.single.is_small
        if device.is_pocl and device.type == "cpu" and is_small and not schedule.by_rows:
            # LLVM's vectors of neighbouring elements need gathers, and take twice as long as this.
            code.c_instruction(['__asm__ volatile("");'], [], writer.group.tiles[0])
        spot = Spot(elements * block, {FIELD: p.Variable(FIELD_LOOP)})
        writer.write(spot, lambda _: None, lambda _: None)


def persistent(schedule: Schedule, memory: GlobalMemory, device: Device) -> None:
    """Each team loops over tiles. With no limit on early loads, the next waits in registers."""
    code, tiling, pipeline = memory.code, Tiling.of(schedule, memory), schedule.pipeline
    assert isinstance(pipeline, Persistent)
    carries, stride = schedule.early is None, pipeline.teams * GROUPS
    with code.each_group("g.0") as own, code.loop(LANE.name, schedule.group_size, "l.0"):
        team = Team(code, pipeline.teams, schedule.threads, pipeline.scratch)
        crew = Crew(code, team.lane, schedule.threads, device.warp)
        group = Group(schedule, tiling, crew, device, own if pipeline.scratch else None)
        writer = PhaseWriter(group, crew)
        scheduler = tile_scheduler(team, by_tickets=not carries and writer.last > 0)
        tiles, buffer = code.let("ntiles", tiling.total()), team.number * schedule.elements
        number = code.let("number", team.first_tile(own))
        for phase in range(writer.last + 1) if carries else ():
            writer.start(tiling.locate(number), phase)
        schedule.stagger.write(code, number, tiles)
        code.mark_start()
        if pipeline.teams > 1:
            code.barrier()

        def prefetch(now: int) -> None:
            if schedule.ahead or pipeline.prefetch:
                writer.prefetch(
                    lambda phase: number + stride * (carries + (phase <= now)),
                    in_long_runs=bool(pipeline.prefetch),
                )

        with code.loop(TURN.name, team.turns(own, tiles).name):
            team.leave_after_last(number, tiles)
            if not carries:
                crew.lane = code.let("fresh_lane", code.anew_each_turn(team.lane))
            scheduler.ask(tiles)
            upcoming = tiling.locate(number + stride) if carries else None
            writer.write(tiling.locate(number, buffer), team.meet, prefetch, upcoming)
            scheduler.tell_team()
            if scheduler.needs_barrier or pipeline.scratch or not group.layout.ends_are_apart:
                team.meet()
            code.assign(number, team.uniform(scheduler.tile_after(number)))


def double_buffered(schedule: Schedule, memory: GlobalMemory, device: Device) -> None:
    """A turn multiplies in one buffer. In the other it drains the last tile and fills the next."""
    code, tiling, threads = memory.code, Tiling.of(schedule, memory), schedule.threads
    with code.each_group("g.0") as own, code.loop(LANE.name, threads, "l.0"):
        crew = Crew(code, LANE, threads, device.warp)
        writer = PhaseWriter(_in_two_buffers(schedule, tiling, crew, device), crew)
        writer.start(first := tiling.locate(own), 0)
        writer.sweep(first, 0)
        writer.start(tiling.locate(own + GROUPS), 0)
        code.mark_start()
        code.barrier()

        # A compute unit assigns warps in turn to four schedulers, and each should get both halves.
        half = code.let("half_of_group", LANE // (WARP * (4 if threads > 4 * WARP else 1)) % 2)
        tiles = code.let("nproducts", turns_of(tiling.total(), own))
        with code.loop(TURN.name, code.let("nturns", tiles + 1).name):
            buffer = code.let("buffer", schedule.elements * (TURN % 2))
            last, tile, upcoming, after_that = (
                tiling.locate(
                    own + GROUPS * (TURN + n), schedule.elements - buffer if n else buffer
                )
                for n in (-1, 0, 1, 2)
            )

            def move_tiles(movers: int) -> None:
                with code.when(p.Comparison(half, "==", movers)):
                    writer.sweep(upcoming, 0)
                    writer.start(after_that, 0)
                    if schedule.pipeline.prefetch:
                        writer.prefetch(lambda phase: own + GROUPS * (TURN + 3 - phase), True)
                    with code.when(less(0, TURN)):
                        writer.sweep(last, 2)
                    writer.start(tile, 2)

            move_tiles(0)
            with code.when(less(TURN, tiles)):
                writer.multiply(tile, 1)
            move_tiles(1)
            code.barrier("global" if schedule.is_in_place else "local")


def conveyed(schedule: Schedule, memory: GlobalMemory, device: Device) -> None:
    """While some warps multiply a tile, producer warps drain the last one and fill the next.

    A warp stalls while memory is behind with its requests. If it multiplied too, one of the two
    would wait for the other.
    """
    code, tiling, threads = memory.code, Tiling.of(schedule, memory), schedule.threads
    with code.each_group("g.0") as own, code.loop(LANE.name, schedule.group_size, "l.0"):
        group = _in_two_buffers(schedule, tiling, Crew(code, LANE, threads, device.warp), device)
        writer = PhaseWriter(group, movers := Crew(code, LANE, schedule.movers, device.warp))
        total = code.let("ntiles", tiling.total())
        tiles = code.let("nproducts", turns_of(total, own))
        code.mark_start()
        with code.loop(TURN.name, code.let("nturns", tiles + 2).name):
            buffer = code.let("buffer", schedule.elements * (TURN % 2))
            coming = code.let("number", own + GROUPS * TURN)
            with code.when(less(LANE, threads), less(0, TURN), less(TURN, tiles + 1)):
                writer.multiply(tiling.locate(coming - GROUPS, schedule.elements - buffer), 1)
            with code.when(less(threads - 1, LANE)):
                movers.lane = code.let("mover", code.anew_each_turn(LANE - threads))
                _exchange(writer, {0: coming, 2: coming - 2 * GROUPS}, total, buffer)
            code.barrier("global" if schedule.is_in_place else "local")


def _exchange(
    writer: PhaseWriter, numbers: dict[int, Expression], total: Expression, buffer: Expression
) -> None:
    """Sweeps the tile with each number in its phase, with a steady flow of loads under way."""
    code, group, pipeline = writer.code, writer.group, writer.schedule.pipeline
    assert isinstance(pipeline, Conveyed)

    def at(number: Expression) -> Group:
        number = code.let("number", p.If(less(number, 0), total, number))
        return group.at(group.tiling.locate(number, buffer))

    tiles = {phase: (at(number), at(number + GROUPS)) for phase, number in numbers.items()}
    sweeps = [(sweep, *tiles[phase]) for phase in (2, 0) for sweep in writer.sweeps[phase]]
    passes = max(sweep.all.passes for sweep, *_ in sweeps)
    depth, ahead = min(pipeline.depth, passes), min(pipeline.prefetch, passes)

    def only(sweep: SweepWriter, number: Expression) -> Iterator[Burst]:
        with code.when(less(-1, number), less(number, sweep.all.passes)):
            yield Burst(code.let("pass_number", number), 1, sweep.all.ragged)

    with code.unrolled("pass", passes + depth) as number:
        for sweep, tile, _ in sweeps:
            for burst in only(sweep, number - depth):
                sweep.write_burst(tile, burst)
        for sweep, tile, _ in reversed(sweeps):
            for burst in only(sweep, number):
                for kind in Kind:
                    sweep.start(tile, kind, burst)
        with code.when(less(number, passes)):
            for sweep, *both in sweeps if ahead else ():
                for tile, later in zip(
                    both, (number + ahead, number + ahead - passes), strict=True
                ):
                    for burst in only(sweep, later):
                        sweep.prefetch(tile, burst)


def _in_two_buffers(schedule: Schedule, tiling: Tiling, crew: Crew, device: Device) -> Group:
    group = Group(schedule, tiling, crew, device)
    kinds = [(bool(x.sweeps), bool(x.regions), bool(x.step)) for x in schedule.phases.sequence]
    sweeping, multiplying = (True, False, False), (False, True, False)
    if kinds != [sweeping, multiplying, sweeping] or not group.layout.ends_are_apart:
        raise NotApplicable("two buffers need a sweep, products, and a sweep that reads only those")
    return group
