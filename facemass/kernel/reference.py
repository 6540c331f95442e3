"""The right answer: a kernel's untransformed instructions, evaluated by NumPy in float64.

Each iname has an axis of its own, so an expression is an array that broadcasts over the loops.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import islpy as isl
import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import Reduction
from pymbolic.mapper.evaluator import EvaluationMapper

from facemass.errors import FacemassError, brief
from facemass.kernel.expressions import factors_of
from facemass.kernel.problem import Problem
from facemass.kernel.program import make_program

_REDUCTIONS: dict[str, np.ufunc] = {"product": np.multiply, "max": np.maximum, "min": np.minimum}
_NUMPY_NAMES = {"max": "maximum", "min": "minimum"}


def evaluate(
    problem: Problem, inputs: Mapping[str, np.ndarray], counts: Mapping[str, int]
) -> np.ndarray:
    """The result for `inputs`, all in the instructions' axis order."""
    kernel = make_program(problem).default_entrypoint
    values: dict[str, Any] = {**counts, **_loop_ranges(kernel, counts)}
    if problem.kernel.matrix and problem.matrix is not None:
        inputs = {problem.kernel.matrix.name: problem.matrix, **inputs}
    for name, array in inputs.items():
        values[name] = array.astype(np.float64) if array.dtype.kind == "f" else array
    values["result"] = np.full(problem.shape_of(problem.kernel.arrays["result"], counts), np.nan)
    for name, temporary in kernel.temporary_variables.items():
        values[name] = np.full(temporary.shape, np.nan)

    try:
        with np.errstate(all="ignore"):
            for statement in kernel.instructions:
                _execute(statement, values, sorted(kernel.all_inames()))
    except Exception as error:
        raise FacemassError(
            f"kernel {problem.kernel.name} has no NumPy reference: {brief(error)}"
        ) from error
    return values["result"]


def _loop_ranges(kernel: lp.LoopKernel, counts: Mapping[str, int]) -> dict[str, np.ndarray]:
    inames = sorted(kernel.all_inames())
    ranges = {}
    for domain in kernel.domains:
        for size, (kind, position) in domain.get_var_dict(isl.dim_type.param).items():
            domain = domain.fix_val(kind, position, counts[size])
        domain = domain.to_set().project_out(isl.dim_type.param, 0, domain.dim(isl.dim_type.param))
        if not domain.is_box():
            raise FacemassError("a kernel's loop bounds cannot depend on other loops")
        for iname, (_, position) in domain.get_var_dict(isl.dim_type.set).items():
            first, last = domain.dim_min_val(position), domain.dim_max_val(position)
            values = np.arange(first.to_python(), last.to_python() + 1)
            ranges[iname] = values.reshape([-1 if other == iname else 1 for other in inames])
    return ranges


def _execute(statement: lp.Assignment, values: dict[str, Any], inames: list[str]) -> None:
    target = statement.assignee_name
    if statement.predicates or target in lp.symbolic.get_dependencies(statement.expression):
        raise FacemassError(f"write {target} once, with sum(...) and `a if condition else b`")
    evaluator = _Evaluator(values, inames)
    value = evaluator(statement.expression)
    if isinstance(statement.assignee, p.Subscript):
        *index, value = np.broadcast_arrays(*map(evaluator, statement.assignee.index_tuple), value)
        values[target][tuple(index)] = value
    else:
        values[target] = value


class _Evaluator(EvaluationMapper):
    def __init__(self, values: dict[str, Any], inames: list[str]) -> None:
        super().__init__(values)
        self.inames = inames

    def map_subscript(self, expr: p.Subscript) -> np.ndarray:
        return self.rec(expr.aggregate)[tuple(self.rec(index) for index in expr.index_tuple)]

    def map_if(self, expr: p.If) -> np.ndarray:
        return np.where(self.rec(expr.condition), self.rec(expr.then), self.rec(expr.else_))

    def map_logical_and(self, expr: p.LogicalAnd) -> np.ndarray:
        return reduce(np.logical_and, map(self.rec, expr.children))

    def map_logical_or(self, expr: p.LogicalOr) -> np.ndarray:
        return reduce(np.logical_or, map(self.rec, expr.children))

    def map_logical_not(self, expr: p.LogicalNot) -> np.ndarray:
        return np.logical_not(self.rec(expr.child))

    def map_call(self, expr: p.Call) -> np.ndarray:
        name = expr.function.name
        function: Callable[..., np.ndarray] = getattr(np, _NUMPY_NAMES.get(name, name))
        return function(*map(self.rec, expr.parameters))

    def map_reduction(self, expr: Reduction) -> np.ndarray:
        axes = tuple(self.inames.index(iname) for iname in expr.inames)
        # An operand that does not vary along a reduced loop still counts once for each pass.
        passes = reduce(np.multiply, [np.ones(self.context[iname].shape) for iname in expr.inames])
        if str(expr.operation) != "sum":
            operand = self.rec(expr.expr) * passes
            return _REDUCTIONS[str(expr.operation)].reduce(operand, axis=axes, keepdims=True)

        # einsum never forms the product, which for a large matrix would not fit in memory.
        factors = [
            passes,
            *(self.rec(factor) * np.ones((1,) * passes.ndim) for factor in factors_of(expr.expr)),
        ]
        operands: list[Any] = []
        for factor in factors:
            operands += [factor.squeeze(), np.flatnonzero(np.array(factor.shape) > 1).tolist()]
        full = np.broadcast_shapes(*(factor.shape for factor in factors))
        shape = [1 if axis in axes else length for axis, length in enumerate(full)]
        kept = [axis for axis, length in enumerate(shape) if length > 1]
        return np.einsum(*operands, kept, optimize=True).reshape(shape)
