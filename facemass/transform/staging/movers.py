"""Work-items that drain one tile and fill another, with a steady number of loads under way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.graph.contraction import reads, with_product
from facemass.kernel.expressions import name_of, with_loaded
from facemass.transform.emit.arrays import Share, Span
from facemass.transform.emit.statements import less
from facemass.transform.staging.tile_sweep import Point, TileSpot, TileSweep
from facemass.transform.staging.tiles import COMPONENT, OPERAND_TILE, PRODUCT_TILE


class Movers:
    """Tiles are numbered with their `components`, which take turns."""

    def __init__(self, sweep: TileSweep, components: int, depth: int, wide: bool) -> None:
        self.code, self.sweep, self.depth = sweep.arrays.code, sweep, depth
        share = sweep.arrays.contraction
        self.operands, self.outputs = list(share.operands()), list(share.outputs())
        targets, values = zip(*self.outputs, strict=True)
        operands = [value for *_, value in self.operands]
        self.code.variable(COMPONENT.name, np.int32)
        self.before = _Side(sweep, components, share.columns[-1], operands, (), wide)
        self.after = _Side(sweep, components, share.rows[-1], values, targets, wide)

    def exchange(self, coming: Expression, going: Expression, buffer: Expression) -> None:
        before, after = self.before, self.after
        before.begin(coming, buffer)
        after.begin(going, buffer)
        passes = max(before.passes, after.passes)
        depth = min(self.depth, passes)
        with self.code.unrolled("pass", passes + depth) as number:
            self._drain(number - depth)
            self._fill(number - depth)
            before.fetch(number)
            after.fetch(number)

    def prefetch(self, coming: Expression, going: Expression) -> None:
        self.before.prefetch(coming)
        self.after.prefetch(going)

    def _fill(self, number: Expression) -> None:
        """Slots beyond the last element get zeros, and their products are never stored."""
        side = self.before
        with side.in_pass(number) as point:
            for component, first_column, value in self.operands:
                slot = side.tile.buffer + component * self.sweep.elements + point.slot
                for n, at_node in enumerate(side.evaluated(value, point)):
                    self.code.assign(OPERAND_TILE[slot, first_column + point.node + n], at_node)

    def _drain(self, number: Expression) -> None:
        code, sweep, side = self.code, self.sweep, self.after
        with side.in_pass(number) as point:
            for target, value in self.outputs:
                slot = side.tile.buffer + point.slot
                values = (
                    with_product(at_node, PRODUCT_TILE, slot, sweep.elements)
                    for at_node in side.evaluated(value, point)
                )
                named = [code.let("value", at_node, sweep.arrays.dtype) for at_node in values]
                place = sweep.place(target, side.node_iname, side.tile, point)
                with code.when(*point.in_mesh):
                    sweep.arrays.store(target, place, named)


class _Side:
    """The loads at the columns of the product, or at its rows."""

    def __init__(
        self,
        sweep: TileSweep,
        components: int,
        node_iname: str,
        values: Sequence[Expression],
        targets: Sequence[p.Subscript],
        wide: bool,
    ) -> None:
        self.sweep, self.components, self.node_iname = sweep, components, node_iname
        self.arrays, self.code = sweep.arrays, sweep.arrays.code
        self.width = self.arrays.widest(reads(*values, *targets), node_iname) if wide else 1
        self.passes = sweep.passes(node_iname, self.width)
        shape = (self.passes, self.width)
        self.registers = {
            read: self.code.variable(f"{name_of(read)}_loaded", self.arrays.dtype, shape)
            for read in reads(*values)
        }

    def begin(self, number: Expression, buffer: Expression) -> None:
        self.tile, self.component = self._locate(number, buffer)
        self._in_pass = self.sweep.begin(self.tile, self.node_iname, self.width)

    @contextmanager
    def in_pass(self, number: Expression) -> Iterator[Point]:
        with self.code.when(less(-1, number), less(number, self.passes)):
            self.code.assign(COMPONENT, self.component)
            with self._in_pass(self.code.let("pass_number", number)) as point:
                yield point

    def fetch(self, number: Expression) -> None:
        if not self.registers:
            return
        # Registers that might keep their values would be taken while the others multiply.
        with self.code.when(less(number, self.passes)), self.code.unrolled("n", self.width) as n:
            for register in self.registers.values():
                self.code.assign(register[number, n], 0)
        with self.in_pass(number) as point, self.code.when(*point.in_mesh):
            for read, register in self.registers.items():
                place = self.sweep.place(read, self.node_iname, self.tile, point)
                self.arrays.load([register[number, n] for n in range(self.width)], read, place)

    def evaluated(self, value: Expression, point: Point) -> Iterator[Expression]:
        """At each of the point's nodes."""
        for n in range(self.width):
            loaded = {read: register[point.number, n] for read, register in self.registers.items()}
            known = with_loaded(value, loaded)
            element = self.tile.first + point.slot
            yield self.arrays.at(known, self.tile.field, element, self.node_iname, point.node + n)

    def prefetch(self, number: Expression) -> None:
        sweep, nodes = self.sweep, self.arrays.contraction.extents[self.node_iname]
        tile, component = self._locate(number, 0)
        self.code.assign(COMPONENT, component)
        elements, share = Span(tile.first, sweep.elements), Share(sweep.lane, sweep.threads, 0, 1)
        block = (tile.field, elements, self.node_iname, Span(0, nodes))
        self.arrays.prefetch(self.registers, *block, share)

    def _locate(self, number: Expression, buffer: Expression) -> tuple[TileSpot, Expression]:
        tile = self.sweep.locate(self.code.let("tile", number // self.components), buffer)
        return tile, self.code.let("own_component", number % self.components)
