"""`stage_private`: each work-item keeps its own elements' operands and products."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import loopy as lp
from pymbolic.typing import Expression

from facemass.graph.contraction import element_loop, find_contraction, lies_by_rows, with_product
from facemass.kernel.expressions import substitute
from facemass.transform.emit.statements import Statements, less, smaller
from facemass.transform.staging.tiles import (
    OPERAND_TILE,
    PRODUCT_TILE,
    declare_tiles,
    multiply_plainly,
)


def stage_private(program: lp.TranslationUnit, elements: int = 1) -> lp.TranslationUnit:
    """With one element the tiles are registers, and the loop over elements stays as it is.

    With more, as suits a CPU, the loop `iblock` over blocks of elements takes its place.
    """
    kernel = program.default_entrypoint
    contraction = find_contraction(kernel)
    result = contraction.result
    by_rows = lies_by_rows(kernel, result)
    code = Statements(kernel, contraction.outer)
    staging = declare_tiles(code, contraction, elements, None, by_rows)

    with ExitStack() as blocks:
        if elements > 1:
            iel, count = element_loop(kernel, result)
            code.within -= {iel}
            first = elements * blocks.enter_context(code.loop("iblock", str(count), step=elements))

        @contextmanager
        def sweep(node_iname: str) -> Iterator[tuple[Expression, dict[str, Expression]]]:
            nodes = contraction.extents[node_iname]
            if elements == 1:
                with code.unrolled("node", nodes) as node:
                    yield 0, {node_iname: node}
                return
            # A statement between two loops tells loopy which is the outer one.
            if by_rows:
                with code.loop("node", nodes) as outer:
                    node = code.let("outer", outer)
                    with code.loop("slot", elements) as slot, code.when(less(first + slot, count)):
                        yield slot, {iel: first + slot, node_iname: node}
                return
            # Spare slots repeat the last element. To skip them would put a loop in a branch,
            # and each of those doubles the time that PoCL 7 takes to compile.
            with code.loop("slot", elements) as slot:
                element = code.let("element", smaller(first + slot, count - 1))
                with code.loop("node", nodes) as node:
                    yield slot, {iel: element, node_iname: node}

        for component, first_column, value in contraction.operands():
            with sweep(contraction.columns[-1]) as (slot, at):
                column = first_column + at[contraction.columns[-1]]
                code.assign(
                    OPERAND_TILE[component * elements + slot, column], substitute(value, at)
                )
        multiply_plainly(code, staging)
        for target, value in contraction.outputs():
            with sweep(contraction.rows[-1]) as (slot, at):
                value = with_product(value, PRODUCT_TILE, slot, elements)
                code.assign(substitute(target, at), substitute(value, at))
    return program.with_kernel(code.build(code.take()).tagged(staging))
