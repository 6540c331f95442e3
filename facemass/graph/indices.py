"""Indices that depend on the node alone, and so are known in advance."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from facemass.graph.nodes import (
    ONE,
    ZERO,
    Constant,
    Digit,
    Lookup,
    Node,
    Number,
    Pointwise,
    number,
    pointwise,
)  # fmt: skip

_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    "+": operator.add, "*": operator.mul, "//": operator.floordiv, "%": operator.mod,
    "min": np.minimum, "max": np.maximum,
}  # fmt: skip


def values_of(index: Node) -> np.ndarray | None:
    """One for each node, or one for all. None if the data or the element decides."""
    if not index.is_integer or index.varies_by_element:
        return None
    if isinstance(index, Number):
        return np.array([index.value])
    if isinstance(index, Digit):
        return np.arange(index.nodes) // index.stride % index.count
    operands = [known for known in map(values_of, index.operands) if known is not None]
    if len(operands) < len(index.operands):
        return None
    if isinstance(index, Lookup):
        return index.table.values[operands[0]]
    if isinstance(index, Pointwise) and index.operation in _OPERATIONS:
        return reduce(_OPERATIONS[index.operation], operands)
    return None


def simplified(index: Node) -> Node:
    values = None if isinstance(index, Digit) else values_of(index)
    return (values is not None and as_digit(values)) or index


def looked_up(table: np.ndarray, index: Node) -> Node:
    """table[index], or the nearer end of the table."""
    if lies_in(index, range(len(table))) is not ONE:
        index = pointwise("min", pointwise("max", index, ZERO), number(len(table) - 1))
    if (table == table[0]).all():
        return number(table[0])
    return simplified(Lookup(Constant.of(table.astype(np.int32)), (index,)))


def lies_in(index: Node, allowed: range) -> Node:
    if (values := values_of(index)) is not None:
        inside = (allowed.start <= values) & (values < allowed.stop)
        if inside.all() or not inside.any():
            return number(inside[0])
    return pointwise(
        "and",
        pointwise(">=", index, number(allowed.start)),
        pointwise("<", index, number(allowed.stop)),
    )


def as_digit(values: np.ndarray) -> Node | None:
    """A number, or a digit of the node plus a number."""
    nodes, digits = len(values), values - values[0]
    if not digits.any():
        return number(values[0])
    stride, count = int(np.flatnonzero(digits)[0]), int(digits.max()) + 1
    if nodes % (stride * count) or (digits != np.arange(nodes) // stride % count).any():
        return None
    return pointwise("+", Digit(nodes, stride, count), number(values[0]))
