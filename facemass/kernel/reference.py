"""The right answer: a kernel's untransformed statements, evaluated by NumPy.

Each open loop has an axis of its own, so an expression is an array that broadcasts over the loops.
The elements are the last axis, and a reduction puts its axes in front.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import Reduction
from pymbolic import evaluate as evaluate_bound
from pymbolic.typing import Expression

from facemass.errors import FacemassError, brief
from facemass.kernel.expressions import (
    Memo,
    factors_of,
    free_names,
    name_of,
    operands_of,
    reads_in,
    walk,
)
from facemass.kernel.formula import COMPARISONS
from facemass.kernel.functions import EXACT_FUNCTIONS, FUNCTIONS
from facemass.kernel.problem import Problem
from facemass.kernel.reader import Statement
from facemass.kernel.rounding import Rounding
from facemass.kernel.statements import statements_of
from facemass.recursion import deep

# The bits of a value's doubts. Higher ones each stand for a read that is a mistake.
UNSURE = 1  # A right kernel may give something else, as where a NaN meets a matrix's zeros.
SUSPECT = 2  # It follows from an entry that the caller marked so.
_FIRST_MISTAKE, _MOST_MISTAKES = 2, 60

_REDUCTIONS = {"product": np.multiply, "max": np.maximum, "min": np.minimum}
_EXACT: dict[type, Callable[..., Any]] = {
    p.Quotient: np.divide, p.FloorDiv: np.floor_divide, p.Remainder: np.remainder,
    p.Min: np.minimum, p.Max: np.maximum, p.LeftShift: np.left_shift, p.RightShift: np.right_shift,
    p.BitwiseAnd: operator.and_, p.BitwiseOr: operator.or_, p.BitwiseXor: operator.xor,
}  # fmt: skip

Scope = Mapping[str, np.ndarray]  # the values of each open loop


@dataclass(frozen=True)
class Written:
    values: np.ndarray
    mask: np.ndarray  # where a statement wrote
    doubts: np.ndarray


class _Value(NamedTuple):
    values: Any
    doubts: Any = 0
    is_exact: bool = True  # every right kernel computes it to the last bit


def evaluate(
    problem: Problem,
    inputs: Mapping[str, Any],
    counts: Mapping[str, int],
    elements: np.ndarray | None = None,
    *,
    dtype: np.dtype = np.dtype(float),  # noqa: B008
    rounding: Rounding | None = None,
    doubts: Mapping[str, np.ndarray] = {},
) -> dict[str, Written]:
    """What the kernel writes, for all elements or these. Axes are in the instructions' order.

    Sums over loops are in float64, and all else in `dtype`. `doubts` are those of the inputs.
    """
    evaluator = _Evaluator(problem, inputs, counts, elements, dtype, rounding, doubts)
    for statement, steps in evaluator.statements.in_turn():
        try:
            with np.errstate(all="ignore"):
                evaluator.execute(statement, steps)
        except Exception as error:
            raise problem.kernel.mistake(brief(error), statement.text) from error
    return {array.name: evaluator.written[array.name] for array in problem.kernel.written}


class _Evaluator:
    def __init__(
        self,
        problem: Problem,
        inputs: Mapping[str, Any],
        counts: Mapping[str, int],
        elements: np.ndarray | None,
        dtype: np.dtype,
        rounding: Rounding | None,
        doubts: Mapping[str, np.ndarray],
    ) -> None:
        self.given: dict[str, Any] = {**counts, **problem.matrices, **inputs}
        self.statements, self.doubts = statements_of(problem), doubts
        self.dtype, self.rounding = dtype, rounding
        self.matrices = {array.name for array in problem.kernel.of_kind("matrix")}
        self.ranges = {
            name: np.arange(*evaluate_bound((loop.start, loop.stop), counts))
            for name, loop in self.statements.loops.items()
        }
        element = self.statements.element
        if elements is not None:
            every = self.ranges[element]
            self.ranges[element] = every[np.isin(every, elements)]
        self.names = Memo[frozenset[str]]()
        self.inexact: set[str] = set()  # among the arrays that are written

        # Pages of zeros cost nothing until they are written.
        shapes = {a.name: (problem.shape_of(a, counts), False) for a in problem.kernel.written}
        for name, temporary in self.statements.temporaries.items():
            shapes[name] = ((*temporary.shape, len(self.ranges[element])), temporary.is_integer)
        self.written = {
            name: Written(*(np.zeros(shape, t) for t in (int if is_integer else dtype, bool, "i1")))
            for name, (shape, is_integer) in shapes.items()
        }

    def execute(self, statement: Statement, steps: Mapping[str, int]) -> None:
        uses = Counter(id(x) for part in walk(statement.value) for x in operands_of(part))
        self.shared = {part for part, count in uses.items() if count > 1}
        self.known: dict[tuple[int, ...], tuple[Scope, _Value]] = {}
        self.mistakes: list[str] = []
        scope = self._opened({n: np.array(x) for n, x in steps.items()}, [self.statements.element])
        scope = self._opened(scope, statement.loops)
        value = self._value(statement.value, scope)
        for bit, mistake in enumerate(self.mistakes[:_MOST_MISTAKES], _FIRST_MISTAKE):
            if np.any(value.doubts >> bit & 1):
                raise FacemassError(mistake)

        name = name_of(statement.target)
        places = [entry.values for entry in self._index(statement.target, scope)]
        *spread, values = np.broadcast_arrays(*places, value.values)
        target, index = self.written[name], tuple(spread)
        target.values[index], target.mask[index] = values, True
        if np.any(value.doubts) or name in self.doubts:
            target.doubts[index] = value.doubts
            self.doubts = {name: target.doubts, **self.doubts}
        self.inexact.update([name] * (not value.is_exact))

    def _opened(self, scope: Scope, loops: Sequence[str]) -> Scope:
        depth = max((values.ndim for values in scope.values()), default=0)
        axes = {x: self.ranges[x].reshape(-1, *[1] * (depth + n)) for n, x in enumerate(loops)}
        return {**scope, **axes}

    @deep
    def _value(self, expr: Expression, scope: Scope) -> _Value:
        if id(expr) not in self.shared:
            return self._computed(expr, scope)
        loops = (id(scope[name]) for name in sorted(free_names(expr, self.names)) if name in scope)
        if (key := (id(expr), *loops)) not in self.known:
            self.known[key] = scope, self._computed(expr, scope)
        return self.known[key][1]

    def _computed(self, expr: Expression, scope: Scope) -> _Value:
        match expr:
            case p.Variable(name):
                values = self._typed(scope[name] if name in scope else self.given[name])
                return _Value(values, self.doubts.get(name, 0))
            case p.Subscript():
                return self._read(expr, scope)
            case Reduction():
                values, doubts, is_exact = self._reduced(expr, scope)
                return _Value(_trimmed(values), _trimmed(doubts), is_exact)
            case p.ExpressionNode():
                return self._applied(expr, [self._value(x, scope) for x in operands_of(expr)])
        return _Value(self._typed(expr))

    def _typed(self, values: Any) -> np.ndarray:
        array = np.asarray(values)
        return array.astype(self.dtype if array.dtype.kind == "f" else int, copy=False)

    def _index(self, access: p.Subscript, scope: Scope) -> list[_Value]:
        index = [self._value(entry, scope) for entry in access.index_tuple]
        if name_of(access) in self.statements.temporaries:
            index.append(_Value(np.arange(len(self.ranges[self.statements.element]))))
        return index

    def _read(self, expr: p.Subscript, scope: Scope) -> _Value:
        name, wanted = name_of(expr), self._index(expr, scope)
        given, written = self.given.get(name), self.written.get(name)
        shape = written.mask.shape if written else self.given[name].shape
        index = tuple(x.values.clip(0, n - 1) for x, n in zip(wanted, shape, strict=True))
        doubts = _doubts_of(wanted)
        for inside, entry in zip(index, wanted, strict=True):
            doubts = doubts | self._mistaken(inside != entry.values, expr, f"outside {name}")
        if name in self.doubts:
            doubts = doubts | self.doubts[name][index].astype(int)

        if written is None:
            values = self.given[name][index]
        elif given is not None:
            values = np.where(written.mask[index], written.values[index], given[index])
        else:
            values, cause = written.values[index], "entries that no statement before it has written"
            doubts = doubts | self._mistaken(~written.mask[index], expr, cause)
        return _Value(self._typed(values), doubts, name not in self.inexact)

    def _mistaken(self, where: np.ndarray, read: Expression, what: str) -> Any:
        """It is only a doubt at first, since a branch that is not taken may index anything."""
        if not where.any():
            return 0
        self.mistakes.append(f"{read} reads {what}")
        return where.astype(int) << _FIRST_MISTAKE + (len(self.mistakes) - 1) % _MOST_MISTAKES

    def _applied(self, expr: Expression, operands: list[_Value]) -> _Value:
        match expr:
            case p.If():
                return _chosen(operands[0], *self._alike(operands[1:]))
            case p.LogicalAnd() | p.LogicalOr():
                truths = [x._replace(values=1 * (x.values != 0)) for x in operands]
                if isinstance(expr, p.LogicalAnd):
                    return reduce(lambda a, b: _chosen(a, b, a), truths)
                return reduce(lambda a, b: _chosen(a, a, b), truths)
            case p.LogicalNot():
                return operands[0]._replace(values=1 * (operands[0].values == 0))
            case p.Sum():
                return reduce(self._sum, self._alike(operands))
            case p.Product():
                return reduce(self._product, self._alike(operands))
            case p.Power(exponent=int(exponent)):
                return reduce(self._product, operands[:1] * exponent, _Value(np.int8(1)))

        values, doubts = [x.values for x in self._alike(operands)], _doubts_of(operands)
        is_exact = all(x.is_exact for x in operands)
        if isinstance(expr, p.Comparison):
            return _Value(1 * COMPARISONS[expr.operator](*values), doubts)
        if type(expr) in _EXACT:
            result = reduce(_EXACT[type(expr)], values)
            is_rounded = isinstance(expr, p.Quotient) and not is_exact
            return _Value(self._rounded(result) if is_rounded else result, doubts, is_exact)
        name = expr.function.name if isinstance(expr, p.Call) else "pow"
        result = self._typed(FUNCTIONS.get(name, np.power)(*values))
        if name in EXACT_FUNCTIONS:
            return _Value(result, doubts, is_exact)
        # Drivers' libraries differ at the ends of the range.
        extreme = reduce(operator.or_, map(_is_extreme, (result, *values))) & (name != "sqrt")
        return _Value(self._rounded(result), doubts | _unsure(extreme), False)

    def _alike(self, operands: list[_Value]) -> list[_Value]:
        """As reals, if one of them is."""
        if all(x.values.dtype.kind != "f" for x in operands):
            return operands
        return [x._replace(values=x.values.astype(self.dtype, copy=False)) for x in operands]

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        return self._typed(self.rounding.of_product(values)) if self.rounding else values

    def _sum(self, a: _Value, b: _Value) -> _Value:
        total, is_exact = a.values + b.values, a.is_exact and b.is_exact
        if self.rounding and not is_exact and total.dtype.kind == "f":
            total = self._typed(self.rounding.of_sum(total, abs(total), abs(b.values)))
        return _Value(total, a.doubts | b.doubts, is_exact)

    def _product(self, a: _Value, b: _Value) -> _Value:
        product, doubts = a.values * b.values, a.doubts | b.doubts
        if product.dtype.kind != "f" or (not a.values.ndim and a.is_exact and abs(a.values) == 1):
            return _Value(product, doubts, a.is_exact and b.is_exact)
        # With its factors in another order, or fused with a sum, it may leave the range or not.
        extreme = _is_extreme(a.values) | _is_extreme(b.values) | _is_extreme(product)
        extreme |= (product == 0) & (a.values != 0) & (b.values != 0)
        extreme &= np.isfinite(a.values) & np.isfinite(b.values)
        # An infinite factor that moves into a matrix product meets terms of both signs.
        extreme |= np.isinf(a.values) & (not b.is_exact) | np.isinf(b.values) & (not a.is_exact)
        return _Value(self._rounded(product), doubts | _unsure(extreme), False)

    def _reduced(self, expr: Reduction, scope: Scope) -> _Value:
        inner, operation = self._opened(scope, expr.inames), str(expr.operation)
        factors = factors_of(expr.expr) if operation == "sum" else [expr.expr]
        matrices = [
            x for x in factors if isinstance(x, p.Subscript) and name_of(x) in self.matrices
        ]
        weights = []
        if matrices and (sparse := self._nonzeros(expr, matrices[0], factors, inner)):
            inner, weights = sparse[0], [sparse[1]]
            factors.remove(matrices[0])
        else:
            factors.sort(key=lambda factor: all(factor is not x for x in matrices[:1]))
        terms = [*weights, *(self._value(factor, inner) for factor in factors)]

        # A term that does not vary along a reduced loop still counts once for each pass.
        axes, spread = tuple(range(len(expr.inames))), (inner[loop].shape for loop in expr.inames)
        shape = np.broadcast_shapes(*spread)
        passes = np.ones((*shape[: len(axes)], *[1] * len(shape[len(axes) :])), np.int8)

        def over(ufunc: np.ufunc, values: Any) -> np.ndarray:
            return ufunc.reduce(values * passes, axes) if np.any(values) else np.asarray(0)

        def largest(values: np.ndarray) -> np.ndarray:
            return np.max(abs(values) * passes, axes, keepdims=True)

        doubts = reduce(operator.or_, (over(np.bitwise_or, x.doubts) for x in terms))
        values = [x.values for x in terms]
        if operation != "sum":
            result = _REDUCTIONS[operation].reduce(values[0] * passes, axes)
            if operation == "product" and result.dtype.kind == "f":
                return _Value(self._rounded(result), doubts | _unsure(_is_extreme(result)), False)
            return _Value(result, doubts, terms[0].is_exact)

        total = _sum_of_products(passes, values, len(axes))
        if total.dtype.kind != "f":
            return _Value(total, doubts)
        if self.rounding:
            sizes = list(map(abs, values))
            if matrices:
                sizes[0] = self.rounding.of_entries(sizes[0] * passes, axes)
            size = _sum_of_products(passes, sizes, len(axes))
            total = self.rounding.of_sum(total, size, size)
        total = self._typed(total)
        reals = [x for x in values[bool(matrices) :] if x.dtype.kind == "f"]
        if reals[1:]:  # A term may overflow in the kernel's precision, though its entry is zero.
            reals.append(np.maximum(1, reduce(operator.mul, map(largest, reals))))
        is_unsure = reduce(
            operator.or_, (over(np.maximum, _is_extreme(x)) > 0 for x in reals), _is_extreme(total)
        )
        is_unsure &= bool(matrices or values[1:]) | ~np.isnan(total)
        if weights:  # A kernel that visits the zeros too takes a NaN to all rows.
            reads = self._undefined_reads(expr, self._opened(scope, expr.inames))
            is_unsure = reduce(operator.or_, map(_anywhere_in_element, (is_unsure, *reads)))
        return _Value(total, doubts | _unsure(is_unsure), False)

    def _undefined_reads(self, expr: Expression, scope: Scope) -> Iterator[np.ndarray]:
        """For each read, where it may give no finite number."""
        for read in reads_in(expr):
            if free_names(read, self.names) & self.ranges.keys() <= scope.keys():
                values, doubts, _ = self._read(read, scope)
                yield ~np.isfinite(values) | (doubts & UNSURE > 0)

    def _nonzeros(
        self, expr: Reduction, matrix: p.Subscript, factors: list[Expression], scope: Scope
    ) -> tuple[Scope, _Value] | None:
        """For a two-point sum: the scope with only each row's nonzeros, and those entries."""
        loops = free_names(matrix, self.names) & scope.keys()
        if not (summed := [loop for loop in expr.inames if loop in loops]):
            return None
        column = max(summed, key=lambda loop: len(self.ranges[loop]))
        sizes = {loop: scope[loop].size for loop in loops - {*expr.inames}}
        rows = {loop for loop, size in sizes.items() if size == max(sizes.values())}
        tied = (x for x in factors if {*rows, column} <= free_names(x, self.names))
        if not rows or all(x is matrix for x in tied):
            return None
        entries = self._value(matrix, scope)
        axis, depth = -scope[column].ndim, scope[expr.inames[-1]].ndim
        values = entries.values.reshape((1,) * (depth - entries.values.ndim) + entries.values.shape)
        width = max(1, np.count_nonzero(values, axis).max())
        if np.any(entries.doubts) or 2 * width > values.shape[axis]:
            return None
        kept = np.argsort(values == 0, axis, kind="stable").take(range(width), axis)
        weights = np.take_along_axis(values, kept, axis)
        columns = self.ranges[column][np.where(weights == 0, kept.take([0], axis), kept)]
        return {**scope, column: columns}, _Value(weights)


