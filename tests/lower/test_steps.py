"""facemass's own steps, at sizes that verification does not use."""

import json

import numpy as np
import pytest
from helpers import H100, TITAN_V, check_operator, needs_oclgrind

import facemass
from facemass.codegen.statements import quotient
from facemass.errors import NotApplicable
from facemass.graph.nodes import Constant
from facemass.graph.repeats import find_repeats
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.lower.multiply.fragments import columns_of
from facemass.runtime.generate import generate
from facemass.schedule.step import parse_steps
from facemass.schedule.windows import windows_of
from facemass.validation import run_checks, survey

LOOP = {"groups_per_unit": 1}
SPREAD = ["split_iname", ["iel", 64], {"outer_tag": "g.0", "inner_tag": "l.0"}]
REPEATED = [["stage", [32, 64], LOOP], ["bake_matrix", {"repeated": True}]]
RECIPES = {
    "stage": [["stage", [24, 40]]],
    "baked": [["bake_matrix"], SPREAD],
    "baked_staged": [["stage", [32, 192], LOOP | {"align": True}], ["bake_matrix"]],
    "registers": [["stage", [20, 64], {"align": False}], ["tile_registers", [3, 8], {"vector": 4}]],
    "tensor": [
        ["stage", [16, 160], LOOP | {"prefetch": True}],
        ["use_tensor_cores", {"slots": 8, "resident": 16}],
    ],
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


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(
    ("kernel", "order", "dtype", "shape", "options", "call"),
    [
        ("div", 4, np.float32, [16, 16, 128], {"parts": 2, "compact": True, "prefetch": 2}, {}),
        ("weak_grad", 3, np.float32, [32, 16, 192], {"spread": True}, {"fields": 2}),
        ("lift", 3, np.float64, [16, 32, 64], {"prefetch": 9}, {"factor": "element"}),
        ("diff", 2, np.float64, [16, 16, 96], {"load_ahead": False}, {"factor": "none"}),
    ],
)
def test_stream(queue, layout, kernel, order, dtype, shape, options, call):
    steps = [["stream", shape, options]]
    op = facemass.operator(kernel, queue, order=order, dtype=dtype, layout=layout, steps=steps)
    for elements in (2, 96, 9001):
        check_operator(op, queue, kernel, elements, layout, **call)


@pytest.mark.parametrize("layout", ["C", "F"])
def test_faces_share_the_code_of_their_block(queue, layout):
    op = facemass.operator(
        "face_mass", queue, order=4, dtype=np.float32, layout=layout, steps=REPEATED
    )
    for elements in (2, 96, 9001):
        check_operator(op, queue, "face_mass", elements, layout)
    assert source(REPEATED, precision="FP32").source.count("f * _x") == 15 * 15 + 4 * 15


def test_a_block_that_only_nearly_repeats_is_refused():
    matrix = make_problem(load_kernel("face_mass"), 3, "FP32").matrix.copy()
    block, scatter = find_repeats(matrix)
    assert np.allclose(scatter @ block, matrix, 0, 1e-8)
    matrix[:, 3] *= np.float32(1 + 1e-6)
    with pytest.raises(NotApplicable, match="does not repeat"):
        find_repeats(matrix)


@needs_oclgrind
@pytest.mark.parametrize(
    ("kernel", "steps"),
    [
        ("face_mass", REPEATED),
        ("grad", [["stream", [16, 16, 64], {"prefetch": 1}]]),
        ("inverse_mass", RECIPES["baked_staged"]),
    ],
)
def test_no_step_races_or_leaves_its_arrays(tmp_path, kernel, steps):
    (tmp_path / f"{kernel}.hjson").write_text(json.dumps({TITAN_V: {"FP32": {"2": steps}}}))
    (verdict,) = run_checks(survey([tmp_path]).checks, None, seconds=300, races=True)
    assert verdict.ok, verdict.message


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("kernel", "steps"),
    [
        ("face_mass", [["stage", [16, 256], LOOP], ["use_tensor_cores"]]),
        ("weak_div", [["stage", [16, 256], LOOP], ["use_tensor_cores", {"resident": 64}]]),
        ("weak_grad", [["stream", [64, 8, 256], {"parts": 2, "compact": True}]]),
    ],
)
def test_the_tensor_core_instruction_keeps_the_precision(hopper, kernel, steps, dtype):
    op = facemass.operator(kernel, hopper, order=7, dtype=dtype, steps=steps)
    check_operator(op, hopper, kernel, 5001)


