"""Round-off in an element's matrix becomes exact structure. No other small entry is touched."""

import numpy as np
import pytest

import facemass
from facemass.graph.butterflies import folded
from facemass.graph.kronecker import factors_of
from facemass.graph.nodes import Constant
from facemass.graph.repeats import find_repeats
from facemass.graph.rotation import find_rotations
from facemass.kernel.roundoff import matrix_product, without_roundoff
from facemass.planning.tensor_products import face_by_face

WEAK = [(np.float32, 1e-7), (np.float64, 1e-13), (np.float64, 1e-16)]


def reference(shape, order, name):
    return facemass.element(shape, order).matrix(name).copy()


def noisy(matrix):
    return matrix + 1e-15 * abs(matrix).max() * np.random.default_rng(0).normal(size=matrix.shape)


def blocks_of(matrix, name):
    on_faces = name in ("face_mass", "lift")
    return matrix.swapaxes(0, 1) if on_faces else matrix.reshape(-1, *matrix.shape[-2:])


def shapes_of_factors(block, dtype):
    factors = factors_of(Constant.of(block), np.dtype(dtype))
    return [factor.matrix.shape for factor in factors if not factor.is_identity]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["mass", "diff", "weak_diff", "face_mass", "lift"])
@pytest.mark.parametrize(("shape", "order"), [("quadrilateral", 6), ("hexahedron", 3)])
def test_a_computed_matrix_of_a_box_factors_as_the_exact_one(shape, order, name, dtype):
    exact = reference(shape, order, name)
    assert (without_roundoff(exact) == exact).all()
    cleaned = without_roundoff(noisy(exact)).astype(dtype)
    for got, wanted in zip(blocks_of(cleaned, name), blocks_of(exact, name), strict=True):
        assert shapes_of_factors(got, dtype) == shapes_of_factors(wanted, float) != []


@pytest.mark.parametrize("name", ["face_mass", "diff"])
@pytest.mark.parametrize(("shape", "order"), [("line", 3), ("triangle", 5), ("tetrahedron", 4)])
def test_the_zeros_of_a_simplex_become_exact_along_any_axes(shape, order, name):
    exact = reference(shape, order, name).transpose(2, 0, 1)
    assert ((without_roundoff(noisy(exact)) == 0) == (exact == 0)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_product_of_matrices_factors_though_its_terms_cancel(dtype):
    inverse, weak = (reference("hexahedron", 4, name) for name in ("inverse_mass", "weak_diff"))
    product = matrix_product(inverse.astype(dtype), weak[1].astype(dtype), np.dtype(dtype))
    assert shapes_of_factors(product, dtype) == [(5, 5)]
    assert np.allclose(product, inverse @ weak[1], rtol=0, atol=1e3 * np.finfo(dtype).eps)


def with_small_entries(weak):
    random, line = np.random.default_rng(0), reference("line", 3, "diff")[0]
    fields = np.kron(np.eye(4), random.uniform(1, 2, (4, 4)))
    yield "all fields coupled", fields + weak * random.uniform(1, 2, fields.shape)
    two = np.kron(np.eye(2), reference("line", 7, "mass"))
    yield "two fields coupled", two + weak * random.uniform(1, 2, two.shape)
    derivatives = np.kron(np.eye(4), line)
    derivatives[12:, :4] = weak * random.uniform(1, 2, (4, 4))
    yield "one block beside derivatives", derivatives
    yield "small rows", np.diag([1] + [weak] * 15)
    yield "small columns", np.kron(line @ np.diag([1, weak, weak, 1]), line)
    scaled = reference("quadrilateral", 3, "mass")
    scaled[:, 4:12] *= weak * random.uniform(1, 2, (16, 8))
    yield "small columns without the structure", scaled


@pytest.mark.parametrize(("dtype", "weak"), WEAK)
def test_small_entries_are_applied(queue, dtype, weak):
    for name, matrix in with_small_entries(weak):
        op = facemass.operator("elwise_linear", queue, matrix=matrix, dtype=dtype)
        applied = op(np.eye(16, dtype=dtype)).T
        np.testing.assert_allclose(applied, matrix, rtol=20 * np.finfo(dtype).eps, err_msg=name)


@pytest.mark.parametrize(("dtype", "weak"), WEAK)
def test_a_weak_coupling_breaks_repeats_and_rotations(dtype, weak):
    lumped = reference("hexahedron", 2, "lift").astype(dtype)
    face_mass = reference("triangle", 4, "face_mass").astype(dtype)
    face_mass[:, :, 2] *= abs(face_mass[:, :, 2]) > 0.1
    diff = reference("tetrahedron", 4, "diff").astype(dtype)
    assert face_by_face(Constant.of(lumped.reshape(27, -1)), 6)
    assert find_repeats(face_mass) and len(find_rotations(diff[:, :, None]))

    for matrix in (lumped[:, 1], face_mass[:, 1], diff[1]):
        matrix[tuple(np.argwhere((matrix == 0) & matrix.any(axis=1, keepdims=True))[0])] = weak
    assert not face_by_face(Constant.of(lumped.reshape(27, -1)), 6)
    assert find_rotations(diff[:, :, None]) is None
    with pytest.raises(facemass.FacemassError, match="does not repeat"):
        find_repeats(face_mass)


@pytest.mark.parametrize(
    "matrix",
    [
        np.eye(20),
        np.kron([[1, 1e-7], [1e-7, 1]], reference("line", 9, "mass")),
        np.eye(20, k=1) + np.eye(20, k=-1),
    ],
)
def test_folding_adds_up_no_values_that_the_matrix_keeps_apart(matrix):
    assert not folded(matrix[None, :, None])
