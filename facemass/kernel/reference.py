"""The right answer: a kernel's untransformed statements, evaluated by NumPy in float64.

Each loop has an axis of its own, so an expression is an array that broadcasts over the loops.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import Reduction
from pymbolic import evaluate as evaluate_bound
from pymbolic.mapper.evaluator import EvaluationMapper

from facemass.errors import FacemassError, brief
from facemass.kernel.expressions import factors_of, name_of, walk
from facemass.kernel.functions import FUNCTIONS
from facemass.kernel.problem import Problem
from facemass.kernel.statements import Statement, statements_of

_REDUCTIONS = {"product": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True)
class Written:
    values: np.ndarray
    mask: np.ndarray  # where a statement wrote


def evaluate(
    problem: Problem,
    inputs: Mapping[str, Any],
    counts: Mapping[str, int],
    elements: np.ndarray | None = None,
    rounding: np.random.Generator | None = None,
) -> dict[str, Written]:
    """What the kernel writes, for all elements or these. Axes are in the instructions' order.

    With `rounding`, each value that is read is off by up to the working precision's last bit.
    """
    evaluator = _Evaluator(problem, inputs, counts, elements, rounding)
    for statement in evaluator.statements.sequence:
        try:
            with np.errstate(all="ignore"):
                evaluator.execute(statement)
        except Exception as error:
            raise problem.kernel.mistake(brief(error), statement.text) from error
    return {array.name: evaluator.written[array.name] for array in problem.kernel.written}


class _Evaluator(EvaluationMapper):
    def __init__(
        self,
        problem: Problem,
        inputs: Mapping[str, Any],
        counts: Mapping[str, int],
        elements: np.ndarray | None,
        rounding: np.random.Generator | None,
    ) -> None:
        self.values: dict[str, Any] = {**counts, **problem.matrices, **inputs}
        self.values |= {a.name: np.float64(inputs[a.name]) for a in problem.inputs if not a.shape}
        super().__init__(self.values)
        self.statements, self.rounding = statements_of(problem), rounding
        self.last_bit = float(np.finfo(problem.dtype).eps)
        self.ranges = {
            name: np.arange(evaluate_bound(loop.start, counts), evaluate_bound(loop.stop, counts))
            for name, loop in self.statements.loops.items()
        }
        element = self.statements.element
        if elements is not None:
            every = self.ranges[element]
            self.ranges[element] = every[np.isin(every, elements)]
        self.axes: list[str] = []
        self.live: Any = True  # where the branch that is being evaluated is taken

        # Pages of zeros cost nothing until they are written.
        shapes = {a.name: (problem.shape_of(a, counts), False) for a in problem.kernel.written}
        for name, temporary in self.statements.temporaries.items():
            shapes[name] = ((len(self.ranges[element]), *temporary.shape), temporary.is_integer)
        self.written = {
            name: Written(np.zeros(shape, int if is_integer else float), np.zeros(shape, bool))
            for name, (shape, is_integer) in shapes.items()
        }

    def execute(self, statement: Statement) -> None:
        reduced = [i for e in walk(statement.value) if isinstance(e, Reduction) for i in e.inames]
        self.axes = list(dict.fromkeys([self.statements.element, *statement.loops, *reduced]))
        for name in self.axes:
            self.values[name] = self._along(name, self.ranges[name])
        *index, value = np.broadcast_arrays(*self._index(statement.target), self(statement.value))
        target = self.written[name_of(statement.target)]
        target.values[tuple(index)], target.mask[tuple(index)] = value, True

    def _along(self, loop: str, values: np.ndarray) -> np.ndarray:
        return values.reshape([-1 if axis == loop else 1 for axis in self.axes])

    def _index(self, access: p.Subscript) -> list[Any]:
        index = [self.rec(entry) for entry in access.index_tuple]
        if name_of(access) in self.statements.temporaries:
            element = self.statements.element
            index.insert(0, self._along(element, np.arange(len(self.ranges[element]))))
        return index

    def map_subscript(self, expr: p.Subscript) -> np.ndarray:
        name = name_of(expr)
        given, written = self.values.get(name), self.written.get(name)
        shape = written.mask.shape if written else self.values[name].shape
        wanted = self._index(expr)
        # A branch that is not taken may index anything.
        index = tuple(np.clip(i, 0, n - 1).astype(int) for i, n in zip(wanted, shape, strict=True))
        if any((self.live & (i != j)).any() for i, j in zip(index, wanted, strict=True)):
            raise FacemassError(f"{expr} reads outside {name}")

        if written is None:
            value = self.values[name][index]
        elif given is not None:
            value = np.where(written.mask[index], written.values[index], given[index])
        elif (self.live & ~written.mask[index]).any():
            raise FacemassError(f"{expr} reads entries that no statement before it has written")
        else:
            value = written.values[index]
        if value.dtype.kind != "f":
            return value.astype(int)
        error = self.rounding.uniform(-1, 1, value.shape) if self.rounding else 0
        return value.astype(float) * (1 + self.last_bit * error)

    def map_if(self, expr: p.If) -> np.ndarray:
        outside, taken = self.live, np.not_equal(self.rec(expr.condition), 0)
        self.live = outside & taken
        then = self.rec(expr.then)
        self.live = outside & ~taken
        otherwise = self.rec(expr.else_)
        self.live = outside
        return np.where(taken, then, otherwise)

    def map_constant(self, expr: float) -> Any:
        """Unlike Python's, NumPy's numbers may be divided by zero."""
        return np.float64(expr) if isinstance(expr, float) else expr

    def map_comparison(self, expr: p.Comparison) -> np.ndarray:
        return np.asarray(super().map_comparison(expr), int)

    def map_logical_and(self, expr: p.LogicalAnd) -> np.ndarray:
        return 1 * reduce(np.logical_and, map(self.rec, expr.children))

    def map_logical_or(self, expr: p.LogicalOr) -> np.ndarray:
        return 1 * reduce(np.logical_or, map(self.rec, expr.children))

    def map_logical_not(self, expr: p.LogicalNot) -> np.ndarray:
        return 1 * np.logical_not(self.rec(expr.child))

    def map_max(self, expr: p.Max) -> np.ndarray:
        return reduce(np.maximum, map(self.rec, expr.children))

    def map_min(self, expr: p.Min) -> np.ndarray:
        return reduce(np.minimum, map(self.rec, expr.children))

    def map_call(self, expr: p.Call) -> np.ndarray:
        return FUNCTIONS[expr.function.name](*map(self.rec, expr.parameters))

    def map_reduction(self, expr: Reduction) -> np.ndarray:
        axes = tuple(self.axes.index(iname) for iname in expr.inames)
        # An operand that does not vary along a reduced loop still counts once for each pass.
        passes = reduce(np.multiply, [np.ones_like(self.values[iname]) for iname in expr.inames])
        if str(expr.operation) != "sum":
            operand = self.rec(expr.expr) * passes
            return _REDUCTIONS[str(expr.operation)].reduce(operand, axis=axes, keepdims=True)

        # einsum never forms the product, which for a large matrix would not fit in memory.
        unit = np.ones((1,) * passes.ndim, int)
        factors = [passes, *(self.rec(factor) * unit for factor in factors_of(expr.expr))]
        operands: list[Any] = []
        for factor in factors:
            operands += [factor.squeeze(), np.flatnonzero(np.array(factor.shape) != 1).tolist()]
        full = np.broadcast_shapes(*(factor.shape for factor in factors))
        shape = [1 if axis in axes else length for axis, length in enumerate(full)]
        kept = [axis for axis, length in enumerate(shape) if length != 1]
        return np.einsum(*operands, kept, optimize=True).reshape(shape)