def _sum_of_products(passes: np.ndarray, factors: list[np.ndarray], axes: int) -> np.ndarray:
    """Over the first axes. einsum never forms the products, which might not fit in memory."""
    operands: list[Any] = []
    for factor in (passes.astype(int), *factors):
        wide = factor.astype(float) if factor.dtype.kind == "f" else factor
        labels = np.flatnonzero(np.array(factor.shape) != 1) + passes.ndim - factor.ndim
        operands += [wide.squeeze(), labels.tolist()]
    shape = np.broadcast_shapes(passes.shape, *(factor.shape for factor in factors))[axes:]
    kept = [axes + n for n, length in enumerate(shape) if length != 1]
    return np.einsum(*operands, kept, optimize=True).reshape(shape)


def _chosen(condition: _Value, then: _Value, otherwise: _Value) -> _Value:
    taken, doubts = condition.values != 0, condition.doubts
    if np.any(then.doubts) or np.any(otherwise.doubts):
        either = (then.doubts | otherwise.doubts) & SUSPECT * (doubts & UNSURE)
        doubts = doubts | np.where(taken, then.doubts, otherwise.doubts) | either
    values = np.where(taken, then.values, otherwise.values)
    return _Value(values, doubts, then.is_exact and otherwise.is_exact)


def _trimmed(values: Any) -> np.ndarray:
    """Without leading axes of length 1, which another reduction would take for its own."""
    return np.reshape(values, list(dropwhile(lambda n: n == 1, np.shape(values))))


def _anywhere_in_element(where: np.ndarray) -> np.ndarray:
    return np.any(where, tuple(range(np.ndim(where) - 1)))


def _doubts_of(operands: list[_Value]) -> Any:
    return reduce(operator.or_, (x.doubts for x in operands), 0)


def _unsure(where: np.ndarray) -> Any:
    return UNSURE * where if where.any() else 0


def _is_extreme(values: np.ndarray) -> np.ndarray:
    """Not finite, or so near an end of the range that a few factors more or less may leave it."""
    limits, size = np.finfo(values.dtype), abs(values)
    return ~(size < limits.max * limits.eps) | (size < limits.tiny / limits.eps**2) & (size > 0)
