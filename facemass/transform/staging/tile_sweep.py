"""Passes of some work-items over all nodes of a tile, neighbours at neighbouring addresses.

In layout C each access is written as a start that depends on the tile, plus a distance that depends
only on the pass. The compiler then needs one address register for an array, not one for each load.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.transform.emit.arrays import SECTOR_BYTES, GlobalMemory, Place
from facemass.transform.emit.statements import LANE, less, quotient, smaller
from facemass.transform.staging.tiles import anew_each_turn

_MAX_KEPT_ADDRESSES = 6


@dataclass(frozen=True)
class TileSpot:
    first: Expression  # its first element
    field: Expression
    buffer: Expression = 0  # its first slot in local memory


@dataclass(frozen=True)
class Point:
    """The node that a work-item moves in one pass, or the first of several."""

    number: Expression  # of the pass
    slot: Expression
    node: Expression
    in_mesh: tuple[Expression, ...]  # the conditions for its element to exist
    place: Expression | None = None  # in layout C, its index in an array of elements by nodes
    like: Expression = 0  # with an overlap, a node whose row starts at the same place in a sector


InPass = Callable[[Expression], AbstractContextManager[Point]]  # given its number


@dataclass(frozen=True)
class TileSweep:
    arrays: GlobalMemory
    elements: int
    threads: int
    lane: Expression = LANE
    align: bool = False  # In layout F, each row of a result is then written in whole sectors.

    def __post_init__(self) -> None:
        if self.overlap and (self.step < 1 or self.elements % self.overlap):
            raise NotApplicable(f"align needs elements to be a larger multiple of {self.overlap}")

    @property
    def overlap(self) -> int:
        """Of neighbouring tiles, so that the first starts before the mesh."""
        is_aligned = self.align and self.arrays.by_rows
        return SECTOR_BYTES // self.arrays.dtype.itemsize if is_aligned else 0

    @property
    def step(self) -> int:
        return self.elements - self.overlap

    def total(self) -> Expression:
        """The tiles of all fields."""
        arrays = self.arrays
        tiles = arrays.code.let("ntiles", (arrays.count + self.overlap - 1) // self.step + 1)
        return arrays.fields * tiles

    def groups(self, for_a_tile: int = 1) -> AbstractContextManager[p.Variable]:
        """So many work-groups for each tile of each field. Some more may get an empty tile."""
        arrays, copies = self.arrays, for_a_tile * self.arrays.fields
        padded = arrays.count + self.overlap + (self.step - 1 if copies > 1 else 0)
        return arrays.code.loop("group", str(copies * padded), "g.0", step=self.step)

    def locate(self, number: Expression, buffer: Expression = 0) -> TileSpot:
        """A tile beyond the last is empty. Where it starts must not overflow an index."""
        tile, field = self.arrays.tile_and_field(number)
        first = smaller(tile * self.step - self.overlap, self.arrays.count)
        return TileSpot(self.arrays.code.let("first", first), field, buffer)

    def passes(self, node_iname: str, width: int = 1) -> int:
        """In layout C, a work-item may take `width` nodes at once."""
        nodes = self.arrays.contraction.extents[node_iname]
        return -(-self.elements * nodes // (width * self.threads))

    @contextmanager
    def over(
        self, tile: TileSpot, node_iname: str, unroll: bool = True, width: int = 1
    ) -> Iterator[Point]:
        in_pass = self.begin(tile, node_iname, width)
        tag = "unr_hint" if unroll else "unr_hint.1"
        passes = self.arrays.code.loop("pass", self.passes(node_iname, width), tag)
        with passes as number, in_pass(number) as point:
            yield point

    def begin(self, tile: TileSpot, node_iname: str, width: int = 1) -> InPass:
        """Writes what the passes have in common."""
        code, by_rows, threads = self.arrays.code, self.arrays.by_rows, self.threads
        nodes = self.arrays.contraction.extents[node_iname]
        run = self.elements if by_rows else nodes // width
        whole, rest = divmod(self.elements * nodes // width, threads)
        regular = threads % run == 0 or run % threads == 0

        lane = self.lane
        if (self.overlap or not regular) and whole > _MAX_KEPT_ADDRESSES:
            lane = code.let("lane", anew_each_turn(code, lane))
        lane_slow = code.let("lane_slow", quotient(lane, run, threads + 1) if threads > run else 0)
        if not by_rows:
            start = code.let("start", tile.first * nodes + lane * width)
            room = code.let("room", self.arrays.count * nodes - start)

        @contextmanager
        def in_pass(number: Expression) -> Iterator[Point]:
            distance = threads * number
            if regular:
                slow = code.let("slow", lane_slow + distance // run)
            else:
                slow = code.let("slow", quotient(lane + distance, run, threads * (whole + 1)))
            fast = lane + distance - run * slow
            if by_rows:
                # Passes with the same `like` share the arithmetic that aligns their stores.
                repeats = regular and self.overlap
                like = lane_slow + distance // run % self.overlap if repeats else slow
                point = Point(number, fast, slow, self.exists(tile.first + fast), like=like)
            else:
                distance *= width
                point = Point(number, slow, fast * width, (less(distance, room),), start + distance)
            with code.when(not rest or p.LogicalOr((less(number, whole), less(self.lane, rest)))):
                yield point

        return in_pass

    def aligned(self, point: Point, tile: TileSpot, target: p.Subscript, node_iname: str) -> Point:
        """The point moved along its row of a result, so that the row's run starts a sector."""
        if not self.overlap:
            return point
        arrays, code = self.arrays, self.arrays.code
        like = code.let("like", point.like)
        address = arrays.offset_of(target, (tile.field, 0, node_iname, like))
        shift = code.let("shift", self.overlap - p.BitwiseAnd((address, self.overlap - 1)))
        slot = code.let("slot", smaller(point.slot + shift, self.elements - 1))
        return replace(point, slot=slot, in_mesh=self.exists(tile.first + slot))

    def in_run(self, point: Point) -> Expression | bool:
        """Whether the point is stored once it is aligned."""
        return not self.overlap or less(point.slot, self.step)

    def exists(self, element: Expression) -> tuple[Expression, ...]:
        return (less(element, self.arrays.count), *([less(-1, element)] if self.overlap else []))

    def place(self, access: p.Subscript, node_iname: str, tile: TileSpot, point: Point) -> Place:
        if point.place is not None and self.arrays.is_packed(access, node_iname):
            return tile.field, 0, node_iname, point.place
        return tile.field, tile.first + point.slot, node_iname, point.node

    def access(
        self, access: p.Subscript, node_iname: str, tile: TileSpot, point: Point
    ) -> p.Subscript:
        return self.arrays.at(access, *self.place(access, node_iname, tile, point))
