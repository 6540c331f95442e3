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
from facemass.transform.fusing.group import Group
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

    def load(self, loads: Sequence[Load], first: Expression = 0, passes: int = 0) -> None:
        """Starts these loads for so many passes, by default all."""
        passes = passes or self.deal.passes
        with self._at_each_node(first, passes) as (values, number):
            for load, value in zip(loads, values.of(loads), strict=True):
                dtype = np.int32 if load.is_integer else self.group.dtype
                registers = self.code.variable(f"{load.array}_loaded", dtype, (passes,))
                self.code.assign(registers[number - first], value)
                self.loaded[load] = registers, first

    def write(self) -> None:
        loading = self.loading
        if loading.bursts == 1:
            self._write(0)
            return
        with self.code.loop("burst", loading.bursts, f"unr_hint{'.1' * (not self.loaded)}") as n:
            self._write(self.code.let("first_pass", n * loading.burst))

    def _write(self, first: Expression) -> None:
        code, group, length = self.code, self.group, self.sweep.length
        for loads in self.loading.late:
            self.load(loads, first, self.loading.burst)
        stores = [store for store in self.sweep.stores if isinstance(store, Store)]
        with self._at_each_node(first, self.loading.burst) as (values, _):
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
    def _at_each_node(self, first: Expression, passes: int) -> Iterator[tuple[Values, Expression]]:
        with self.group.jobs(self.deal, first, passes) as (number, (part, *place)):
            node, slot = place if self.slots_fastest else place[::-1]
            given = {x: held[number - start] for x, (held, start) in self.loaded.items()}
            yield Values(self.group, self.phase, slot, node, {PART: part, **given}), number
