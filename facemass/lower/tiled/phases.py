"""Writes the phases of a graph for one tile, and starts their loads in good time."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from itertools import groupby, product

from pymbolic.typing import Expression

from facemass.codegen.statements import smaller
from facemass.graph.nodes import ONE, Load
from facemass.graph.phases import Phase
from facemass.graph.work import Kind
from facemass.lower.multiply.regions import Release, multiply
from facemass.lower.prefetching import Share, Span, prefetch
from facemass.lower.tiled.group import Group
from facemass.lower.tiled.passes import Crew
from facemass.lower.tiled.sweeps import SweepWriter
from facemass.lower.tiling import Spot

_LONG_RUN_BYTES = 1024


class PhaseWriter:
    def __init__(self, group: Group, movers: Crew) -> None:
        self.group, self.schedule, self.code = group, group.schedule, group.code
        self.movers, self.last = movers, len(group.phases.sequence) - 1
        self.sweeps: list[list[SweepWriter]] = []
        for number, loadings in enumerate(self.schedule.loadings):
            movers.next_lane = 0
            self.sweeps.append([SweepWriter(group, movers, number, x) for x in loadings])

    def start(self, spot: Spot, phase: int, kinds: Iterable[Kind] = Kind) -> None:
        for kind, writer in product(kinds, self.sweeps[phase]):
            writer.start(self.group.at(spot), kind)

    def sweep(self, spot: Spot, phase: int) -> None:
        for writer in self.sweeps[phase]:
            writer.write(self.group.at(spot))

    def multiply(self, spot: Spot, phase: int) -> list[Release]:
        """Returns what writes the results that are held, after the next barrier."""
        self.group.crew.next_lane, regions = 0, self.group.phases.sequence[phase].regions
        return [x for region in regions for x in multiply(self.group.at(spot), phase, region)]

    def prefetch(self, tile_of: Callable[[int], Expression], in_long_runs: bool) -> None:
        """Asks for each phase's loads in the tile whose number `tile_of` gives for the phase."""
        code, tiling, done = self.code, self.group.tiling, set[Load]()
        # In layout F a tile's rows are short, so neighbouring tiles may share out longer ones.
        row_bytes = tiling.elements * self.schedule.dtype.itemsize
        members = max(1, _LONG_RUN_BYTES // row_bytes * (in_long_runs and self.schedule.by_rows))
        for phase, work in ((n, x) for n, sweeps in enumerate(self.schedule.work) for x in sweeps):
            loads = [x for x in work.regular if x.guard is ONE and x not in done]
            done.update(loads)
            if loads:
                run, turns = tiling.split(tile_of(phase))
                member = code.let("member", run % members) if members > 1 else 0
                first = code.let(
                    "first", smaller((run - member) * tiling.step, tiling.memory.count)
                )
                share = Share(self.movers.lane, self.movers.threads, member, members)
            for length, alike in groupby(sorted(loads, key=_length), _length):
                block = Span(first, members * tiling.step), Span(0, max(1, length))
                prefetch(tiling.memory, list(alike), turns, *block, share)

    def write(
        self,
        spot: Spot,
        barrier: Callable[[bool], None],
        while_idle: Callable[[int], None],
        upcoming: Spot | None = None,
    ) -> None:
        """All phases. `barrier` is told whether stores will follow that overwrite an input.

        `while_idle` is called in the phase that it is given, the first that keeps memory idle.
        With an `upcoming` tile, each phase starts that one's loads once it has used its own.
        """
        is_planned, idle = self.schedule.early is not None, self._idle_phase

        def write(number: int, phase: Phase) -> None:
            plans_next = is_planned and number < self.last
            sooner = _loaded_during(phase, number) if plans_next else []
            if sooner:
                self.start(spot, number + 1, sooner)
            self.sweep(spot, number)
            if upcoming:
                self.start(upcoming, number)
            if number == idle:
                while_idle(number)
            releases = self.multiply(spot, number)
            if plans_next:
                self.start(spot, number + 1, [kind for kind in Kind if kind not in sooner])
            if releases:
                barrier(False)
            for release in releases:
                release()
            if number < self.last and (phase.sweeps or phase.regions):
                barrier(number + 1 == self.last and self.schedule.is_in_place)

        for number in [] if upcoming else [0] if is_planned else range(self.last + 1):
            self.start(spot, number)
        for step, members in groupby(enumerate(self.group.phases.sequence), lambda x: x[1].step):
            with self.code.loop("step", step.count, "unr_hint.1") if step else nullcontext() as n:
                self.group.steps = {step: n} if step else {}
                for pair in members:
                    write(*pair)

    @property
    def _idle_phase(self) -> int:
        """It multiplies, or only reads tiles, and is not in a loop."""
        sequence = self.group.phases.sequence
        number = next((n for n, x in enumerate(sequence) if x.regions), max(0, self.last - 1))
        while sequence[number].step:
            number -= 1
        return number


def _length(load: Load) -> int:
    return load.length


def _loaded_during(phase: Phase, number: int) -> list[Kind]:
    """The next phase's loads that can share this one's wait for memory."""
    if phase.regions:
        return []
    if not any(sweep.length for sweep in phase.sweeps):
        return [Kind.INDEX, Kind.PLAIN]
    # Indices take few registers, and the gathers wait for them.
    return [] if number else [Kind.INDEX]
