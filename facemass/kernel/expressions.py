"""Small tools for loopy's expressions."""

from collections.abc import Callable, Mapping

import pymbolic.primitives as p
from loopy.symbolic import IdentityMapper, SubstitutionMapper
from pymbolic.mapper.substitutor import make_subst_func
from pymbolic.typing import Expression


def name_of(access: p.Subscript) -> str:
    return access.aggregate.name


def factors_of(expr: Expression) -> list[Expression]:
    if isinstance(expr, p.Product):
        return [factor for child in expr.children for factor in factors_of(child)]
    return [expr]


def replace_reads(expr: Expression, replace: Callable[[p.Subscript], Expression]) -> Expression:
    return Rewriter(subscript=replace)(expr)


def substitute(expr: Expression, values: Mapping[str, Expression]) -> Expression:
    return SubstitutionMapper(make_subst_func(values))(expr)


class Rewriter(IdentityMapper):
    """Replaces the outermost subscripts or reductions of an expression."""

    def __init__(self, subscript: Callable | None = None, reduction: Callable | None = None):
        super().__init__()
        self.map_subscript = subscript or super().map_subscript
        self.map_reduction = reduction or super().map_reduction
