"""`tile_registers`: each work-item keeps a block of the product in registers."""

import loopy as lp
import numpy as np
from pymbolic.typing import Expression

from facemass.errors import RecipeError
from facemass.kernel.tags import find_tag, vector_type
from facemass.transform.emit.statements import component, smaller
from facemass.transform.fusing.plan import Plan
from facemass.transform.fusing.register_tiles import RegisterTiles
from facemass.transform.staging.tiles import (
    OPERAND_TILE,
    PRODUCT_TILE,
    Multiplication,
    along_slots,
    first_slot,
    matrix_entry,
)


def tile_registers(
    program: lp.TranslationUnit, slots: int, rows: int, vector: int = 1, region: int | None = None
) -> lp.TranslationUnit:
    """A block is `slots` by `rows`, so each value loaded serves many multiplications.

    A known matrix is repacked so that a block's rows load and multiply as vectors of `vector`.
    """
    if rows % vector:
        raise RecipeError(f"rows ({rows}) must be a multiple of vector ({vector})")
    if plan := find_tag(program.default_entrypoint, Plan):
        return plan.multiplying(RegisterTiles(slots, rows, vector), region).program()
    work = Multiplication.open(program)
    code, staging = work.code, work.staging
    width = 1 if work.matrix is None else vector
    vectors, dtype = rows // width, vector_type(work.dtype, width)
    across, down = -(-staging.slots // slots), -(-staging.rows // rows)
    work.lay_out(OPERAND_TILE, staging.columns, along_slots)
    work.lay_out(PRODUCT_TILE, down * rows, along_slots)

    if work.matrix is not None:
        padded = np.pad(work.matrix, ((0, down * rows - staging.rows), (0, 0)))
        blocks = padded.reshape(down, vectors, width, -1).transpose(0, 3, 1, 2)
        packed = code.constant("packed", blocks if width > 1 else blocks[..., 0], width)

    sums = code.variable("sums", dtype, (slots, vectors))
    entries = code.variable("entries", dtype, (vectors,))
    with code.shared_out(across * down, staging.threads) as job:
        first, block = code.let("slot", job % across), code.let("block", job // across)

        def slot_number(n: Expression) -> Expression:
            return code.let(
                "slot", first_slot(staging) + smaller(first + across * n, staging.slots - 1)
            )

        with code.unrolled("s", slots) as s, code.unrolled("v", vectors) as v:
            code.assign(sums[s, v], 0)
        with code.loop("column", staging.columns, "unr_hint.4" if staging.threads else None) as k:
            with code.unrolled("v", vectors) as v:
                if work.matrix is None:
                    row = code.let("row", smaller(block * rows + v, staging.rows - 1))
                    code.assign(entries[v], matrix_entry(code.kernel, staging, row, k))
                else:
                    code.assign(entries[v], packed[block, k, v])
            with code.unrolled("s", slots) as s:
                operand = code.let("x", OPERAND_TILE[slot_number(s), k], work.dtype)
                with code.unrolled("v", vectors) as v:
                    code.assign(sums[s, v], sums[s, v] + entries[v] * operand)
        with code.unrolled("s", slots) as s:
            slot = code.let("slot", first + across * s)
            with (
                code.when(staging.slots % slots == 0 or slot.lt(staging.slots)),
                code.unrolled("v", vectors) as v,
            ):
                for n in range(width):
                    row = block * rows + v * width + n
                    entry = PRODUCT_TILE[first_slot(staging) + slot, row]
                    code.assign(entry, component(sums[s, v], n, width))
    return work.finish()
