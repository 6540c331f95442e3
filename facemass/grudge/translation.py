"""Translates pytato's graph into a graph of arrays."""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import pymbolic.primitives as p
import pytato as pt
from pytato.array import CSRMatmul, EinsumElementwiseAxis
from pytato.function import NamedCallResult
from pytato.loopy import LoopyCallResult
from pytato.scalar_expr import Reduce, TypeCast
from pytato.tags import ForceValueArgTag
from pytato.transform.lower_to_index_lambda import to_index_lambda

from facemass.errors import FacemassError
from facemass.grudge.foreign import LoopyProgram, sparse_product
from facemass.grudge.frozen import frozen_values
from facemass.kernel.expressions import operands_of
from facemass.planning.arrays import Array, Call, Map
from facemass.planning.operations import (
    apply,
    argument,
    astype,
    contract,
    known,
    only_value,
    positions,
    take,
    zeros,
)

_OPERATIONS = {
    p.Sum: "add", p.Product: "multiply", p.Quotient: "divide", p.Power: "power",
    p.FloorDiv: "floor_divide", p.Remainder: "remainder", p.Min: "minimum", p.Max: "maximum",
    p.LogicalAnd: "logical_and", p.LogicalOr: "logical_or",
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


class Translator:
    """For a compiled function, all data that it closes over is constant."""

    def __init__(self, actx: Any) -> None:
        self.actx = actx
        self.parameters: Scope = {}  # of the outlined function that is being translated
        self._done: dict[int, tuple[pt.Array, Array]] = {}  # pytato compares whole graphs
        self._data: dict[object, Array] = {}

    def __call__(self, node: pt.Array) -> Array:
        if id(node) not in self._done:
            if not all(isinstance(length, int | np.integer) for length in node.shape):
                raise FacemassError(f"arrays need fixed shapes, not {node.shape}")
            shape = tuple(map(int, node.shape))
            array = self._array(node, shape) if all(shape) else zeros(shape, node.dtype)
            self._done[id(node)] = node, astype(array, node.dtype, shape)
        return self._done[id(node)][1]

    def _argument(self, node: pt.Placeholder, shape: tuple[int, ...]) -> Array:
        return argument(node.name, shape, node.dtype, bool(node.tags_of_type(ForceValueArgTag)))

    def _wrapped(self, data: Any) -> Array:
        return self._once(data, self._download)

    def _matrix(self, node: pt.Array) -> Array:
        return self(node)

    def _literal(self, value: Any) -> Value:
        return value

    def _download(self, data: Any) -> Array:
        on_host = isinstance(data, np.ndarray)
        return known(data if on_host else frozen_values(self.actx.queue, data.with_queue(None)))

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
            case CSRMatmul():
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
        program = LoopyProgram(self.actx.queue, self.actx.allocator, unit, (*arrays,), numbers)
        return Call(shape, dtype, (*arrays.values(),), program, result)

    def _formula(self, node: pt.IndexLambda, shape: tuple[int, ...]) -> Array:
        scope = {}
        for name, value in node.bindings.items():
            scope[name] = self(value)
        expr, lengths = node.expr, {f"_{axis}": length for axis, length in enumerate(shape)}
        kept = list(lengths)
        if not isinstance(expr, Reduce):
            return _as_array(self._value(expr, scope | _counters(lengths)))

        lengths |= {name: int(stop) for name, (_, stop) in expr.bounds.items()}
        operation = _REDUCTIONS[type(expr.op).__name__.removesuffix("ReductionOperation")]
        terms = _as_array(self._value(expr.inner_expr, scope | _counters(lengths)))
        dtype = bool if operation.startswith("logical") else node.dtype
        return contract(operation, [astype(terms, dtype, (*lengths.values(),))], [lengths], kept)

    def _value(self, expr: Any, scope: Scope) -> Value:
        match expr:
            case p.Variable(name=name):
                return scope[name]
            case p.NaN():
                return np.nan
            case TypeCast():
                return astype(_as_array(self._value(expr.inner_expr, scope)), expr.dtype)
            case p.Power(base=base, exponent=int() | float() | np.number() as exponent):
                return apply("power", self._value(base, scope), exponent)
            case p.ExpressionNode():
                pass
            case _:
                return self._literal(expr)

        operands = [self._value(operand, scope) for operand in operands_of(expr)]
        match expr:
            case p.Subscript():
                return take(scope[expr.aggregate.name], *map(_as_array, operands))
            case p.If():
                return _extremum(*operands) or apply("where", *operands)
            case p.Comparison():
                return apply(_COMPARISONS[expr.operator], *operands)
            case p.LogicalNot():
                return apply("logical_not", *operands)
            case p.Call():
                name = expr.function.name.rpartition(".")[2]
                return 0 if name == "zero" else apply(name, *operands)
        return reduce(partial(apply, _OPERATIONS[type(expr)]), operands)


class FreezingTranslator(Translator):
    """Only indices and matrices are constant, so that one program serves other data and numbers."""

    def __init__(self, actx: Any) -> None:
        super().__init__(actx)
        self.inputs: dict[str, Any] = {}
        self._numbers: dict[tuple[type, Any], Array] = {}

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

    def _literal(self, value: Any) -> Value:
        typed = np.asarray(value)[()]
        if not isinstance(typed, np.inexact) or value in (0, 1, -1) or not np.isfinite(value):
            return value
        if (type(value), value) not in self._numbers:
            self._numbers[type(value), value] = self._input(typed)
        return self._numbers[type(value), value]

    def _input(self, data: Any) -> Array:
        name = f"input{len(self.inputs)}"
        self.inputs[name] = data
        return argument(name, data.shape, data.dtype, by_value=np.isscalar(data))


def _counters(lengths: Mapping[str, int]) -> dict[str, Array]:
    return {
        name: positions(lengths[name], later) for later, name in enumerate(reversed([*lengths]))
    }


def _as_array(value: Value) -> Array:
    return value if isinstance(value, Array) else known(value)


def _extremum(*operands: Value) -> Array | None:
    """pytato spells maximum(a, b) as where(isnan(a) or isnan(b), nan, where(a > b, a, b))."""
    condition, undefined, otherwise = map(_as_array, operands)
    match otherwise:
        case Map(operation="where", operands=(Map(operation="greater" | "less") as test, a, b)):
            value = only_value(undefined)
            if test.operands == (a, b) and value is not None and np.isnan(value):
                either = apply("logical_or", apply("isnan", a), apply("isnan", b))
                if condition is either:
                    return apply("maximum" if test.operation == "greater" else "minimum", a, b)
    return None
