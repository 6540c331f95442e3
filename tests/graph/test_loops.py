"""Loops over fields, faces, pairs of nodes and steps stay loops, and give the right values."""

import re
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from helpers import H100, ROOT, SIMPLE, needs_oclgrind
from kernel_files import run, write_kernel
from scipy.linalg import expm

import facemass
from facemass import validation
from facemass.benchmark.workload import Workload
from facemass.graph.forms import forms_of, graph_of
from facemass.graph.nodes import Product, Recurrence, in_order
from facemass.kernel.cases import Case, make_problem
from facemass.kernel.files import load_kernel
from facemass.kernel.program import make_program
from facemass.runtime.build import build
from facemass.schedule.step import parse_steps
from facemass.search import fused
from facemass.search.subject import Subject
from facemass.search.unit import LARGE_CALL_BYTES
from facemass.workers import Workers

FIELDS = "nvars nelements ndofs"
LOOPS = {
    "i": "ndofs", "j": "ndofs", "r": "ndim", "f": "nfaces", "k": "nface_dofs", "c": "nvars",
    "d": "nvars", "s": "nvars - 2", "t": "nsteps", "u": "nsteps",
}  # fmt: skip
ARRAYS = {
    "D": {"shape": ["ndim", "ndofs", "ndofs"], "kind": "matrix", "reference": "diff"},
    "L": {"shape": ["ndofs", "nfaces", "nface_dofs"], "kind": "matrix", "reference": "lift"},
    "own": {"shape": ["nfaces", "nface_dofs"], "indexes": "ndofs", "reference": "face_nodes"},
    "star": "ndim nvars nvars nelements",
    "coupling": "nfaces nvars nvars nelements",
    "dt": {"kind": "scalar", "range": [0.01, 0.1]},
    "q": {"shape": FIELDS.split(), "range": [1, 2]},
    "res": f"{FIELDS}: inout",
    "new": f"{FIELDS}: output",
}
ADER = """
    <> rate[c, iel, i] = q[c, iel, i]
    <> weight = dt
    new[c, iel, i] = weight * rate[c, iel, i]
    for t
      <> along[r, d, iel, i] = sum(j, D[r, i, j] * rate[d, iel, j])
      rate[c, iel, i] = -sum((r, d), star[r, c, d, iel] * along[r, d, iel, i])
      weight *= dt / (t + 2)
      new[c, iel, i] += weight * rate[c, iel, i]
    end
"""
SCHEMES = {
    "ADER": ADER,
    "matrices for each element and face": """
        <> flux[c, f, iel, k] = sum(d, coupling[f, c, d, iel] * q[d, iel, own[f, k]])
        <> w[c, r, iel, j] = sum(d, star[r, c, d, iel] * q[d, iel, j])
        res[c, iel, i] = res[c, iel, i] / 2 + dt * (sum((f, k), L[i, f, k] * flux[c, f, iel, k])
            - sum((r, j), D[r, i, j] * w[c, r, iel, j]))
    """,
    "a few fields of their own, and species": """
        <> rho = sum(s, q[s + 2, iel, j])
        <> w[0, iel, j] = q[1, iel, j]
        w[1, iel, j] = q[1, iel, j]**2 / rho
        w[s + 2, iel, j] = q[s + 2, iel, j] * q[1, iel, j] / rho
        res[c, iel, i] += res[0, iel, i] * sum(j, D[0, i, j] * w[c, iel, j])
    """,
    "one matrix after another": """
        <> a[c, iel, i] = sum(d, star[0, c, d, iel] * q[d, iel, i])
        <> b[c, iel, i] = sum(d, star[1, c, d, iel] * a[d, iel, i])
        new[c, iel, i] = sum(d, star[0, d, c, iel] * b[d, iel, i]) + a[c, iel, i]
    """,
    "Newton's method, at the nodes and on the faces": """
        <> T[iel, j] = 1
        for t
          <> e = sum(c, q[c, iel, j] * T[iel, j]**2)
          T[iel, j] -= (e - 20) / (2 * e / T[iel, j])
        end
        new[c, iel, i] = T[iel, i] + sum((f, k), L[i, f, k] * T[iel, own[f, k]])
    """,
    "loops in a loop, with a mean and a swap": """
        <> a = q[0, iel, i]
        <> b = q[1, iel, i]
        for t
          for u
            <> old = a
            a = b + dt * sum(i, b) * (t - u)
            b = old
          end
        end
        new[c, iel, i] = a - b * c
    """,
    "steps that each have a place": """
        <> stage[0, iel, i] = q[0, iel, i]
        for t
          stage[t + 1, iel, i] = dt * sum(j, D[0, i, j] * stage[t, iel, j])
        end
        new[c, iel, i] = sum(u, stage[u + 1, iel, i]) * q[c, iel, i]
    """,
    "a two-point flux in a temporary": """
        <> mean[iel, i, j] = sqrt(q[0, iel, i] * q[0, iel, j])
        <> F[0, r, iel, i, j] = mean[iel, i, j]
        F[1, r, iel, i, j] = mean[iel, i, j] * (q[r, iel, i] + q[r, iel, j])
        F[s + 2, r, iel, i, j] = mean[iel, i, j] * (q[s, iel, i] - q[s, iel, j])
        new[c, iel, i] = sum((r, j), D[r, i, j] * F[c, r, iel, i, j] if i != j else 0)
    """,
}
NESTED_LIFT = "sum(f, sum(k, L[i, f, k] * flux[c, f, iel, k]))"
SMALL_GPU = replace(H100, max_group_size=64, local_memory=32 * 1024)


