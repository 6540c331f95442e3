"""The values of one element, as a graph.

    load (uniform, per element, per node, gathered) -> pointwise -> product -> store
                                                           ^___________|

Short axes, such as fields, faces and directions, are written out, so a value is one number or one
number for each node. Equal values are the same object, so whatever can be shared is.
"""

import hashlib
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from facemass.graph.dag import Interned, in_order
from facemass.kernel.formula import COMPARISONS

_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "*": operator.mul, "//": operator.floordiv, "%": operator.mod,
    "min": min, "max": max, "and": lambda a, b: bool(a and b), "or": lambda a, b: bool(a or b),
    **COMPARISONS,
}  # fmt: skip
CONDITIONS = {"and", "or", *COMPARISONS}


@dataclass(frozen=True)
class Constant:
    """An array that is known in advance."""

    digest: bytes
    values: np.ndarray = field(compare=False, repr=False)

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        values = np.ascontiguousarray(values)
        return cls(hashlib.sha1(values.data).digest() + repr(values.shape).encode(), values)

    @cached_property
    def nonzeros(self) -> int:
        return int(np.count_nonzero(self.values))


class Node(metaclass=Interned):
    operands: tuple["Node", ...]
    is_integer: bool

    def __post_init__(self) -> None:
        # Asked for now, while the operands know theirs, so that no question recurses deeply.
        _ = self.length, self.varies_by_element

    @cached_property
    def length(self) -> int:
        """The nodes along which it varies, or 0."""
        return max((operand.length for operand in self.operands), default=0)

    @cached_property
    def varies_by_element(self) -> bool:
        return any(operand.varies_by_element for operand in self.operands)

    def with_operands(self, operands: Sequence["Node"]) -> "Node":
        return self


@dataclass(frozen=True, eq=False, repr=False)
class Number(Node):
    value: float
    is_integer: bool
    operands = ()


@dataclass(frozen=True, eq=False, repr=False)
class Scalar(Node):
    """An argument of the kernel."""

    name: str
    is_integer: bool
    operands = ()


@dataclass(frozen=True, eq=False, repr=False)
class ElementNumber(Node):
    operands, is_integer, varies_by_element = (), True, True


@dataclass(frozen=True, eq=False, repr=False)
class Digit(Node):
    """node // stride % count, for each of `nodes` nodes."""

    nodes: int
    stride: int
    count: int
    operands, is_integer = (), True

    @cached_property
    def length(self) -> int:
        return self.nodes


@dataclass(frozen=True, eq=False, repr=False)
class Load(Node):
    """array[index], or 0 where the guard is false, since the index may then be anything."""

    array: str
    index: tuple[Node, ...]
    guard: Node
    is_integer: bool

    @property
    def operands(self) -> tuple[Node, ...]:  # type: ignore[override]
        return (*self.index, self.guard)

    def with_operands(self, operands: Sequence[Node]) -> Node:
        return Load(self.array, tuple(operands[:-1]), operands[-1], self.is_integer)


@dataclass(frozen=True, eq=False, repr=False)
class Lookup(Node):
    table: Constant
    operands: tuple[Node]

    @property
    def is_integer(self) -> bool:  # type: ignore[override]
        return self.table.values.dtype.kind == "i"

    def with_operands(self, operands: Sequence[Node]) -> Node:
        return Lookup(self.table, (operands[0],))


@dataclass(frozen=True, eq=False, repr=False)
class Pointwise(Node):
    """An operator, "if", or a function by its name in OpenCL C."""

    operation: str
    operands: tuple[Node, ...]
    is_integer: bool

    def with_operands(self, operands: Sequence[Node]) -> Node:
        return pointwise(self.operation, *operands)


