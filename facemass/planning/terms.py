"""What a fused kernel computes for one element: a number, or one for each of `nodes` nodes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facemass.graph.dag import Interned
from facemass.graph.nodes import Constant
from facemass.planning.arrays import Array
from facemass.planning.places import Grid, Place, nodes_of


class Term:
    operands: tuple["Term", ...]
    nodes: int  # 0 for one number

    def __post_init__(self) -> None:
        _ = self.fields  # Asked for now, so that the question never recurses deeply.

    @cached_property
    def fields(self) -> int:
        """The passes of the loop over fields in which it varies, or 0."""
        return max((operand.fields for operand in self.operands), default=0)


@dataclass(frozen=True, eq=False)
class Literal(Term, metaclass=Interned):
    value: float
    operands, nodes = (), 0


@dataclass(frozen=True, eq=False)
class Scalar(Term, metaclass=Interned):
    array: Array
    operands, nodes = (), 0


@dataclass(frozen=True, eq=False)
class Table(Term):
    """Constant values, laid out as a grid is.

    Tables that happen to be equal stay apart, or else the kernel would change with the mesh.
    """

    values: np.ndarray
    nodes: int
    operands = ()


@dataclass(frozen=True, eq=False)
class ByField(Term):
    """A number for each field."""

    values: np.ndarray
    operands, nodes = (), 0

    @cached_property
    def fields(self) -> int:
        return len(self.values)


@dataclass(frozen=True, eq=False)
class Load(Term, metaclass=Interned):
    array: Array
    place: Place
    layer: int | None  # the one field to read; by default, each in its pass
    operands = ()

    @cached_property
    def fields(self) -> int:
        return self.array.fields if self.layer is None else 0

    @cached_property
    def nodes(self) -> int:  # type: ignore[override]
        return nodes_of(self.place)


@dataclass(frozen=True, eq=False)
class Pointwise(Term, metaclass=Interned):
    operation: str
    operands: tuple[Term, ...]
    nodes: int


@dataclass(frozen=True, eq=False)
class Product(Term, metaclass=Interned):
    matrix: Constant
    operands: tuple[Term]
    nodes: int


@dataclass(frozen=True, eq=False)
class Pick(Term, metaclass=Interned):
    """A product's result at other nodes."""

    operands: tuple[Product]
    rows: Grid
    nodes: int


@dataclass(frozen=True, eq=False)
class Reduction(Term, metaclass=Interned):
    """Over an element's nodes or, if it has nodes itself, over the partners of each."""

    operation: str
    operands: tuple[Term]
    length: int
    nodes: int


@dataclass(frozen=True, eq=False)
class OverFields(Term, metaclass=Interned):
    """A sum."""

    operands: tuple[Term]
    nodes: int
    fields = 0


@dataclass(frozen=True, eq=False)
class AtPartner(Term, metaclass=Interned):
    """Its operand at the other node of a pair."""

    operands: tuple[Term]
    nodes = 0


@dataclass(frozen=True, eq=False)
class Entry(Term, metaclass=Interned):
    """A matrix's entry in the row of a node and the column of its partner."""

    matrix: Constant
    nodes: int
    operands = ()


def pointwise(operation: str, *operands: Term) -> Term:
    if operation in ("add", "multiply") and len(operands) == 1:
        return operands[0]
    return Pointwise(operation, operands, max(operand.nodes for operand in operands))
