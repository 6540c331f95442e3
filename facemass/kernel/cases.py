"""Problems made up from an order or a shape, for benchmarks, validation and tuning."""

from dataclasses import dataclass
from math import prod

import numpy as np

from facemass.errors import FacemassError
from facemass.kernel import simplex
from facemass.kernel.definition import Kernel
from facemass.kernel.problem import PRECISIONS, Problem, applied_matrix, matrix_shape

MAX_ORDER = 20


@dataclass(frozen=True)
class Case:
    problem: Problem
    elements: int


def simplex_sizes(kernel: Kernel, dim: int, order: int) -> dict[str, int]:
    if not isinstance(dim, int | np.integer) or dim not in (1, 2, 3):
        raise FacemassError(f"dim must be 1, 2 or 3, not {dim!r}")
    if not isinstance(order, int | np.integer) or not 0 <= order <= MAX_ORDER:
        raise FacemassError(f"order must be an integer from 0 to {MAX_ORDER}, not {order!r}")
    counts = simplex.counts(int(dim), int(order))
    return {
        size: counts[means] if isinstance(means, str) else means
        for size, means in kernel.size_meanings.items()
        if means != "elements"
    }


def order_of(kernel: Kernel, shape: tuple[int, int | None], dim: int = 3) -> int | None:
    """The order at which the kernel has this shape, or these rows, on a simplex."""
    for order in range(1, MAX_ORDER + 1):
        rows, columns = matrix_shape(kernel, simplex_sizes(kernel, dim, order))
        if shape in ((rows, columns), (rows, None)):
            return order
    return None


def make_problem(
    kernel: Kernel,
    size: int | tuple[int, int],
    precision: str = "FP64",
    layout: str = "C",
    *,
    dim: int = 3,
    factor: str | None = None,
    fields: int | None = None,
    sparse: bool | None = None,
) -> Problem:
    """The problem at an order, or at a shape with a random matrix unless an order has that shape.

    Without `factor`, optional factors are left out and the others are per node.
    """
    if isinstance(size, int):
        order, sizes = size, simplex_sizes(kernel, dim, size)
    elif known := order_of(kernel, size, dim):
        order, sizes = known, simplex_sizes(kernel, dim, known)
    else:
        order, sizes = None, _sizes_of_shape(kernel, size, dim)

    factors = {array.name: array for array in kernel.of_kind("factor")}
    optional = frozenset(name for name, array in factors.items() if array.absent is not None)

    def with_matrix(values: np.ndarray | None) -> Problem:
        if kernel.matrix and values is not None:
            values = applied_matrix(kernel.matrix, values, PRECISIONS[precision])
        absent = optional if factor in (None, "none") else frozenset()
        per_element = frozenset(factors if factor == "element" else ())
        return Problem(kernel, sizes, precision, layout, values, absent, per_element, fields)

    if kernel.matrix is None:
        return with_matrix(None)
    if order is not None and kernel.matrix.reference:
        problem = with_matrix(simplex.reference_matrix(kernel.matrix.reference, dim, order))
        if sparse in (None, problem.sparse):
            return problem
    random = np.random.default_rng(0)
    values = random.standard_normal([sizes[size] for size in kernel.matrix.shape])
    return with_matrix(values * (random.random(values.shape) < 0.4) if sparse else values)


def _sizes_of_shape(kernel: Kernel, shape: tuple[int, int], dim: int) -> dict[str, int]:
    rows, columns = shape
    sizes = simplex_sizes(kernel, dim, 1) | {kernel.row_size: rows}
    *leading, last = kernel.column_sizes
    if leading and columns % prod(sizes[size] for size in leading):
        # No simplex of this dimension: take the faces of another element that divide the columns.
        sizes[leading[0]] = next(faces for faces in (6, 4, 3, 2, 1) if columns % faces == 0)
    sizes[last] = columns // prod(sizes[size] for size in leading)
    if matrix_shape(kernel, sizes) != shape:
        raise FacemassError(f"{kernel.name} cannot have the shape {rows}x{columns}")
    return sizes
