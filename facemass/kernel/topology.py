"""The vertices, faces and node numbering of each shape, in integers alone.

A node is a point of the lattice {0, ..., order}^dim, so no two nodes are ever matched by distance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

# The vertices of a tetrahedron as it is, and turned about each axis through two opposite edges.
HALF_TURNS = ((0, 1, 2, 3), (1, 0, 3, 2), (2, 3, 0, 1), (3, 2, 1, 0))


@dataclass(frozen=True)
class Topology:
    dim: int
    simplex: bool
    faces: tuple[tuple[int, ...], ...]  # the vertices of each, in modepy's order

    @property
    def corners(self) -> np.ndarray:
        """The vertices on the unit lattice, of shape (vertices, dim)."""
        if self.simplex:
            return np.eye(self.dim + 1, self.dim, -1, dtype=int)
        return self._lattice(self.dim, 1)

    def nodes_on(self, vertices: tuple[int, ...], order: int) -> np.ndarray:
        """The numbers of a face's nodes, when its vertices are taken in this sequence.

        The first vertex is the face's origin, and the next ones are the ends of its axes.
        """
        return self.nodes_from(vertices[: self.dim], order)

    def reversed_nodes(self, order: int) -> np.ndarray:
        """The numbers of a simplex's nodes, when its vertices are taken last to first."""
        return self.nodes_from(range(self.dim, -1, -1), order)

    def nodes_from(self, vertices: Sequence[int], order: int) -> np.ndarray:
        """The numbers of the nodes on the axes from the first vertex to each of the others."""
        origin, ends = self.corners[vertices[0]], self.corners[list(vertices[1:])]
        points = order * origin + self._lattice(len(ends), order) @ (ends - origin)
        return self._numbers(points, order)

    def _numbers(self, points: np.ndarray, order: int) -> np.ndarray:
        lattice = self._lattice(self.dim, order)
        numbers = np.empty((order + 1,) * self.dim, np.int32)
        numbers[*lattice.T] = range(len(lattice))
        return numbers[*points.T]

    def _lattice(self, dim: int, order: int) -> np.ndarray:
        """(points, dim). The last axis runs fastest on a simplex, and the first on a cube."""
        points = np.array(list(product(range(order + 1), repeat=dim)), int)
        return points[points.sum(axis=1) <= order] if self.simplex else points[:, ::-1]


TOPOLOGIES = {
    "line": Topology(1, True, ((0,), (1,))),
    "triangle": Topology(2, True, ((0, 1), (2, 0), (1, 2))),
    "tetrahedron": Topology(3, True, ((0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3))),
    "quadrilateral": Topology(2, False, ((0, 1), (3, 2), (2, 0), (1, 3))),
    "hexahedron": Topology(
        3,
        False,
        ((0, 2, 1, 3), (4, 5, 6, 7), (0, 4, 2, 6), (1, 3, 5, 7), (0, 1, 4, 5), (2, 6, 3, 7)),
    ),
}
