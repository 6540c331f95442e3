"""Builds graphs of arrays as NumPy would compute them, leaving out what changes nothing."""

from collections.abc import Hashable, Sequence
from functools import cache, lru_cache, partial, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from facemass.graph.nodes import Constant
from facemass.planning.arrays import Array, Contraction, Input, Known, Map, Shape, Take, compact

_NEUTRAL = {"add": 0, "multiply": 1, "logical_or": False, "logical_and": True}
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_LONG_REDUCTION, _CHUNK = 256, 64

_common_shape = lru_cache(maxsize=256)(np.broadcast_shapes)


def argument(name: str, shape: Shape, dtype: DTypeLike, by_value: bool = False) -> Array:
    return Input(shape, np.dtype(dtype), (), name, by_value) if all(shape) else zeros(shape, dtype)


def known(values: ArrayLike) -> Array:
    values = np.asarray(values)
    if not values.size:
        return zeros(values.shape, values.dtype)
    return Known(values.shape, values.dtype, (), Constant.of(values))


def filled(shape: Shape, value: Any, dtype: DTypeLike) -> Array:
    return Known(shape, np.dtype(dtype), (), Constant.of(np.asarray(value).astype(dtype)))


def zeros(shape: Shape, dtype: DTypeLike) -> Array:
    return filled(shape, 0, dtype)


def only_value(array: Array) -> Any:
    """That of all its entries, if it was made so. Else None."""
    return array.only_value if isinstance(array, Known) else None


@lru_cache(maxsize=256)
def positions(length: int, later_axes: int = 0) -> Array:
    """0, 1, 2 and so on, along an axis that so many others follow."""
    return known(np.arange(length).reshape(length, *(1,) * later_axes))


def astype(array: Array, dtype: DTypeLike, shape: Shape | None = None) -> Array:
    dtype, shape = np.dtype(dtype), array.shape if shape is None else shape
    if (dtype, shape) == (array.dtype, array.shape):
        return array
    match array:
        case Map(operation="astype", operands=(inner,)) if inner.dtype in (bool, array.dtype):
            return astype(inner, dtype, shape)
    return _folded(Map(shape, dtype, (array,), "astype"))


def common_type(operation: str, given: Sequence[Array | complex]) -> np.dtype:
    """The type that NumPy computes in. Python's numbers give way to arrays, as they do there."""
    values = given[_conditions(operation, given) :]
    return _common_type(operation, *[getattr(x, "dtype", x) for x in values])


@lru_cache(maxsize=1024, typed=True)
def _common_type(operation: str, *types: np.dtype | complex) -> np.dtype:
    common = np.result_type(bool, *types)
    if common.kind in "biu" and operation in ("divide", "floor_divide", "remainder", "power"):
        return _result_type(operation, common, common)
    return common


def _conditions(operation: str, given: Sequence[object]) -> int:
    return len(given) if operation.startswith("logical") else operation == "where"


def apply(operation: str, *given: Array | complex) -> Array:
    """numpy.<operation>(*given). The operands of the node have one type, but for conditions."""
    common, conditions = common_type(operation, given), _conditions(operation, given)
    if operation in _COMPARISONS and (exact := _compared_exactly(operation, common, *given)):
        return exact
    if operation == "negative" and common.kind in "iuf":
        return apply("multiply", filled((), -1, common), *given)
    types = [np.dtype(bool) if n < conditions else common for n in range(len(given))]
    operands = tuple(
        astype(x, dtype) if isinstance(x, Array) else filled((), x, dtype)
        for x, dtype in zip(given, types, strict=True)
    )
    shape = _common_shape(*(operand.shape for operand in operands))
    dtype = _result_type(operation, *types)
    if any(x.is_constant for x in operands) and (simpler := _simplified(operation, operands)):
        return astype(simpler, dtype, shape)
    return _folded(Map(shape, dtype, operands, operation))


