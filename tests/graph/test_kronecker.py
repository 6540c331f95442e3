"""Chains of small products give what the whole Kronecker matrix gives."""

from functools import reduce

import numpy as np
import pytest
from graph_values import stored_by
from helpers import EINSUMS, assert_close, check_operator, random_call

import facemass
from facemass.api.shapes import infer_problem
from facemass.graph.forms import graph_of
from facemass.graph.kronecker import factors_of
from facemass.graph.nodes import Constant, products_in
from facemass.kernel.element import REFERENCE_MATRICES

SHAPES = ["quadrilateral", "hexahedron"]
CHAINED = [["stage", [4, 32], {"rewrite": True}]]
RANDOM = np.random.default_rng(0)


def through_graph(op, arrays, shape):
    """The result, and the columns of the widest matrix that is applied."""
    problem, counts = infer_problem(op._setting, arrays)
    graph, data = graph_of(problem), {**problem.matrices, **arrays, "result": np.zeros(shape)}
    widths = [matrix.values.shape[1] for x in products_in(graph) for matrix in x.matrices]
    return stored_by(graph, data, counts["nelements"])["result"], max(widths, default=0)


def kron(*shapes):
    return reduce(np.kron, [RANDOM.standard_normal(shape) for shape in shapes])


@pytest.mark.parametrize("order", [4, 5])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel", EINSUMS)
def test_every_kernel_is_a_chain(queue, kernel, shape, order):
    op = facemass.operator(kernel, queue, order=order, element=shape)
    arrays, expected = random_call(kernel, op.matrix, 3, "node" if order % 2 else "element")
    result, width = through_graph(op, arrays, expected.shape)
    assert_close(result, expected)
    assert width <= order + 1


@pytest.mark.parametrize("order", [1, 2, 5, 7])
@pytest.mark.parametrize("name", [name for name in REFERENCE_MATRICES if "lumped" not in name])
def test_each_factor_of_a_reference_matrix_is_one_axis_or_an_identity(name, order):
    matrix, side = facemass.element("hexahedron", order).matrix(name), order + 1
    on_faces = name in ("face_mass", "lift")
    for block in matrix.swapaxes(0, 1) if on_faces else matrix.reshape(-1, side**3, side**3):
        factors = factors_of(Constant.of(block), matrix.dtype)
        shapes = {factor.matrix.shape for factor in factors if not factor.is_identity}
        assert shapes <= {(side, side), (side, 1)} and (shapes or (on_faces and order == 1))


@pytest.mark.parametrize(
    ("kernel", "shape", "dtype", "layout"),
    [
        ("lift", "hexahedron", np.float64, "C"),
        ("face_mass", "quadrilateral", np.float32, "F"),
        ("inverse_mass", "hexahedron", np.float32, "C"),
        ("weak_grad", "quadrilateral", np.float64, "F"),
    ],
)
def test_on_the_device(queue, kernel, shape, dtype, layout):
    op = facemass.operator(kernel, queue, order=3, element=shape, dtype=dtype, layout=layout)
    check_operator(op, queue, kernel, 41, layout)


@pytest.mark.parametrize(
    ("matrix", "width"),
    [
        (kron((6, 4), (6, 4), (6, 4)), 4),
        (kron((2, 5), (7, 3), (4, 4)), 5),
        (kron((5, 1), (3, 7), (1, 2)), 7),
        (np.kron(np.eye(4), np.kron(kron((3, 5)), np.diag([1, 0, -2.5]))), 5),
        (np.kron(np.eye(5)[::-1], np.eye(4)[[2, 2, 0]]), 0),
        (kron((4, 4), (4, 4)) * RANDOM.uniform(1 - 2e-16, 1 + 2e-16, (16, 16)), 4),
    ],
    ids=["rectangular", "differing", "vectors", "diagonal", "permutation", "round-off"],
)
def test_any_factors(queue, matrix, width):
    op = facemass.operator("elwise_linear", queue, matrix=matrix, steps=CHAINED)
    arrays, expected = random_call("elwise_linear", matrix, 9)
    assert through_graph(op, arrays, expected.shape)[1] == width
    assert_close(op(**arrays), expected)


def near_misses():
    exact = kron((4, 4), (4, 4), (4, 4))
    off, decaying = exact.copy(), np.diag([1, 0.5, 1e-9, 1e-20])
    off[5, 7] += 1e-11
    yield "one entry", off
    sparse = np.kron(np.diag([1, 1, 1, 0]), kron((4, 4), (4, 4)))
    yield "small rows", sparse + 1e-20 * RANDOM.random((64, 64)) * ~sparse.any(axis=1)[:, None]
    yield "small rows of a factor", np.kron(decaying, kron((4, 4), (4, 4)))
    yield "small columns of a factor", np.kron(kron((4, 4)) @ decaying, kron((4, 4), (4, 4)))


@pytest.mark.parametrize("matrix", [pytest.param(m, id=name) for name, m in near_misses()])
def test_what_is_not_round_off_is_applied(queue, matrix):
    op = facemass.operator("elwise_linear", queue, matrix=matrix)
    applied = through_graph(op, {"vec": np.eye(64)}, (64, 64))[0].T
    np.testing.assert_allclose(applied, matrix, rtol=1e-13)


@pytest.mark.parametrize("shape", SHAPES)
def test_polynomial_identities_on_curved_elements(queue, shape):
    order = 4
    element = facemass.element(shape, order)
    dim, r = element.dim, element.nodes
    # Each coordinate is bent by the next, so a quadratic in x has degree 4 in r at most.
    bend = RANDOM.uniform(-0.15, 0.15, (dim, 5, 1))
    x = r[:, None] + bend * np.roll(r, -1, axis=0)[:, None] ** 2

    def apply(kernel, vec, **factors):
        op = facemass.operator(kernel, queue, order=order, element=shape)
        nodes = op.matrix.shape[-2 if kernel not in ("face_mass", "lift") else 0]
        leading = (dim,) * (kernel in ("diff", "grad", "weak_grad"))
        return through_graph(op, {"vec": vec, **factors}, (*leading, 5, nodes))[0]

    def close(left, right):
        return np.allclose(left, right, 0, 1e-11)

    dx_dr = np.array([apply("diff", coordinate) for coordinate in x]).transpose(2, 3, 0, 1)
    jac, metric = np.linalg.det(dx_dr), np.linalg.inv(dx_dr).transpose(3, 2, 0, 1)
    u, gradient = x[0] * x[1], np.array([x[1], x[0], 0 * x[0]][:dim])
    assert close(apply("grad", u, metric=metric), gradient)
    assert close(apply("div", x**2, metric=metric), 2 * x.sum(axis=0))
    assert close(apply("inverse_mass", apply("mass", u, jac=jac), inv_jac=1 / jac), u)

    # By parts: the weak and the strong form add up to what crosses the faces.
    normals = np.einsum("xrefk,rf->xfek", (jac * metric)[..., element.face_nodes], element.normals)
    on_faces = x[..., element.face_nodes].transpose(0, 2, 1, 3)
    outflow = apply("face_mass", (normals * on_faces).sum(axis=0))
    volume = apply("elwise_linear", jac)
    assert close(apply("weak_div", x, metric=jac * metric) + dim * volume, outflow)
    weak_gradient = apply("weak_grad", x[0], metric=jac * metric)[0]
    assert close(weak_gradient + volume, apply("face_mass", on_faces[0], jac=normals[0]))
    lifted = apply("lift", on_faces[0], jac=normals[0], inv_jac=1 / jac)
    assert close(lifted, 1 + apply("inverse_mass", weak_gradient, inv_jac=1 / jac))
