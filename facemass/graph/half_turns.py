"""Quarters a matrix that has the symmetry of a tetrahedron.

A half turn about an axis through two opposite edges takes vertex v to v ^ h, for h from 1 to 3. So
the nodes come in orbits of four, whose values have four signed sums. Mass and lift matrices take
each sum to the same sum. The derivative along axis h takes sum s to sum s ^ h, and those in the
reference directions are sums and differences of these three.
"""

from dataclasses import dataclass

import numpy as np

from facemass.graph.symmetry import may_fold, simplex_order
from facemass.kernel.topology import HALF_TURNS, TOPOLOGIES


@dataclass(frozen=True, eq=False)
class Quarters:
    """The matrix as terms. Term n reads operand n and adds to result n, or to the only one:

    operands = column_mix @ runs of columns        runs of rows = row_mix @ results
    signed sum s of the result = blocks[n, s] @ signed sum s ^ axes[n] of the operand

    The values on an orbit are the signed sums of the result's signed sums.
    """

    row_orbits: np.ndarray  # (orbit, 4). Nodes that lie on an axis come several times.
    column_orbits: np.ndarray
    axes: tuple[int, ...]
    row_mix: np.ndarray  # in integers
    column_mix: np.ndarray
    whole: np.ndarray  # (term, node, node of a run of columns)

    @property
    def operands(self) -> int:
        return len(self.column_mix)

    @property
    def results(self) -> int:
        return self.row_mix.shape[1]

    def blocks(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(term, sum, row orbit, column orbit)."""
        terms = zip(self.whole, self.axes, strict=True)
        return np.array([quartered(*term, rows, columns) for term in terms])


def quartered(term: np.ndarray, axis: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(sum, row orbit, column orbit), for orbits in any order and with repeats."""
    entries = term[rows][..., columns] / np.bincount(columns.flat)[columns] / 16
    entries = np.array(signed_sums(*np.moveaxis(entries, -1, 0)))
    entries = np.array(signed_sums(*np.moveaxis(entries, -2, 0)))
    return np.array([entries[s, s ^ axis] for s in range(4)])


def signed_sums(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> list[np.ndarray]:
    return [(a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)]


def find_quarters(blocks: np.ndarray) -> Quarters | None:
    """The matrix is (row run, node, column run, node), with several runs on one side at most."""
    row_runs, nodes, column_runs, columns = blocks.shape
    order = simplex_order(nodes, dim=3)
    if order is None or min(row_runs, column_runs) > 1 or not np.isfinite(blocks).all():
        return None
    turned = np.array([TOPOLOGIES["tetrahedron"].nodes_from(v, order) for v in HALF_TURNS])
    if columns == nodes:
        runs, turned_columns = blocks.transpose(0, 2, 1, 3).reshape(-1, nodes, nodes), turned
    elif row_runs == 1:  # Faces or quadrature points, which are told by their entries.
        runs = blocks.reshape(1, nodes, -1)
        turned_columns = np.array([_nearest_columns(runs[0], rows) for rows in turned])
    else:
        return None

    images = (runs[:, r][..., c] for r, c in zip(turned, turned_columns, strict=True))
    parts = np.array(signed_sums(*(image.astype(float) / 4 for image in images)))
    sizes = np.linalg.norm(parts.reshape(4, len(runs), -1), axis=2)
    axes = sorted(map(int, np.argsort(-sizes.max(axis=1))[: len(runs)]))
    if not sizes[axes].max(axis=1).all():
        return None
    terms = parts[axes, sizes[axes].argmax(axis=1)]
    mix = np.einsum("nrij,nij->rn", parts[axes], terms) / (terms**2).sum(axis=(1, 2))
    mix, one = mix.round().astype(int), np.eye(1, dtype=int)

    row_mix, column_mix = (mix, one) if row_runs > 1 else (one, mix.T)
    orbits = _orbits(turned), _orbits(turned_columns)
    quarters = Quarters(*orbits, tuple(axes), row_mix, column_mix, terms)
    return quarters if may_fold(np.tensordot(mix, _unfolded(quarters), 1), runs) else None


def _orbits(turned: np.ndarray) -> np.ndarray:
    """Each from its lowest node."""
    return turned[:, np.unique(turned.min(axis=0))].T


def _nearest_columns(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each column, the one that is most like it when its rows are taken in this order."""
    matrix = matrix.astype(float)
    return (2 * matrix.T @ matrix[rows] - (matrix**2).sum(axis=0)).argmax(axis=1)


def _unfolded(quarters: Quarters) -> np.ndarray:
    """The terms that the blocks amount to."""
    rows, columns = quarters.row_orbits, quarters.column_orbits
    sums = signed_sums(*np.eye(quarters.whole.shape[-1])[columns.T])
    terms = np.zeros_like(quarters.whole)
    for term, axis, blocks in zip(
        terms, quarters.axes, quarters.blocks(rows, columns), strict=True
    ):
        term[rows.T] = signed_sums(*(blocks[s] @ sums[s ^ axis] for s in range(4)))
    return terms
