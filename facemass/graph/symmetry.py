"""Halves a matrix that has the symmetry of a simplex, into an even part and an odd one.

Reversing the order of a simplex's vertices exchanges its nodes in pairs, and mixes the directions
of its derivatives. An operator on it then takes sums over pairs to sums, and differences to
differences: two products of a quarter of the size.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import comb

import numpy as np

from facemass.kernel.element import MAX_ORDER
from facemass.kernel.roundoff import acts_on_one_field
from facemass.kernel.topology import TOPOLOGIES

# By which a node's rows may change: the round-off of computing them in doubles, or of storing them.
_ROUNDINGS = {8: 32, 4: 2}


@dataclass(frozen=True, eq=False)
class Symmetry:
    """With x and y at the first nodes of the pairs, and x' and y' at the second ones:

    even = halves[..., 0] @ (x + column_mix @ x')      y  = even + odd
    odd  = halves[..., 1] @ (x - column_mix @ x')      y' = row_mix @ (even - odd)
    """

    pairs: np.ndarray  # (pair, 2). A node may be its own partner.
    row_mix: np.ndarray  # of the runs of rows, in integers
    column_mix: np.ndarray
    halves: np.ndarray  # (row run, pair, column run, pair, 2)


def find_symmetry(blocks: np.ndarray) -> Symmetry | None:
    """The matrix is (row run, node, column run, node), with several runs on one side at most."""
    row_runs, nodes, column_runs, columns = blocks.shape
    if nodes != columns or min(row_runs, column_runs) > 1 or not np.isfinite(blocks).all():
        return None
    runs = blocks.transpose(0, 2, 1, 3).reshape(-1, nodes, nodes)
    for partners in _pairings(nodes):
        mirrored = runs[:, partners][:, :, partners].astype(float)
        given, wanted = (matrices.reshape(len(runs), -1).T for matrices in (mirrored, runs))
        mix = np.linalg.lstsq(given, wanted)[0].T.round().astype(int)
        symmetric = (runs + np.tensordot(mix, mirrored, 1)) / 2
        if may_fold(symmetric, runs) and np.array_equal(mix @ mix, np.eye(len(mix))):
            symmetric = symmetric.reshape(row_runs, column_runs, nodes, nodes).transpose(0, 2, 1, 3)
            one = np.eye(1, dtype=int)
            return _halved(symmetric, partners, *((mix, one) if row_runs > 1 else (one, mix.T)))
    return None


def may_fold(symmetric: np.ndarray, runs: np.ndarray) -> bool:
    """Whether a matrix as (run, node, column) can be applied as the symmetric one, by its parts.

    Sums and differences over nodes would lose a small field beside a large one.
    """
    return rows_agree(symmetric, runs) and acts_on_one_field(runs)


def rows_agree(changed: np.ndarray, runs: np.ndarray) -> bool:
    """Whether matrices as (run, node, column) give the same at each node, to rounding."""
    change, size = (np.linalg.norm(x.astype(float), axis=(0, 2)) for x in (changed - runs, runs))
    return bool((change <= _ROUNDINGS[runs.itemsize] * np.finfo(runs.dtype).eps * size).all())


def simplex_order(nodes: int, dim: int) -> int | None:
    return next((p for p in range(MAX_ORDER + 1) if comb(p + dim, dim) == nodes), None)


def _pairings(nodes: int) -> Iterator[np.ndarray]:
    """The pairings of each simplex that has so many nodes."""
    for shape in TOPOLOGIES.values():
        if shape.simplex and (order := simplex_order(nodes, shape.dim)) is not None:
            yield shape.reversed_nodes(order)


def _halved(
    blocks: np.ndarray, partners: np.ndarray, row_mix: np.ndarray, column_mix: np.ndarray
) -> Symmetry:
    first = np.flatnonzero(np.arange(len(partners)) <= partners)
    second, rows = partners[first], blocks[:, first]
    near, far = rows[..., first], np.einsum("aibj,bc->aicj", rows[..., second], column_mix)
    weights = np.where(first == second, 1 / 4, 1 / 2)  # Such a node is in its sum twice.
    halves = np.stack([(near + far) * weights, (near - far) * weights], axis=-1)
    return Symmetry(np.stack([first, second], axis=1), row_mix, column_mix, halves)
