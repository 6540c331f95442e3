"""Problems made up from an order or a shape, for benchmarks, validation and tuning."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import zip_longest
from math import prod

import numpy as np

from facemass.errors import FacemassError
from facemass.kernel.definition import Array, Kernel
from facemass.kernel.element import MAX_ORDER, SHAPES, Element, element
from facemass.kernel.given import Matrices, sizes_with
from facemass.kernel.problem import PRECISIONS, Problem, applied_matrix, matrix_shape

_MAX_MATRIX_ENTRIES = 2**24


@dataclass(frozen=True)
class Neighbours:
    """Those of a real mesh's elements of one shape."""

    key: str  # equal for equal arrays, in every process
    neighbour: np.ndarray = field(compare=False)  # (faces, elements)
    turn: np.ndarray = field(compare=False)  # (faces, elements), as in connectivity.py


@dataclass(frozen=True)
class Indices:
    """A launch's own index arrays and masks, and its run-time sizes."""

    key: str  # as for Neighbours
    arrays: Mapping[str, np.ndarray] = field(compare=False)
    counts: Mapping[str, int] = field(compare=False)


@dataclass(frozen=True)
class Case:
    problem: Problem
    elements: int
    shuffled: bool = False  # its mesh numbers the elements at random
    mesh: Neighbours | Indices | None = None  # in place of a box


def element_of(shape: int | str, order: int) -> Element:
    """`shape` is an element's name, or the dimension of a simplex."""
    if isinstance(shape, str):
        return element(shape, order)
    if not isinstance(shape, int | np.integer) or shape not in (1, 2, 3):
        raise FacemassError(f"dim must be 1, 2 or 3, not {shape!r}")
    return element(SHAPES[shape - 1], order)


def element_sizes(kernel: Kernel, shape: int | str, order: int) -> dict[str, int]:
    return kernel.sizes_for({**element_of(shape, order).counts, "order": order})


def order_of(kernel: Kernel, size: tuple[int, int | None], dim: int | str = 3) -> int | None:
    """The order at which the kernel has these rows and columns, or these rows."""
    for order in range(1, MAX_ORDER + 1):
        rows, columns = matrix_shape(kernel, element_sizes(kernel, dim, order))
        if size in ((rows, columns), (rows, None)):
            return order
    return None


def sizes_to_suit(
    kernel: Kernel, given: Matrices, shape: str, orders: Sequence[int]
) -> Sequence[int | tuple[int, int]]:
    """Those of the orders that go with the matrices, or else another, or else their own shape."""
    suitable = []
    for order in range(MAX_ORDER + 1):
        with suppress(FacemassError):
            sizes_with(kernel, given, element_sizes(kernel, shape, order))
            suitable.append(order)
    if suitable:
        return [order for order in orders if order in suitable] or suitable[:1]
    return [matrix_shape(kernel, element_sizes(kernel, shape, 1) | sizes_with(kernel, given, {}))]


def made_up(problem: Problem, given: Matrices) -> list[str]:
    """The names of the matrices that `make_problem` has drawn at random."""
    return [
        name
        for name, values in problem.matrices.items()
        if np.shape(given.get(name, ())) != values.shape
        and not (problem.element and problem.kernel.arrays[name].reference)
    ]


def make_problem(
    kernel: Kernel,
    size: int | tuple[int, int],
    precision: str = "FP64",
    layout: str = "C",
    *,
    dim: int | str = 3,
    factor: str | None = None,
    fields: int | None = None,
    sparse: bool | None = None,
    given: Matrices | None = None,
) -> Problem:
    """The problem at an order, or at a shape with random matrices unless an order has that shape.

    `given` has matrices by name, which stand in for random and reference ones alike.
    On other shapes than simplices, a random matrix is a Kronecker product.
    Without `factor`, optional factors are left out and the others are per node.
    """
    if fields and "vec" not in kernel.arrays:
        raise FacemassError(f"{kernel.name} has no `vec` to take several fields")
    order = size if isinstance(size, int) else order_of(kernel, size, dim)
    if order is not None:
        known, sizes = element_of(dim, order), element_sizes(kernel, dim, order)
    else:
        known, sizes = None, _sizes_of_shape(kernel, size, dim)  # type: ignore[arg-type]
    given = given or {}
    sizes = sizes_with(kernel, given, sizes)

    factors = {array.name: array for array in kernel.of_kind("factor")}
    optional = frozenset(name for name, array in factors.items() if array.absent is not None)
    absent = optional if factor in (None, "none") else frozenset()
    per_element = frozenset(factors if factor == "element" else ())
    random = np.random.default_rng(0)
    axes = len(element_of(dim, 1).topology.factors)

    def draw(shape: Sequence[int]) -> np.ndarray:
        values = random.standard_normal(shape)
        return np.triu(values) if sparse else values

    def matrix(array: Array, reference: Element | None) -> np.ndarray:
        if array.name in given:
            values = given[array.name].astype(float)
        elif reference and array.reference:
            values = reference.matrix(array.reference)
        elif axes > 1:
            values = reduce(np.kron, map(draw, _factor_shapes(kernel, array, sizes, axes)))
        else:
            values = random.standard_normal([sizes[size] for size in array.shape])
            values = values * (random.random(values.shape) < 0.4) if sparse else values
        return applied_matrix(array, values, PRECISIONS[precision])

    def problem(reference: Element | None) -> Problem:
        matrices = {array.name: matrix(array, reference) for array in kernel.of_kind("matrix")}
        settings = (precision, layout, matrices, absent, per_element, fields)
        return Problem(kernel, sizes, *settings, element=known)

    usual = problem(known)
    return usual if sparse in (None, usual.sparse) else problem(None)


def _factor_shapes(
    kernel: Kernel, matrix: Array, sizes: Mapping[str, int], dim: int
) -> Iterator[tuple[int, ...]]:
    """One for each of `dim` axes, with the nodes shared out as evenly as they divide."""

    def shares(size: str) -> Iterator[int]:
        rest, axes = sizes[size], {"nodes": dim, "face_nodes": dim - 1}
        for left in range(axes.get(str(kernel.size_meanings[size]), 1), 0, -1):
            share = next(n for n in range(1, rest + 1) if rest % n == 0 and n**left >= rest)
            rest //= share
            yield share

    return zip_longest(*map(shares, matrix.shape), fillvalue=1)


def _sizes_of_shape(kernel: Kernel, shape: tuple[int, int], dim: int | str) -> dict[str, int]:
    rows, columns = shape
    if rows * columns > _MAX_MATRIX_ENTRIES:
        raise FacemassError(
            f"the shape {rows}x{columns} is too large; the limit is {_MAX_MATRIX_ENTRIES:,} entries"
        )
    sizes = element_sizes(kernel, dim, 1) | {kernel.row_size: rows}
    *leading, last = kernel.column_sizes
    if leading and columns % prod(sizes[size] for size in leading):
        # No simplex of this dimension: take the faces of another element that divide the columns.
        sizes[leading[0]] = next(faces for faces in (6, 4, 3, 2, 1) if columns % faces == 0)
    sizes[last] = columns // prod(sizes[size] for size in leading)
    if matrix_shape(kernel, sizes) != shape:
        raise FacemassError(f"{kernel.name} cannot have the shape {rows}x{columns}")
    return sizes
