"""A matrix product as C code, with the entries as literals.

It enters a program as one C instruction: as expressions, loopy would take a second for 600 entries.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain

import numpy as np

from facemass.graph.butterflies import Factored

# Beyond this the code takes too long to compile, and outgrows the instruction cache.
MAX_LITERALS = 16_384

Bundles = Sequence[Sequence[int]]
Entry = Callable[[int], str]


def rows_by_pattern(matrix: np.ndarray) -> list[int]:
    """The rows in an order that brings those with the same zeros together, empty ones last."""
    return sorted(range(len(matrix)), key=lambda row: (matrix[row] == 0).tobytes())


def unfactored(matrix: np.ndarray) -> Factored:
    return Factored(matrix, [[row] for row in rows_by_pattern(matrix)])


def row_shares(matrix: Factored, count: int) -> list[Bundles]:
    """Runs of bundles, each about as much work."""
    bundles = matrix.bundles
    work = np.cumsum([len(b) + np.count_nonzero(matrix.core[matrix.core_rows(b)]) for b in bundles])
    cuts = np.searchsorted(work, work[-1] * np.arange(1, count) / count, side="right").tolist()
    shares = (bundles[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    return [share for share in shares if share]


def multiply_adds(matrix: Factored, share: Bundles, source: Entry, target: Entry) -> list[str]:
    """A block of C, in which every source is read before a target is written.

    Registers hold all sums, so that each operand is needed briefly. A folded matrix that has
    more sums than operands holds those instead, and finishes one bundle after the other.
    """
    code, rows = Arithmetic(matrix, source), [*chain(*share)]
    sums = matrix.core_rows(rows)
    columns = np.flatnonzero(matrix.core[sums].any(axis=0)).tolist()
    holds_operands = bool(matrix.after) and len(sums) > len(columns)
    if holds_operands:
        for column in columns:
            code.operand(column)
    for bundle in share if holds_operands else [rows]:
        code.multiply(matrix.core_rows(bundle))
        for row in bundle:
            code.lines.append(f"{target(row)} = {code.result(row) or 0};")
    return ["{", *code.lines, "}"]


class Arithmetic:
    """Writes each value when it is first needed. A zero has no name."""

    def __init__(self, matrix: Factored, source: Entry = str) -> None:
        self.matrix, self.source, self.lines = matrix, source, list[str]()
        self.real, self.suffix = ("float", "f") if matrix.core.itemsize == 4 else ("double", "")
        self._names: dict[str, str] = {}
        self.sums: dict[int, str] = {}  # the names of the core's rows

    def operand(self, column: int) -> str | None:
        return self._through(self.matrix.before, column, lambda n: self._named(self.source(n)))

    def result(self, row: int) -> str | None:
        return self._through(self.matrix.after, row, self.sums.get)

    def multiply(self, rows: Sequence[int]) -> None:
        """Column by column, so that the sums are independent."""
        core, sums = self.matrix.core, self.sums
        for column in np.flatnonzero(core[rows].any(axis=0)).tolist():
            operand = self.operand(column)
            for row in rows:
                if value := float(core[row, column]):
                    start = f"_sum{row} +=" if row in sums else f"{self.real} _sum{row} ="
                    self.lines.append(f"{start} {value!r}{self.suffix} * {operand};")
                    sums[row] = f"_sum{row}"

    def add(self, rows: Iterable[int], column: int, operand: str) -> None:
        """Adds a column's terms to sums that are already declared."""
        for row in rows:
            if value := float(self.matrix.core[row, column]):
                total = self.sums[row]
                self.lines.append(f"{total} = fma({value!r}{self.suffix}, {operand}, {total});")

    def _through(
        self, factors: Sequence[np.ndarray], row: int, given: Callable[[int], str | None]
    ) -> str | None:
        if not factors:
            return given(row)
        *earlier, last = factors
        terms = [
            {1: name, -1: f"-{name}"}.get(weight := int(last[row, n]), f"{weight} * {name}")
            for n in np.flatnonzero(last[row]).tolist()
            if (name := self._through(earlier, n, given))
        ]
        return self._named(" + ".join(terms)) if terms else None

    def _named(self, value: str) -> str:
        if value.isidentifier():
            return value
        if value not in self._names:
            self._names[value] = f"_x{len(self._names)}"
            self.lines.append(f"const {self.real} {self._names[value]} = {value};")
        return self._names[value]
