"""Factors of a whole element change sides where that saves multiplications, and only there."""

import numpy as np
import pytest
from helpers import assert_close, check_operator, write

import facemass
from facemass.graph.forms import forms_of
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.kernel.program import make_program

STREAM = [["stream", [16, 16, 64], {"rewrite": True}]]

SCALED_DIV = """
{
  domain: "{[iel, idof, j, r, x]: 0<=iel<nelements and 0<=idof,j<ndofs and 0<=r,x<ndim}"
  instructions:
    '''
    result[iel, idof] = weight[iel, idof] * sum(r, sum(x, 2 * metric[x, r, iel]
        * sum(j, mat[r, idof, j] * vec[x, iel, j] * weight[iel, j]))) ADDED
    '''
  arrays: {
    mat: {shape: ["ndim", "ndofs", "ndofs"], kind: "matrix", reference: "diff"}
    metric: {shape: ["ndim", "ndim", "nelements"]}
    weight: {shape: ["nelements", "ndofs"]}
    vec: {shape: ["ndim", "nelements", "ndofs"]}
    result: {shape: ["nelements", "ndofs"]}
  }
}
"""


@pytest.mark.parametrize(
    ("kernel", "factor", "components"),
    [
        ("div", "element", (3, 1)),
        ("weak_grad", "element", (1, 1)),
        ("grad", "element", (1, 1)),
        ("weak_div", "element", (1, 1)),
        ("div", "node", (3, 3)),
        ("weak_grad", "node", (3, 3)),
    ],
)
def test_the_matrix_is_applied_to_fewer_components(kernel, factor, components):
    forms = forms_of(make_program(make_problem(load_kernel(kernel), 3, factor=factor)))
    assert (forms.single.components, forms.moved.components) == components


@pytest.mark.parametrize("kernel", ["div", "weak_grad", "lift"])
@pytest.mark.parametrize(("layout", "dtype", "fields"), [("C", "f4", None), ("F", "f8", 2)])
def test_moving_changes_no_number(queue, kernel, layout, dtype, fields):
    op = facemass.operator(kernel, queue, order=3, dtype=dtype, layout=layout, steps=STREAM)
    check_operator(op, queue, kernel, 77, layout, factor="element", fields=fields)


def test_a_recipe_that_spreads_components_runs_where_one_is_left(queue):
    steps = [["stream", [16, 16, 192], {"spread": True}]]
    op = facemass.operator("weak_grad", queue, order=2, steps=steps)
    check_operator(op, queue, "weak_grad", 77, factor="element")


@pytest.mark.parametrize("added", ["", "+ weight[iel, idof]"])
def test_factors_per_node_stay_on_their_side(queue, tmp_path, added):
    path = write(tmp_path / "scaled_div.hjson", SCALED_DIV.replace("ADDED", added))
    assert forms_of(make_program(make_problem(load_kernel(path), 3))).moved.components == 1

    random = np.random.default_rng(0)
    metric, weight, vec = (random.random(shape) for shape in [(3, 3, 41), (41, 20), (3, 41, 20)])
    op = facemass.operator(path, queue, order=3, steps=STREAM)
    expected = 2 * np.einsum("ei,xre,rij,xej,ej->ei", weight, metric, op.matrix, vec, weight)
    assert_close(op(vec, metric=metric, weight=weight), expected + weight * bool(added))
