"""The values of one element, as a graph.

    load (uniform, per element, per node, gathered) -> pointwise -> product -> store
                                                           ^___________|

A value is one number, or one for each node. It may also vary along *axes*: the loops over fields,
faces, pairs of nodes or steps that stay loops. Equal values are one object, so all is shared.
"""

import hashlib
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cached_property, reduce
from math import prod
from typing import Any, Self

import numpy as np

from facemass.graph.dag import Interned, in_order
from facemass.kernel.formula import COMPARISONS

ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "*": operator.mul, "//": operator.floordiv, "%": operator.mod,
    "min": np.minimum, "max": np.maximum, "and": np.logical_and, "or": np.logical_or,
    "<<": np.left_shift, ">>": np.right_shift, "&": operator.and_, "|": operator.or_,
    "^": operator.xor, "int32": np.int64, "int64": np.int64, **COMPARISONS,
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
        _ = self.length, self.varies_by_element, self.axes, self.steps, self.is_wide

    @cached_property
    def length(self) -> int:
        """The nodes along which it varies, or 0."""
        return max((operand.length for operand in self.operands), default=0)

    @cached_property
    def varies_by_element(self) -> bool:
        return any(operand.varies_by_element for operand in self.operands)

    @cached_property
    def axes(self) -> tuple["Axis", ...]:
        """The axes along which it varies, but for steps. Its tile has a part for each pass."""
        return axes_of(self.operands)

    @cached_property
    def steps(self) -> frozenset["Axis"]:
        """The sequential loops in whose passes it changes."""
        return frozenset().union(*(operand.steps for operand in self.operands))

    @cached_property
    def is_wide(self) -> bool:
        """Whether it is an integer of 64 bits."""
        return False

    def with_operands(self, operands: Sequence["Node"]) -> "Node":
        return self


@dataclass(frozen=True, eq=False, repr=False)
class Number(Node):
    value: float
    is_integer: bool
    operands = ()

    @cached_property
    def is_wide(self) -> bool:
        return self.is_integer and abs(self.value) >= 2**31


class Role(IntEnum):
    """What an axis runs over."""

    FACE = auto()  # the blocks of a matrix, each with an operand of its own
    FIELD = auto()  # the components of a result
    TERM = auto()  # those of a reduction
    NODE = auto()  # the element's nodes, or the nonzeros of a row, in a reduction
    STEP = auto()  # the passes of a sequential loop


@dataclass(frozen=True, eq=False, repr=False)
class Axis(Node):
    """Counts the passes of a loop from 0. Loops with the same axis run as one."""

    role: Role
    name: str
    count: int
    operands, is_integer = (), True

    @cached_property
    def axes(self) -> tuple["Axis", ...]:
        return (self,) * (self.role != Role.STEP)

    @cached_property
    def steps(self) -> frozenset["Axis"]:
        return frozenset([self] * (self.role == Role.STEP))


def axes_of(nodes: Iterable[Node]) -> tuple[Axis, ...]:
    axes = {axis for node in nodes for axis in node.axes}
    return tuple(sorted(axes, key=operator.attrgetter("role", "name", "count")))


def passes_of(axes: Iterable[Axis]) -> int:
    return prod(axis.count for axis in axes)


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

    @cached_property
    def is_wide(self) -> bool:
        if self.operation in ("int32", "int64", *CONDITIONS) or not self.is_integer:
            return self.operation == "int64"
        return any(operand.is_wide for operand in self.operands)

    def with_operands(self, operands: Sequence[Node]) -> Node:
        return pointwise(self.operation, *operands)


@dataclass(frozen=True, eq=False, repr=False)
class Carried(Node):
    """What an entry of an array holds as a pass of a sequential loop begins."""

    axis: Axis
    array: str
    operands: tuple[Node, ...]  # its index, and the condition that this lies in the array
    dtype: np.dtype
    varies_by_element = True

    @property
    def is_integer(self) -> bool:  # type: ignore[override]
        return self.dtype.kind != "f"

    @cached_property
    def is_wide(self) -> bool:
        return self.dtype == np.int64

    @cached_property
    def steps(self) -> frozenset[Axis]:
        return self.axis.steps

    def with_operands(self, operands: Sequence[Node]) -> Node:
        return Carried(self.axis, self.array, tuple(operands), self.dtype)


class Loop(Node):
    """A value that is known once its axis has run through."""

    axis: Axis

    @property
    def is_integer(self) -> bool:  # type: ignore[override]
        return self.operands[0].is_integer

    @cached_property
    def is_wide(self) -> bool:
        return self.operands[0].is_wide


@dataclass(frozen=True, eq=False, repr=False)
class Fold(Loop):
    """The operand in all passes of the axis, combined by a pointwise operation."""

    operation: str
    axis: Axis
    operands: tuple[Node]

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.operands[0].axes if axis is not self.axis)

    def with_operands(self, operands: Sequence[Node]) -> Node:
        return Fold(self.operation, self.axis, (operands[0],))


