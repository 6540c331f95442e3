"""Restores the structure that a solver's matrices have on quadrilaterals and hexahedra."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from facemass.graph.kronecker import factors_of
from facemass.graph.nodes import Constant

# What solving with a whole element's Vandermonde matrix leaves, as a share of the largest entry.
_ROUNDOFF = 1e-12


@dataclass(frozen=True, eq=False)
class FaceByFace:
    """A matrix as sum(weights * (shared @ x)[rows]), where `shared` is the same on each face."""

    shared: Constant
    rows: np.ndarray  # (layers, nodes)
    weights: np.ndarray


@lru_cache(maxsize=64)
def snapped(matrix: Constant) -> Constant:
    """The Kronecker product that the matrix is but for round-off, or else the matrix."""
    exact = _as_product(matrix.values)
    return matrix if exact is None else Constant.of(exact)


def snapped_blocks(matrices: np.ndarray) -> np.ndarray:
    """The same for a matrix, or for one of each direction (axis 0) or face (axis 1)."""
    if matrices.ndim == 2:
        return snapped(Constant.of(matrices)).values
    for axis in range(2 * (matrices.ndim == 3)):
        if blocks := _as_products(np.moveaxis(matrices, axis, 0)):
            return np.stack(blocks, axis)
    return matrices


@lru_cache(maxsize=16)
def face_by_face(matrix: Constant, faces: int) -> FaceByFace | None:
    """For a run of columns for each face, if all are Kronecker products with the same rows."""
    blocks = _as_products(np.stack(np.split(matrix.values, faces, axis=1)))
    for block in blocks:
        core = _distinct_rows(block)
        shared = Constant.of(np.kron(np.eye(faces, dtype=core.dtype), core))
        factors = factors_of(shared, core.dtype)
        if len(factors) < len(factors_of(Constant.of(block), core.dtype)):
            continue  # This face has its axes the other way round.
        rows, weights = map(np.stack, zip(*(_multiples(x, core) for x in blocks), strict=True))
        if not _is_close(np.hstack(weights[..., None] * core[rows]), matrix.values):
            return None
        # A node lies on few faces, so only those are looked at.
        layers = np.argsort(weights == 0, axis=0, kind="stable")[: (weights != 0).sum(0).max()]
        rows = rows + len(core) * np.arange(faces)[:, None]
        return FaceByFace(shared, *(np.take_along_axis(x, layers, 0) for x in (rows, weights)))
    return None


def _as_products(matrices: np.ndarray) -> list[np.ndarray]:
    """Empty unless each is one."""
    products = []
    for matrix in matrices:
        if (product := _as_product(matrix)) is None:
            return []
        products.append(product)
    return products


def _as_product(matrix: np.ndarray) -> np.ndarray | None:
    if matrix.dtype != np.float64 or not np.isfinite(matrix).all():
        return None
    # The search is lenient, and what it finds is then held to the real tolerance.
    cleaned = np.where(abs(matrix) > _ROUNDOFF * abs(matrix).max(), matrix, 0)
    factors = factors_of(Constant.of(cleaned), np.dtype(np.float32))
    rows, columns = np.ogrid[: len(matrix), : matrix.shape[1]]
    product = np.ones_like(matrix)
    for factor in factors:
        height, width = factor.matrix.shape
        entries = rows // factor.row_stride % height, columns // factor.column_stride % width
        product *= factor.matrix[entries]
    return product if factors and _is_close(product, matrix) else None


def _distinct_rows(matrix: np.ndarray) -> np.ndarray:
    """The first of each set of rows that are multiples of each other, without those of zeros."""
    rows = matrix[matrix.any(axis=1)]
    units = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return rows[np.unique((abs(units @ units.T) > 1 - _ROUNDOFF).argmax(axis=1))]


def _multiples(matrix: np.ndarray, core: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the nearest multiple of a row of the core: which row, and how many times."""
    norms = np.linalg.norm(core, axis=1)
    lengths = matrix @ core.T / norms
    rows = abs(lengths).argmax(axis=1)
    return rows, lengths[range(len(rows)), rows] / norms[rows]


def _is_close(found: np.ndarray, matrix: np.ndarray) -> bool:
    return bool(abs(found - matrix).max() <= _ROUNDOFF * abs(matrix).max())
