"""`bake_matrix`: the matrix entries become literals, and zeros cost nothing."""

from collections.abc import Iterator

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from facemass.errors import NotApplicable
from facemass.transform.stage_private import stage_private
from facemass.transform.tags import Staging, find_tag
from facemass.transform.tiles import (
    OPERAND,
    PRODUCT,
    Multiplication,
    along_slots,
    first_slot,
    rows_by_pattern,
)

# Beyond this the code takes too long to compile, and outgrows the instruction cache.
MAX_LITERALS = 16_384


def bake_matrix(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """A work-item multiplies one slot. With work-items to spare, several share its rows."""
    if not find_tag(program.default_entrypoint, Staging):
        program = stage_private(program)
    work = Multiplication.open(program)
    code, staging, matrix = work.code, work.staging, work.known_matrix()
    if (literals := np.count_nonzero(matrix)) > MAX_LITERALS:
        raise NotApplicable(f"the matrix has {literals} nonzeros; the limit is {MAX_LITERALS}")
    strides = (
        work.lay_out(OPERAND, staging.columns, along_slots),
        work.lay_out(PRODUCT, staging.rows, along_slots),
    )

    shares = _row_shares(matrix, max(1, (staging.threads or 1) // staging.slots))
    if not staging.threads and staging.elements == 1:
        jobs = code.unrolled("slot", staging.slots)
    else:
        jobs = code.shared_out(staging.slots * len(shares), staging.threads)
    with jobs as job:
        slot = job if len(shares) == 1 else job % staging.slots
        slot = code.let("slot", first_slot(staging) + slot)
        for number, rows in enumerate(shares):
            with code.when(len(shares) == 1 or p.Comparison(job // staging.slots, "==", number)):
                # One C instruction: as expressions, loopy would take a second for 600 entries.
                lines = _multiply_adds(matrix, rows, slot, *strides)
                code.c_instruction(lines, reads=(OPERAND, slot), writes=PRODUCT[slot, 0])
    return work.finish()


def _row_shares(matrix: np.ndarray, count: int) -> list[list[int]]:
    """Runs of like rows, each about as much work."""
    rows = np.array(rows_by_pattern(matrix))
    work = np.cumsum(1 + np.count_nonzero(matrix[rows], axis=1))
    cuts = np.searchsorted(work, work[-1] * np.arange(1, count) / count, side="right")
    return [share.tolist() for share in np.split(rows, cuts) if len(share)]


def _multiply_adds(
    matrix: np.ndarray,
    rows: list[int],
    slot: p.Variable,
    operand_strides: tuple[int, int],
    product_strides: tuple[int, int],
) -> Iterator[str]:
    """Column by column, so that each operand is needed briefly and the sums are independent."""
    real, suffix = ("float", "f") if matrix.dtype == np.float32 else ("double", "")

    def entry(tile: p.Variable, strides: tuple[int, int], node: int) -> str:
        return f"{tile}[{strides[0]} * {slot} + {strides[1] * node}]"

    yield f"{real} _x, " + ", ".join(f"_sum{row} = 0" for row in rows) + ";"
    for column in map(int, np.flatnonzero(matrix[rows].any(axis=0))):
        yield f"_x = {entry(OPERAND, operand_strides, column)};"
        for row in rows:
            if value := float(matrix[row, column]):
                operator = "+=" if matrix[row, :column].any() else "="
                yield f"_sum{row} {operator} {value!r}{suffix} * _x;"
    for row in rows:
        yield f"{entry(PRODUCT, product_strides, row)} = _sum{row};"
