"""Translates pytato's graph into a graph of arrays."""

from collections.abc import Callable, Collection, Mapping
from functools import partial, reduce
from numbers import Number
from typing import Any

import numpy as np
import pymbolic.primitives as p
import pytato as pt
from pytato.array import EinsumElementwiseAxis
from pytato.function import NamedCallResult
from pytato.loopy import LoopyCallResult
from pytato.scalar_expr import Reduce, TypeCast
from pytato.tags import ForceValueArgTag
from pytato.transform.lower_to_index_lambda import to_index_lambda

from facemass.errors import FacemassError
from facemass.grudge.frozen import values_of
from facemass.grudge.sparse import sparse_product
from facemass.grudge.traversal import nodes_of
from facemass.kernel.expressions import operands_of
from facemass.planning.arrays import Array, Call
from facemass.planning.foreign import LoopyProgram
from facemass.planning.operations import (
    apply,
    argument,
    astype,
    common_type,
    contract,
    known,
    positions,
    take,
    zeros,
)
from facemass.recursion import deep

_OPERATIONS = {
    p.Sum: "add", p.Product: "multiply", p.Quotient: "divide", p.Power: "power",
    p.FloorDiv: "floor_divide", p.Remainder: "remainder", p.Min: "minimum", p.Max: "maximum",
    p.LogicalAnd: "logical_and", p.LogicalOr: "logical_or", p.LogicalNot: "logical_not",
    p.If: "where",
    p.BitwiseAnd: "bitwise_and", p.BitwiseOr: "bitwise_or", p.BitwiseXor: "bitwise_xor",
}  # fmt: skip
_COMPARISONS = {
    "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal",
    "==": "equal", "!=": "not_equal",
}  # fmt: skip
_REDUCTIONS = {
    "Sum": "add", "Product": "multiply", "Max": "maximum", "Min": "minimum",
    "All": "logical_and", "Any": "logical_or",
}  # fmt: skip
_MAX_MATRIX_ENTRIES = 2**20

Value = Array | complex
Scope = Mapping[str, Array]
Loops = Mapping[str, range]  # one for each axis of a formula's value