@dataclass(frozen=True, eq=False, repr=False)
class Recurrence(Loop):
    """What the first of some carried entries holds in the end.

    The operands are in threes: an entry, what it holds at first, and what a pass leaves in it.
    """

    axis: Axis
    operands: tuple[Node, ...]

    @property
    def entries(self) -> dict[Node, tuple[Node, Node]]:
        carried, first, following = (self.operands[n::3] for n in range(3))
        return dict(zip(carried, zip(first, following, strict=True), strict=True))

    @cached_property
    def length(self) -> int:
        return self.operands[0].length

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return self.operands[0].axes

    @cached_property
    def steps(self) -> frozenset[Axis]:
        return frozenset()

    def with_operands(self, operands: Sequence[Node]) -> Node:
        return Recurrence(self.axis, tuple(operands))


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

    @property
    def is_dense(self) -> bool:
        """Whether it spans most of the element, as on a simplex or on the triangles of a prism."""
        return self.lines == 1 or (self.inner == 1 and self.rows > self.outer + 2)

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
    """The first operand, which has `nodes` nodes, at the node and passes that the others name."""

    operands: tuple[Node, ...]
    nodes: int
    over: tuple[Axis, ...]  # the first operand's axes
    varies_by_element = True

    @property
    def passes(self) -> dict[Axis, Node]:
        return dict(zip(self.over, self.operands[2:], strict=True))

    @cached_property
    def length(self) -> int:
        return max(index.length for index in self.operands[1:])

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return axes_of(self.operands[1:])

    @cached_property
    def is_slice(self) -> bool:
        """Whether it is a part of its source's tile, as that lies there."""
        is_plain = all(
            isinstance(index, Number) or index in index.axes for index in self.operands[2:]
        )
        return is_plain and bool(self.nodes) and self.operands[1] is node_number(self.nodes)

    @property
    def sources(self) -> list[tuple[Node, int]]:
        return [(self.operands[0], self.nodes)]

    def with_operands(self, operands: Sequence[Node]) -> Node:
        passes = dict(zip(self.over, operands[2:], strict=True))
        return pick(operands[0], self.nodes, operands[1], passes)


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


def node_number(nodes: int) -> Node:
    return Digit(nodes, 1, nodes) if nodes else ZERO


def pick(value: Node, nodes: int, node: Node, passes: Mapping[Axis, Node] = {}) -> Pick:
    """The value at another node or in other passes. Axes that are not named stay as they are."""
    if isinstance(value, Pick) and value.is_slice and value.nodes == nodes:
        passes = {axis: passes.get(at, at) for axis, at in value.passes.items()}  # type: ignore[call-overload]
        value = value.operands[0]
    return Pick((value, node, *(passes.get(axis, axis) for axis in value.axes)), nodes, value.axes)


def pointwise(operation: str, *operands: Node) -> Node:
    """With integers folded. Reals are combined from left to right, two at a time."""
    if operation == "if" and isinstance(operands[0], Number):
        return operands[1 if operands[0].value else 2]
    known = [x.value for x in operands if isinstance(x, Number)]
    on_integers = all(x.is_integer for x in operands[operation == "if" :])
    if operation in ("+", "*"):
        if on_integers:
            return _of_integers(operation, operands)
        return reduce(_times if operation == "*" else _plus, operands)
    is_foldable = operation in CONDITIONS or (on_integers and operation in ON_INTEGERS)
    if is_foldable and len(known) == len(operands) and (operation not in ("//", "%") or known[1]):
        function = ON_INTEGERS[operation]
        return number(reduce(function, known) if known[1:] else known[0])
    power = getattr(operands[-1], "value", None) if operation == "**" else None
    if power is not None and (on_integers or power in (1, 2, 3, 4)):
        return pointwise("*", *operands[:1] * int(power))
    keeps_integers = on_integers and operation in (*ON_INTEGERS, "if", "abs")
    return Pointwise(operation, operands, keeps_integers or operation in CONDITIONS)


def _of_integers(operation: str, operands: Sequence[Node]) -> Node:
    """With its numbers as one, which comes last."""
    neutral, parts = int(operation == "*"), list[Node]()
    for operand in operands:
        is_same = isinstance(operand, Pointwise) and operand.operation == operation == "+"
        parts += operand.operands if is_same and len(operand.operands) < 4 else [operand]
    known = (x.value for x in parts if isinstance(x, Number))
    folded = reduce(ON_INTEGERS[operation], known, neutral)
    others = [x for x in parts if not isinstance(x, Number)] + [number(folded)] * (
        folded != neutral
    )
    if len(others) < 2:
        return others[0] if others else number(neutral)
    return Pointwise(operation, tuple(others), True)


def _plus(left: Node, right: Node) -> Node:
    if left.is_integer and right.is_integer:
        return _of_integers("+", (left, right))
    if ZERO in (left, right):
        return right if left is ZERO else left
    return Pointwise("+", (left, right), False)


def _times(left: Node, right: Node) -> Node:
    if left.is_integer and right.is_integer:
        return _of_integers("*", (left, right))
    if isinstance(left, Number) and isinstance(right, Number):
        return number(left.value * right.value)
    if isinstance(left, Number):
        left, right = right, left
    if isinstance(right, Number) and not left.is_integer and right.value == 1:
        return left
    return Pointwise(
        "*", (left, number(float(right.value)) if isinstance(right, Number) else right), False
    )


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