class Exchange(Node):
    """A value that needs other nodes of its element, and so needs its sources in a tile."""

    is_integer = False

    @property
    def sources(self) -> list[tuple[Node, int]]:
        """Each with its number of nodes."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Product(Exchange):
    """The sum of (I x matrix x I) operand, with identities of the sizes `outer` and `inner`."""

    matrices: tuple[Constant, ...]
    operands: tuple[Node, ...]
    outer: int
    inner: int
    varies_by_element = True

    @property
    def rows(self) -> int:
        return len(self.matrices[0].values)

    @property
    def lines(self) -> int:
        return self.outer * self.inner

    @cached_property
    def length(self) -> int:
        return self.lines * self.rows

    @property
    def sources(self) -> list[tuple[Node, int]]:
        columns = (matrix.values.shape[1] for matrix in self.matrices)
        return [(x, self.lines * n) for x, n in zip(self.operands, columns, strict=True)]

    def with_operands(self, operands: Sequence[Node]) -> Node:
        return Product(self.matrices, tuple(operands), self.outer, self.inner)


@dataclass(frozen=True, eq=False, repr=False)
class Pick(Exchange):
    """The first operand, which has `nodes` nodes, at the node that the second names."""

    operands: tuple[Node, Node]
    nodes: int
    varies_by_element = True

    @cached_property
    def length(self) -> int:
        return self.operands[1].length

    @property
    def sources(self) -> list[tuple[Node, int]]:
        return [(self.operands[0], self.nodes)]

    def with_operands(self, operands: Sequence[Node]) -> Node:
        return Pick((operands[0], operands[1]), self.nodes)


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Exchange):
    """The operand's `nodes` nodes, combined by a pointwise operation."""

    operation: str
    operands: tuple[Node]
    nodes: int
    length, varies_by_element = 0, True

    @property
    def sources(self) -> list[tuple[Node, int]]:
        return [(self.operands[0], self.nodes)]

    def with_operands(self, operands: Sequence[Node]) -> Node:
        return Reduce(self.operation, (operands[0],), self.nodes)


@dataclass(frozen=True, eq=False, repr=False)
class Store(Node):
    array: str
    index: tuple[Node, ...]
    value: Node
    is_integer = False

    @property
    def operands(self) -> tuple[Node, ...]:  # type: ignore[override]
        return (*self.index, self.value)

    def with_operands(self, operands: Sequence[Node]) -> Node:
        return Store(self.array, tuple(operands[:-1]), operands[-1])


# All of its loads see the arrays as they were before any of its stores.
Graph = tuple[Node, ...]
ELEMENT = ElementNumber()


def number(value: float) -> Number:
    is_integer = isinstance(value, int | np.integer | np.bool_)
    return Number(int(value) if is_integer else float(value), is_integer)


ZERO, ONE = number(0), number(1)


def node_number(nodes: int) -> Digit:
    return Digit(nodes, 1, nodes)


def pointwise(operation: str, *operands: Node) -> Node:
    """With numbers folded."""
    if operation == "if" and isinstance(operands[0], Number):
        return operands[1 if operands[0].value else 2]
    known = [x.value for x in operands if isinstance(x, Number)]
    if operation in _ON_INTEGERS and operands and len(known) == len(operands):
        return number(reduce(_ON_INTEGERS[operation], known))
    if operation in ("+", "*"):
        neutral = int(operation == "*")
        folded = reduce(_ON_INTEGERS[operation], known, neutral)
        others = [x for x in operands if not isinstance(x, Number)]
        is_neutral = folded == neutral and (isinstance(folded, int) or not _all_integer(others))
        operands = (*others, *([] if is_neutral else [number(folded)]))
        if len(operands) < 2:
            return operands[0] if operands else number(neutral)
    if operation == "**" and isinstance(operands[1], Number) and operands[1].value in (1, 2, 3, 4):
        return pointwise("*", *operands[:1] * int(operands[1].value))
    keeps_integers = operation in (*_ON_INTEGERS, "if", "abs")
    is_integer = keeps_integers and _all_integer(operands[operation == "if" :])
    return Pointwise(operation, operands, is_integer or operation in CONDITIONS)


def _all_integer(nodes: Iterable[Node]) -> bool:
    return all(node.is_integer for node in nodes)


def count_uses(graph: Graph) -> Counter[Node]:
    return Counter(operand for user in in_order(graph) for operand in user.operands)


def rewritten(graph: Graph, rule: Callable[[Node, dict[Node, Node]], Node | None]) -> Graph:
    """`rule` gets each node and what those before it became. None leaves the node as it is."""
    new: dict[Node, Node] = {}
    for old in in_order(graph):
        new[old] = rule(old, new) or old.with_operands([new[operand] for operand in old.operands])
    return tuple(new[root] for root in graph)


def products_in(graph: Graph) -> list[Product]:
    return [node for node in in_order(graph) if isinstance(node, Product)]