def _compared_exactly(operation: str, common: np.dtype, *sides: Any) -> Array | None:
    """For integers that the common type cannot hold: a large literal, or of either sign."""
    kinds = [x.dtype.kind if hasattr(x, "dtype") else type(x) for x in sides]
    if common.kind in "iu" and int in kinds:
        limits = np.iinfo(common)
        if any(isinstance(x, int) and not limits.min <= x <= limits.max for x in sides):
            holds = getattr(np, operation)(*(x if isinstance(x, int) else 0 for x in sides))
            return filled(
                np.broadcast_shapes(*(getattr(x, "shape", ()) for x in sides)), holds, bool
            )
    if common.kind == "f" and set(kinds) == {"i", "u"}:
        arrays = [x if isinstance(x, Array) else known(x) for x in sides]
        unsigned = apply(operation, *(astype(x, np.uint64) for x in arrays))
        if_negative = getattr(np, operation)(*(-(kind == "i") for kind in kinds))
        return apply("where", apply("less", arrays[kinds.index("i")], 0), if_negative, unsigned)
    return None


@lru_cache(maxsize=1024)
def _result_type(operation: str, *types: np.dtype) -> np.dtype:
    with np.errstate(all="ignore"):
        return getattr(np, operation)(*(np.ones(1, dtype) for dtype in types)).dtype


def _folded(array: Array) -> Array:
    if not array.size:
        return zeros(array.shape, array.dtype)
    if all(only_value(operand) is not None for operand in array.operands):
        return filled(array.shape, array.values.flat[0], array.dtype)
    return array


def _simplified(operation: str, operands: tuple[Array, ...]) -> Array | None:
    match operation, operands:
        case "add" | "multiply", (a, b) if _is_neutral(operation, a) or _is_neutral(operation, b):
            return b if _is_neutral(operation, a) else a
        case "subtract", (a, b) if _bits(b) == bytes(b.dtype.itemsize):
            return a
        case "power", (base, exponent) if only_value(exponent) in (1, 2, 3, 4):
            return reduce(partial(apply, "multiply"), [base] * int(only_value(exponent).real))
        case "power", (base, exponent) if only_value(exponent) == 0.5:
            return apply("sqrt", base)
        case "remainder", (a, b) if a.is_constant and a.dtype.kind in "iu" and a.size and _bits(b):
            # pytato wraps every gather's indices around.
            return a if 0 <= (x := compact(a.values)).min() <= x.max() < only_value(b) else None
        case "where", (_, a, b) if _bits(a) and _bits(a) == _bits(b):
            return a
        case "where", (condition, a, b) if condition.is_constant:
            holds = compact(condition.values)
            return a if holds.all() else None if holds.any() else b
    return None


def _is_neutral(operation: str, array: Array) -> bool:
    return _bits(array) == _neutral_bits(operation, array.dtype)


@cache
def _neutral_bits(operation: str, dtype: np.dtype) -> bytes:
    """Among reals a sum's neutral element is -0.0, since adding 0.0 to that gives 0.0."""
    zero = -np.zeros((), dtype) if dtype.kind in "fc" else 0
    return dtype.type(zero if operation == "add" else 1).tobytes()


def _bits(array: Array) -> bytes:
    return b"" if (value := only_value(array)) is None else value.tobytes()


def take(source: Array, *indices: Array | int) -> Array:
    """source[indices], with one index for each axis. They broadcast against each other."""
    arrays = [_plain(i) if isinstance(i, Array) else known(i) for i in indices]
    shape = np.broadcast_shapes(*(getattr(index, "shape", ()) for index in indices))
    if not source.size or not all(shape):
        return zeros(shape, source.dtype)
    if (value := only_value(source)) is not None:
        return filled(shape, value, source.dtype)
    in_place = (
        length == 1 or index is positions(length, later)
        for later, (length, index) in enumerate(zip(source.shape[::-1], arrays[::-1], strict=True))
    )
    if len(shape) >= len(source.shape) and all(in_place):
        return astype(source, source.dtype, shape)
    return Take(shape, source.dtype, (source, *arrays))


