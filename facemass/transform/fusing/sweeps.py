"""Writes a sweep: pointwise work at each node of a work-group's elements."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.graph.nodes import Exchange, Load, Node, Store, in_order
from facemass.graph.phases import Sweep, Tile
from facemass.graph.rolling import PART, Rolled, roll
from facemass.transform.emit.statements import less
from facemass.transform.fusing.group import Group
from facemass.transform.fusing.values import Values

MAX_UNROLLED_PASSES = 8


class SweepWriter:
    def __init__(self, group: Group, phase: int, sweep: Sweep, slots_fastest: bool) -> None:
        self.group, self.code, self.phase, self.sweep = group, group.code, phase, sweep
        self.slots_fastest = slots_fastest
        self.rolled = Rolled(sweep.fills, [sweep.fills])
        if sweep.length and not sweep.stores and not group.layout.runs:
            self.rolled = roll(sweep.fills, lambda node: group.phases.operands(node, phase))
        grid = (max(1, sweep.length), group.elements)
        self.deal = group.deal(len(self.rolled.parts), *(grid if slots_fastest else grid[::-1]))
        self.loaded: dict[Node, p.Variable] = {}

    def early_loads(self) -> list[list[Load]]:
        """What it could load a phase ahead, the most useful first: plain, gathered, then shared."""
        group = self.group
        ranked: list[list[Load]] = [[], [], []]
        if group.threads == 1 or self.deal.passes > MAX_UNROLLED_PASSES or not self.sweep.length:
            return ranked
        for node in group.phases.computed([*self.rolled.values, *self.sweep.stores], self.phase):
            if isinstance(node, Load) and not group.phases.tile_of(node, self.phase):
                needs = in_order(node.operands)
                if not any(isinstance(x, Exchange) for x in needs):
                    gathered = any(isinstance(x, Load) for x in needs)
                    ranked[int(gathered) if node.length or node.is_integer else 2].append(node)
        return ranked

    def words(self, loads: list[Load]) -> int:
        """The registers that hold them."""
        sizes = (1 if load.is_integer else self.group.dtype.itemsize // 4 for load in loads)
        return self.deal.passes * sum(sizes)

    def load(self, loads: list[Load]) -> None:
        """Starts these loads for all of a work-item's nodes."""
        with self._at_each_node(phase=0) as (values, number):
            for load, value in zip(loads, values.of(loads), strict=True):
                dtype = np.int32 if load.is_integer else self.group.dtype
                self.loaded[load] = self.code.variable(
                    f"{load.array}_loaded", dtype, (self.deal.passes,)
                )
                self.code.assign(self.loaded[load][number], value)

    def write(self) -> None:
        code, group, length = self.code, self.group, self.sweep.length
        stores = [store for store in self.sweep.stores if isinstance(store, Store)]
        with self._at_each_node(self.phase) as (values, _):
            values.of([*self.rolled.values, *(x for store in stores for x in store.operands)])
            for position, value in enumerate(self.rolled.values):
                tiles = [Tile(part[position], length) for part in self.rolled.parts]
                offset = group.offset_among(tiles, values.known[PART]) if length else None
                code.assign(
                    group.entry(tiles[0], values.slot, values.node, offset), values.known[value]
                )
            with code.when(less(group.first + values.slot, group.count)):
                for store in stores:
                    index = tuple(values.known[entry] for entry in store.index)
                    code.assign(p.Variable(store.array)[index], values.known[store.value])

    @contextmanager
    def _at_each_node(self, phase: int) -> Iterator[tuple[Values, Expression]]:
        unrolled = self.deal.passes <= MAX_UNROLLED_PASSES
        with self.group.jobs(self.deal, unrolled) as (number, (part, *place)):
            node, slot = place if self.slots_fastest else place[::-1]
            given = {load: registers[number] for load, registers in self.loaded.items()}
            yield Values(self.group, phase, slot, node, {PART: part, **given}), number
