"""`stream` folded, turned, stashing, staggered, holding, wide, and by warpgroups."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    H100,
    TITAN_V,
    assert_close,
    candidates_of,
    check_fallback_without_symmetry,
    check_operator,
    needs_oclgrind,
    random_call,
    to_device,
    variant_of_div,
)

import facemass
from facemass.errors import NotApplicable
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.generate import generate
from facemass.schedule.step import parse_steps
from facemass.validation import run_checks, survey


def stream(nodes, elements, threads, **options):
    return [["stream", [nodes, elements, threads], options]]


# At even orders some nodes are their own partners, and the pairs do not fill their windows.
@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(
    ("kernel", "order", "options", "call"),
    [
        ("div", 4, {"parts": 2, "prefetch": 2}, {}),
        ("weak_grad", 5, {"spread": True, "compact": True, "prefetch": 1}, {}),
        ("weak_div", 4, {"load_ahead": False}, {"fields": 2}),
        ("div", 3, {"rewrite": True}, {"factor": "element"}),
        ("inverse_mass", 6, {}, {}),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_folding_changes_no_number(queue, dtype, layout, kernel, order, options, call):
    steps = stream(16, 16, 192, fold=True, **options)
    op = facemass.operator(kernel, queue, order=order, dtype=dtype, layout=layout, steps=steps)
    check_operator(op, queue, kernel, 1001, layout, **call)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("kernel", "order", "shape", "options"),
    [
        ("lift", 3, (24, 16, 64), {}),
        ("div", 4, (8, 32, 160), {"prefetch": 1}),
        ("weak_grad", 5, (8, 16, 128), {"fold": True, "parts": 2}),
    ],
)
def test_a_band_of_layout_c_can_be_any_multiple_of_8(queue, dtype, kernel, order, shape, options):
    op = facemass.operator(kernel, queue, order=order, dtype=dtype, steps=stream(*shape, **options))
    check_operator(op, queue, kernel, 1001)


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(
    ("kernel", "dtype", "shape", "options", "call"),
    [
        ("div", "f8", (8, 16, 96), {"fold": True, "prefetch": 2}, {}),
        ("grad", "f4", (16, 16, 128), {"warpgroups": True, "parts": 3}, {}),
        ("inverse_mass", "f8", (16, 32, 96), {"load_ahead": False}, {"fields": 2}),
    ],
)
def test_a_stash_changes_no_number(queue, layout, kernel, dtype, shape, options, call):
    steps = stream(*shape, stash=True, **options)
    op = facemass.operator(kernel, queue, order=4, dtype=dtype, layout=layout, steps=steps)
    check_operator(op, queue, kernel, 1001, layout, **call)


def test_a_fence_parts_warpgroup_instructions_of_different_shapes():
    steps = parse_steps(stream(24, 16, 128, hold=1, warpgroups=True))
    source = generate(make_problem(load_kernel("grad"), 3, "FP32"), steps, H100).source
    shapes = [set(re.findall(r"m64n\d+(k\d+)", run)) for run in source.split("wgmma.fence")]
    assert set(map(frozenset, shapes[1:])) == {frozenset(["k16"]), frozenset(["k8"])}
    assert not shapes[0]


STAGGERED = [
    stream(16, 8, 64, stagger=3, pace=500),
    [["stage", [8, 64], {"rewrite": True, "stagger": 3, "pace": 500}]],
]


@pytest.mark.parametrize("steps", STAGGERED)
def test_a_stagger_changes_no_number(queue, steps):
    check_operator(facemass.operator("lift", queue, order=3, steps=steps), queue, "lift", 1001)


@pytest.mark.parametrize("steps", STAGGERED)
def test_only_cards_that_have_the_instruction_wait(steps):
    problem, steps = make_problem(load_kernel("lift"), 3), parse_steps(steps)
    assert "nanosleep" in generate(problem, steps, H100).source
    assert "nanosleep" not in generate(problem, steps, replace(H100, capability=(6, 0))).source


@pytest.mark.parametrize("precision", ["FP32", "FP64"])
def test_folding_halves_the_matrix(precision):
    problem = make_problem(load_kernel("div"), 7, precision, "F")
    whole, folded = (
        generate(problem, parse_steps(stream(8, 16, 480, fold=fold, parts=parts)), H100)
        for fold, parts in ((False, 1), (True, 8))
    )
    assert whole.constants["fragments"].nbytes == problem.dtype.itemsize * 3 * 120 * 120
    assert folded.constants["fragments"].nbytes == problem.dtype.itemsize * 3 * 64 * 120


def test_a_matrix_without_the_symmetry_takes_the_next_recipe_silently(queue, tmp_path):
    folding, plain = stream(16, 8, 32, fold=True), stream(16, 8, 64, prefetch=1)
    check_fallback_without_symmetry(queue, tmp_path, folding, plain)


@needs_oclgrind
def test_a_node_that_is_its_own_partner_is_stored_once(tmp_path):
    steps = stream(16, 16, 64, fold=True, prefetch=1)
    (tmp_path / "grad.hjson").write_text(json.dumps({TITAN_V: {"FP64": {"4": steps}}}))
    (verdict,) = run_checks(survey([tmp_path]).checks, None, seconds=300, races=True)
    assert verdict.ok, verdict.message


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(
    ("kernel", "order", "shape", "options", "call"),
    [
        ("div", 4, (16, 16, 128), {"parts": 3, "prefetch": 2}, {}),
        ("weak_grad", 5, (56, 16, 384), {"spread": True}, {}),
        ("lift", 3, (24, 32, 256), {}, {"factor": "element", "fields": 2}),
    ],
)
def test_warpgroups_change_no_number(queue, layout, kernel, order, shape, options, call):
    steps = stream(*shape, warpgroups=True, **options)
    op = facemass.operator(kernel, queue, order=order, dtype="f4", layout=layout, steps=steps)
    check_operator(op, queue, kernel, 1001, layout, **call)


@pytest.mark.parametrize(
    ("kernel", "precision", "steps", "message"),
    [
        ("div", "FP32", stream(8, 16, 384, fold=True, warpgroups=True), "nor fold"),
        ("lift", "FP64", stream(16, 8, 64, fold=True), "symmetry of a simplex"),
        ("diff", "FP64", stream(48, 8, 64, stash=True), "a factor at each node"),
        ("div", "FP64", stream(40, 16, 128, warpgroups=True), "needs FP32"),
        ("div", "FP32", stream(40, 16, 64, warpgroups=True), "multiple of 128"),
        ("div", "FP32", stream(88, 16, 128, warpgroups=True), "256 rows at most"),
        ("div", "FP64", stream(48, 8, 64, window=12), "window must be a multiple of 8"),
        ("div", "FP64", stream(40, 16, 64, hold=1, stash=True), "leave out stash"),
        ("div", "FP64", stream(24, 16, 64, hold=1, fold=True), "a single matrix"),
        ("div", "FP64", stream(24, 16, 64, hold=2), "for one band"),
    ],
)
def test_what_a_form_needs_is_named(kernel, precision, steps, message):
    with pytest.raises(NotApplicable, match=message):
        generate(make_problem(load_kernel(kernel), 4, precision), parse_steps(steps), H100)


# Orders 3, 5 and 6 have nodes in fours. The faces of orders 3 and 6 have them in twos and fours.
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("kernel", "order", "shape", "options", "call"),
    [
        ("div", 3, (32, 8, 64), {"stash": True}, {}),
        ("lift", 3, (24, 16, 64), {"window": 16, "prefetch": 1}, {"fields": 2}),
        ("weak_div", 6, (48, 16, 64), {"window": 24, "parts": 2}, {"factor": "element"}),
        ("grad", 5, (24, 16, 64), {"hold": 3}, {}),
        ("mass", 4, (16, 16, 96), {}, {}),
    ],
)
def test_wide_accesses_change_no_number(queue, dtype, kernel, order, shape, options, call):
    steps = stream(*shape, wide=True, **options)
    op = facemass.operator(kernel, queue, order=order, dtype=dtype, steps=steps)
    arrays, expected = random_call(kernel, op.matrix, 1001, **call)
    assert_close(op(**arrays), expected)


@pytest.mark.parametrize("shifted", ["vec", "metric", "out"])
def test_an_array_may_start_inside_a_vector(queue, shifted):
    op = facemass.operator("div", queue, order=3, dtype="f4", steps=stream(32, 8, 64, wide=True))
    arrays, expected = random_call("div", op.matrix, 101)
    for offset in (0, 1, 2, 4):
        given = {}
        for name, values in (arrays | {"out": np.zeros(expected.shape, "f4")}).items():
            before = offset * (name == shifted)
            padded = to_device(queue, np.pad(values.ravel(), (before, 0)))
            given[name] = padded[before:].reshape(values.shape)
        assert_close(op(**given).get(), expected)


@pytest.mark.parametrize(
    ("order", "precision", "layout", "alignment"),
    [(5, "FP32", "C", 16), (2, "FP32", "C", 8), (4, "FP64", "C", 1), (5, "FP64", "F", 1)],
)
def test_accesses_are_as_wide_as_the_nodes_allow(order, precision, layout, alignment):
    problem = make_problem(load_kernel("mass"), order, precision, layout)
    code = generate(problem, parse_steps(stream(64, 16, 64, wide=True)), H100)
    assert code.alignment == alignment


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(
    ("kernel", "dtype", "shape", "options", "call"),
    [
        ("div", "f4", (40, 16, 128), {"hold": 1, "warpgroups": True, "prefetch": 1}, {}),
        ("div", "f8", (16, 16, 96), {"hold": 1}, {"fields": 2}),
        ("grad", "f8", (8, 32, 64), {"hold": 3, "parts": 2}, {"factor": "element"}),
        ("diff", "f4", (16, 16, 64), {"hold": 2, "compact": True}, {"factor": "none"}),
        ("inverse_mass", "f8", (8, 16, 64), {"hold": 3, "fold": True}, {}),
        ("weak_grad", "f4", (24, 16, 64), {"hold": 2}, {}),
        ("weak_grad", "f8", (40, 16, 96), {"hold": 1, "spread": True}, {}),
        ("lift", "f8", (40, 16, 64), {"hold": 1}, {"factor": "element"}),
    ],
)
def test_holding_changes_no_number(queue, layout, kernel, dtype, shape, options, call):
    steps = stream(*shape, **options)
    op = facemass.operator(kernel, queue, order=4, dtype=dtype, layout=layout, steps=steps)
    check_operator(op, queue, kernel, 1001, layout, **call)


def test_a_factor_outside_a_held_sum_scales_each_term(queue, tmp_path):
    path = variant_of_div(tmp_path, "= sum(x,", "= vec[1, iel, idof] * sum(x,")
    op = facemass.operator(path, queue, order=3, steps=stream(24, 16, 64, hold=1, wide=True))
    arrays, divergence = random_call("div", op.matrix, 101)
    assert_close(op(**arrays), arrays["vec"][1] * divergence)


@pytest.mark.parametrize("start", ["= vec[1, iel, idof] + sum(x,", "= 1 / sum(x,"])
def test_only_a_plain_sum_is_held(tmp_path, start):
    problem = make_problem(load_kernel(variant_of_div(tmp_path, "= sum(x,", start)), 5, "FP32")
    with pytest.raises(NotApplicable, match="plain sum"):
        generate(problem, parse_steps(stream(56, 16, 64, hold=1)), H100)
    streams = candidates_of("streaming", problem, H100)
    assert not any(candidate.parameters["hold"] for candidate in streams)


def test_a_factor_that_is_read_backwards_is_not_read_as_a_vector(queue, tmp_path):
    path = variant_of_div(tmp_path, "imatrix, iel, idof]", "imatrix, iel, ndofs - 1 - idof]")
    op = facemass.operator(path, queue, order=3, steps=stream(32, 8, 64, wide=True))
    arrays, expected = random_call("div", op.matrix, 101)
    assert_close(op(**arrays | {"metric": arrays["metric"][..., ::-1]}), expected)


@needs_oclgrind
def test_wide_accesses_are_aligned_and_inside_the_arrays(tmp_path):
    steps = stream(24, 16, 64, hold=1, wide=True, prefetch=1)
    (tmp_path / "div.hjson").write_text(json.dumps({TITAN_V: {"FP32": {"3": steps}}}))
    (verdict,) = run_checks(survey([tmp_path]).checks, None, seconds=300, races=True)
    assert verdict.ok, verdict.message


@pytest.mark.parametrize(("layout", "inner"), [("C", "piece"), ("F", "e")])
def test_a_lane_stores_in_the_order_of_memory(layout, inner):
    problem = make_problem(load_kernel("mass"), 5, "FP64", layout)
    source = generate(problem, parse_steps(stream(56, 16, 64)), H100).source
    assert re.findall(r"for \(int ([a-z]+)", source[: source.rindex("result[")])[-1] == inner
