"""Small tools for loopy's expressions.

Rules make an expression a graph with shared parts, which as a tree could be exponentially larger.
`walk`, `bottom_up` and `free_names` visit each part once, at any depth.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import IdentityMapper, Reduction, SubstitutionMapper, TypeCast
from pymbolic.mapper.substitutor import make_subst_func
from pymbolic.typing import Expression

from facemass.kernel.formula import COMPARISONS, Formula

T = TypeVar("T")
Memo = dict[int, tuple[Expression, T]]  # by id, with the part, so that no other can take that id

_MOST_FACTORS = 16
_INTEGER_OPERATIONS = {
    p.Sum: operator.add, p.Product: operator.mul, p.FloorDiv: operator.floordiv,
    p.Remainder: operator.mod, p.Min: np.minimum, p.Max: np.maximum,
    p.LogicalAnd: np.logical_and, p.LogicalOr: np.logical_or,
}  # fmt: skip


def name_of(access: p.Subscript) -> str:
    return access.aggregate.name


def name_in(expr: Expression) -> str:
    """Of the variable, the array that is read, or the function that is called."""
    if isinstance(expr, p.Variable):
        return expr.name
    if isinstance(expr, p.Subscript):
        return name_of(expr)
    return str(expr.function if isinstance(expr, p.Call) else expr)


def factors_of(expr: Expression) -> list[Expression]:
    """With brackets opened, unless rules have nested so many that it would take for ever."""
    factors, pending = list[Expression](), [expr]
    while pending:
        part = pending.pop()
        if isinstance(part, p.Product) and len(factors) + len(pending) < _MOST_FACTORS:
            pending += reversed(part.children)
        else:
            factors.append(part)
    return factors


def replace_reads(expr: Expression, replace: Callable[[p.Subscript], Expression]) -> Expression:
    return Rewriter(subscript=replace)(expr)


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
        case p.Sum() | p.Product():
            return list(expr.children)
        case p.ExpressionNode():
            parts = [getattr(expr, field.name) for field in fields(expr)]
            flat = [x for part in parts for x in (part if isinstance(part, tuple) else [part])]
            return [part for part in flat if not isinstance(part, str)]
    return []


def with_operands(expr: Expression, operands: Sequence[Expression]) -> Expression:
    if all(map(operator.is_, operands, operands_of(expr))):
        return expr
    match expr:
        case p.Subscript():
            return p.Subscript(expr.aggregate, tuple(operands))
        case p.Call():
            return p.Call(expr.function, tuple(operands))
        case Reduction():
            return Reduction(expr.operation, expr.inames, operands[0])
        case TypeCast():
            return TypeCast(expr.type, operands[0])
        case p.Comparison():
            return p.Comparison(operands[0], expr.operator, operands[1])
    return type(expr)(tuple(operands)) if hasattr(expr, "children") else type(expr)(*operands)


def walk(expr: Expression) -> Iterator[Expression]:
    """Its parts, each before its operands."""
    pending, seen = [expr], set()
    while pending:
        if id(part := pending.pop()) not in seen:
            seen.add(id(part))
            yield part
            pending += reversed(operands_of(part))


def bottom_up(
    expr: Expression, combine: Callable[[Any, list[T]], T], memo: Memo[T] | None = None
) -> T:
    """`combine` takes a part, and what it returned for the part's operands."""
    done, pending = {} if memo is None else memo, [expr]
    while pending:
        if id(part := pending.pop()) in done:
            continue
        operands = operands_of(part)
        if missing := [operand for operand in operands if id(operand) not in done]:
            pending += [part, *reversed(missing)]
        else:
            done[id(part)] = part, combine(part, [done[id(x)][1] for x in operands])
    return done[id(expr)][1]


def free_names(expr: Expression, memo: Memo[frozenset[str]] | None = None) -> frozenset[str]:
    """The variables that it reads without a subscript, but for the loops that it reduces."""

    def combine(part: Expression, inner: list[frozenset[str]]) -> frozenset[str]:
        if isinstance(part, p.Variable):
            return frozenset([part.name])
        return frozenset().union(*inner).difference(getattr(part, "inames", ()))

    return bottom_up(expr, combine, memo)


def reads_in(expr: Expression) -> list[p.Subscript]:
    return [part for part in walk(expr) if isinstance(part, p.Subscript)]


def is_number(expr: Expression) -> bool:
    return isinstance(expr, int | float | np.number)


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
