"""facemass's own steps, at sizes that verification does not use."""

import numpy as np
import pytest
from helpers import H100, check_operator

import facemass
from facemass.errors import NotApplicable
from facemass.kernel.cases import make_problem
from facemass.kernel.definition import load_kernel
from facemass.recipe.step import parse_steps
from facemass.runtime.generate import generate
from facemass.transform.fragments import cut_into_fragments
from facemass.transform.statements import quotient

LOOP = {"groups_per_unit": 1}
SPREAD = ["split_iname", ["iel", 64], {"outer_tag": "g.0", "inner_tag": "l.0"}]
RECIPES = {
    "stage": [["stage", [24, 40]]],
    "baked": [["bake_matrix"], SPREAD],
    "baked_staged": [["stage", [32, 192], LOOP | {"align": True}], ["bake_matrix"]],
    "registers": [["stage", [20, 64], {"align": False}], ["tile_registers", [3, 8], {"vector": 4}]],
    "tensor": [["stage", [16, 160], LOOP], ["use_tensor_cores", {"slots": 8, "resident": 16}]],
    "double": [
        ["stage", [32, 128], LOOP | {"double_buffer": True, "align": True}],
        ["use_tensor_cores", {"rows": 32}],
    ],
    "vectors": [
        ["stage_private", {"elements": 6}],
        ["tile_registers", [4, 16], {"vector": 16}],
        ["tag_inames", ["iblock:g.0"]],
    ],
}


def source(steps, kernel="face_mass", order=4, precision="FP64", device=H100):
    return generate(make_problem(load_kernel(kernel), order, precision), parse_steps(steps), device)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    ("kernel", "order", "dtype", "layout", "call"),
    [
        ("face_mass", 4, np.float64, "C", {}),
        ("lift", 2, np.float32, "F", {"factor": "element", "fields": 2}),
        ("div", 2, np.float64, "F", {}),
        ("weak_grad", 1, np.float32, "C", {"fields": 3}),
    ],
)
def test_each_step_serves_each_kind_of_kernel(queue, recipe, kernel, order, dtype, layout, call):
    op = facemass.operator(
        kernel, queue, order=order, dtype=dtype, layout=layout, steps=RECIPES[recipe]
    )
    for elements in (2, 96, 9001):
        check_operator(op, queue, kernel, elements, layout, **call)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kernel", ["face_mass", "lift", "weak_div"])
def test_the_tensor_core_instruction_keeps_the_precision(hopper, kernel, dtype):
    steps = [["stage", [16, 256], LOOP], ["use_tensor_cores", {"resident": 64}]]
    op = facemass.operator(kernel, hopper, order=7, dtype=dtype, steps=steps)
    check_operator(op, hopper, kernel, 5001)


def test_a_nan_stays_in_its_element(queue):
    vec = np.ones((4, 50, 15))
    vec[1, 17, 3] = np.nan
    result = facemass.operator("face_mass", queue, order=4, steps=RECIPES["tensor"])(vec)
    assert np.flatnonzero(np.isnan(result).any(axis=1)).tolist() == [17]


@pytest.mark.parametrize(("precision", "instruction"), [("FP64", "f64.f64"), ("FP32", "f32.tf32")])
def test_the_instruction_is_used_only_where_it_exists(precision, instruction):
    assert f"m16n8k8.row.col.{instruction}" in source(RECIPES["tensor"], precision=precision).source
    portable = source(RECIPES["tensor"], precision=precision, device=type(H100)("Other"))
    assert "mma" not in portable.source and "portable form" in portable.notes[0]


def test_baking_leaves_one_multiplication_for_each_nonzero():
    code = source(RECIPES["baked"])
    assert code.source.count("* _x;") == 4 * 15 * 15 and not code.constants


@pytest.mark.parametrize("height", [1, 2])
@pytest.mark.parametrize("kernel", ["face_mass", "lift"])
def test_fragments_hold_each_entry_once(kernel, height):
    matrix = make_problem(load_kernel(kernel), 6).matrix.reshape(84, 112)
    fragments, rebuilt = cut_into_fragments(matrix, height), np.zeros((85, 112))
    for (band, window, part, lane, n), value in np.ndenumerate(fragments.values):
        row = fragments.rows[band, 16 * part + lane // 4 + 8 * (n % 2)]
        rebuilt[row, fragments.starts[band, window] + lane % 4 + 4 * (n // 2)] += value
    assert (rebuilt[:84] == matrix).all() and not rebuilt[84].any()
    assert (fragments.counts.mean() < 10) == (kernel == "face_mass")


@pytest.mark.parametrize("divisor", [1, 3, 35, 64, 120, 1999])
def test_quotient_is_exact(divisor):
    from pymbolic import evaluate, var

    numbers = np.arange(20_000, dtype=np.int32)
    assert (
        evaluate(quotient(var("n"), divisor, len(numbers)), {"n": numbers}) == numbers // divisor
    ).all()


@pytest.mark.parametrize(
    ("steps", "kernel", "message"),
    [
        ([["use_tensor_cores"]], "face_mass", "needs `stage`"),
        (
            [["stage", [16, 32]], ["use_tensor_cores"]],
            "face_mass",
            "3 bands of rows need 96 threads",
        ),
        ([["stage", [16, 32]], ["bake_matrix"], ["bake_matrix"]], "face_mass", "already replaced"),
        (
            [SPREAD, ["stage", [16, 32]]],
            "face_mass",
            "before steps that split the loop over elements",
        ),
        ([["stage", [16, 32]]], "resample_by_mat", "gathered"),
    ],
)
def test_a_step_says_when_it_does_not_apply(steps, kernel, message):
    with pytest.raises(NotApplicable, match=message):
        source(steps, kernel)
