"""A warp's products for one band of rows, with its operands wherever the caller has them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.mma import mma_for
from facemass.codegen.mma_shapes import QUARTET
from facemass.codegen.statements import LANE, Statements, less, smaller
from facemass.device import WARP
from facemass.graph.nodes import Node
from facemass.graph.regions import Region
from facemass.lower.multiply.fragments import columns_of, fragments_of, in_quartets
from facemass.lower.multiply.matrices import CachedMatrix, LocalMatrix, Window
from facemass.lower.multiply.warp_sums import Operands, Term, WarpSums
from facemass.schedule.batches import Batch, ColumnLoop, Run
from facemass.schedule.schedule import Schedule
from facemass.schedule.tensor_cores import ORBIT, TensorCores
from facemass.schedule.windows import Windows

Index = tuple[Expression, ...]
Reader = Callable[[Expression, Expression], Sequence[Expression]]


class Source(Protocol):
    """Where the operands are."""

    def places(self, run: Run) -> np.ndarray:
        """A number for each of the run's columns, by which `reader` finds it."""

    def reader(self, run: Run, places: Sequence[Expression]) -> Reader:
        """Given an instruction's place along the slots and an octet, it has the values there."""


class Bands:
    def __init__(self, code: Statements, schedule: Schedule, shape: TensorCores, part: Region):
        self.code, self.shape, self.dtype, self.threads = (
            code,
            shape,
            schedule.dtype,
            schedule.group_size,
        )
        self.mma, self.depth = mma_for(code.kernel, self.dtype), shape.depth(self.dtype)
        self.height, self.width = shape.rows // shape.sides.rows, shape.slots // shape.sides.slots
        self.count, _ = shape.tasks(part, schedule.elements)
        self.length = part.products[0].rows
        with code.at_start():
            self.lane = code.let("warp_lane", LANE & WARP - 1)
            self.t = code.let("t", LANE & QUARTET - 1)
        grouped = shape.windows(shape.batches(part)[0].loops[0], self.dtype).rows
        self.rows_are_in_order = not shape.fold and grouped is None
        if (orbits := shape.row_orbits(part)) is not None:
            self.rows = in_quartets(orbits, shape.rows)
        else:
            in_order = np.minimum(np.arange(self.count * shape.rows), self.length)
            self.rows = (in_order if grouped is None else grouped).reshape(self.count, -1, 1)

    def multiply(
        self, batch: Batch, band: Expression, source: Source
    ) -> Callable[[Index, Expression], dict[Node, Expression]]:
        """Returns what has the products, given an index of `each_sum` and a node of the orbit."""
        shape, nodes = self.shape, self.shape.nodes
        parts = min(self.mma.words, shape.parts_of_a_float(batch))
        size = (batch.totals * nodes, self.height, self.width)
        sums = WarpSums(self.code, self.mma, shape.sides, size, parts)
        sums.clear()
        for loop in batch.loops:
            self._add(sums, loop, band, source)
        for total in np.flatnonzero(batch.in_signed_sums).tolist():
            with self.code.each(parts, self.height, self.width) as (part, h, w):
                orbit = [sums.sums[part, ORBIT * total + s, h, w] for s in range(ORBIT)]
                for target, value in zip(orbit, self._signed(orbit, self.mma.sums), strict=True):
                    self.code.assign(target, value)

        def products(index: Index, node: Expression) -> dict[Node, Expression]:
            return {
                product: _mixed((weight, sums.entry(nodes * n + node, *index)) for weight, n in mix)
                for product, mix in batch.mixes.items()
            }

        return products

    @contextmanager
    def each_sum(self) -> Iterator[Index]:
        """Over a lane's sums, by their places down the band, along the slots, and in a vector."""
        sides = self.shape.sides
        with self.code.each(self.height, self.width, sides.rows * sides.slots // WARP) as index:
            yield index

    def rows_of(self, band: Expression, index: Index) -> tuple[list[Expression], Expression | bool]:
        """The nodes of one of those sums, and the condition that they exist."""
        code, shape, (h, _, n) = self.code, self.shape, index
        row = band * shape.rows + shape.row_of_sum(self.lane, h, n)
        nodes = (
            [code.let("row", row)] if self.rows_are_in_order else self._looked_up(self.rows, row)
        )
        return nodes, bool(self.rows.max() < self.length) or less(nodes[0], self.length)

    def _add(self, sums: WarpSums, loop: ColumnLoop, band: Expression, source: Source) -> None:
        code, nodes, windows = self.code, self.shape.nodes, self.shape.windows(loop, self.dtype)
        if loop.orbits is None:
            columns, copies = columns_of(windows.starts, self.depth, loop.columns), 1
        else:
            places = source.places(loop.operands[0][0][1])
            table, copies = in_quartets(places[loop.orbits], self.depth), ORBIT
            columns = (table[..., None] == places).argmax(axis=-1)
        fragments = fragments_of(loop, self.rows, columns, self.shape.sides, self.dtype)
        operands = sums.operands(copies * len(loop.operands), 1, self.depth // QUARTET)
        terms = [
            Term(
                matrix, s, copies * operand + (s ^ loop.matrices[matrix][1]) % copies, nodes * n + s
            )
            for matrix, operand, n in loop.uses
            for s in range(nodes)
        ]
        for window, fragment in self._windows(loop, windows, fragments, band):
            with code.each(operands.quartets) as (quartet,):
                column = QUARTET * quartet + self.t
                if loop.orbits is None:
                    column += self._start(loop, windows, band, window)
                    # A matrix narrower than a window has zeros where the repeated column comes.
                    column = (
                        smaller(column, loop.columns - 1) if loop.columns < self.depth else column
                    )
                    at = [code.let("column", column)]
                else:
                    at = self._looked_up(table, self.depth * window + column)
                self._read(operands, loop, quartet, at, source)
            sums.multiply(operands, terms, lambda matrix, h, _: fragment(matrix, h))  # noqa: B023

    def _read(
        self,
        operands: Operands,
        loop: ColumnLoop,
        quartet: Expression,
        places: Sequence[Expression],
        source: Source,
    ) -> None:
        runs = dict.fromkeys(run for operand in loop.operands for _, run in operand)
        readers = {run: source.reader(run, places) for run in runs}
        with self.code.each(self.width, operands.sums.octets) as (w, octet):
            read = {run: self._named(reader(w, octet)) for run, reader in readers.items()}
            for number, operand in enumerate(loop.operands):
                nodes = range(len(places))
                values = self._named(_mixed((k, read[run][n]) for k, run in operand) for n in nodes)
                for s, value in enumerate(self._signed(values) if places[1:] else values):
                    operands.set((len(places) * number + s, 0, w, quartet, octet), value)

    def _windows(
        self, loop: ColumnLoop, windows: Windows, fragments: np.ndarray, band: Expression
    ) -> Iterator[Window]:
        code, shape, count = self.code, self.shape, fragments.shape[1]
        if shape.local:
            if (key := (fragments.shape, fragments.tobytes())) not in code.shared:
                code.shared[key] = LocalMatrix(code, self.mma, fragments[None], shape.compact)
                with code.at_start():
                    code.shared[key].copy(0, self.threads)
            yield from code.shared[key].windows(band, self.lane)
            return
        resident, ends, own_end = (
            min(count, shape.resident // self.depth),
            windows.counts.tolist(),
            count,
        )
        if windows.rows is not None:
            own_end = code.constant("window_counts", windows.counts)[band]
        lead = shape.lead(shape.fragment_words(loop, self.dtype), max(1, count - resident))
        matrix = CachedMatrix(code, self.mma, fragments, self.lane, lead)
        if resident:
            yield from matrix.resident_windows(band, resident, ends, own_end)
        for window, fragment in matrix.windows(band, resident) if resident < count else ():
            with code.when(windows.rows is None or less(window, own_end)):
                yield window, fragment

    def _start(
        self, loop: ColumnLoop, windows: Windows, band: Expression, window: Expression
    ) -> Expression:
        if windows.rows is not None:
            return self.code.constant("window_starts", windows.starts)[band, window]
        last = max(0, loop.columns - self.depth)
        return (
            smaller(self.depth * window, last) if loop.columns % self.depth else self.depth * window
        )

    def _looked_up(self, values: np.ndarray, number: Expression) -> list[Expression]:
        """Given 64 bits, the compiler reads an orbit's nodes as one vector."""
        table, nodes = self.code.local_table("nodes", values, self.threads), values.shape[-1]
        first = self.code.let("first_node", nodes * self.code.let("orbit", number), np.int64)
        return [self.code.let("node", table[first + n]) for n in range(nodes)]

    def _signed(
        self, orbit: Sequence[Expression], dtype: np.dtype | None = None
    ) -> list[Expression]:
        a, b, c, d = orbit
        a, b, c, d = self._named((a + b, a - b, c + d, c - d), dtype)
        return self._named((a + c, b + d, a - c, b - d), dtype)

    def _named(
        self, values: Iterable[Expression], dtype: np.dtype | None = None
    ) -> list[Expression]:
        real = self.dtype if dtype is None else dtype
        return [x if isinstance(x, p.Variable) else self.code.let("x", x, real) for x in values]


def _mixed(terms: Iterable[tuple[int, Expression]]) -> Expression:
    first, *others = (weight * value for weight, value in terms)
    return p.Sum((first, *others)) if others else first
