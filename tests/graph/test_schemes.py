"""Stages as people in the field write them. Each must become the products that it has in it."""

import re

import numpy as np
import pytest
from graph_values import stored_by
from kernel_files import write_kernel

from facemass.benchmark.workload import Workload
from facemass.graph.forms import graph_of
from facemass.graph.nodes import Fold, Load, in_order, passes_of, products_in
from facemass.kernel.cases import Case, make_problem
from facemass.kernel.files import load_kernel
from facemass.kernel.reference import evaluate
from facemass.kernel.samples import sampler_for
from facemass.recipe.choice import Preferences
from facemass.runtime.select import Selector

ENDS = {
    "ijl": "ndofs", "f": "nfaces", "k": "nface_dofs", "rxy": "ndim", "c": "nvars", "m": "nquad",
    "n": "nflat", "abgs": "nline",
}  # fmt: skip
LOOPS = {loop: end for loops, end in ENDS.items() for loop in loops}
STATE = "nvars nelements ndofs"
CUBE = "nelements nline nline nline"


def matrix(shape, reference=None):
    return {"shape": shape.split(), "kind": "matrix"} | (
        {"reference": reference} if reference else {}
    )


ARRAYS = {
    "D": matrix("ndim ndofs ndofs", "diff"),
    "S": matrix("ndim ndofs ndofs", "weak_diff"),
    "L": matrix("ndofs nfaces nface_dofs", "lift"),
    "F": matrix("ndofs nfaces nface_dofs", "face_mass"),
    "Minv": matrix("ndofs ndofs", "inverse_mass"),
    "V": matrix("nquad ndofs"),
    "DV": matrix("ndim nquad ndofs"),
    "LIFT": matrix("ndofs nflat"),
    "weights": matrix("ndofs"),
    "D1": matrix("nline nline"),
    "face_nodes": "nfaces nface_dofs: < ndofs",
    "mask": "nflat: < ndofs",
    "nbr": "nfaces nelements: < nelements",
    "nbr_nodes": "nfaces nelements nface_dofs: < ndofs",
    "rx": "ndim ndim nelements",
    "curved": "ndim ndim nelements ndofs",
    "jac": {"shape": ["nelements", "nquad"], "range": [1, 2]},
    "normal": "ndim nfaces nelements",
    "lambda": "nelements",
    "mu": "nelements",
    "dt": ": scalar",
    "q": {"shape": STATE.split(), "range": [1, 2]},
    "rhs": f"{STATE}: output",
    "res": f"{STATE}: inout",
    "inner": "nelements ndofs nvars",
    "inner_rhs": "nelements ndofs nvars: output",
    "means": "nvars nelements: output",
    "cube": CUBE,
    "factors": f"ndim ndim {CUBE}",
    "cube_rhs": f"{CUBE}: output",
}
TRACES = """
    own(v, face, p) := q[v, iel, face_nodes[face, p]]
    other(v, face, p) := q[v, nbr[face, iel], nbr_nodes[face, iel, p]]
"""

