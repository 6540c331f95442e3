"""The tiles of a work-group: where each value is kept, and how a phase reads them."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import Self

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.statements import divided
from facemass.device import Device
from facemass.graph.nodes import Load, Node, Pick
from facemass.graph.regions import Tile
from facemass.lower.tiled.passes import Crew
from facemass.lower.tiling import Spot, Tiling
from facemass.lower.values import Place, Values
from facemass.schedule.banks import placement_of
from facemass.schedule.pipelines import Private
from facemass.schedule.schedule import Schedule

_MOST_CHOICES = 12  # among offsets, before a table is cheaper


class Group:
    spot: Spot  # of the tile at hand

    def __init__(
        self,
        schedule: Schedule,
        tiling: Tiling,
        crew: Crew,
        device: Device,
        in_scratch: Expression | None = None,
    ) -> None:
        """`in_scratch` is the group's number, if its tiles are to lie in global memory."""
        self.schedule, self.tiling, self.crew = schedule, tiling, crew
        self.memory, self.code = tiling.memory, crew.code
        self.phases, self.elements, self.dtype = schedule.phases, schedule.elements, schedule.dtype
        placement = placement_of(schedule, device.local_memory)
        self.layout, self.slot_stride, self.place_stride, size = placement
        is_local = not isinstance(schedule.pipeline, Private)
        self._start: Expression = 0
        if in_scratch is None:
            self.tiles = self.code.variable("tiles", self.dtype, (size,), is_local)
        else:
            self.tiles = self.code.scratch("tiles", self.dtype, size)
            self._start = self.code.let("part", in_scratch * size)
        shape = (self.layout.kept, schedule.slots)
        self.kept = self.code.variable("kept", self.dtype, shape, is_local)
        self.steps: dict[Node, Expression] = {}  # the pass of the loop around the phase at hand

    def at(self, spot: Spot) -> Self:
        other = copy(self)
        other.spot = spot
        return other

    def index(self, slot: Expression, place: Expression) -> Expression:
        """That of an entry of the tiles, from its place among those of its slot."""
        return (
            self._start + (self.spot.buffer + slot) * self.slot_stride + place * self.place_stride
        )

    def entry(
        self, tile: Tile, slot: Expression, node: Expression, passes: Mapping[Node, Expression] = {}
    ) -> Expression:
        """`passes` has the value of each of the tile's axes."""
        if not tile.length:
            return self.kept[self.offset([tile], 0, passes), self.spot.buffer + slot]
        if run := self.layout.run(tile):
            node = node + self.code.let("gaps", divided(node, run, tile.length))
        return self.tiles[self.index(slot, node + self.offset([tile], 0, passes))]

    def offset(
        self, tiles: Sequence[Tile], number: Expression, passes: Mapping[Node, Expression]
    ) -> Expression:
        """The offset of the tile with this number. All of the tiles have the same strides."""
        offsets, (strides, *_) = zip(*map(self.layout.place, tiles), strict=True)
        along = sum(stride * passes[axis] for axis, stride in strides.items())
        if len(steps := set(np.diff(offsets).tolist())) <= 1:
            return offsets[0] + number * sum(steps) + along
        choice: Expression = offsets[0]
        if len(offsets) > _MOST_CHOICES:
            choice = self.code.constant("offsets", np.array(offsets, np.int32))[number]
        else:
            for n, offset in enumerate(offsets[1:], 1):
                choice = p.If(p.Comparison(number, "==", n), offset, choice)
        return self.code.let("offset", choice) + along


class TileValues(Values):
    """What earlier phases have kept comes from the tiles."""

    def __init__(
        self,
        group: Group,
        phase: int,
        slot: Expression,
        node: Expression,
        given: Mapping[Node, Expression],
        overwritten: Collection[str] = (),
    ) -> None:
        """Other work-items may be storing to the arrays `overwritten` meanwhile."""
        element = group.tiling.nearest(group.spot.first + slot)
        known = {**group.steps, **group.spot.turns, **given}
        super().__init__(group.memory, Place(element, node, known))
        self.group, self.phase, self.slot, self.overwritten = group, phase, slot, overwritten

    def needs(self, node: Node) -> Sequence[Node]:
        return self.group.phases.operands(node, self.phase)

    def is_at_hand(self, node: Node) -> bool:
        return node in self.known or bool(self.group.phases.tile_of(node, self.phase))

    def _expression(self, node: Node) -> Expression:
        group = self.group
        if tile := group.phases.tile_of(node, self.phase):
            return group.entry(tile, self.slot, self.place.node, self.known)
        if isinstance(node, Pick):
            passes: dict[Node, Expression] = {x: self.known[at] for x, at in node.passes.items()}
            at = self.known[node.operands[1]]
            return group.entry(Tile(*node.sources[0]), self.slot, at, passes)
        return super()._expression(node)

    def _read(self, load: Load) -> Expression:
        exists = self.group.tiling.exists(self.group.spot.first + self.slot)
        if load.array in self.overwritten and exists:
            return p.If(p.LogicalAnd(exists), super()._read(load), 0)
        return super()._read(load)
