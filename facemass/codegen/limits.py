"""Refuses programs that would hang loopy or crash a driver, before they get the chance."""

from math import prod

import islpy as isl
import loopy as lp
from loopy.kernel.data import IlpBaseTag, UnrollHintTag, UnrollTag, VectorizeTag

from facemass.codegen.tags import Scratch
from facemass.errors import NotApplicable, RecipeError

MAX_INAMES = 160
MAX_UNROLLED_STATEMENTS = 2048
MAX_UNROLLED_BY_COMPILER = 32_768
MAX_PRIVATE_BYTES = 2**18
MAX_PRIVATE_BYTES_PER_GROUP = 2**21  # a CPU driver puts them on one thread's stack


def check_loop_count(kernel: lp.LoopKernel) -> None:
    if len(kernel.all_inames()) > MAX_INAMES:
        raise RecipeError(f"the program has more than the limit of {MAX_INAMES} loops")


def check_unrolled_size(kernel: lp.LoopKernel) -> None:
    by_loopy = (UnrollTag, IlpBaseTag, VectorizeTag)
    for tags, limit in (
        (by_loopy, MAX_UNROLLED_STATEMENTS),
        ((*by_loopy, UnrollHintTag), MAX_UNROLLED_BY_COMPILER),
    ):
        copies = {iname: _copies(kernel, iname, tags) for iname in kernel.all_inames()}
        nests = [s.within_inames | s.reduction_inames() for s in kernel.instructions]
        added = sum(prod(copies[iname] for iname in nest) - 1 for nest in nests)
        if added > limit:
            loops = ", ".join(f"{name} x{n}" for name, n in sorted(copies.items()) if n > 1)
            raise RecipeError(
                f"unrolling makes {added} statements, and the limit is {limit}; "
                f"unroll less of {loops:.200}"
            )


def _copies(kernel: lp.LoopKernel, iname: str, unrolling: tuple[type, ...]) -> int:
    slabs = 1 + sum(map(bool, kernel.iname_slab_increments.get(iname, ())))
    for tag in kernel.iname_tags_of_type(iname, unrolling):
        if (most := getattr(tag, "value", None)) == 1:
            return 1
        try:
            length = kernel.get_constant_iname_length(iname)
            return min(length, most or length)
        except (lp.diagnostic.StaticValueFindingError, isl.Error):
            raise RecipeError(f"{iname} has no fixed length to unroll; split it first") from None
    return slabs


def check_private_memory(kernel: lp.LoopKernel, group_size: int) -> None:
    private = temporary_bytes(kernel, lp.AddressSpace.PRIVATE)
    if private > MAX_PRIVATE_BYTES or private * group_size > MAX_PRIVATE_BYTES_PER_GROUP:
        raise NotApplicable(
            f"{private} bytes of private memory for each of {group_size} work-items pass the limit "
            f"of {MAX_PRIVATE_BYTES} each or {MAX_PRIVATE_BYTES_PER_GROUP} in all; prefetch less"
        )


def temporary_bytes(kernel: lp.LoopKernel, space: lp.AddressSpace) -> int:
    total = 0
    for name, temporary in kernel.temporary_variables.items():
        if temporary.tags_of_type(Scratch):
            continue
        if not isinstance(temporary.nbytes, int):
            raise RecipeError(f"{name} grows with the element count; split the loop it sweeps")
        if temporary.address_space == lp.AddressSpace.GLOBAL and temporary.initializer is None:
            raise RecipeError(f"{name} would live in global memory; keep it local or private")
        total += temporary.nbytes if temporary.address_space == space else 0
    return total
