"""`stage_private`: each work-item keeps its own elements' operands and products."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import loopy as lp
from pymbolic.typing import Expression

from facemass.graph.contraction import element_loop, find_contraction, lies_by_rows, with_product
from facemass.kernel.expressions import substitute
from facemass.transform.emit.statements import Statements, less
from facemass.transform.staging.tiles import OPERAND, PRODUCT, declare_tiles, multiply_plainly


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
            loops = [code.loop("slot", elements), code.loop("node", nodes)]
            order = -1 if by_rows else 1
            with ExitStack() as nest:
                outer = nest.enter_context(loops[::order][0])
                # A statement between the two loops tells loopy which is the outer one.
                outer = code.let("outer", outer)
                slot, node = (outer, nest.enter_context(loops[::order][1]))[::order]
                with code.when(less(first + slot, count)):
                    yield slot, {iel: first + slot, node_iname: node}

        for component, first_column, value in contraction.operands():
            with sweep(contraction.columns[-1]) as (slot, at):
                column = first_column + at[contraction.columns[-1]]
                code.assign(OPERAND[component * elements + slot, column], substitute(value, at))
        multiply_plainly(code, staging)
        for target, value in contraction.outputs():
            with sweep(contraction.rows[-1]) as (slot, at):
                value = with_product(value, PRODUCT, slot, elements)
                code.assign(substitute(target, at), substitute(value, at))
    return program.with_kernel(code.build(code.take()).tagged(staging))