def write_scheme(folder, instructions, fields=11, steps=3):
    used = set(re.findall(r"\w+", instructions))
    loops = "; ".join(f"{loop} < {end}" for loop, end in LOOPS.items() if loop in used)
    arrays = {name: declared for name, declared in ARRAYS.items() if name in used}
    sizes = {"nvars": fields} | ({"nsteps": steps} if "t" in used else {})
    sequential = re.findall(r"for (\w)", instructions)
    return write_kernel(folder, loops, instructions, arrays, sizes, sequential)


def problem_for(folder, name, shape="triangle", order=3, **sizes):
    return make_problem(load_kernel(write_scheme(folder, SCHEMES[name], **sizes)), order, dim=shape)


def is_root(node):
    return getattr(node, "operation", "") == "sqrt"


def gpu_recipe(problem, seed, has=""):
    candidates = fused.fused(Subject(problem, SMALL_GPU, LARGE_CALL_BYTES))
    return parse_steps(Random(seed).choice([x.steps for x in candidates if has in str(x.steps)]))


@pytest.mark.parametrize(("seed", "name"), list(enumerate(SCHEMES)))
@pytest.mark.parametrize("shape", ["triangle", "quadrilateral"])
def test_a_scheme_verifies(tmp_path, queue, name, seed, shape):
    problem = problem_for(tmp_path, name, shape, fields=(11, 4)[shape == "quadrilateral"])
    executable = build(problem, gpu_recipe(problem, seed), queue)
    assert Workload(Case(problem, 9), queue).error_of(executable) < 1e-13


@pytest.mark.parametrize("name", SCHEMES)
def test_the_graph_does_not_grow_with_the_loops(tmp_path, name):
    steps = 3 if name.startswith(("loops", "steps")) else 30
    small, large = (
        len(in_order(graph_of(problem_for(tmp_path, name, **sizes))))
        for sizes in ({"fields": 12}, {"fields": 120, "steps": steps})
    )
    assert large <= small


def test_ader_has_one_pass_of_products(tmp_path):
    nodes = in_order(graph_of(problem_for(tmp_path, "ADER", "tetrahedron")))
    assert [type(x) for x in nodes if isinstance(x, Product | Recurrence)] == [
        *[Product] * 3,
        Recurrence,
    ]


def test_faces_can_take_their_values_from_the_nodes(tmp_path, queue):
    text = f"""
        <> w[c, iel, j] = sqrt(q[c, iel, j]) / sum(d, q[d, iel, j])
        <> flux[c, f, iel, k] = w[c, iel, own[f, k]] * q[0, iel, own[f, k]]
        new[c, iel, i] = {NESTED_LIFT} + sum(j, D[0, i, j] * w[c, iel, j])
    """
    problem = make_problem(load_kernel(write_scheme(tmp_path, text, 3)), 2, dim="triangle")
    executable = build(problem, gpu_recipe(problem, 0, "traces"), queue)
    assert Workload(Case(problem, 9), queue).error_of(executable) < 1e-14
    roots = [x for x in in_order(forms_of(make_program(problem)).traced) if is_root(x)]
    assert {x.length for x in roots} == {6}


