"""Finds Kronecker products, and applies them one axis at a time: sum factorisation."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from math import isqrt, prod

import numpy as np

from facemass.graph.nodes import (
    Constant,
    Digit,
    Lookup,
    Node,
    Pick,
    Product,
    number,
    pointwise,
)  # fmt: skip

_SMALLEST = 64  # entries; below that, a chain's barriers cost more than the products that it saves
_SMALLEST_ROW = 2**-10  # of the largest; a smaller row may be round-off altogether


@dataclass(frozen=True, eq=False)
class Factor:
    matrix: np.ndarray
    row_stride: int
    column_stride: int

    @property
    def only_picks(self) -> bool:
        """Whether no row has two entries, as in an identity, a diagonal or a single column."""
        return bool(np.count_nonzero(self.matrix, axis=1).max() <= 1)


@lru_cache(maxsize=128)
def factors_of(matrix: Constant, precision: np.dtype) -> tuple[Factor, ...]:
    """The factors, if the matrix is their product to round-off, and otherwise none."""
    values = matrix.values.astype(float)
    rows, columns = values.shape
    if values.size < _SMALLEST or not values.any():
        return ()
    roundoff = float(np.finfo(precision).eps) * (8 + 2 * np.sqrt(columns))
    choices = [_strided(_split(values, roundoff))]

    # The nodes of a hexahedron's face may have its two axes the other way round.
    if (side := isqrt(columns)) ** 2 == columns and _work(choices[0]) >= columns:
        turned = values.reshape(rows, side, side).swapaxes(1, 2).reshape(rows, columns)
        factors = _strided(_split(turned, roundoff))
        if any(factor.column_stride == side for factor in factors):
            strides = [
                f.column_stride * side if f.column_stride < side else f.column_stride // side
                for f in factors
            ]
            choices.append(
                [replace(f, column_stride=n) for f, n in zip(factors, strides, strict=True)]
            )
    best = min(choices, key=_work)
    return _merged(best) if len(best) > 1 else ()


def chain(factors: tuple[Factor, ...], operand: Node) -> Node:
    """A product along each axis that needs one. What the other factors do is left to a pick."""
    axes = sorted(factors, key=lambda factor: -factor.column_stride)
    lengths = [factor.matrix.shape[1] for factor in axes]
    multiplying = [n for n, factor in enumerate(axes) if not factor.only_picks]
    for n in sorted(multiplying, key=lambda n: len(axes[n].matrix) / lengths[n]):
        outer, inner = prod(lengths[:n]), prod(lengths[n + 1 :])
        operand = Product((Constant.of(axes[n].matrix),), (operand,), outer, inner)
        lengths[n] = len(axes[n].matrix)

    nodes = prod(len(factor.matrix) for factor in factors)
    places, weights, in_place = [], [], prod(lengths) == nodes
    for n, factor in enumerate(axes):
        rows, stride = len(factor.matrix), prod(lengths[n + 1 :])
        place = digit = Digit(nodes, factor.row_stride, rows)
        if factor.only_picks:
            picked = abs(factor.matrix).argmax(axis=1)
            place = _table(picked.astype(np.int32), digit)
            weights.append(_table(factor.matrix[range(rows), picked], digit))
        in_place &= lengths[n] == rows == 1 or (place is digit and stride == factor.row_stride)
        places.append(pointwise("*", place, number(stride)))
    if not in_place:
        operand = Pick((operand, pointwise("+", *places)), prod(lengths))
    return pointwise("*", operand, *weights)


def _table(values: np.ndarray, digit: Digit) -> Node:
    """As arithmetic if that is all it takes, since a table costs a load."""
    first, rest = values[0].item(), np.flatnonzero(values)
    if (values == first).all():
        return number(first)
    if values.dtype.kind == "i" and len(set(steps := np.diff(values))) == 1:
        return pointwise("+", pointwise("*", digit, number(steps[0])), number(first))
    if len(rest) == 1:
        is_there = pointwise("==", digit, number(rest[0]))
        return pointwise("if", is_there, number(values[rest[0]]), number(0 * values[0]))
    return Lookup(Constant.of(values), (digit,))


def _work(factors: list[Factor]) -> int:
    """Multiplications for each node, roughly."""
    return sum(f.matrix.shape[1] for f in factors if len(factors) == 1 or not f.only_picks)


def _split(matrix: np.ndarray, roundoff: float) -> list[np.ndarray]:
    """The finest factors. The last that multiplies anything carries the scale."""
    factors, rest = [], matrix
    while found := _leading_factor(rest, roundoff):
        first, rest = found
        factors.append(first)
    factors.append(rest)
    if len(factors) == 1:
        return factors

    scale, units = 1.0, []
    for factor in factors:
        pivot = factor.flat[abs(factor).argmax()]
        unit, scale = factor / pivot, scale * pivot
        whole = np.round(unit)
        units.append(np.where(abs(unit - whole) < roundoff / 4, whole, unit))
    carrier = max(
        range(len(units)),
        key=lambda n: np.count_nonzero(units[n]) / len(units[n]) + (units[n].shape[1] == 1) / 2,
    )
    units[carrier] = units[carrier] * scale

    whole = np.ones((1, 1))
    for unit in units:
        whole = np.kron(whole, unit)
    return units if _is_close(whole, matrix, roundoff) else [matrix]


def _leading_factor(matrix: np.ndarray, roundoff: float) -> tuple[np.ndarray, np.ndarray] | None:
    """The smallest A, and the B, such that the matrix is A x B."""
    rows, columns = matrix.shape
    row, column = np.unravel_index(abs(matrix).argmax(), matrix.shape)
    pivot = matrix[row, column]
    shapes = sorted(product(_divisors(rows), _divisors(columns)), key=prod)
    for down, across in shapes[1:-1]:
        height, width = rows // down, columns // across
        blocks = matrix.reshape(down, height, across, width)
        first, second = (
            blocks[:, row % height, :, column % width],
            blocks[row // height, :, column // width],
        )
        # The pivot's row and column refute nearly every shape at little cost.
        lines = (
            np.outer(first[row // height], second[row % height]).ravel() / pivot - matrix[row],
            np.outer(first[:, column // width], second[:, column % width]).ravel() / pivot
            - matrix[:, column],
        )
        if max(abs(line).max() for line in lines) > 8 * roundoff * abs(pivot):
            continue
        # Least squares averages out the round-off of the entries.
        first = np.einsum("aibj,ij->ab", blocks, second) / np.sum(second**2)
        second = np.einsum("aibj,ab->ij", blocks, first) / np.sum(first**2)
        if _is_close(np.kron(first, second), matrix, roundoff):
            return first, second
    return None


def _is_close(found: np.ndarray, matrix: np.ndarray, roundoff: float) -> bool:
    sizes = np.linalg.norm(matrix, axis=1)
    allowed = roundoff * np.maximum(sizes, _SMALLEST_ROW * sizes.max())
    return bool((np.linalg.norm(found - matrix, axis=1) <= allowed).all())


def _divisors(count: int) -> list[int]:
    return [n for n in range(1, count + 1) if count % n == 0]


def _strided(matrices: list[np.ndarray]) -> list[Factor]:
    return [
        Factor(matrix, *(prod(later.shape[axis] for later in matrices[n + 1 :]) for axis in (0, 1)))
        for n, matrix in enumerate(matrices)
    ]


def _merged(factors: list[Factor]) -> tuple[Factor, ...]:
    """An identity splits into those of its prime sizes, which this puts together again."""
    merged = factors[:1]
    for factor in factors[1:]:
        last, width = merged[-1], factor.matrix.shape[1]
        adjacent = width == 1 or last.column_stride == factor.column_stride * width
        same_sort = (last.matrix.shape[1] == 1) == (width == 1)
        both = (
            np.kron(last.matrix, factor.matrix) if last.only_picks and factor.only_picks else None
        )
        if both is not None and adjacent and same_sort and len(both) <= 32:
            merged[-1] = replace(factor, matrix=both)
        else:
            merged.append(factor)
    return tuple(merged)
