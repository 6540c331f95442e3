"""Cuts the elements into tiles, and finds the tile that has a given number."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.statements import less, optimisation_barrier, smaller
from facemass.errors import NotApplicable
from facemass.graph.nodes import Node, Store
from facemass.lower.arrays import GlobalMemory
from facemass.lower.values import Place, Values
from facemass.schedule.schedule import Schedule


@dataclass(frozen=True)
class Spot:
    """Where a tile is."""

    first: Expression  # its first element
    turns: Mapping[Node, Expression]  # its field, and its component
    buffer: Expression = 0  # its first slot in local memory


@dataclass(frozen=True)
class Point:
    """The node that a work-item takes in one pass over a tile, or the first of several."""

    number: Expression  # of the pass
    slot: Expression
    node: Expression
    in_mesh: tuple[Expression, ...]  # the conditions for its element to exist
    passes: Mapping[Node, Expression]  # of the axes that work-items share out
    flat: Expression | None = None  # as in a Place
    like: Expression = 0  # a node whose row starts at the same place in a sector

    def place(self, spot: Spot) -> Place:
        return Place(spot.first + self.slot, self.node, {**spot.turns, **self.passes}, self.flat)


@dataclass(frozen=True)
class Tiling:
    memory: GlobalMemory
    elements: int
    turns: Mapping[Node, int]  # Each has tiles of its own, which find each other's data cached.
    align: bool = False  # In layout F, each row of a result is then written in whole sectors.
    are_whole: bool = False  # All slots of all tiles have an element.
    has_known_slots: bool = False  # The compiler knows which a work-item takes.

    @classmethod
    def of(cls, schedule: Schedule, memory: GlobalMemory, are_whole: bool = False) -> Self:
        is_harmless = schedule.single and len(schedule.graph) == 1
        if schedule.align and schedule.by_rows and schedule.is_in_place and not is_harmless:
            raise NotApplicable("with align, tiles overlap, so that it cannot work in place")
        are_known = 1 in (schedule.elements, schedule.threads, schedule.movers)
        return cls(memory, schedule.elements, schedule.turns, schedule.align, are_whole, are_known)

    def __post_init__(self) -> None:
        if self.overlap and (self.step < 1 or self.elements % self.overlap):
            raise NotApplicable(f"align needs elements to be a larger multiple of {self.overlap}")

    @property
    def overlap(self) -> int:
        """Rows start anywhere in a sector, so each is cut at its own place, and tiles overlap."""
        return self.memory.sector * (self.align and self.memory.by_rows)

    @property
    def step(self) -> int:
        return self.elements - self.overlap

    def total(self) -> Expression:
        tiles = (self.memory.count + self.overlap - 1) // self.step + 1
        return prod(self.turns.values()) * self.memory.code.let("ntiles", tiles)

    def groups(self, for_a_tile: int = 1) -> AbstractContextManager[p.Variable]:
        """So many work-groups for each tile. Some more may get an empty one."""
        memory, copies = self.memory, for_a_tile * prod(self.turns.values())
        padded = memory.count + self.overlap + (self.step - 1 if copies > 1 else 0)
        return memory.code.loop("group", str(copies * padded), "g.0", step=self.step)

    def split(self, number: Expression) -> tuple[Expression, dict[Node, Expression]]:
        """The run of elements that a tile has, and its turns."""
        code, turns = self.memory.code, dict.fromkeys(self.turns, 0)
        for turn, count in reversed(list(self.turns.items())):
            if count > 1:
                rest = code.let("tile", number // count)
                number, turns[turn] = rest, code.let("own_turn", number - rest * count)
        return number, turns

    def locate(self, number: Expression, buffer: Expression = 0) -> Spot:
        """A tile beyond the last is empty. Where it starts must not overflow an index."""
        run, turns = self.split(number)
        first = smaller(run * self.step - self.overlap, self.memory.count)
        if self.has_known_slots and not self.are_whole:
            # ptxas 13.0 would join this minimum with that of `nearest`, and lose a minus sign.
            first += optimisation_barrier(self.memory.count)
        return Spot(self.memory.code.let("first", first), turns, buffer)

    def exists(self, element: Expression) -> tuple[Expression, ...]:
        below = [less(element, self.memory.count)] * (not self.are_whole)
        return (*below, *[less(-1, element)] * bool(self.overlap))

    def nearest(self, element: Expression) -> Expression:
        """A slot beyond the mesh repeats an element, and stores nothing."""
        element = element if self.are_whole else smaller(element, self.memory.count - 1)
        return p.Max((element, 0)) if self.overlap else element

    def aligned(self, point: Point, spot: Spot, store: Store) -> Point:
        """The point moved along its row of a result, so that the row's run starts a sector."""
        if not self.overlap:
            return point
        memory, code = self.memory, self.memory.code
        row = Place(0, code.let("like", point.like), {**spot.turns, **point.passes})
        address = memory.offset_of(Values(memory, row).entry(store))
        shift = code.let("shift", self.overlap - p.BitwiseAnd((address, self.overlap - 1)))
        slot = code.let("slot", smaller(point.slot + shift, self.elements - 1))
        is_own = less(point.slot, self.step)
        return replace(point, slot=slot, in_mesh=(is_own, *self.exists(spot.first + slot)))
