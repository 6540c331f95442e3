"""How the warps share out a region on tensor cores.

A slot is a vector that each product has: an element, in one pass of the product's axes. A warp's
task is a band of rows for a run of slots, in all of the region's products. Lane 4 g + t of the warp
has the numbers that codegen/mma_shapes.py gives it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from facemass.codegen.mma import MAX_COLUMNS_IN_ONE_SUM, Sides
from facemass.codegen.mma_shapes import QUARTET
from facemass.device import WARP
from facemass.errors import NotApplicable, OtherMatrix
from facemass.graph.nodes import Node
from facemass.graph.regions import Region, Tile
from facemass.schedule.batches import Batch, ColumnLoop, batches_of
from facemass.schedule.layout import BankAccess, Layout
from facemass.schedule.multipliers import Multiplier, TileShape
from facemass.schedule.tile_layout import spread_slot
from facemass.schedule.windows import Windows, windows_of

ORBIT = 4  # nodes
_MAX_SUMS, _MANY_SUMS = 48, 32  # of a lane, in one batch
_SAMPLED_SLOTS = 32  # from which bank conflicts are counted
_USUAL_EARLY, _USUAL_LEAD, _MAX_LEAD = 20, 4, 12


class SlotPlace(NamedTuple):
    """What a slot stands for."""

    element: Any
    member: Any
    passes: dict[Node, Any]
    line: Any


@dataclass(frozen=True)
class TensorCores(Multiplier):
    rows: int  # or orbits of them, with `fold`
    slots: int
    batch: int | None = None  # the most products in one
    early: int | None = None  # registers for the fragments that are under way from the cache
    stack: bool = False  # Products with the same matrices are one, with so many more slots.
    joined: bool = False  # So are all the runs of rows and of columns of the only stack.
    fold: bool = False
    resident: int = 0  # the columns of its band that a warp keeps in registers
    local: bool = False  # The matrices are in local memory.
    compact: bool = False  # There, floats are not yet split.

    @property
    def combines(self) -> bool:
        return not self.stack

    @property
    def nodes(self) -> int:
        """The nodes that one row stands for: an orbit if it is folded, else one."""
        return ORBIT if self.fold else 1

    @property
    def sums(self) -> int:
        """The accumulators that a lane holds for one product."""
        return self.nodes * self.rows * self.slots // WARP

    @property
    def sides(self) -> Sides:
        if self.slots % 16 == 0 and not (self.joined and self.rows % 16 == 0):
            return Sides(8, 16)
        return Sides(8 if self.rows % 16 else 16, 8)

    def depth(self, dtype: np.dtype) -> int:
        """The columns of a window, which one instruction takes."""
        return QUARTET * (2 if dtype == np.float32 or self.joined else 1)

    def parts(self, region: Region) -> list[Region]:
        return [region.joined] if self.joined else region.stacked if self.stack else [region]

    def batches(self, part: Region) -> list[Batch]:
        return batches_of(part, self.batch or max(1, _MAX_SUMS // self.sums), self.fold)

    def row_orbits(self, part: Region) -> np.ndarray | None:
        return next((x.row_orbits for x in self.batches(part) if x.row_orbits is not None), None)

    def for_part(self, part: Region) -> "TensorCores":
        """Where no matrix of a part folds, its rows stay in order, in bands of as many sums."""
        if not self.fold or self.row_orbits(part) is not None:
            return self
        return TensorCores(**{**vars(self), "fold": False, "rows": ORBIT * self.rows})

    def each_part(self, region: Region) -> list[tuple["TensorCores", Region]]:
        return [(self.for_part(part), part) for part in self.parts(region)]

    def windows(self, loop: ColumnLoop, dtype: np.dtype) -> Windows:
        sparse = loop.matrices[0][0] if self.joined else None
        return windows_of(loop.columns, self.depth(dtype), sparse, self.rows)

    def fragment_words(self, loop: ColumnLoop, dtype: np.dtype) -> int:
        """The registers of a lane that one window of all the loop's matrices fills."""
        entries = len(loop.matrices) * self.nodes * self.rows * self.depth(dtype)
        return entries * dtype.itemsize // (4 * WARP)

    def lead(self, words: int, windows: int) -> int:
        """How many windows before their use fragments of so many registers are loaded."""
        if not self.early:
            return min(windows, _USUAL_LEAD, max(1, _USUAL_EARLY // words))
        waits = -(-windows // min(_MAX_LEAD, max(1, self.early // words)))
        return -(-windows // waits)

    def parts_of_a_float(self, batch: Batch) -> int:
        """The small terms have sums of their own, so that the large ones are rounded half as often.

        Short sums can do without, and do so where registers are scarce.
        """
        columns = max(sum(m.values.shape[1] for m in x.matrices) for x in batch.products)
        are_many = self.fold or len(batch.products) * self.sums > _MANY_SUMS
        return 1 if are_many and columns <= self.nodes * MAX_COLUMNS_IN_ONE_SUM else 2

    def tasks(self, part: Region, elements: int) -> tuple[int, int]:
        """The bands and the runs."""
        orbits = self.row_orbits(part)
        rows = part.products[0].rows if orbits is None else len(orbits)
        return -(-rows // self.rows), -(-elements * prod(part.grid) // self.slots)

    def warps(self, part: Region, team: TileShape) -> int:
        """The warps that take tasks. With a resident matrix, each always has the same band."""
        warps, (bands, _) = team.threads // WARP, self.tasks(part, team.elements)
        return warps // bands * bands if self.resident else warps

    def rounds(self, part: Region, team: TileShape) -> int:
        return -(-prod(self.tasks(part, team.elements)) // self.warps(part, team))

    def check(self, region: Region, team: TileShape) -> None:
        first = region.products[0]
        if first.lines > 1 and not (self.stack and first.is_dense):
            raise NotApplicable("it is not for products along one axis of an element")
        is_small = self.sides == (8, 8) and team.dtype == np.float32
        is_ragged = team.elements % self.slots and not (self.stack or first.axes)
        if team.threads % WARP or self.slots % 8 or self.rows % 8 or is_small or is_ragged:
            raise NotApplicable(
                f"threads must be a multiple of {WARP}, rows and slots multiples of 8, in FP32 one "
                f"of them of 16, and slots must divide the tile's {team.elements} elements"
            )
        parts = self.each_part(region)
        if self.fold and not any(shape.fold for shape, _ in parts):
            raise OtherMatrix("it needs a matrix with the symmetry of a tetrahedron")
        for shape, part in parts:
            if self.resident and not shape.warps(part, team):
                bands, _ = shape.tasks(part, team.elements)
                raise NotApplicable(f"its {bands} bands of rows need {bands * WARP} threads")

    def held_numbers(self, region: Region, team: TileShape) -> int:
        parts = self.each_part(region)
        return sum(shape.rounds(x, team) * len(x.results) * shape.sums for shape, x in parts)

    def local_bytes(self, region: Region, team: TileShape) -> int:
        sizes: dict[object, int] = {}  # Equal matrices and tables are there once.
        for shape, part in self.each_part(region):
            bands, _ = shape.tasks(part, team.elements)
            sizes["rows"] = max(sizes.get("rows", 0), shape.fold * bands * shape.rows * 4 * ORBIT)
            for loop in (loop for batch in shape.batches(part) for loop in batch.loops):
                windows = shape.windows(loop, team.dtype).starts.shape[1]
                words = shape.fragment_words(loop, team.dtype)
                words *= 1 + (team.dtype == np.float32 and not self.compact)
                sizes[*loop.matrices] = self.local * bands * windows * words * 4 * WARP
                if loop.orbits is not None:
                    sizes[loop.orbits.tobytes()] = windows * shape.depth(team.dtype) * 4 * ORBIT
        return sum(sizes.values())

    def spaced_tiles(self, region: Region, elements: int) -> list[Tile]:
        parts = (x for x in self.parts(region) if _by_elements(x, elements) and not self.joined)
        return [
            y for x in parts for tile in (*x.sources, *x.tiles) for y in x.members.get(tile, [tile])
        ]

    def slot_of_operand(self, lane: Any, w: Any, octet: Any, team: TileShape) -> Any:
        """The slot, within a run, of a lane's numbers in the run's instruction `w`."""
        if self.fold and self.sides.slots == 16 and team.elements % self.slots == 0:
            return spread_slot(lane, self.slots) + 2 * w + octet
        return self.sides.slots * w + 8 * octet + self._exchanged(lane >> 2, team)

    def slot_of_sum(self, lane: Any, w: Any, n: Any, team: TileShape) -> Any:
        if self.sides.rows == 8:
            return self.slot_of_operand(lane, w, n >> 1, team)
        return 8 * w + self._exchanged(2 * (lane & 3) + (n & 1), team)

    def row_of_sum(self, lane: Any, h: Any, n: Any) -> Any:
        """Within a band. Against bank conflicts, eight rows are packed as 0, 4, 1, 5, and so on."""
        if self.sides.rows == 8:
            return 8 * h + (lane & 3) + 4 * (n & 1)
        return 16 * h + (lane >> 2) + 8 * (n >> 1)

    def _exchanged(self, slot: Any, team: TileShape) -> Any:
        """With doubles, slots 4 to 7 change places in pairs, so that even ones differ modulo 4."""
        return slot ^ (slot >> 2) if self.sides.rows == 16 and team.dtype == np.float64 else slot

    def accesses(self, region: Region, layout: Layout, team: TileShape) -> Iterator[BankAccess]:
        lane, elements = np.arange(WARP), team.elements
        for shape, part in self.each_part(region):
            (bands, _), slots = shape.tasks(part, elements), elements * prod(part.grid)
            firsts = np.arange(0, min(slots, _SAMPLED_SLOTS), shape.slots)[:, None]
            read = firsts + shape.slot_of_operand(lane, 0, 0, team), lane & 3
            stored = firsts + shape.slot_of_sum(lane, 0, 0, team), shape.row_of_sum(lane, 0, 0)
            for tiles, (slot, node), times in (part.sources, read, bands), (part.tiles, stored, 1):
                place = place_of(part, elements, np.minimum(slot, slots - 1), np.unravel_index)
                for tile in tiles:
                    starts, (strides, *_) = zip(
                        *map(layout.place, part.members.get(tile, [tile])), strict=True
                    )
                    start = np.take(starts, place.member) + node + 0 * slot
                    start += sum(stride * place.passes[axis] for axis, stride in strides.items())
                    start += place.line * (tile.length // part.products[0].lines)
                    count = times * prod(part.grid[:-1]) * tile.length / start.size
                    yield BankAccess((place.element + 0 * start).ravel(), start.ravel(), count)


def place_of(part: Region, elements: int, slot: Any, digits: Callable[..., Any]) -> SlotPlace:
    if prod(part.grid) == 1:
        return SlotPlace(slot, 0, dict.fromkeys(part.products[0].axes, 0), 0)
    if _by_elements(part, elements):
        member, *at, line, element = digits(slot, (elements, *part.grid[::-1]))[::-1]
    else:
        member, *at, line, element = digits(slot, (*part.grid, elements))
    return SlotPlace(element, member, dict(zip(part.products[0].axes, at, strict=True)), line)


def _by_elements(part: Region, elements: int) -> bool:
    """Whether an element's slots are neighbours, since too few elements would share the banks."""
    return elements % 8 > 0 and prod(part.grid) > part.grid[-1] == 1
