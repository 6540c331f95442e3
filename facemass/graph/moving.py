"""Moves the factors of a whole element to the cheaper side of a kernel's one product."""

from collections.abc import Iterator

import loopy as lp
import pymbolic.primitives as p
from loopy.symbolic import Reduction, get_dependencies
from pymbolic.typing import Expression

from facemass.graph.contraction import Contraction, find_contraction, is_one_product
from facemass.kernel.expressions import factors_of, name_of


def with_factors_moved(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """The same object, unless the matrix can be applied to fewer components."""
    contraction, (statement,) = find_contraction(kernel), kernel.instructions
    for expression in _other_forms(statement.expression, contraction):
        moved = kernel.copy(instructions=[statement.copy(expression=expression)])
        if is_one_product(moved) and _components(find_contraction(moved)) < _components(
            contraction
        ):
            return moved
    return kernel


def _components(contraction: Contraction) -> int:
    return contraction.count(contraction.batch)


def _other_forms(expr: Expression, contraction: Contraction) -> Iterator[Expression]:
    """With all that can be summed before the product, and with all that can be summed after it."""
    matrix, node, column = contraction.matrix, contraction.rows[-1], contraction.columns[-1]
    summed, factors = _sum_of_products(expr, name_of(matrix))
    if matrix not in factors:
        return
    factors.remove(matrix)

    def apart(iname: str) -> tuple[list[Expression], list[Expression]]:
        varying = [factor for factor in factors if iname in get_dependencies(factor)]
        return varying, [factor for factor in factors if iname not in get_dependencies(factor)]

    after, before = apart(node)
    if get_dependencies(tuple(after)).isdisjoint(summed):
        columns = [iname for iname in summed if iname in get_dependencies(matrix)]
        operand = _sum([iname for iname in summed if iname not in columns], *before)
        yield _sum([], *after, _sum(columns, matrix, operand))
    before, after = apart(column)
    yield _sum([i for i in summed if i != column], *after, _sum([column], matrix, *before))


def _sum_of_products(expr: Expression, matrix: str) -> tuple[list[str], list[Expression]]:
    """The inames of the sums around the matrix, and the factors with these sums left out."""
    inames, factors = list[str](), list[Expression]()
    for factor in factors_of(expr):
        is_sum = isinstance(factor, Reduction) and str(factor.operation) == "sum"
        if is_sum and matrix in get_dependencies(factor):
            inner_inames, inner_factors = _sum_of_products(factor.expr, matrix)
            inames += [*factor.inames, *inner_inames]
            factors += inner_factors
        else:
            factors.append(factor)
    return inames, factors


def _sum(inames: list[str], *factors: Expression) -> Expression:
    term = factors[0] if len(factors) == 1 else p.Product(factors)
    return Reduction("sum", tuple(inames), term) if inames else term
