import numpy as np
import pytest
from helpers import (
    H100,
    assert_close,
    assert_no_race,
    check_operator,
    needs_oclgrind,
    random_call,
    variant_of_div,
)

import facemass
from facemass.errors import NotApplicable
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.generate import generate
from facemass.schedule.step import parse_steps


def walk(nodes, threads, **options):
    return [["walk", [nodes, threads], options]]


# At even orders some nodes lie on an axis, and their orbits share a turn.
@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(
    ("kernel", "order", "dtype", "steps", "call"),
    [
        ("grad", 4, "f4", walk(4, 64, fold=True, parts=2, align=True), {}),
        ("grad", 3, "f8", walk(8, 32, fold=True, parts=2), {"fields": 2}),
        ("grad", 4, "f8", walk(4, 32, fold=True, parts=3, rotate=True), {}),
        ("div", 3, "f4", walk(5, 32, parts=3, rotate=True, align=True), {"fields": 2}),
        ("diff", 1, "f4", walk(4, 32, fold=True, parts=3, rotate=True), {"factor": "none"}),
        ("diff", 2, "f8", walk(3, 32, align=True), {"factor": "none", "fields": 2}),
        ("div", 4, "f8", walk(8, 32, fold=True, parts=3, align=True), {}),
        ("div", 3, "f4", walk(12, 64, fold=True), {"factor": "element"}),
        ("weak_div", 4, "f4", walk(1, 64, fold=True), {}),
        ("weak_grad", 2, "f8", walk(6, 32, fold=True), {"factor": "element", "fields": 3}),
        ("lift", 2, "f8", walk(4, 32), {}),
        ("inverse_mass", 3, "f4", walk(99, 7), {}),
    ],
)
def test_walking_changes_no_number(queue, layout, kernel, order, dtype, steps, call):
    op = facemass.operator(kernel, queue, order=order, dtype=dtype, layout=layout, steps=steps)
    for elements in (1, 1001):
        check_operator(op, queue, kernel, elements, layout, **call)


@pytest.mark.parametrize("kernel", ["grad", "weak_div"])
def test_triangles_are_walked_by_pairs(queue, kernel):
    steps = walk(4, 32, fold=True)
    op = facemass.operator(kernel, queue, order=4, element="triangle", layout="F", steps=steps)
    check_operator(op, queue, kernel, 101, "F")


@pytest.mark.parametrize("shape", [(9, 5), (5, 9)])
def test_a_matrix_may_have_empty_rows_and_columns(queue, shape):
    matrix = np.random.default_rng(0).standard_normal(shape)
    matrix[:2] = matrix[:, 2:4] = 0
    op = facemass.operator("elwise_linear", queue, matrix=matrix, steps=walk(2, 32))
    check_operator(op, queue, "elwise_linear", 101, factor="none")


def test_a_walk_reads_factors_in_any_order(queue, tmp_path):
    old, new = "imatrix, iel, idof]", "imatrix, iel, ndofs - 1 - idof] * vec[1, iel, 0]"
    path = variant_of_div(tmp_path, old, new)
    op = facemass.operator(path, queue, order=3, steps=walk(4, 32, fold=True))
    arrays, divergence = random_call("div", op.matrix, 101)
    got = op(**arrays | {"metric": arrays["metric"][..., ::-1]})
    assert_close(got, arrays["vec"][1, :, :1] * divergence)


@pytest.mark.parametrize(
    ("kernel", "steps", "message"),
    [
        ("lift", walk(4, 32, fold=True), "fold needs square matrices"),
        ("weak_div", walk(4, 32, parts=2), "along the rows"),
        ("grad", walk(12, 32, parts=3), "2 turns, too few for 3 parts"),
        ("mass", walk(4, 32, parts=3, rotate=True), "like the derivatives"),
        ("grad", walk(4, 30, align=True), "align needs"),
    ],
)
def test_what_a_walk_needs_is_named(kernel, steps, message):
    with pytest.raises(NotApplicable, match=message):
        generate(make_problem(load_kernel(kernel), 3, "FP64", "F"), parse_steps(steps), H100)


@needs_oclgrind
def test_walking_has_no_race(tmp_path):
    assert_no_race(tmp_path, "div", walk(4, 32, fold=True, align=True))
