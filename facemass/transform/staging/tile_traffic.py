"""The statements that move a tile between global memory, registers and local memory."""

from collections.abc import Iterable
from itertools import chain

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.graph.contraction import Contraction, reads, with_product
from facemass.kernel.expressions import name_of, substitute, with_loaded
from facemass.transform.emit.arrays import GlobalMemory, Share, Span
from facemass.transform.emit.statements import LANE, Statements, less, smaller
from facemass.transform.staging.tile_sweep import Point, TileSpot, TileSweep
from facemass.transform.staging.tiles import OPERAND_TILE, PRODUCT_TILE

_LONG_RUN_BYTES = 1024

Registers = dict[p.Subscript, p.Variable]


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

        self.sweep = TileSweep(self.arrays, elements, threads, align=align)

        self.column, self.row = contraction.columns[-1], contraction.rows[-1]
        self.operands, self.outputs = list(contraction.operands()), list(contraction.outputs())
        self.operand_registers = self._registers([e for *_, e in self.operands], self.column)
        self.factor_registers = [self._registers([e], self.row) for _, e in self.outputs]

    def fetch_operands(self, tile: TileSpot) -> None:
        with self.sweep.over(tile, self.column) as point:
            self._fetch(self.operand_registers, tile, point, self.column)

    def fetch_factors(self, tile: TileSpot) -> None:
        """Loads what multiplies the product, so that it arrives during the multiplication."""
        for (target, _), registers in zip(self.outputs, self.factor_registers, strict=True):
            if registers:
                with self.sweep.over(tile, self.row) as point:
                    point = self.sweep.aligned(point, tile, target, self.row)
                    self._fetch(registers, tile, point, self.row)

    def prefetch(self, operands: Expression, factors: Expression) -> None:
        """Asks for the operands of the tile with one number, and the factors of another."""
        if self.prefetching:
            self._prefetch(self.operand_registers, operands, self.column)
            self._prefetch(chain(*self.factor_registers), factors, self.row)

    def fill(self, tile: TileSpot) -> None:
        """Slots beyond the last element get stale values, and their products are never stored."""
        with self.sweep.over(tile, self.column) as point:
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
            with self.sweep.over(tile, self.row, unroll) as unaligned:
                point = self.sweep.aligned(unaligned, tile, target, self.row)
                value = self._from_registers(value, registers, point, self.row)
                value = with_product(value, PRODUCT_TILE, tile.buffer + point.slot, self.elements)
                in_run = self.sweep.in_run(unaligned)
                with self.code.when(in_run, *(point.in_mesh if at_edge else ())):
                    self.code.assign(self.sweep.access(target, self.row, tile, point), value)

    def _fetch(self, registers: Registers, tile: TileSpot, point: Point, node_iname: str) -> None:
        with self.code.when(*point.in_mesh):
            for read, register in registers.items():
                self.code.assign(
                    register[point.number], self.sweep.access(read, node_iname, tile, point)
                )

    def _prefetch(
        self, accesses: Iterable[p.Subscript], number: Expression, node_iname: str
    ) -> None:
        # In layout F a tile's rows are short, so neighbouring tiles share out longer ones.
        row_bytes = self.elements * self.contraction.dtype.itemsize
        members = max(1, _LONG_RUN_BYTES // row_bytes) if self.by_rows else 1
        tile, field = self.arrays.tile_and_field(number)
        member = self.code.let("member", tile % members)
        first = self.code.let("first", smaller((tile - member) * self.sweep.step, self.count))
        elements, nodes = Span(first, members * self.sweep.step), Span(0, self._nodes(node_iname))
        share = Share(LANE, self.threads, member, members)
        self.arrays.prefetch(accesses, field, elements, node_iname, nodes, share)

    def _registers(self, values: list[Expression], node_iname: str) -> Registers:
        passes = self.sweep.passes(node_iname)
        return {
            read: self.code.variable(f"{name_of(read)}_loaded", self.contraction.dtype, (passes,))
            for read in reads(*values)
        }

    def _from_registers(
        self, value: Expression, registers: Registers, point: Point, node_iname: str
    ) -> Expression:
        loaded = {read: register[point.number] for read, register in registers.items()}
        return substitute(with_loaded(value, loaded), {node_iname: point.node})

    def _nodes(self, node_iname: str) -> int:
        return self.contraction.extents[node_iname]
