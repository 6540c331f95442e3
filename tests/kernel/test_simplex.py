"""The reference matrices satisfy the identities that define them."""

from math import factorial

import modepy
import numpy as np
import pytest

from facemass.kernel.simplex import counts, reference_matrix, unit_nodes

every_simplex = pytest.mark.parametrize(
    ("dim", "order"), [(d, p) for d in (1, 2, 3) for p in (1, 2, 4, 7)]
)


@every_simplex
def test_mass_integrates_one_to_the_volume_and_has_its_inverse(dim, order):
    mass, inverse = (reference_matrix(name, dim, order) for name in ("mass", "inverse_mass"))
    assert len(mass) == counts(dim, order)["nodes"]
    assert mass.sum() == pytest.approx(2**dim / factorial(dim))
    np.testing.assert_allclose(mass @ inverse, np.eye(len(mass)), atol=1e-11)


@every_simplex
def test_diff_is_exact_on_polynomials(dim, order):
    weights = np.arange(1, dim + 1) / dim
    linear = weights @ unit_nodes(dim, order)
    expected = np.outer(weights, order * linear ** (order - 1))
    np.testing.assert_allclose(
        reference_matrix("diff", dim, order) @ linear**order, expected, atol=1e-9
    )


@pytest.mark.parametrize(("dim", "order"), [(d, p) for d in (2, 3) for p in (1, 3, 7)])
def test_divergence_theorem(dim, order):
    """int (u dv/dr + v du/dr) = the sum over faces of int n_r u v."""
    nodes, face_nodes = unit_nodes(dim, order), unit_nodes(dim - 1, order)
    weak, face_mass = (reference_matrix(name, dim, order) for name in ("weak_diff", "face_mass"))
    surface = np.zeros_like(weak)
    for number, face in enumerate(modepy.faces_for_shape(modepy.Simplex(dim))):
        on_face = np.isclose(face.map_to_volume(face_nodes).T[:, None], nodes.T).all(axis=-1)
        normal = modepy.face_normal(face)
        scaled_by_area = normal / abs(normal).max()
        surface += np.multiply.outer(scaled_by_area, face_mass[:, number] @ on_face)
    np.testing.assert_allclose(weak + weak.transpose(0, 2, 1), surface, atol=1e-12)


@every_simplex
def test_lift_is_the_inverse_mass_of_the_face_mass(dim, order):
    mass, lift, face_mass = (reference_matrix(n, dim, order) for n in ("mass", "lift", "face_mass"))
    np.testing.assert_allclose(np.tensordot(mass, lift, 1), face_mass, atol=1e-11)


def test_a_face_touches_only_its_own_nodes():
    assert reference_matrix("face_mass", 3, 7).any(axis=2).sum(axis=0).tolist() == [36] * 4
