"""Tells the round-off in a face mass matrix from small entries that are meant."""

from math import comb

import numpy as np

_ROUNDOFF = 1e-12  # of the largest entry in the column


def without_roundoff(matrix: np.ndarray) -> np.ndarray:
    """For the shape (nodes, faces, face points). A node's basis function vanishes on other faces.

    Size cannot tell round-off from a scaled row, since an inner node's row is all round-off. So
    entries are dropped only if the others say which nodes of an element lie on each of its faces.
    """
    on_face = (abs(matrix) >= _ROUNDOFF * abs(matrix).max(axis=0)).any(axis=2)
    return np.where(on_face[..., None], matrix, 0) if _is_element(on_face) else matrix


def _is_element(on_face: np.ndarray) -> bool:
    """Whether the faces differ, and have as many nodes as those of a simplex or a box."""
    nodes, faces = on_face.shape
    face_nodes, *others = set(on_face.sum(axis=0))
    if others or np.unique(on_face, axis=1).shape[1] < faces:
        return False
    return any(
        (nodes, faces, face_nodes) in (
            (comb(order + dim, dim), dim + 1, comb(order + dim - 1, dim - 1)),
            ((order + 1) ** dim, 2 * dim, (order + 1) ** (dim - 1)),
        )
        for dim in (1, 2, 3)
        for order in range(1, nodes)
    )  # fmt: skip
