"""A computation on whole arrays, as a graph. Each node can say what NumPy makes of it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from facemass.graph.dag import Interned, in_order
from facemass.graph.nodes import Constant

Shape = tuple[int, ...]
Labels = tuple[int | None, ...]  # einsum's letters; None on an axis of length 1

# With its usual limit on memory, NumPy does grudge's einsums in one loop nest, without BLAS.
_PAIRWISE = ("greedy", 2**31)


@dataclass(frozen=True, eq=False, repr=False)
class Array(metaclass=Interned):
    shape: Shape
    dtype: np.dtype
    operands: tuple["Array", ...]
    # These follow from the operands', unless a subclass has its own.
    is_constant: bool = field(init=False)
    is_number: bool = field(init=False)  # The host works it out at each call, and passes its value.
    fields: int = field(init=False)  # Unless 0, it stands for so many arrays, one in each pass.

    def __post_init__(self) -> None:
        is_constant, is_number, fields = True, not self.shape, 0
        for operand in self.operands:
            is_constant &= operand.is_constant
            is_number &= operand.is_number or operand.is_constant
            fields = max(fields, operand.fields)
        vars(self).update(
            is_constant=getattr(self, "is_constant", is_constant),
            is_number=getattr(self, "is_number", is_number),
            fields=getattr(self, "fields", fields),
        )

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.stored_shape) * self.dtype.itemsize

    @property
    def stored_shape(self) -> Shape:
        return (self.fields, *self.shape) if self.fields else self.shape

    @cached_property
    def values(self) -> np.ndarray:
        """Those of a constant."""
        for array in in_order(self.operands, lambda x: () if "values" in vars(x) else x.operands):
            _ = array.values
        return self.on_host([operand.values for operand in self.operands])

    def with_operands(self, operands: tuple["Array", ...], shape: Shape | None = None) -> "Array":
        if operands == self.operands and not shape:
            return self
        return type(self)(shape or self.shape, self.dtype, operands, *self.details)

    @property
    def details(self) -> list[Any]:
        """What its class has besides a shape, a type and operands."""
        names: tuple[str, ...] = self.__match_args__
        return [getattr(self, name) for name in names[3:]]

    def on_host(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        if not self.fields:
            return self._of_field(operands)
        pairs = [*zip(self.operands, operands, strict=True)]
        passes = ([v[n] if x.fields else v for x, v in pairs] for n in range(self.fields))
        return np.stack([*map(self._of_field, passes)])

    def _of_field(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.broadcast_to(np.asarray(self._compute(*operands), self.dtype), self.shape)

    def _compute(self, *operands: np.ndarray) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Input(Array):
    name: str
    by_value: bool
    is_constant = False

    def __post_init__(self) -> None:
        vars(self).update(is_number=self.by_value, fields=0)


@dataclass(frozen=True, eq=False, repr=False)
class Known(Array):
    contents: Constant  # with all entries, or with one that stands for all

    @cached_property
    def only_value(self) -> Any:
        return self.contents.values.flat[0] if self.contents.values.size == 1 else None

    def _compute(self, *operands: np.ndarray) -> Any:
        values = self.contents.values
        return values.reshape(() if values.size == 1 else self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Map(Array):
    """A function of NumPy's by its name, with broadcasting. "astype" converts and broadcasts."""

    operation: str

    def _compute(self, *operands: np.ndarray) -> Any:
        if self.operation == "astype":
            return compact(operands[0])
        return getattr(np, self.operation)(*map(compact, operands))


@dataclass(frozen=True, eq=False, repr=False)
class Take(Array):
    """source[indices], with an array of indices for each axis. They are clipped to the source.

    Slices, reshapes, transposes and gathers are all of this form.
    """

    @property
    def source(self) -> Array:
        return self.operands[0]

    @property
    def indices(self) -> tuple[Array, ...]:
        return self.operands[1:]

    def _compute(self, *operands: np.ndarray) -> Any:
        source, *indices = compact(operands[0]), *map(compact, operands[1:])
        return source[tuple(i.clip(0, n - 1) for i, n in zip(indices, source.shape, strict=True))]


