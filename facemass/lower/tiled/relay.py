"""`relay`: teams of warps share a folded matrix, and some multiply while the others' data moves.

No register waits for a load. Inputs are copied to local memory as they are, one component of the
operand at a time, and the factors are applied where the products arise.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.statements import LANE, TURN, less, quotient
from facemass.device import WARP, Device
from facemass.graph.nodes import Load, Node
from facemass.graph.single import COMPONENT, FIELD
from facemass.lower.arrays import GlobalMemory
from facemass.lower.multiply.bands import Bands, Index, Reader
from facemass.lower.tiled.copies import BulkCopies, Copies, Moved
from facemass.lower.tiled.team import Team, TileScheduler, tile_scheduler
from facemass.lower.tiling import Spot, Tiling
from facemass.lower.values import Place, Values
from facemass.schedule.batches import Run
from facemass.schedule.relaying import FACE, Relaying
from facemass.schedule.schedule import Schedule
from facemass.schedule.tensor_cores import ORBIT


def relay(schedule: Schedule, memory: GlobalMemory, device: Device) -> None:
    code, teams = memory.code, schedule.pipeline.teams
    with code.each_group("g.0") as group, code.loop(LANE.name, schedule.group_size, "l.0"):
        team = Team(code, teams, schedule.threads, is_free=True)
        _TeamWork(Relaying(schedule, device), memory, team).write(group)


class _Side:
    """The copies of what is loaded before the product, or after it. Each face is an array."""

    def __init__(
        self, copies: Copies, of_nodes: list[Load], of_elements: list[Load], faces: int = 1
    ) -> None:
        self.team, self.faces, self.parts = copies.team, faces, [(copies, of_nodes)]
        if of_elements:
            room = copies.layout.of_one_node, faces * len(of_elements)
            self.parts += [(Copies(self.team, copies.tiling, *room, wide=False), of_elements)]

    def fill(self, spot: Spot) -> None:
        for copies, loads in self.parts:
            copies.fill([Moved(x, {FACE: n}) for x in loads for n in range(self.faces)], spot)

    def meet(self, drained: bool) -> None:
        waits = (wait for copies, _ in self.parts for wait in copies.waits(drained))
        self.team.barrier(*dict.fromkeys(waits))

    def entries(
        self, spot: Spot, first: Expression, node: Expression, face: Expression
    ) -> Callable[[Expression], dict[Node, Expression]]:
        """The loads at a node, for one of the slots of a lane that starts at `first`."""
        found = []
        for (copies, loads), at in zip(self.parts, (node, 0), strict=False):
            place = copies.place(first, at, face)
            starts = copies.starts([Moved(x, {FACE: face}) for x in loads], spot, self.faces)
            found += [(x, copies, start, place) for x, start in zip(loads, starts, strict=True)]
        return lambda slot: {x: own.entry(start, at, slot) for x, own, start, at in found}


class _TeamWork:
    def __init__(self, plan: Relaying, memory: GlobalMemory, team: Team) -> None:
        self.team, self.memory, self.code = team, memory, team.code
        self.plan, schedule = plan, plan.schedule
        code, single, (self.region,) = self.code, plan.single, schedule.phases.regions
        self.stores, self.components = single.stores, single.turns.get(COMPONENT, 1)
        self.tiling = replace(Tiling.of(schedule, memory), turns={FIELD: single.turns[FIELD]})
        in_runs = all(map(memory.is_packed, plan.inputs + plan.factors))
        in_runs &= all(map(memory.is_packed, self.stores))
        self.in_bulk = plan.may_be_in_bulk and in_runs and bool(memory.cores and memory.cores.wide)
        kind, layouts = BulkCopies if self.in_bulk else Copies, plan.layouts(self.in_bulk)
        self.before, self.after = (
            kind(team, self.tiling, *side, schedule.wide) for side in layouts
        )
        self.inputs = _Side(self.before, plan.inputs, plan.element_inputs, plan.faces)
        self.factors = _Side(self.after, plan.factors, plan.element_factors)

        code.mark_start()
        self.bands = Bands(code, schedule, plan.shape, self.region)
        warp, slots = code.let("warp", team.uniform(team.lane // WARP)), plan.shape.slots
        self.band = code.let("band", warp % self.bands.count)
        own = self.before.layout.first_slot(self.bands.lane, slots)
        self.slot = code.let("own_slot", warp // self.bands.count * slots + own)
        shape = (len(self.stores), 1, self.bands.width, 4, ORBIT)
        self.results = code.variable("results", schedule.dtype, shape)

    def write(self, group: Expression) -> None:
        code, team, plan = self.code, self.team, self.plan
        scheduler = tile_scheduler(team, plan.pipeline.tickets)
        tiles = code.let("ntiles", self.tiling.total())
        number = code.let("number", team.first_tile(group))
        self.before.expect(plan.faces * len(plan.inputs))
        self.after.expect(len(plan.factors))
        if self.in_bulk:
            code.barrier()
        self._fetch_operands(number, 0)
        code.mark_start()
        code.barrier()

        with code.loop(TURN.name, team.turns(group, tiles).name):
            team.leave_after_last(number, tiles)
            tile = self.tiling.locate(number)
            if plan.adds_up:
                with self.bands.each_sum() as index, code.each(len(self.stores), ORBIT) as (n, h):
                    code.assign(self.results[n, *index, h], 0)
            with code.loop("component", self.components, "unr_hint.1") as component:
                self.spot = replace(tile, turns={**tile.turns, COMPONENT: component})
                self._apply_factors(self._multiply(component, number, tiles, scheduler))
                if not plan.adds_up:
                    self._store(self.spot)
            if plan.adds_up:
                self._store(tile)
        if self.in_bulk:
            self.after.await_drain()

    def places(self, run: Run) -> np.ndarray:
        return np.arange(sum(tile.length for tile in run))

    def reader(self, run: Run, places: Sequence[Expression]) -> Reader:
        code, plan, each = self.code, self.plan, run[0].length
        operand, faces = run[0].value, list[Expression]([0] * ORBIT)
        if run[1:]:
            faces = [code.let("face", quotient(x, each, len(run) * each)) for x in places]
            places = [code.let("node", x - each * f) for x, f in zip(places, faces, strict=True)]
            (operand,) = plan.operands
        at = self._values(self.inputs, places, faces)
        return lambda w, octet: [x.of([operand])[0] for x in at(2 * w + octet)]

    def _multiply(
        self, component: Expression, number: p.Variable, tiles: p.Variable, scheduler: TileScheduler
    ) -> Callable[[Index, Expression], dict[Node, Expression]]:
        """Multiplies while the factors arrive, and then starts the loads of the next operands."""
        code, is_last = self.code, less(self.components - 2, component)
        self.inputs.meet(drained=bool(self.plan.factors))
        self.factors.fill(self.spot)
        with code.when(is_last):
            scheduler.ask(tiles)
        self.before.await_fill()
        (batch,) = self.plan.shape.batches(self.region)
        products = self.bands.multiply(batch, self.band, self)
        scheduler.tell_team()
        self.factors.meet(drained=True)
        with code.when(is_last):
            code.assign(number, self.team.uniform(scheduler.tile_after(number)))
        self._fetch_operands(number, code.let("following", p.If(is_last, 0, component + 1)))
        self.after.await_fill()
        return products

    def _fetch_operands(self, number: Expression, component: Expression) -> None:
        tile = self.tiling.locate(number)
        self.inputs.fill(replace(tile, turns={**tile.turns, COMPONENT: component}))

    def _apply_factors(
        self, products: Callable[[Index, Expression], dict[Node, Expression]]
    ) -> None:
        with self.bands.each_sum() as index:
            nodes, _ = self.bands.rows_of(self.band, index)
            at = self._values(self.factors, nodes, [0] * ORBIT)
            for h, values in enumerate(at(_slot_of(index))):
                values.known |= products(index, h)
                for n, value in enumerate(values.of([store.value for store in self.stores])):
                    result = self.results[n, *index, h]
                    self.code.assign(result, result + value if self.plan.adds_up else value)

    def _values(
        self, side: _Side, nodes: Sequence[Expression], faces: Sequence[Expression]
    ) -> Callable[[Expression], list[Values]]:
        """The values on an orbit, for one of the lane's slots."""
        entries = [side.entries(self.spot, self.slot, *at) for at in zip(nodes, faces, strict=True)]

        def at_node(slot: Expression, h: int) -> Values:
            given = {**self.spot.turns, FACE: faces[h], **entries[h](slot)}
            return Values(self.memory, Place(self._element(slot), nodes[h], given))

        return lambda slot: [at_node(slot, h) for h in range(ORBIT)]

    def _element(self, slot: Expression) -> Expression:
        return self.tiling.nearest(self.spot.first + self.slot + self.before.layout.own_step * slot)

    def _store(self, spot: Spot) -> None:
        after, at_once = self.after, self.plan.results_at_once
        if self.plan.factors:
            self.team.barrier()
        for first in range(0, len(self.stores), at_once):
            if first:
                after.await_drain()
            leaving = [Moved(store) for store in self.stores[first : first + at_once]]
            starts = after.starts(leaving, spot)
            with self.bands.each_sum() as index:
                for h, node in enumerate(self.bands.rows_of(self.band, index)[0]):
                    place = after.place(self.slot, node)
                    for number, start in enumerate(starts, first):
                        entry = after.entry(start, place, _slot_of(index))
                        self.code.assign(entry, self.results[number, *index, h])
            after.drain(leaving, spot)


def _slot_of(index: Index) -> Expression:
    """The number, among a lane's slots, of one of its sums."""
    _, w, n = index
    return 2 * w + (n >> 1)