def is_gather(array: Array) -> bool:
    """Whether it does more than to pick a component, or to add and swap axes."""
    return isinstance(array, Take) and not all(
        only_value(index) is not None or index is positions(length, len(index.shape[1:]))
        for index, length in zip(array.indices, array.source.shape, strict=True)
    )


def _plain(index: Array) -> Array:
    """Indices that merely count along one axis are `positions`, however they were computed."""
    if index.is_constant and index.size > 1 and index.size in index.shape:
        counting = positions(index.size, len(index.shape) - 1 - index.shape.index(index.size))
        if index is counting:
            return index
        values = index.values.ravel()
        if values[-1] == index.size - 1 and np.array_equal(values, counting.values.ravel()):
            return counting
    return index


def contract(
    operation: str,
    operands: Sequence[Array],
    inputs: Sequence[Sequence[Hashable]],
    output: Sequence[Hashable],
) -> Array:
    """numpy.einsum if the operation is "add". Another ufunc reduces one operand."""
    dtype = np.result_type(*(operand.dtype for operand in operands))
    lengths: dict[Hashable, int] = {}
    for operand, labels in zip(operands, inputs, strict=True):
        for label, length in zip(labels, operand.shape, strict=True):
            lengths[label] = lengths.get(label, 1) if length == 1 else length
    shape = tuple(lengths[label] for label in output)
    if not all(lengths.values()):
        return filled(shape, _NEUTRAL.get(operation, 0), dtype)

    def numbered(labels: Sequence[Hashable], shape: Shape) -> tuple[int | None, ...]:
        pairs = zip(labels, shape, strict=True)
        return tuple(None if n == 1 else list(lengths).index(label) for label, n in pairs)

    result = Contraction(
        shape, dtype, tuple(astype(operand, dtype) for operand in operands), operation,
        tuple(numbered(labels, x.shape) for labels, x in zip(inputs, operands, strict=True)),
        numbered(output, shape),
    )  # fmt: skip
    is_long = prod(result.reduced.values()) > max(_LONG_REDUCTION, result.size)
    if result.is_constant or not is_long or _applies_matrix(result):
        return result
    return _in_stages(result, inputs, output, {n: lengths[n] for n in lengths if n not in output})


def _applies_matrix(array: Contraction) -> bool:
    """Whether its results are (..., elements, nodes), with a constant's rows along the nodes."""
    return len(array.shape) > 1 and any(
        operand.is_constant and array.output[-1] in labels and array.reduced.keys() & labels
        for operand, labels in zip(array.operands, array.inputs, strict=True)
        if array.output[-1] is not None
    )


def _in_stages(
    whole: Contraction,
    inputs: Sequence[Sequence[Hashable]],
    output: Sequence[Hashable],
    reduced: dict[Hashable, int],
) -> Array:
    """A long reduction with few results would keep few work-items busy, so it goes by parts."""
    longest, operands = max(reduced, key=reduced.__getitem__), list(whole.operands)
    if (length := reduced[longest]) == prod(reduced.values()):
        parts, within = -(-length // _CHUNK), object()
        entries = known(np.arange(parts * _CHUNK).reshape(parts, _CHUNK))
        inputs = [list(labels) for labels in inputs]
        for n, (operand, labels) in enumerate(zip(whole.operands, inputs, strict=True)):
            sizes = dict(zip(labels, operand.shape, strict=True))
            if sizes.get(longest) == length:
                others = [label for label in sizes if label != longest]
                at = {x: positions(sizes[x], 2 + k) for k, x in enumerate(reversed(others))}
                operands[n] = take(operand, *(at.get(label, entries) for label in labels))
                if whole.operation in _NEUTRAL:  # For the others, repeats of the last do no harm.
                    inside = apply("less", entries, length)
                    operands[n] = apply("where", inside, operands[n], _NEUTRAL[whole.operation])
                inputs[n] = [*others, longest, within]
    by_part = contract(whole.operation, operands, inputs, [*output, longest])
    return contract(whole.operation, [by_part], [[*output, longest]], output)
