"""`extract_subst` for a template that is some of a product's factors.

loopy matches a template only against a product that has the same brackets.
"""

from collections.abc import Sequence

import loopy as lp
import pymbolic.primitives as p
from loopy.symbolic import UncachedIdentityMapper, parse
from pymbolic.typing import Expression


def extract_subst(
    program: lp.TranslationUnit, subst_name: str, template: str, parameters: Sequence[str] = ()
) -> lp.TranslationUnit:
    wanted = _factors(parse(template))
    if len(wanted) == 1:
        return lp.extract_subst(program, subst_name, template, parameters)
    kernel, bracket = program.default_entrypoint, _Bracketer(list(map(_array_of, wanted)))
    statements = [s.with_transformed_expressions(bracket) for s in kernel.instructions]
    program = program.with_kernel(kernel.copy(instructions=statements))
    return lp.extract_subst(program, subst_name, p.Product(wanted), parameters)


class _Bracketer(UncachedIdentityMapper):
    """Puts brackets around neighbouring factors that read these arrays."""

    def __init__(self, arrays: list[Expression]) -> None:
        self.arrays = arrays

    def map_product(self, product: p.Product) -> Expression:
        factors, length = tuple(map(self.rec, _factors(product))), len(self.arrays)
        for start in range(len(factors) if len(factors) > length else 0):
            if list(map(_array_of, run := factors[start : start + length])) == self.arrays:
                return p.Product((*factors[:start], p.Product(run), *factors[start + length :]))
        return p.Product(factors)


def _factors(expr: Expression) -> tuple[Expression, ...]:
    return sum(map(_factors, expr.children), ()) if isinstance(expr, p.Product) else (expr,)


def _array_of(factor: Expression) -> Expression:
    return factor.aggregate if isinstance(factor, p.Subscript) else factor
