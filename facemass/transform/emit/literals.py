"""A matrix product as C code, with the entries as literals.

It enters a program as one C instruction: as expressions, loopy would take a second for 600 entries.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

# Beyond this the code takes too long to compile, and outgrows the instruction cache.
MAX_LITERALS = 16_384


def rows_by_pattern(matrix: np.ndarray) -> list[int]:
    """The rows in an order that brings those with the same zeros together, empty ones last."""
    return sorted(range(len(matrix)), key=lambda row: (matrix[row] == 0).tobytes())


def row_shares(matrix: np.ndarray, count: int) -> list[list[int]]:
    """Runs of like rows, each about as much work."""
    rows = np.array(rows_by_pattern(matrix))
    work = np.cumsum(1 + np.count_nonzero(matrix[rows], axis=1))
    cuts = np.searchsorted(work, work[-1] * np.arange(1, count) / count, side="right")
    return [share.tolist() for share in np.split(rows, cuts) if len(share)]


def multiply_adds(
    matrix: np.ndarray,
    rows: Sequence[int],
    source: Callable[[int], str],
    target: Callable[[int], str],
) -> Iterator[str]:
    """Column by column, so that each operand is needed briefly and the sums are independent."""
    real, suffix = ("float", "f") if matrix.dtype == np.float32 else ("double", "")
    yield f"{real} _x, " + ", ".join(f"_sum{row} = 0" for row in rows) + ";"
    for column in map(int, np.flatnonzero(matrix[rows].any(axis=0))):
        yield f"_x = {source(column)};"
        for row in rows:
            if value := float(matrix[row, column]):
                operator = "+=" if matrix[row, :column].any() else "="
                yield f"_sum{row} {operator} {value!r}{suffix} * _x;"
    for row in rows:
        yield f"{target(row)} = _sum{row};"
