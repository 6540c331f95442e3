"""A team's copies of a tile's arrays in local memory, which pass through no register."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen import tma
from facemass.codegen.intrinsics import intrinsic
from facemass.codegen.statements import less, smaller
from facemass.codegen.vectors import AWAIT_COPIES, LINE_BYTES, VECTOR_BYTES
from facemass.device import WARP
from facemass.graph.nodes import Load, Node, Store
from facemass.lower.arrays import Access
from facemass.lower.tiled.passes import Crew, NodePasses
from facemass.lower.tiled.team import Team
from facemass.lower.tiling import Spot, Tiling
from facemass.lower.values import Place, Values
from facemass.schedule.tile_layout import TileLayout


class Moved(NamedTuple):
    access: Access
    given: Mapping[Node, Expression] = {}  # besides the turns of its tile


class Copies:
    """Room for `count` arrays at the nodes of one side of the product, which `cp.async` fills."""

    def __init__(self, team: Team, tiling: Tiling, layout: TileLayout, count: int, wide: bool):
        self.team, self.tiling, self.layout, self.wide = team, tiling, layout, wide
        self.code, self.memory = team.code, tiling.memory
        shape = (team.teams * count * layout.size,)
        self.local = self.code.variable("tiles", self.memory.dtype, shape, local=True)
        self.code.align(self.local, LINE_BYTES)
        self.start = self.code.let("own_tiles", team.number * count * layout.size)

    def expect(self, arrays: int) -> None:
        """Once, before a barrier of the group: each `fill` will have so many."""

    def fill(self, reads: Sequence[Moved], spot: Spot) -> None:
        """Starts the copies. Slots beyond the last element stay stale, and are never stored."""
        if not reads:
            return
        loads = [read.access for read in reads]
        width = self.memory.widest(loads, self.layout.nodes) if self.wide else 1
        with self._passes(reads, width).points(spot) as point, self.code.when(*point.in_mesh):
            place = self.place(point.slot, point.node)
            for number, read in enumerate(reads):
                assert isinstance(read.access, Load)
                targets = [self.local[place + number * self.layout.size + n] for n in range(width)]
                self.memory.copy(targets, read.access, self._entry(read, point.place(spot)))

    def waits(self, drained: bool) -> list[str]:
        """What goes before a barrier of the team. With `drained`, the results have then left."""
        return [AWAIT_COPIES]

    def await_fill(self) -> None:
        """Waits for the loads that `fill` started. It must follow that barrier."""

    def drain(self, targets: Sequence[Moved], spot: Spot) -> None:
        self.team.barrier()
        with self._passes(targets, 1).points(spot) as unaligned:
            for number, target in enumerate(targets):
                assert isinstance(target.access, Store)
                point = self.tiling.aligned(unaligned, spot, target.access)
                value = self.local[self.place(point.slot, point.node) + number * self.layout.size]
                value = self.code.let("value", value, self.memory.dtype)
                with self.code.when(*point.in_mesh):
                    self.code.assign(self._entry(target, point.place(spot)), value)

    def await_drain(self) -> None:
        self.team.barrier()

    def place(self, slot: Expression, node: Expression, face: Expression = 0) -> Expression:
        """Each face is an array of its own. Given 64 bits, the compiler adds constants for free."""
        layout, (slot_stride, node_stride) = self.layout, self.layout.strides
        start = self.start + layout.padding(slot) + layout.size * face
        return self.code.let("place", start + slot * slot_stride + node * node_stride, np.int64)

    def starts(self, arrays: Sequence[Moved], spot: Spot, faces: int = 1) -> list[Expression]:
        """What each array adds to a place."""
        return [number * faces * self.layout.size for number in range(len(arrays))]

    def entry(self, start: Expression, place: Expression, own: Expression) -> Expression:
        """For the number of one of a lane's slots, from the place of its first."""
        return self.local[place + start + self.layout.own_step * self.layout.strides[0] * own]

    def _passes(self, arrays: Sequence[Moved], width: int) -> NodePasses:
        crew = Crew(self.code, self.team.lane, self.team.threads)
        is_packed = any(self.memory.is_packed(array.access) for array in arrays)
        return NodePasses(self.tiling, crew, self.layout.nodes, (), width, is_packed)

    def _entry(self, array: Moved, place: Place) -> p.Subscript:
        place = place._replace(given={**place.given, **array.given})
        return Values(self.memory, place).entry(array.access)


class BulkCopies(Copies):
    """TMA moves them, in layout C. That takes few instructions, and no cache."""

    def expect(self, arrays: int) -> None:
        code, team = self.code, self.team
        self.expected = arrays * self.layout.runs
        if self.expected:
            mbarriers = code.variable("mbarriers", np.int64, (team.teams,), local=True)
            self.mbarrier, self.parity = mbarriers[team.number], code.let("parity", 0)
            with code.when(team.leads):
                code.assign(self.mbarrier, 0)  # loopy wants to see it written.
                code.let("unused", intrinsic("init_mbarrier", self.expected, self.mbarrier))

    def fill(self, reads: Sequence[Moved], spot: Spot) -> None:
        nodes, memory = self.layout.nodes, self.memory
        for entry, first, element, length in self._own_runs(reads, spot):
            ends = less((memory.count - element) * nodes, length + 1)
            is_last = p.If(ends, 1, 0) if nodes * memory.dtype.itemsize % VECTOR_BYTES else 0
            memory.load_run(first, entry, length, is_last, self.mbarrier)

    def waits(self, drained: bool) -> list[str]:
        return [tma.AWAIT_RUNS] * drained

    def await_fill(self) -> None:
        if self.expected:
            self.code.assign(self.parity, intrinsic("await_mbarrier", self.parity, self.mbarrier))

    def drain(self, targets: Sequence[Moved], spot: Spot) -> None:
        self.team.barrier(tma.PUBLISH_RUNS)
        for entry, first, _, length in self._own_runs(targets, spot):
            self.memory.store_run(entry, first, length)

    def await_drain(self) -> None:
        self.team.barrier(tma.AWAIT_RUNS)

    def starts(self, arrays: Sequence[Moved], spot: Spot, faces: int = 1) -> list[Expression]:
        """Each array starts as far into a sector as its first element does, and so every eighth."""
        memory, starts = self.memory, super().starts(arrays, spot, faces)
        if self.layout.nodes % memory.sector == 0:
            return starts
        offsets = (memory.offset_of(self._entry(x, Place(0, 0, spot.turns))) for x in arrays)
        shifts = (self.code.let("shift", p.BitwiseAnd((x, memory.sector - 1))) for x in offsets)
        return [start + shift for start, shift in zip(starts, shifts, strict=True)]

    def _own_runs(
        self, arrays: Sequence[Moved], spot: Spot
    ) -> Iterator[tuple[p.Subscript, Expression, Expression, Expression]]:
        """Where each run starts in both memories, its element, and its length.

        A warp asks for one run after the other, so they are spread over all warps.
        """
        if not arrays:
            return
        code, layout, team = self.code, self.layout, self.team
        run = code.let("run", team.lane // WARP + team.threads // WARP * (team.lane % WARP))
        with code.when(less(run, layout.runs)):
            slot = code.let("slot", layout.run_slots * run)
            element = code.let("element", spot.first + slot)
            elements = smaller(layout.run_slots, self.memory.count - element)
            length, place = code.let("length", layout.nodes * elements), self.place(slot, 0)
            for array, start in zip(arrays, self.starts(arrays, spot), strict=True):
                entry = self._entry(array, Place(element, 0, spot.turns))
                yield entry, self.local[place + start], element, length