def test_faces_take_no_values_from_a_loop_over_some_of_the_nodes(tmp_path, queue):
    output = "nelements ndofs: output"
    arrays = {"q": "nelements ndofs", "own": "ndofs: < ndofs", "a": output, "b": output}
    text = "a[iel, i] = q[iel, own[i]]\nb[iel, h] = 2 * q[iel, h]"
    path = write_kernel(tmp_path, "i < ndofs; h < ndofs - 1", text, arrays)
    q, own = np.random.default_rng(0).random((9, 10)), np.arange(10, dtype=np.int32)[::-1]
    steps = [["stage", [4, 32], {"rewrite": True, "traces": True}]]
    results = run(path, queue, {"q": q, "own": own, "b": 0 * q}, np.float64, steps=steps)
    np.testing.assert_array_equal(results["a"], q[:, own])


def test_branches_share_what_their_condition_has_computed(tmp_path):
    text = """
        <> root[f, iel, k] = sqrt(q[0, iel, own[f, k]])
        <> flux[c, f, iel, k] = c * root[f, iel, k] if root[f, iel, k] > 1.2 else -root[f, iel, k]
    """
    path = write_scheme(tmp_path, f"{text}new[c, iel, i] = {NESTED_LIFT}", 3)
    nodes = in_order(graph_of(make_problem(load_kernel(path), 2, dim="triangle")))
    assert sum(map(is_root, nodes)) == 1


@needs_oclgrind
def test_nothing_races(tmp_path):
    cases = [
        (0, "triangle", "cores"),
        (1, "triangle", "stack"),
        (2, "quadrilateral", "inline"),
        (5, "triangle", ""),
    ]
    with Workers(1, validation._oclgrind_environment()) as workers:
        for number, shape, has in cases:
            problem = problem_for(
                tmp_path, list(SCHEMES)[number], shape, fields=3 if has == "stack" else 9
            )
            job = (300, validation._build_under_oclgrind, problem, gpu_recipe(problem, 0, has))
            notes = workers.submit(lambda worker, job=job: worker.call(*job)).result()
            assert all("emulated" in note for note in notes)


@pytest.mark.parametrize("steps", [None, [["split_iname", ["iel", 8], {"outer_tag": "g.0"}]]])
def test_ader_converges_in_time(queue, steps):
    """At order 3, the integral of q over dt is off by a multiple of dt**5."""
    random, errors = np.random.default_rng(0), []
    star, q = random.uniform(-1, 1, (2, 9, 9, 1)), random.uniform(1, 2, (9, 1, 10))
    # Derivatives would leave nothing after three steps, so the matrices are others.
    diff = random.uniform(-1, 1, (2, 10, 10))
    op = facemass.operator(
        ROOT / "examples/ader.hjson", queue, order=3, dim=2, steps=steps, diff_mat=diff
    )
    rate = -sum(map(np.kron, star[..., 0], diff))
    augmented = np.block([[rate, q.reshape(-1, 1)], [np.zeros(len(rate) + 1)]])
    for dt in (1e-2, 5e-3):
        exact = expm(dt * augmented)[:-1, -1]
        errors.append(abs(op(star=star, q=q, dt=dt).ravel() - exact).max())
    assert 4.8 < np.log2(errors[0] / errors[1]) < 5.2


@pytest.mark.parametrize("name", ["matrices for each element and face", list(SCHEMES)[-1]])
def test_a_recipe_may_visit_a_matrixs_zeros_or_not(tmp_path, queue, name):
    """At order 1, a quadrilateral has as many faces as nodes."""
    text = SCHEMES[name].replace("sum((f, k), L[i, f, k] * flux[c, f, iel, k])", NESTED_LIFT)
    problem = make_problem(load_kernel(write_scheme(tmp_path, text, 3)), 1, dim="quadrilateral")
    for steps in (parse_steps(SIMPLE), gpu_recipe(problem, 0)):
        assert Workload(Case(problem, 9), queue).error_of(build(problem, steps, queue)) < 1e-14
