"""Writes a sweep: pointwise work at each node of a tile, whose loads pass through registers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.intrinsics import intrinsic
from facemass.codegen.statements import less
from facemass.codegen.vectors import LINE_BYTES
from facemass.graph.nodes import ELEMENT, ONE, Axis, Load, Node, Store
from facemass.graph.phases import Task
from facemass.graph.work import Kind
from facemass.lower.arrays import Access
from facemass.lower.tiled.group import Group, TileValues
from facemass.lower.tiled.passes import Burst, Crew, NodePasses
from facemass.lower.tiling import Point
from facemass.lower.values import Place, Values
from facemass.schedule.loading import Loading

_MOST_WAITING = 32  # values

Registers = dict[Node, tuple[p.Variable, Expression]]  # each with the first pass that it holds


class SweepWriter:
    def __init__(self, group: Group, crew: Crew, phase: int, loading: Loading) -> None:
        self.code, self.memory, self.phase = group.code, group.memory, phase
        self.loading, self.sweep = loading, loading.work.sweep
        work, sweep = loading.work, self.sweep
        early = [load for loads in loading.early.values() for load in loads]
        # These can be skipped beyond the mesh, as no index follows from them.
        self.plain = [x for x in work.movable.get(Kind.PLAIN, ()) if x.guard is ONE]
        self.plain += [x for x in work.movable.get(Kind.SHARED, ()) if _is_simple(x)]
        accesses: list[Access] = [*self.plain, *sweep.stores]
        is_simple = sum(map(len, work.loads.values())) == len({*early} & {*self.plain})
        may_widen = is_simple and all(task.axes == sweep.axes for task in sweep.tasks)
        may_widen &= group.schedule.wide and bool(sweep.length) and not self.memory.by_rows
        self.width = self.memory.widest(accesses, sweep.length) if may_widen else 1
        is_packed = any(x.length and self.memory.is_packed(x) for x in accesses)
        self.passes = NodePasses(
            group.tiling, crew, sweep.length, sweep.axes, self.width, is_packed
        )
        self.all = self.passes.all
        self.loaded: Registers = {}
        self._early = self._registers(early, self.all)

    def start(self, group: Group, kind: Kind, burst: Burst | None = None) -> None:
        """Starts the early loads of a kind, by default in all passes."""
        early = self.loading.early
        self.loaded = {x: self._early[x] for k in early if k.value < kind.value for x in early[k]}
        if loads := early.get(kind):
            self._load(group, {load: self._early[load] for load in loads}, burst or self.all)

    def write(self, group: Group) -> None:
        length = min(self.loading.burst, self.all.passes)
        ragged = self.all.ragged or self.all.passes % length > 0
        # Behind a branch that is decided at run time, each pass of a burst waits for the last.
        apart = ragged and length > 1 and not self._early
        looped = -(-self.all.passes // length) - apart
        if looped == 1:
            self.write_burst(group, Burst(0, length, ragged and not apart))
        elif looped:
            with self.code.loop("burst", looped, "unr_hint" if self._early else "unr_hint.1") as n:
                first = self.code.let("first_pass", n * length)
                self.write_burst(group, Burst(first, length, ragged and not apart))
        if apart:
            rest = self.all.passes - looped * length
            self.write_burst(group, Burst(looped * length, rest, self.all.ragged))

    def write_burst(self, group: Group, burst: Burst) -> None:
        self.loaded, overwritten = dict(self._early), {x.array for x in self.sweep.stores}
        for loads in self.loading.late:
            self._load(group, self._registers(loads, burst), burst, overwritten)
        with self._points(group, burst) as point:
            nodes = [self._values(group, point, n, overwritten) for n in range(self.width)]
            self._do(group, self.sweep.tasks, nodes, point)

    def prefetch(self, group: Group, burst: Burst) -> None:
        """Has the last-level cache fetch what these passes will load."""
        lanes = LINE_BYTES // self.memory.dtype.itemsize // self.width
        starts_a_line = less(self.passes.passes.crew.lane % lanes, 1)
        with self._points(group, burst) as point, self.code.when(starts_a_line, *point.in_mesh):
            values = Values(self.memory, point.place(group.spot))
            for load in self.plain:
                self.code.let("unused", intrinsic("prefetch", values.entry(load)), group.dtype)

    def _registers(self, loads: Sequence[Load], burst: Burst) -> Registers:
        def declared(load: Load) -> p.Variable:
            dtype = np.int32 if load.is_integer else self.memory.dtype
            return self.code.variable(f"{load.array}_loaded", dtype, (burst.passes, self.width))

        return {load: (declared(load), burst.first) for load in loads}

    def _load(
        self, group: Group, registers: Registers, burst: Burst, overwritten: set[str] | None = None
    ) -> None:
        code, plain = self.code, [load for load in self.plain if load in registers]
        # If a skipped load left its register unset, Clang could take the guards to hold always.
        for held, first in (registers[load] for load in plain):
            with code.each(burst.passes, self.width) as (number, n):
                code.assign(held[burst.first + number - first, n], 0)
        with self._points(group, burst) as point:
            targets = {
                load: [held[point.number - first, n] for n in range(self.width)]
                for load, (held, first) in registers.items()
            }
            if others := [load for load in registers if load not in plain]:
                values = self._values(group, point, 0, overwritten or set())
                for load, value in zip(others, values.of(others), strict=True):
                    code.assign(targets[load][0], value)
            with code.when(*point.in_mesh):
                direct = Values(self.memory, point.place(group.spot))
                for load in plain:
                    self.memory.load(targets[load], load, direct.entry(load))
        self.loaded |= registers

    def _do(
        self, group: Group, tasks: Sequence[Task], nodes: Sequence[TileValues], point: Point
    ) -> None:
        """Tasks that have further axes are done in loops, in which they share what they can."""
        code, values = self.code, nodes[0]
        looped: dict[Axis | None, list[Task]] = defaultdict(list)
        for task in tasks:
            looped[next((axis for axis in task.axes if axis not in values.open), None)].append(task)
        here = looped.pop(None, [])
        stores = [value for value, _ in here if isinstance(value, Store)]
        for own in nodes:
            # Values that have names are computed outside of the branch around their stores.
            own.of(_needs(here), named=bool(stores))
        for own in nodes:
            for value, tile in here:
                if tile:
                    entry = group.entry(tile, own.slot, own.place.node, own.known)
                    code.assign(entry, own.known[value])
        with code.when(*point.in_mesh):
            place = point.place(group.spot)
            passes: dict[Node, Expression] = {axis: values.known[axis] for axis in values.open}
            direct = Values(self.memory, Place(*place[:2], {**place.given, **passes}, place.flat))
            for store in stores:
                self.memory.store(direct.entry(store), [own.known[store.value] for own in nodes])
        for axis, members in looped.items():
            assert axis
            if self._fits_registers(axis, members, values):
                self._fill_at_once(group, axis, members, values)
                continue
            with values.looping(axis, _needs(members)) as inner:
                self._do(group, members, [inner], point)

    def _fits_registers(self, axis: Axis, tasks: Sequence[Task], values: Values) -> bool:
        are_last = all(task.tile and {*task.axes} <= {*values.open, axis} for task in tasks)
        is_short = len(tasks) * axis.count <= _MOST_WAITING
        return are_last and is_short and values.unrolling(axis, _needs(tasks)) == axis.count

    def _fill_at_once(
        self, group: Group, axis: Axis, tasks: Sequence[Task], values: TileValues
    ) -> None:
        """After each write to a tile, the compiler would read again what the passes share."""
        code, node = self.code, values.place.node
        waiting = code.variable("waiting", group.dtype, (len(tasks), axis.count))
        with values.looping(axis, _needs(tasks)) as inner:
            for number, value in enumerate(inner.of(_needs(tasks))):
                code.assign(waiting[number, inner.known[axis]], value)
        with code.unrolled("field", axis.count) as at:
            for number, tile in enumerate(task.tile for task in tasks if task.tile):
                entry = group.entry(tile, values.slot, node, {**values.known, axis: at})
                code.assign(entry, waiting[number, at])

    @contextmanager
    def _points(self, group: Group, burst: Burst) -> Iterator[Point]:
        with self.passes.points(group.spot, burst) as point:
            for store in self.sweep.stores[:1] if self.sweep.length else ():
                point = group.tiling.aligned(point, group.spot, store)
            # A core makes vectors of neighbouring elements only if none is repeated.
            skips = self._skips(group)
            with self.code.when(*point.in_mesh if skips else ()):
                yield point

    def _skips(self, group: Group) -> bool:
        return group.crew.threads == 1 and group.slot_stride == 1 and bool(group.schedule.single)

    def _values(self, group: Group, point: Point, n: int, overwritten: set[str]) -> TileValues:
        given = {x: held[point.number - first, n] for x, (held, first) in self.loaded.items()}
        given |= {ELEMENT: group.spot.first + point.slot} if self._skips(group) else {}
        at = (point.slot, point.node + n, {**given, **point.passes})
        return TileValues(group, self.phase, *at, overwritten)


def _needs(tasks: Sequence[Task]) -> list[Node]:
    return [value.value if isinstance(value, Store) else value for value, _ in tasks]


def _is_simple(load: Load) -> bool:
    return load.guard is ONE and not load.is_integer and not any(x.operands for x in load.index)
