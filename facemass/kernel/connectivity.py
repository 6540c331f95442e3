"""Which cell, and which of its nodes, lies across each face of a conforming mesh."""

from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike

from facemass.errors import FacemassError
from facemass.kernel.topology import Topology


def connect(topology: Topology, order: int, cells: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """neighbour (faces, elements) and neighbour_nodes (faces, elements, face nodes)."""
    given = _checked(cells, len(topology.corners))
    # Numbered without gaps, two vertices fit in one sorting key.
    compact = np.unique(given, return_inverse=True)[1].reshape(given.shape).astype(np.int32)
    _refuse_degenerate(given, compact)

    faces = compact[:, topology.faces].swapaxes(0, 1)  # (faces, elements, face vertices)
    neighbour = _neighbours(topology, given, faces)

    # What the neighbour calls the face's first vertices tells both its face and how it is turned.
    across = compact[neighbour]
    seen = tuple((across == faces[..., [v]]).argmax(axis=-1) for v in range(topology.dim))
    neighbour_nodes = _nodes_by_vertices(topology, order)[seen]

    for face, cell in np.argwhere(neighbour_nodes[..., 0] < 0)[:1]:
        raise FacemassError(
            f"cells {cell} and {neighbour[face, cell]} join the vertices "
            f"{given[cell, topology.faces[face]].tolist()} by different edges: the face is "
            "twisted. A hexahedron lists its vertices with x running fastest, then y, then z"
        )
    return neighbour, np.ascontiguousarray(neighbour_nodes)


def _checked(cells: ArrayLike, vertices: int) -> np.ndarray:
    expected = f"cells must have the shape (elements, {vertices})"
    try:
        array = np.asarray(cells)
    except ValueError:
        raise FacemassError(f"{expected}, but its rows differ in length") from None
    if array.shape in ((0,), (0, vertices)):
        return np.empty((0, vertices), int)
    if array.shape[1:] != (vertices,):
        raise FacemassError(f"{expected}, not {array.shape}")
    if array.dtype.kind not in "iu":
        raise FacemassError(f"cells must hold integer vertex numbers, not {array.dtype}")
    for cell in np.flatnonzero((array < 0).any(axis=1))[:1]:
        raise FacemassError(f"cell {cell} has a negative vertex number: {array[cell].tolist()}")
    return array


def _refuse_degenerate(given: np.ndarray, compact: np.ndarray) -> None:
    for cell in np.flatnonzero((np.diff(np.sort(compact)) == 0).any(axis=1))[:1]:
        raise FacemassError(f"cell {cell} repeats a vertex: {given[cell].tolist()}")
    for first, second in _equal_sets(compact).T[:1]:
        raise FacemassError(
            f"cells {first} and {second} have the same vertices: {given[first].tolist()}"
        )


def _neighbours(topology: Topology, given: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The cell across each face, of shape (faces, elements); on the boundary, the face's own."""
    first, second = _equal_sets(faces.reshape(-1, faces.shape[-1]))
    owner = np.tile(np.arange(len(given), dtype=np.int32), len(faces))

    for pair in np.flatnonzero(second[:-1] == first[1:])[:1]:
        a, b, c = sorted(owner[[first[pair], second[pair], second[pair + 1]]])
        face, cell = divmod(first[pair], len(given))
        raise FacemassError(
            f"cells {a}, {b} and {c} share the face {given[cell, topology.faces[face]].tolist()}, "
            "which can have only two sides"
        )

    owner[first], owner[second] = owner[second], owner[first]
    return owner.reshape(faces.shape[:2])


def _equal_sets(rows: np.ndarray) -> np.ndarray:
    """(2, pairs): rows of int32 that hold the same numbers. Three give (a, b) and then (b, c)."""
    padded = np.zeros((len(rows), rows.shape[1] + rows.shape[1] % 2), np.int32)
    padded[:, : rows.shape[1]] = np.sort(rows)
    keys = padded.view(np.int64).T
    ranking = np.lexsort(keys)
    equal = np.all([np.diff(key[ranking]) == 0 for key in keys], axis=0)
    return np.array([ranking[:-1][equal], ranking[1:][equal]])


def _nodes_by_vertices(topology: Topology, order: int) -> np.ndarray:
    """A face's nodes, indexed by its origin and the ends of its axes; -1 where those span none."""
    corners = topology.corners
    face_nodes = len(topology.nodes_on(topology.faces[0], order))
    table = np.full((len(corners),) * topology.dim + (face_nodes,), -1, np.int32)
    for face in topology.faces:
        for origin, *ends in permutations(face, topology.dim):
            along_edges = (abs(corners[ends] - corners[origin]).sum(axis=1) == 1).all()
            if topology.simplex or along_edges:
                table[origin, *ends] = topology.nodes_on((origin, *ends), order)
    return table