def test_a_stored_recipe_may_have_a_retired_keyword(queue, tmp_path):
    stage, (name, keywords) = RECIPES["double"]
    stored = [stage, [name, keywords | {"split_once": True}]]
    (tmp_path / "mass.hjson").write_text(json.dumps({TITAN_V: {"FP32": {"2": stored}}}))
    op = facemass.operator("mass", queue, order=2, dtype="f4", recipes=tmp_path, recipe_set=TITAN_V)
    assert parse_steps(op.explain(np.ones((5, 10), "f4")).steps) == parse_steps(RECIPES["double"])
    check_operator(op, queue, "mass", 77)


def test_a_nan_stays_in_its_element(queue):
    vec = np.ones((4, 50, 15))
    vec[1, 17, 3] = np.nan
    result = facemass.operator("face_mass", queue, order=4, steps=RECIPES["tensor"])(vec)
    assert np.flatnonzero(np.isnan(result).any(axis=1)).tolist() == [17]


@pytest.mark.parametrize(("precision", "instruction"), [("FP64", "f64.f64"), ("FP32", "f32.tf32")])
@pytest.mark.parametrize("steps", [RECIPES["tensor"], [["stream", [48, 8, 64]]]])
def test_the_instruction_is_used_only_where_it_exists(steps, precision, instruction):
    assert f"m16n8k8.row.col.{instruction}" in source(steps, precision=precision).source
    portable = source(steps, precision=precision, device=type(H100)("Other"))
    assert "mma.sync" not in portable.source and "emulated" in portable.notes[0]


def test_baking_leaves_one_multiplication_for_each_nonzero():
    code = source(RECIPES["baked"])
    assert code.source.count(" * _x") == 4 * 15 * 15 and not code.constants


@pytest.mark.parametrize("band", [16, 32])
@pytest.mark.parametrize("kernel", ["face_mass", "lift"])
def test_windows_hold_each_entry_once_and_skip_zeros(kernel, band):
    matrix = make_problem(load_kernel(kernel), 6).matrix.reshape(84, 112)
    windows, taken = windows_of(112, 8, Constant.of(matrix), band), np.zeros((85, 113))
    bands = [range(84)] if windows.rows is None else windows.rows
    columns = columns_of(windows.starts, 8, 112)
    for rows, own, count in zip(bands, columns, windows.counts, strict=True):
        np.add.at(taken, np.ix_(rows, own[:count].ravel()), 1)
    assert (taken[:84, :112] * matrix == matrix).all()
    assert (windows.counts.mean() < 10) == (kernel == "face_mass")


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
        ([["stage", [16, 32]], ["bake_matrix"], ["bake_matrix"]], "face_mass", "no region is left"),
        ([["stream", [16, 8, 96]]], "resample_by_mat", "gathered"),
        ([["stream", [16, 8, 64]]], "div", "threads must be a multiple of 96"),
        ([["stream", [24, 8, 64]]], "div", "multiple of 8 and elements of 16"),
        ([["stream", [16, 8, 64], {"parts": 4}]], "div", "4 parts are too many for 35 nodes"),
        ([["stream", [48, 8, 96], {"spread": True}]], "div", "one component for each"),
        ([["bake_matrix", {"repeated": True}]], "face_mass", "needs `stage`"),
        (REPEATED, "lift", "no block that is repeated"),
    ],
)
def test_a_step_says_when_it_does_not_apply(steps, kernel, message):
    with pytest.raises(NotApplicable, match=message):
        source(steps, kernel)
