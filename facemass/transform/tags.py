"""What facemass records on a loopy program, its arguments and its statements."""

from dataclasses import dataclass, field
from typing import Self, TypeVar

import numpy as np
from pytools.tag import Tag, Taggable, UniqueTag

T = TypeVar("T", bound=Tag)


@dataclass(frozen=True)
class IsMatrix(UniqueTag):
    """On the argument that is applied to every element."""


@dataclass(frozen=True)
class Contents(UniqueTag):
    """On an argument whose values are known in advance. The launcher uploads them."""

    data: bytes = field(repr=False)
    shape: tuple[int, ...]
    type_name: str
    vector_length: int = 1  # above 1, the last axis is one OpenCL vector

    @classmethod
    def of(cls, values: np.ndarray, vector_length: int = 1) -> Self:
        return cls(values.tobytes(), values.shape, values.dtype.name, vector_length)

    @property
    def value(self) -> np.ndarray:
        """The array to pass for the argument."""
        values = np.frombuffer(self.data, self.type_name).reshape(self.shape).copy()
        if self.vector_length == 1:
            return values
        return values.view(vector_type(values.dtype, self.vector_length))[..., 0]


@dataclass(frozen=True)
class TensorCores(UniqueTag):
    """On a kernel bound for a device that has `mma.sync` in these precisions."""

    precisions: tuple[str, ...]


@dataclass(frozen=True)
class Note(Tag):
    """On a kernel that differs from what its recipe says."""

    text: str


@dataclass(frozen=True)
class Staging(UniqueTag):
    """On a kernel in three phases: fill the operand tile, multiply, drain the product tile.

    product[slot, row] = sum over column of matrix[row, column] * operand[slot, column], where a
    slot is one element, or one component of an element where the matrix is applied to several.
    """

    matrix: str
    row_axes: tuple[int, ...]  # the matrix's axes that make up a row index, slowest first
    column_axes: tuple[int, ...]
    elements: int
    slots: int
    rows: int
    columns: int
    threads: int | None  # work-items that share the tiles; None where they are private
    slots_fastest: bool  # the tiles follow the arrays' layout
    buffers: int = 1  # the tiles have room for so many times the slots


@dataclass(frozen=True)
class Tiling(UniqueTag):
    """On a kernel whose work-groups each take a tile of elements at a time."""

    elements: int
    groups_per_unit: int | None  # set if the groups loop over tiles


@dataclass(frozen=True)
class InProduct(UniqueTag):
    """On the statements of the plain multiplication, which a later step may replace."""

    own_inames: tuple[str, ...]


def find_tag(tagged: Taggable, kind: type[T]) -> T | None:
    return next(iter(tagged.tags_of_type(kind)), None)


def vector_type(dtype: np.dtype, length: int) -> np.dtype:
    from pyopencl import cltypes

    return dtype if length == 1 else cltypes.vec_types[np.dtype(dtype), length]