class Translator:
    """For a compiled function, all data that it closes over is constant."""

    def __init__(self, actx: Any, parameters: Scope) -> None:
        self.actx = actx
        self.parameters = parameters  # the placeholders that stand for other arrays
        self._done: dict[int, tuple[pt.Array, Array]] = {}  # pytato compares whole graphs
        self._data: dict[object, Array] = {}
        self._results: dict[object, Array] = {}  # A solver traces much of its work many times.

    def __call__(self, node: pt.Array) -> Array:
        if id(node) not in self._done:
            self._done[id(node)] = node, self._translated(node)
        return self._done[id(node)][1]

    def all_of(self, roots: Collection[pt.Array]) -> list[Array]:
        """Formulas come after their operands, which spares a deep recursion its threads."""
        for node in nodes_of(roots)[0]:
            if isinstance(node, pt.IndexLambda):
                self(node)
        return list(map(self, roots))

    @deep
    def _translated(self, node: pt.Array) -> Array:
        if not all(isinstance(length, int | np.integer) for length in node.shape):
            raise FacemassError(f"arrays need fixed shapes, not {node.shape}")
        shape = tuple(map(int, node.shape))
        array = self._array(node, shape) if all(shape) else zeros(shape, node.dtype)
        return astype(array, node.dtype, shape)

    def _argument(self, node: pt.Placeholder, shape: tuple[int, ...]) -> Array:
        return argument(node.name, shape, node.dtype, bool(node.tags_of_type(ForceValueArgTag)))

    def _wrapped(self, data: Any) -> Array:
        return self._once(data, self._download)

    def _matrix(self, node: pt.Array) -> Array:
        return self(node)

    def _literal(self, value: Any) -> Array:
        return known(value)

    def _download(self, data: Any) -> Array:
        return known(data if isinstance(data, np.ndarray) else values_of(self.actx._runtime, data))

    def _once(self, data: Any, make: Callable[[Any], Array]) -> Array:
        """Each thaw wraps the same buffer anew."""
        buffer = id(getattr(data, "base_data", data))
        view = (getattr(data, "offset", 0), data.shape, data.strides, data.dtype)
        key = (make.__name__, buffer, view)
        if key not in self._data:
            self._data[key] = make(data)
        return self._data[key]

    def _array(self, node: pt.Array, shape: tuple[int, ...]) -> Array:
        match node:
            case pt.IndexLambda():
                return self._formula(node, shape)
            case pt.Placeholder(name=name):
                return self.parameters.get(name) or self._argument(node, shape)
            case pt.DataWrapper():
                return self._wrapped(node.data)
            case pt.Einsum():
                output = [EinsumElementwiseAxis(axis) for axis in range(node.ndim)]
                operands = [
                    self(x) if set(output[-2:][:1]) <= set(labels) else self._matrix(x)
                    for x, labels in zip(node.args, node.access_descriptors, strict=True)
                ]
                return contract("add", operands, node.access_descriptors, output)
            case LoopyCallResult(_container=call):
                return self._call(call, node.name, shape, node.dtype)
            case pt.Array(matrix=_):  # CSRMatmul, which MIRGE-Com's pytato lacks
                return self(sparse_product(node))
            case NamedCallResult(_container=call):
                parameters = {name: self(value) for name, value in call.bindings.items()}
                outer = self.parameters, self._done
                self.parameters, self._done = parameters, {}
                result = self(call.function.returns[node.name])
                self.parameters, self._done = outer
                return result
            case pt.NamedArray():
                return self(node.expr)
            case pt.DistributedRecv() | pt.DistributedSendRefHolder():
                raise FacemassError("ranks communicate only in a function that is compiled")
        return self._formula(to_index_lambda(node), shape)

    def _call(self, call: Any, result: str, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        arrays = {n: self(x) for n, x in sorted(call.bindings.items()) if isinstance(x, pt.Array)}
        numbers = tuple((n, x) for n, x in sorted(call.bindings.items()) if n not in arrays)
        unit = call.translation_unit.with_entrypoints(call.entrypoint)
        program = LoopyProgram(self.actx._runtime, self.actx.allocator, unit, (*arrays,), numbers)
        return Call(shape, dtype, (*arrays.values(),), program, result)

    def _formula(self, node: pt.IndexLambda, shape: tuple[int, ...]) -> Array:
        scope = {}
        for name, value in node.bindings.items():
            scope[name] = self(value)
        loops = {f"_{axis}": range(length) for axis, length in enumerate(shape)}
        if isinstance(node.expr, p.Quotient) and node.dtype == bool:
            raise FacemassError(
                "pytato takes a quotient of truth values for one; convert them first"
            )
        return self._as_array(self._value(node.expr, scope, loops, node.dtype))

    def _value(self, expr: Any, scope: Scope, loops: Loops, dtype: np.dtype | None = None) -> Value:
        """`dtype` is that of the whole formula, in which its reduction adds up."""
        if not isinstance(expr, p.ExpressionNode):
            return expr
        match expr:
            case p.Subscript() if _is_in_place(expr, scope, loops):
                return scope[expr.aggregate.name]
            case p.Variable(name=name):
                return _counter(name, loops) if name in loops else scope[name]
            case p.NaN():
                return np.nan
            case Reduce():
                return self._reduction(expr, scope, loops, dtype)
            case TypeCast():
                return astype(
                    self._as_array(self._value(expr.inner_expr, scope, loops)), expr.dtype
                )
            case p.Power(base=base, exponent=exponent) if isinstance(exponent, Number):
                return apply("power", self._value(base, scope, loops), expr.exponent)
            case p.Sum(children=(left, right)) if (negated := _negated(right)) is not None:
                sides = (self._value(side, scope, loops) for side in (left, negated))
                return self._applied("subtract", *sides)
            case p.Product() if (negated := _negated(expr)) is not None:
                return apply("negative", self._value(negated, scope, loops))

        operands = [self._value(operand, scope, loops) for operand in operands_of(expr)]
        match expr:
            case p.Subscript():
                return take(scope[expr.aggregate.name], *map(self._as_array, operands))
            case p.Comparison():
                return self._applied(_COMPARISONS[expr.operator], *operands)
            case p.Call():
                name = expr.function.name.rpartition(".")[2]
                return 0 if name == "zero" else self._applied(name, *operands)
            case p.If() | p.LogicalNot():
                return self._applied(_OPERATIONS[type(expr)], *operands)
        if type(expr) not in _OPERATIONS:
            raise FacemassError(f"the lazy context cannot compute {expr}")
        return reduce(partial(self._applied, _OPERATIONS[type(expr)]), operands)

    def _applied(self, operation: str, *operands: Value) -> Array:
        """A number gets its type from the other operands, before it may become an argument."""
        key = (operation, *(x if isinstance(x, Array) else _exactly(x) for x in operands))
        if key not in self._results:
            if (dtype := common_type(operation, operands)).kind in "fc":
                typed = (x if isinstance(x, Array) else dtype.type(x) for x in operands)
                operands = tuple(map(self._as_array, typed))
            self._results[key] = apply(operation, *operands)
        return self._results[key]

    def _as_array(self, value: Value) -> Array:
        return value if isinstance(value, Array) else self._literal(np.asarray(value)[()])

    def _reduction(self, expr: Reduce, scope: Scope, loops: Loops, dtype: np.dtype | None) -> Array:
        if not all(isinstance(x, int | np.integer) for ends in expr.bounds.values() for x in ends):
            raise FacemassError(f"a reduction needs fixed bounds, not {dict(expr.bounds)}")
        inner = {**loops, **{name: range(*ends) for name, ends in expr.bounds.items()}}
        operation = _REDUCTIONS[type(expr.op).__name__.removesuffix("ReductionOperation")]
        terms = self._as_array(self._value(expr.inner_expr, scope, inner))
        dtype = np.dtype(bool) if operation.startswith("logical") else dtype or terms.dtype
        spread = astype(terms, dtype, tuple(map(len, inner.values())))
        return contract(operation, [spread], [[*inner]], [*loops])


class FreezingTranslator(Translator):
    """Only indices and matrices are constant, so that one program serves other data and numbers."""

    def __init__(self, actx: Any) -> None:
        super().__init__(actx, {})
        self.inputs: dict[str, Any] = {}
        self._numbers: dict[tuple[np.dtype, bytes], Array] = {}

    def _argument(self, node: pt.Placeholder, shape: tuple[int, ...]) -> Array:
        raise FacemassError(
            "a compiled function cannot freeze or download what depends on its arguments; return it"
        )

    def _wrapped(self, data: Any) -> Array:
        is_data = data.dtype.kind in "fc" and not isinstance(data, np.ndarray)
        return self._once(data, self._input if is_data else self._download)

    def _matrix(self, node: pt.Array) -> Array:
        if isinstance(node, pt.DataWrapper) and node.ndim > 1 and node.size <= _MAX_MATRIX_ENTRIES:
            return self._once(node.data, self._download)
        return self(node)

    def _literal(self, value: Any) -> Array:
        if not isinstance(value, np.inexact) or value in (0, 1, -1) or not np.isfinite(value):
            return known(value)
        key = value.dtype, value.tobytes()
        if key not in self._numbers:
            self._numbers[key] = self._input(value)
        return self._numbers[key]

    def _input(self, data: Any) -> Array:
        name = f"input{len(self.inputs)}"
        self.inputs[name] = data
        return argument(name, data.shape, data.dtype, by_value=np.isscalar(data))


def _negated(expr: Any) -> Any:
    """What follows its minus sign, if it has one. pymbolic has neither negation nor difference."""
    match expr:
        case p.Product(children=(int(-1), p.ExpressionNode() as operand)):
            return operand
    return -expr if isinstance(expr, float | np.floating) and expr < 0 else None


def _exactly(number: complex) -> object:
    """Equal only for numbers of one type and the same bits."""
    return type(number), number if isinstance(number, int) else np.asarray(number).tobytes()


def _is_in_place(entry: p.Subscript, scope: Scope, loops: Loops) -> bool:
    """Whether it is x[_0, _1] in loops over all of x, as most are."""
    names = [getattr(index, "name", None) for index in entry.index_tuple]
    ranges = map(range, scope[entry.aggregate.name].shape)
    return names == [*loops] and [*ranges] == [*loops.values()]


def _counter(name: str, loops: Loops) -> Array:
    passes, later = loops[name], [*reversed([*loops])].index(name)
    return apply("add", positions(len(passes), later), passes.start)
