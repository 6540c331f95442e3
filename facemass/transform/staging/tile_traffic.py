"""The statements that move a tile between global memory, registers and local memory.

In layout C each access is written as a start that depends on the tile, plus a distance that depends
only on the pass. The compiler then needs one address register for an array, not one for each load.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.graph.contraction import Contraction, reads, with_product
from facemass.kernel.expressions import name_of, replace_reads, substitute
from facemass.transform.emit.arrays import SECTOR_BYTES, GlobalMemory, Share, Span
from facemass.transform.emit.statements import LANE, Statements, less, quotient, smaller
from facemass.transform.staging.tiles import OPERAND_TILE, PRODUCT_TILE, anew_each_turn

_LONG_RUN_BYTES = 1024
_MAX_KEPT_ADDRESSES = 6

Registers = dict[p.Subscript, p.Variable]


@dataclass(frozen=True)
class TileSpot:
    first: Expression  # its first element
    field: Expression
    buffer: Expression  # its first slot in local memory


@dataclass(frozen=True)
class _Point:
    """The node that a work-item moves in one pass over a tile."""

    number: Expression  # of the pass
    slot: Expression
    node: Expression
    in_mesh: tuple[Expression, ...]  # the conditions for its element to exist
    place: Expression | None = None  # in layout C, its index in an array of elements by nodes
    like: Expression = 0  # in layout F, a node whose row starts at the same place in a sector


class TileTraffic:
    def __init__(
        self,
        code: Statements,
        contraction: Contraction,
        elements: int,
        threads: int,
        align: bool,
        prefetch: bool,
    ) -> None:
        self.code, self.contraction = code, contraction
        self.elements, self.threads = elements, threads
        self.arrays, self.prefetching = GlobalMemory(code, contraction), prefetch
        self.count, self.by_rows = self.arrays.count, self.arrays.by_rows

        self.overlap = SECTOR_BYTES // contraction.dtype.itemsize if align and self.by_rows else 0
        self.step = elements - self.overlap
        if self.overlap and (self.step < 1 or elements % self.overlap):
            raise NotApplicable(f"align needs elements to be a larger multiple of {self.overlap}")
        self.padded_count = (
            self.count + self.overlap + (self.step - 1 if self.arrays.fields > 1 else 0)
        )

        self.column, self.row = contraction.columns[-1], contraction.rows[-1]
        self.operands, self.outputs = list(contraction.operands()), list(contraction.outputs())
        self.operand_registers = self._registers([e for *_, e in self.operands], self.column)
        self.factor_registers = [self._registers([e], self.row) for _, e in self.outputs]

    def total(self) -> Expression:
        tiles = self.code.let("ntiles", (self.count + self.overlap - 1) // self.step + 1)
        return self.arrays.fields * tiles

    def locate(self, number: Expression, buffer: Expression = 0) -> TileSpot:
        tile, field = self.arrays.tile_and_field(number)
        # A tile beyond the last is empty. Where it starts must not overflow an index.
        first = self.code.let("first", smaller(tile * self.step - self.overlap, self.count))
        return TileSpot(first, field, buffer)

    def fetch_operands(self, tile: TileSpot) -> None:
        with self._sweep(tile, self.column) as point:
            self._fetch(self.operand_registers, tile, point, self.column)

    def fetch_factors(self, tile: TileSpot) -> None:
        """Loads what multiplies the product, so that it arrives during the multiplication."""
        for (target, _), registers in zip(self.outputs, self.factor_registers, strict=True):
            if registers:
                with self._sweep(tile, self.row) as point:
                    self._fetch(registers, tile, self._aligned(point, tile, target), self.row)

    def prefetch(self, operands: Expression, factors: Expression) -> None:
        """Asks for the operands of the tile with one number, and the factors of another."""
        if self.prefetching:
            self._prefetch(self.operand_registers, operands, self.column)
            self._prefetch(chain(*self.factor_registers), factors, self.row)

    def fill(self, tile: TileSpot) -> None:
        """Slots beyond the last element get stale values, and their products are never stored."""
        with self._sweep(tile, self.column) as point:
            for component, first_column, value in self.operands:
                slot = tile.buffer + component * self.elements + point.slot
                loaded = self._from_registers(value, self.operand_registers, point, self.column)
                self.code.assign(OPERAND_TILE[slot, first_column + point.node], loaded)

    def drain(self, tile: TileSpot) -> None:
        # A whole tile has no branch around each store, so the reads of all passes overlap.
        whole = p.LogicalAnd(
            (less(-1, tile.first), less(tile.first + self.elements - 1, self.count))
        )
        with self.code.when(whole):
            self._store(tile, at_edge=False)
        with self.code.when(p.LogicalNot(whole)):
            self._store(tile, at_edge=True)

    def _store(self, tile: TileSpot, at_edge: bool) -> None:
        for (target, value), registers in zip(self.outputs, self.factor_registers, strict=True):
            unroll = bool(registers) or not at_edge
            with self._sweep(tile, self.row, unroll) as unaligned:
                point = self._aligned(unaligned, tile, target)
                value = self._from_registers(value, registers, point, self.row)
                value = with_product(value, PRODUCT_TILE, tile.buffer + point.slot, self.elements)
                in_run = not self.overlap or less(unaligned.slot, self.step)
                with self.code.when(in_run, *(point.in_mesh if at_edge else ())):
                    self.code.assign(self._access(target, self.row, tile, point), value)

    @contextmanager
    def _sweep(self, tile: TileSpot, node_iname: str, unroll: bool = True) -> Iterator[_Point]:
        """Passes over all nodes of a tile, neighbouring work-items at neighbouring addresses."""
        code, threads, nodes = self.code, self.threads, self._nodes(node_iname)
        run = self.elements if self.by_rows else nodes
        whole, rest = divmod(self.elements * nodes, threads)
        regular = threads % run == 0 or run % threads == 0

        lane: Expression = LANE
        if (self.overlap or not regular) and whole > _MAX_KEPT_ADDRESSES:
            lane = code.let("lane", anew_each_turn(code, LANE))
        lane_slow = code.let("lane_slow", quotient(lane, run, threads + 1) if threads > run else 0)
        if not self.by_rows:
            start = code.let("start", tile.first * nodes + lane)
            room = code.let("room", self.count * nodes - start)

        with code.loop(
            "pass", whole + bool(rest), "unr_hint" if unroll else "unr_hint.1"
        ) as number:
            distance = threads * number
            if regular:
                slow = code.let("slow", lane_slow + distance // run)
            else:
                slow = code.let("slow", quotient(lane + distance, run, threads * (whole + 1)))
            fast = lane + distance - run * slow
            if self.by_rows:
                # Passes then share the arithmetic that aligns their stores.
                like = lane_slow + distance // run % self.overlap if regular and self.overlap else slow
                point = _Point(number, fast, slow, self._exists(tile.first + fast), like=like)
            else:
                point = _Point(number, slow, fast, (less(distance, room),), start + distance)
            with code.when(not rest or p.LogicalOr((less(number, whole), less(LANE, rest)))):
                yield point

    def _exists(self, element: Expression) -> tuple[Expression, ...]:
        return (less(element, self.count), *([less(-1, element)] if self.overlap else []))

    def _aligned(self, point: _Point, tile: TileSpot, target: p.Subscript) -> _Point:
        """The point moved along its row of the result, so that the row's run starts a sector."""
        if not self.overlap:
            return point
        start = self.arrays.at(target, tile.field, 0, self.row, self.code.let("like", point.like))
        address = sum(
            i * s for i, s in zip(start.index_tuple, self.arrays.strides(target), strict=True)
        )
        shift = self.code.let("shift", self.overlap - p.BitwiseAnd((address, self.overlap - 1)))
        slot = self.code.let("slot", smaller(point.slot + shift, self.elements - 1))
        return replace(point, slot=slot, in_mesh=self._exists(tile.first + slot))

    def _fetch(self, registers: Registers, tile: TileSpot, point: _Point, node_iname: str) -> None:
        with self.code.when(*point.in_mesh):
            for read, register in registers.items():
                self.code.assign(
                    register[point.number], self._access(read, node_iname, tile, point)
                )

    def _prefetch(
        self, accesses: Iterable[p.Subscript], number: Expression, node_iname: str
    ) -> None:
        # In layout F a tile's rows are short, so neighbouring tiles share out longer ones.
        row_bytes = self.elements * self.contraction.dtype.itemsize
        members = max(1, _LONG_RUN_BYTES // row_bytes) if self.by_rows else 1
        tile, field = self.arrays.tile_and_field(number)
        member = self.code.let("member", tile % members)
        first = self.code.let("first", smaller((tile - member) * self.step, self.count))
        elements, nodes = Span(first, members * self.step), Span(0, self._nodes(node_iname))
        share = Share(LANE, self.threads, member, members)
        self.arrays.prefetch(accesses, field, elements, node_iname, nodes, share)

    def _access(
        self, access: p.Subscript, node_iname: str, tile: TileSpot, point: _Point
    ) -> p.Subscript:
        element, node = tile.first + point.slot, point.node
        inames = (p.Variable(self.arrays.iel), p.Variable(node_iname))
        packed = self.arrays.strides(access)[-2:] == (self._nodes(node_iname), 1)
        if point.place is not None and packed and access.index_tuple[-2:] == inames:
            element, node = 0, point.place
        return self.arrays.at(access, tile.field, element, node_iname, node)

    def _registers(self, values: list[Expression], node_iname: str) -> Registers:
        passes = -(-self.elements * self._nodes(node_iname) // self.threads)
        return {
            read: self.code.variable(f"{name_of(read)}_loaded", self.contraction.dtype, (passes,))
            for read in reads(*values)
        }

    def _from_registers(
        self, value: Expression, registers: Registers, point: _Point, node_iname: str
    ) -> Expression:
        loaded = {read: register[point.number] for read, register in registers.items()}
        value = replace_reads(value, lambda read: loaded.get(read, read))
        return substitute(value, {node_iname: point.node})

    def _nodes(self, node_iname: str) -> int:
        return self.contraction.extents[node_iname]
