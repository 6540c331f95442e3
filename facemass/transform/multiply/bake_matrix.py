"""`bake_matrix`: the matrix entries become literals, and zeros cost nothing."""

from dataclasses import dataclass
from math import prod

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from facemass.errors import NotApplicable
from facemass.graph.butterflies import Factored
from facemass.kernel.tags import find_tag
from facemass.transform.emit.literals import (
    Bundles,
    multiply_adds,
    row_shares,
    to_bake,
    unfactored,
)
from facemass.transform.fusing.baked import Baked
from facemass.transform.fusing.plan import Plan
from facemass.transform.multiply.repeats import find_repeats
from facemass.transform.staging.stage_private import stage_private
from facemass.transform.staging.tiles import (
    OPERAND_TILE,
    PRODUCT_TILE,
    Multiplication,
    along_slots,
    first_slot,
)
from facemass.transform.tags import Staging


@dataclass(frozen=True)
class _Nodes:
    """Equally spaced entries of a tile, as C code addresses them."""

    tile: p.Variable
    start: p.Variable
    stride: int

    def __getitem__(self, node: int) -> str:
        return f"{self.tile}[{self.start} + {self.stride * node}]"


def bake_matrix(
    program: lp.TranslationUnit,
    repeated: bool = False,
    region: int | None = None,
    rows: int | None = None,
    in_place: bool = False,
    fold: bool = False,
) -> lp.TranslationUnit:
    """A work-item multiplies one slot. With work-items to spare, several share its rows.

    With `repeated`, all faces run the same code for the block that they have in common, which then
    fits in the instruction cache. A second, far smaller matrix adds up their results.

    With `fold`, the symmetry of a simplex spares half of the multiplications, or three quarters
    on a tetrahedron.

    With `in_place`, each line of a graph's square products takes the place of its operand.
    """
    if plan := find_tag(program.default_entrypoint, Plan):
        return plan.multiplying(Baked(rows, in_place), region).program()
    if not find_tag(program.default_entrypoint, Staging):
        program = stage_private(program)
    work = Multiplication.open(program)
    code, staging = work.code, work.staging
    operand_strides = work.lay_out(OPERAND_TILE, staging.columns, along_slots)
    product_strides = work.lay_out(PRODUCT_TILE, staging.rows, along_slots)
    if repeated:
        matrix = unfactored(_multiply_by_block(work, fold, *operand_strides))
    else:
        matrix = to_bake(work.known_blocks(), fold)

    shares = row_shares(matrix, max(1, (staging.threads or 1) // staging.slots))
    if not staging.threads and staging.elements == 1:
        jobs = code.unrolled("slot", staging.slots)
    else:
        jobs = code.shared_out(staging.slots * len(shares), staging.threads)
    with jobs as job:
        slot = job if len(shares) == 1 else job % staging.slots
        slot = code.let("slot", first_slot(staging) + slot)
        source, target = (
            _Nodes(tile, code.let("start", slot_stride * slot), node_stride)
            for tile, (slot_stride, node_stride) in (
                (OPERAND_TILE, operand_strides),
                (PRODUCT_TILE, product_strides),
            )
        )
        for number, share in enumerate(shares):
            with code.when(len(shares) == 1 or p.Comparison(job // staging.slots, "==", number)):
                _multiply(work, matrix, share, source, target)
    return work.finish()


def _multiply_by_block(
    work: Multiplication, fold: bool, slot_stride: int, node_stride: int
) -> np.ndarray:
    """Each face's operands give way to their products. Returns the matrix that is left to apply."""
    code, staging = work.code, work.staging
    if not staging.threads or staging.buffers > 1:
        raise NotApplicable("repeated needs `stage` before it, without double_buffer")
    shape = code.kernel.arg_dict[staging.matrix].shape
    faces = prod(shape[axis] for axis in staging.column_axes[:-1])
    repeats = find_repeats(work.known_matrix(), faces)
    block = to_bake(repeats.block[None, :, None], fold)

    with code.shared_out(staging.slots * faces, staging.threads) as job:
        slot, face = job % staging.slots, job // staging.slots
        start = code.let("start", slot_stride * slot + node_stride * repeats.block.shape[1] * face)
        in_place = _Nodes(OPERAND_TILE, start, node_stride)
        _multiply(work, block, block.bundles, in_place, in_place)
    code.barrier()
    return repeats.scatter


def _multiply(
    work: Multiplication, matrix: Factored, share: Bundles, source: _Nodes, target: _Nodes
) -> None:
    lines = multiply_adds(matrix, share, source.__getitem__, target.__getitem__)
    reads = (source.tile, source.start, target.start)
    work.code.c_instruction(lines, reads, writes=target.tile[0, 0])
