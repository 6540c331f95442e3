"""`stream` folded, turned, stashing, staggered, and with four warps that multiply together."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import H100, TITAN_V, check_operator, needs_oclgrind

import facemass
from facemass.errors import NotApplicable
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.generate import generate
from facemass.transform.step import parse_steps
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
    alternatives = [{"steps": folding}, {"steps": plain}]
    (tmp_path / "mass.hjson").write_text(json.dumps({TITAN_V: {"FP64": {"20x20": alternatives}}}))
    matrix = facemass.element("tetrahedron", 3).matrix("mass")
    for change, expected in ((0, folding), (1e-12, plain)):
        given = matrix + change * matrix.max() * np.tri(20)
        op = facemass.operator("mass", queue, matrix=given, recipes=tmp_path, recipe_set=TITAN_V)
        assert op.explain(np.ones((5, 20))).steps == expected
        check_operator(op, queue, "mass", 5, factor="none")


@needs_oclgrind
def test_a_node_that_is_its_own_partner_is_stored_once(tmp_path):
    steps = stream(16, 16, 64, fold=True, prefetch=1)
    (tmp_path / "grad.hjson").write_text(json.dumps({TITAN_V: {"FP64": {"4": steps}}}))
    (verdict,) = run_checks(survey([tmp_path]).checks, 0, seconds=300, races=True)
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
    ],
)
def test_what_a_form_needs_is_named(kernel, precision, steps, message):
    with pytest.raises(NotApplicable, match=message):
        generate(make_problem(load_kernel(kernel), 4, precision), parse_steps(steps), H100)
