"""Writes a sweep: pointwise work at each node of a work-group's elements."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.graph.nodes import Load, Node, Store
from facemass.graph.phases import Tile
from facemass.graph.rolling import PART
from facemass.transform.emit.statements import less
from facemass.transform.fusing.group import Burst, Group
from facemass.transform.fusing.loading import Loading
from facemass.transform.fusing.values import Values


class SweepWriter:
    def __init__(self, group: Group, phase: int, loading: Loading, slots_fastest: bool) -> None:
        self.group, self.code, self.phase, self.loading = group, group.code, phase, loading
        self.sweep, self.rolled = loading.work.sweep, loading.work.rolled
        self.slots_fastest = slots_fastest
        grid = (max(1, self.sweep.length), group.elements)
        self.deal = group.deal(len(self.rolled.parts), *(grid if slots_fastest else grid[::-1]))
        self.loaded: dict[Node, tuple[p.Variable, Expression]] = {}  # and the first pass of each
        self.overwritten: set[str] = set()  # none until the barrier before its stores

    def load(self, loads: Sequence[Load], burst: Burst | None = None) -> None:
        """Starts these loads for a burst, by default for all passes."""
        burst = burst or self.group.all_of(self.deal)
        with self._at_each_node(burst) as (values, number):
            for load, value in zip(loads, values.of(loads), strict=True):
                dtype = np.int32 if load.is_integer else self.group.dtype
                registers = self.code.variable(f"{load.array}_loaded", dtype, (burst.passes,))
                self.code.assign(registers[number - burst.first], value)
                self.loaded[load] = registers, burst.first

    def write(self) -> None:
        self.overwritten = {x.array for x in self.sweep.stores if isinstance(x, Store)}
        whole, length = self.group.all_of(self.deal), self.loading.burst
        ragged = whole.ragged or whole.passes % length > 0
        # Behind a branch that is decided at run time, each pass of a burst waits for the last.
        apart = ragged and length > 1 and not self.loaded
        looped = self.loading.bursts - apart
        if looped == 1:
            self._write(Burst(0, length, ragged and not apart))
        elif looped:
            with self.code.loop("burst", looped, "unr_hint" if self.loaded else "unr_hint.1") as n:
                first = self.code.let("first_pass", n * length)
                self._write(Burst(first, length, ragged and not apart))
        if apart:
            self.loaded.clear()
            self._write(Burst(looped * length, whole.passes - looped * length, whole.ragged))

    def _write(self, burst: Burst) -> None:
        code, group, length = self.code, self.group, self.sweep.length
        for loads in self.loading.late:
            self.load(loads, burst)
        stores = [store for store in self.sweep.stores if isinstance(store, Store)]
        with self._at_each_node(burst) as (values, _):
            values.of([*self.rolled.values, *(x for store in stores for x in store.operands)])
            for position, value in enumerate(self.rolled.values):
                tiles = [Tile(part[position], length) for part in self.rolled.parts]
                offset = group.offset_among(tiles, values.known[PART]) if length else None
                target = group.entry(tiles[0], values.slot, values.node, offset)
                code.assign(target, values.known[value])
            with code.when(less(group.first + values.slot, group.count)):
                for store in stores:
                    index = tuple(values.known[entry] for entry in store.index)
                    code.assign(p.Variable(store.array)[index], values.known[store.value])

    @contextmanager
    def _at_each_node(self, burst: Burst) -> Iterator[tuple[Values, Expression]]:
        with self.group.jobs(self.deal, burst) as (number, (part, *place)):
            node, slot = place if self.slots_fastest else place[::-1]
            given = {x: held[number - start] for x, (held, start) in self.loaded.items()}
            given[PART] = part
            yield Values(self.group, self.phase, slot, node, given, self.overwritten), number