@dataclass(frozen=True, eq=False, repr=False)
class Contraction(Array):
    """The operands' product, combined by a ufunc along the labels that the output lacks."""

    operation: str
    inputs: tuple[Labels, ...]
    output: Labels

    @cached_property
    def reduced(self) -> dict[int, int]:
        """The length of each such label."""
        return {
            label: length
            for operand, labels in zip(self.operands, self.inputs, strict=True)
            for label, length in zip(labels, operand.shape, strict=True)
            if label is not None and label not in self.output
        }

    def _compute(self, *operands: np.ndarray) -> Any:
        arguments: list[Any] = []
        for values, labels in zip(operands, self.inputs, strict=True):
            arguments += [values.squeeze(), [label for label in labels if label is not None]]
        kept = [label for label in self.output if label is not None]
        if self.operation == "add":
            return np.einsum(*arguments, kept, optimize=_PAIRWISE).reshape(self.shape)
        terms = np.einsum(*arguments, [*self.reduced, *kept])
        axes = tuple(range(len(self.reduced)))
        return getattr(np, self.operation).reduce(terms, axes).reshape(self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Call(Array):
    """One result of a program that is not ours, which maps device arrays to such by name."""

    program: Callable[..., Mapping[str, Any]]
    result: str
    resembles: int | None = None  # the operand, if any, whose values are of its kind
    is_constant = is_number = False


@dataclass(frozen=True, eq=False, repr=False)
class Stack(Array):
    """Its operands along a new first axis. As one allocation and one argument, they cost less."""

    def _compute(self, *operands: np.ndarray) -> Any:
        return np.stack(operands)


@dataclass(frozen=True, eq=False, repr=False)
class Layers(Array):
    """Another of its operands for each field. They are all numbers, or all in memory."""

    is_constant = is_number = False

    def __post_init__(self) -> None:
        vars(self).update(fields=len(self.operands))

    def on_host(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        return np.stack(operands)


@dataclass(frozen=True, eq=False, repr=False)
class Layer(Array):
    """One field of its operand."""

    number: int
    fields = 0

    def _compute(self, *operands: np.ndarray) -> Any:
        return operands[0][self.number]


@dataclass(frozen=True, eq=False, repr=False)
class Total(Array):
    """The sum of its operand's fields."""

    fields = 0

    def _compute(self, *operands: np.ndarray) -> Any:
        return sum(operands[0])


def is_computed(array: Array) -> bool:
    """Whether it takes a launch."""
    if isinstance(array, Layers):
        return not array.operands[0].is_constant
    return not (array.is_constant or array.is_number or isinstance(array, Input))


def compact(values: np.ndarray) -> np.ndarray:
    """With the length 1 along the axes that are broadcast."""
    return values[(*(slice(None if stride else 1) for stride in values.strides), ...)]


def evaluate(outputs: Sequence[Array], inputs: Mapping[str, Any]) -> list[np.ndarray]:
    """By NumPy."""
    needed = (array for array in in_order(outputs) if isinstance(array, Input))
    return evaluate_from(outputs, {x: np.asarray(inputs[x.name], x.dtype) for x in needed})


def evaluate_from(
    outputs: Sequence[Array],
    given: Mapping[Array, np.ndarray],
    rounded: Callable[[Array, np.ndarray], np.ndarray] = lambda array, values: values,
) -> list[np.ndarray]:
    """Each value on the way passes through `rounded`."""

    def operands_of(array: Array) -> tuple[Array, ...]:
        return () if array.is_constant or array in given else array.operands

    order = in_order(outputs, operands_of)
    uses = Counter([*outputs, *(operand for array in order for operand in operands_of(array))])
    values: dict[Array, np.ndarray] = {}
    for array in order:
        operands = operands_of(array)
        if array in given:
            value = given[array]
        else:
            value = array.on_host([values[x] for x in operands]) if operands else array.values
        values[array] = rounded(array, value)
        for operand in operands:
            uses[operand] -= 1
            if not uses[operand]:
                del values[operand]
    return [values[array] for array in outputs]
