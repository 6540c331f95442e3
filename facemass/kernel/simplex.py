"""Reference simplices: node counts and operator matrices, on grudge's nodes and face order."""

from math import comb

import numpy as np

from facemass.cache import remember

COUNTS = ("nodes", "face_nodes", "faces", "dim")
REFERENCE_MATRICES = ("mass", "inverse_mass", "face_mass", "lift", "diff", "weak_diff")

# Exact zeros come out of the Vandermonde solves this far below the largest entry.
_ROUNDOFF = 1e-13


def counts(dim: int, order: int) -> dict[str, int]:
    nodes, face_nodes = comb(order + dim, dim), comb(order + dim - 1, dim - 1)
    return dict(zip(COUNTS, (nodes, face_nodes, dim + 1, dim), strict=True))


def unit_nodes(dim: int, order: int) -> np.ndarray:
    """Recursive Legendre-Gauss-Lobatto nodes on the biunit simplex, of shape (dim, nodes)."""
    from recursivenodes import recursive_nodes

    return recursive_nodes(dim, order, "lgl", domain="biunit").T


def reference_matrix(name: str, dim: int, order: int) -> np.ndarray:
    """One of REFERENCE_MATRICES. With the nodal bases p of the volume and q of a face:

    mass[i, j] = int p_i p_j             face_mass[i, f, j] = int over face f of p_i q_j
    diff[r, i, j] = d_r p_j (x_i)        weak_diff[r, i, j] = int (d_r p_i) p_j
    lift = inverse_mass @ face_mass

    Every face is integrated as the reference face: its true size belongs in the Jacobian.
    """
    return remember("matrices", (dim, order), lambda: _compute_matrices(dim, order))[name]


def _compute_matrices(dim: int, order: int) -> dict[str, np.ndarray]:
    import modepy as mp

    def basis(d: int) -> mp.Basis:
        return mp.orthonormal_basis_for_space(mp.PN(d, order), mp.Simplex(d))

    nodes = unit_nodes(dim, order)
    mass = mp.mass_matrix(basis(dim), nodes)
    inverse_mass = mp.inverse_mass_matrix(basis(dim), nodes)
    diff = np.array(mp.diff_matrices(basis(dim), nodes))

    if dim == 1:
        face_nodes, mass_on_face = np.empty((0, 1)), np.ones((1, 1))
    else:
        face_nodes = unit_nodes(dim - 1, order)
        mass_on_face = mp.mass_matrix(basis(dim - 1), face_nodes)
    traces = [
        mp.resampling_matrix(basis(dim).functions, face.map_to_volume(face_nodes), nodes)
        for face in mp.faces_for_shape(mp.Simplex(dim))
    ]
    face_mass = np.stack([trace.T @ mass_on_face for trace in traces], axis=1)

    matrices = {
        "mass": mass,
        "inverse_mass": inverse_mass,
        "face_mass": face_mass,
        "lift": np.tensordot(inverse_mass, face_mass, 1),
        "diff": diff,
        "weak_diff": diff.transpose(0, 2, 1) @ mass,
    }
    return {
        name: np.where(abs(matrix) < _ROUNDOFF * abs(matrix).max(), 0, matrix)
        for name, matrix in matrices.items()
    }