# The dimension, the fields, the most matrix applications that it may take, and the instructions.
SCHEMES = {
    "maxwell": (3, 6, 6 * 7, TRACES + """
        <> dq[c, x, iel, i] = sum(r, rx[x, r, iel] * sum(j, D[r, i, j] * q[c, iel, j]))
        <> jump[c, f, k] = other(c, f, k) - own(c, f, k)
        curl(v, u) := dq[v + (u + 2) % 3, (u + 1) % 3, iel, i]
            - dq[v + (u + 1) % 3, (u + 2) % 3, iel, i]
        cross(v, u) := (normal[(u + 1) % 3, f, iel] * jump[v + (u + 2) % 3, f, k]
            - normal[(u + 2) % 3, f, iel] * jump[v + (u + 1) % 3, f, k])
        <> flux[x, f, k] = cross(3, x) + jump[x, f, k]
        flux[x + 3, f, k] = jump[x + 3, f, k] - cross(0, x)
        rhs[x, iel, i] = curl(3, x) + sum((f, k), L[i, f, k] * flux[x, f, k]) / 2
        rhs[x + 3, iel, i] = -curl(0, x) + sum((f, k), L[i, f, k] * flux[x + 3, f, k]) / 2
    """),
    "elasticity": (3, 9, 9 * 7, TRACES + """
        voigt(u, v) := 3 + (u if u == v else 6 - u - v)
        grad(v, u) := sum(r, sum(j, rx[u, r, iel] * D[r, i, j] * q[v, iel, j]))
        <> rate[x] = sum(y, grad(voigt(x, y), y))
        <> trace = sum(x, grad(x, x))
        rate[3 + x] = lambda[iel] * trace + 2 * mu[iel] * grad(x, x)
        rate[6 + x] = mu[iel] * (grad((x + 1) % 3, (x + 2) % 3) + grad((x + 2) % 3, (x + 1) % 3))
        res[c, iel, i] += dt * (rate[c] + sum([f, k], L[i, f, k] * (other(c, f, k) - own(c, f, k))))
    """),
    "shallow water": (2, 3, 3 * 5, TRACES + """
        <> flux[0, x, j] = q[x + 1, iel, j]
        flux[y + 1, x, j] = (q[x + 1, iel, j] * q[y + 1, iel, j] / q[0, iel, j]
            + (9.81 / 2 * q[0, iel, j]**2 if x == y else 0))
        <> speed = max(k, max(sqrt(9.81 * own(0, f, k)), sqrt(9.81 * other(0, f, k))))
        <> star = (sum(x, normal[x, f, iel] * flux[c, x, face_nodes[f, k]])
            + speed * (own(c, f, k) - other(c, f, k)))
        <> weak[c, i] = (sum(r, sum(j, S[r, i, j] * sum(x, rx[x, r, iel] * flux[c, x, j])))
            - sum(f, sum(k, F[i, f, k] * star)))
        rhs[c, iel, i] = sum(j, Minv[i, j] * weak[c, j])
    """),
    "curved advection": (3, 1, 7, TRACES + """
        <> speed = sum(x, normal[x, f, iel])
        rhs[c, iel, i] = (-sum((x, r, j), curved[x, r, iel, i] * D[r, i, j] * q[c, iel, j])
            + sum(f, sum(k, L[i, f, k] * speed * (own(c, f, k) if speed > 0 else other(c, f, k)))))
    """),
    "over-integration": (2, 2, 2 * 4, """
        <> at_points[c, m] = sum(j, V[m, j] * q[c, iel, j])
        <> weak[c, i] = sum(r, sum(m,
            DV[r, m, i] * jac[iel, m] * at_points[c, m] * at_points[r, m]))
        rhs[c, iel, i] = sum(j, Minv[i, j] * weak[c, j])
    """),
    "burgers": (1, 1, 3, TRACES + """
        <> half = (own(0, f, 0)**2 - other(0, f, 0)**2) / 4
        rhs[0, iel, i] = (-rx[0, 0, iel] * sum(j, D[0, i, j] * q[0, iel, j]**2 / 2)
            + sum(f, L[i, f, 0] * normal[0, f, iel] * half))
    """),
    "a matrix for each element": (2, 1, 2, """
        rhs[0, iel, i] = sum(j,
            (rx[0, 0, iel] * D[0, i, j] + rx[0, 1, iel] * D[1, i, j]) * q[0, iel, j])
    """),
    "a sum of matrices": (3, 1, 3, """
        rhs[0, iel, i] = sum(j, q[0, iel, j] * sum(r, curved[0, r, iel, i] * D[r, i, j]))
    """),
    "split form": (2, 1, 3, """
        <> here = q[0, iel, i]
        rhs[0, iel, i] = sum(j, D[0, i, j] * (q[0, iel, j] + here) * (q[0, iel, j] - here))
    """),
    "three matrices in one sum": (3, 1, 1, """
        rhs[0, iel, i] = sum((j, l), weights[i] * Minv[i, j] * S[0, j, l] * q[0, iel, l])
    """),
    "faces in one row": (2, 1, 1, TRACES + """
        <> jump[f * nface_dofs + k] = other(0, f, k) - own(0, f, k)
        rhs[0, iel, i] = sum(n,
            LIFT[i, n] * normal[0, n // nface_dofs, iel] * jump[n] * q[0, iel, mask[n]])
    """),
    "faces out of one row": (2, 1, 3, TRACES + """
        rhs[0, iel, i] = sum((f, k), LIFT[i, f * nface_dofs + k] * other(0, f, k))
    """),
    "fields last": (3, 2, 2, """
        inner_rhs[iel, i, c] = sum(j, Minv[i, j] * inner[iel, j, c])
    """),
    "laplacian on a cube": (3, 1, 6, """
        <> du[0, a, b, g] = sum(s, D1[a, s] * cube[iel, s, b, g])
        du[1, a, b, g] = sum(s, D1[b, s] * cube[iel, a, s, g])
        du[2, a, b, g] = sum(s, D1[g, s] * cube[iel, a, b, s])
        <> w[x, a, b, g] = sum(r, factors[x, r, iel, a, b, g] * du[r, a, b, g])
        cube_rhs[iel, a, b, g] = sum(s,
            D1[s, a] * w[0, s, b, g] + D1[s, b] * w[1, a, s, g] + D1[s, g] * w[2, a, b, s])
    """),
    "limiter": (3, 2, 0, """
        <> mean[c] = sum(j, weights[j] * q[c, iel, j])
        <> lowest = min(j, q[0, iel, j])
        <> theta = min(1, abs(mean[0] - 1e-3) / (abs(mean[0] - lowest) + 1e-12))
        rhs[c, iel, i] = mean[c] + theta * (q[c, iel, i] - mean[c])
        means[c, iel] = mean[c]
    """),
}  # fmt: skip
TWO_POINT_FLUX = """
    rhs[0, iel, i] = sum((r, j), D[r, i, j] * rx[0, r, iel] * sqrt(q[0, iel, i] * q[0, iel, j]))
"""


