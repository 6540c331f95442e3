"""Small tools for loopy's expressions."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields

import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import IdentityMapper, Reduction, SubstitutionMapper
from pymbolic.mapper.substitutor import make_subst_func
from pymbolic.typing import Expression

from facemass.kernel.formula import COMPARISONS, Formula

_INTEGER_OPERATIONS = {
    p.Sum: operator.add, p.Product: operator.mul, p.FloorDiv: operator.floordiv,
    p.Remainder: operator.mod, p.Min: np.minimum, p.Max: np.maximum,
    p.LogicalAnd: np.logical_and, p.LogicalOr: np.logical_or,
}  # fmt: skip


def name_of(access: p.Subscript) -> str:
    return access.aggregate.name


def name_in(expr: Expression) -> str:
    """Of the variable, the array that is read, or the function that is called."""
    if isinstance(expr, p.Subscript):
        return name_of(expr)
    return str(expr.function if isinstance(expr, p.Call) else expr)


def factors_of(expr: Expression) -> list[Expression]:
    if isinstance(expr, p.Product):
        return [factor for child in expr.children for factor in factors_of(child)]
    return [expr]


def replace_reads(expr: Expression, replace: Callable[[p.Subscript], Expression]) -> Expression:
    return Rewriter(subscript=replace)(expr)


def with_loaded(expr: Expression, loaded: Mapping[p.Subscript, Expression]) -> Expression:
    """Other reads stay."""
    return replace_reads(expr, lambda read: loaded.get(read, read))


def substitute(expr: Expression, values: Mapping[str, Expression]) -> Expression:
    return SubstitutionMapper(make_subst_func(values))(expr)


def operands_of(expr: Expression) -> list[Expression]:
    match expr:
        case p.Subscript():
            return list(expr.index_tuple)
        case p.Call():
            return list(expr.parameters)
        case Reduction():
            return [expr.expr]
        case p.ExpressionNode():
            parts = [getattr(expr, field.name) for field in fields(expr)]
            flat = [x for part in parts for x in (part if isinstance(part, tuple) else [part])]
            return [part for part in flat if not isinstance(part, str)]
    return []


def walk(expr: Expression) -> Iterator[Expression]:
    yield expr
    for operand in operands_of(expr):
        yield from walk(operand)


def free_names(expr: Expression) -> set[str]:
    """The variables that it reads without a subscript, but for the loops that it reduces."""
    if isinstance(expr, p.Variable):
        return {expr.name}
    names = {name for operand in operands_of(expr) for name in free_names(operand)}
    return names - set(expr.inames) if isinstance(expr, Reduction) else names


def to_formula(expr: Expression) -> Formula:
    """An array read becomes the array's name. Raises TypeError for all but integer arithmetic."""
    match expr:
        case p.Variable():
            return expr.name
        case p.Subscript():
            return name_of(expr)
        case p.Comparison():
            return (COMPARISONS[expr.operator], *map(to_formula, operands_of(expr)))
        case p.LogicalNot():
            return (operator.eq, to_formula(expr.child), 0)
        case _ if type(expr) in _INTEGER_OPERATIONS:
            return (_INTEGER_OPERATIONS[type(expr)], *map(to_formula, operands_of(expr)))
    return operator.index(expr)


class Rewriter(IdentityMapper):
    """Replaces the outermost subscripts or reductions of an expression."""

    def __init__(self, subscript: Callable | None = None, reduction: Callable | None = None):
        super().__init__()
        self.map_subscript = subscript or super().map_subscript
        self.map_reduction = reduction or super().map_reduction
