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
from facemass.schedule.tile_layout import QUADS


def relay(schedule: Schedule, memory: GlobalMemory, device: Device) -> None:
    code, teams = memory.code, schedule.pipeline.teams
    with code.each_group("g.0") as group, code.loop(LANE.name, schedule.group_size, "l.0"):
        _TeamWork(schedule, memory, Team(code, teams, schedule.threads, is_free=True)).write(group)


class _TeamWork:
    def __init__(self, schedule: Schedule, memory: GlobalMemory, team: Team) -> None:
        self.team, self.memory, self.code = team, memory, team.code
        self.plan = plan = Relaying(schedule)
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

        code.mark_start()
        self.bands = Bands(code, schedule, plan.shape, self.region)
        warp, slots = code.let("warp", team.uniform(team.lane // WARP)), plan.shape.slots
        self.band = code.let("band", warp % self.bands.count)
        own = self.before.layout.first_slot(self.bands.lane, slots)
        self.slot = code.let("own_slot", warp // self.bands.count * slots + own)
        self.own_slots = slots // QUADS
        shape = (len(self.stores), 1, self.bands.width, 4, ORBIT)
        self.results = code.variable("results", schedule.dtype, shape)
        self.element_factors = {
            load: code.variable(f"{load.array}_loaded", schedule.dtype, (self.own_slots,))
            for load in plan.element_loads
        }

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
        at = self._values(self.before, plan.inputs, places, faces, plan.faces)
        return lambda w, octet: [x.of([operand])[0] for x in at(2 * w + octet)]

    def _multiply(
        self, component: Expression, number: p.Variable, tiles: p.Variable, scheduler: TileScheduler
    ) -> Callable[[Index, Expression], dict[Node, Expression]]:
        """Multiplies while the factors arrive, and then starts the loads of the next operands."""
        code, is_last = self.code, less(self.components - 2, component)
        with code.each(self.own_slots) as (slot,):
            values = Values(self.memory, Place(self._element(slot), 0, self.spot.turns))
            for load, register in self.element_factors.items():
                code.assign(register[slot], values.entry(load))
        self.before.meet(drained=bool(self.plan.factors))
        self.after.fill([Moved(load) for load in self.plan.factors], self.spot)
        with code.when(is_last):
            scheduler.ask(tiles)
        self.before.await_fill()
        (batch,) = self.plan.shape.batches(self.region)
        products = self.bands.multiply(batch, self.band, self)
        scheduler.tell_team()
        self.after.meet(drained=True)
        with code.when(is_last):
            code.assign(number, self.team.uniform(scheduler.tile_after(number)))
        self._fetch_operands(number, code.let("following", p.If(is_last, 0, component + 1)))
        self.after.await_fill()
        return products

    def _fetch_operands(self, number: Expression, component: Expression) -> None:
        inputs = [
            Moved(load, {COMPONENT: component, FACE: face})
            for load in self.plan.inputs
            for face in range(self.plan.faces)
        ]
        self.before.fill(inputs, self.tiling.locate(number))

    def _apply_factors(
        self, products: Callable[[Index, Expression], dict[Node, Expression]]
    ) -> None:
        with self.bands.each_sum() as index:
            nodes, _ = self.bands.rows_of(self.band, index)
            at = self._values(self.after, self.plan.factors, nodes, [0] * ORBIT, 1)
            for h, values in enumerate(at(_slot_of(index))):
                values.known |= products(index, h)
                for n, value in enumerate(values.of([store.value for store in self.stores])):
                    result = self.results[n, *index, h]
                    self.code.assign(result, result + value if self.plan.adds_up else value)

    def _values(
        self,
        copies: Copies,
        copied: Sequence[Load],
        nodes: Sequence[Expression],
        faces: Sequence[Expression],
        count: int,
    ) -> Callable[[Expression], list[Values]]:
        """The values on an orbit, for one of the lane's slots. It has `count` faces."""
        places = [copies.place(self.slot, *at) for at in zip(nodes, faces, strict=True)]
        moved = ([Moved(load, {FACE: face}) for load in copied] for face in faces)
        starts = [copies.starts(own, self.spot, count) for own in moved]

        def at_node(slot: Expression, h: int) -> Values:
            given: dict[Node, Expression] = {**self.spot.turns, FACE: faces[h]}
            given |= {load: register[slot] for load, register in self.element_factors.items()}
            for load, start in zip(copied, starts[h], strict=True):
                given[load] = copies.entry(start, places[h], slot)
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