def scheme(folder, instructions, dim, fields, order):
    """Its problem, with only the arrays and loops that it uses."""
    used = set(re.findall(r"\w+", instructions))
    arrays = {name: declared for name, declared in ARRAYS.items() if name in used}
    loops = "; ".join(f"{loop} < {end}" for loop, end in LOOPS.items() if loop in used)
    faces = make_problem(load_kernel("lift"), order, dim=dim).shape[1]
    sizes = {"nvars": fields, "nquad": 13, "nflat": faces, "nline": order + 1}
    sizes = {size: length for size, length in sizes.items() if size in str(arrays)}
    path = write_kernel(folder, loops, instructions, arrays, sizes)
    return make_problem(load_kernel(path), order, dim=dim)


@pytest.mark.parametrize("name", SCHEMES)
def test_a_scheme_has_a_graph_of_few_products(tmp_path, name):
    dim, fields, most, instructions = SCHEMES[name]
    problem = scheme(tmp_path, instructions, dim, fields, 3)
    graph = graph_of(problem)
    assert sum(len(product.matrices) for product in products_in(graph)) <= most
    loaded = {node.array for node in in_order(graph) if isinstance(node, Load)}
    assert loaded & problem.matrices.keys() <= {"weights", *["L"] * (dim == 1)}
    assert_graph_is_right(problem)


@pytest.mark.parametrize(("shape", "order"), [("quadrilateral", 4), ("hexahedron", 7)])
def test_a_two_point_flux_visits_only_the_lines_through_a_node(tmp_path, shape, order):
    problem = scheme(tmp_path, TWO_POINT_FLUX, shape, 1, order)
    roots = [x for x in in_order(graph_of(problem)) if getattr(x, "operation", "") == "sqrt"]
    assert sorted(passes_of(x.axes) for x in roots) == [1, problem.element.dim * order]
    assert_graph_is_right(problem)


def test_the_nodes_of_a_short_face_share_its_reduction(tmp_path):
    dim, fields, _, instructions = SCHEMES["shallow water"]
    problem = scheme(tmp_path, instructions, dim, fields, 4)
    assert [x.axis.count for x in in_order(graph_of(problem)) if isinstance(x, Fold)] == [5]
    assert_graph_is_right(problem)


@pytest.mark.parametrize(
    ("instructions", "fields"),
    [(SCHEMES["shallow water"][-1], 3), (TWO_POINT_FLUX, 1)],
    ids=["shallow water", "two-point flux"],
)
def test_on_a_mesh_of_quadrilaterals(tmp_path, queue, instructions, fields):
    problem = scheme(tmp_path, instructions, "quadrilateral", fields, 4)
    choice, executable = Selector(queue, Preferences()).select(problem, 101)
    assert choice.steps[0][0] == "stage" and not choice.rejected
    assert Workload(Case(problem, 101), queue).error_of(executable) < 1e-13


def assert_graph_is_right(problem):
    graph, counts = graph_of(problem), problem.counts(2)
    inputs = sampler_for(problem).inputs(counts, seed=0)
    expected = evaluate(problem, inputs, counts)
    outputs = {name: np.zeros_like(written.values) for name, written in expected.items()}
    for name, values in stored_by(graph, outputs | inputs | problem.matrices, 2).items():
        assert np.allclose(values, expected[name].values, 1e-11, 1e-11)
