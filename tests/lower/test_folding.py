"""`fold_matrix`, `relay`, and `bake_matrix` with `fold`."""

import re
from dataclasses import replace

import modepy
import numpy as np
import pytest
from helpers import (
    H100,
    assert_close,
    assert_no_race,
    check_fallback_without_symmetry,
    check_operator,
    needs_oclgrind,
    random_call,
    to_device,
    variant_of_div,
)

import facemass
from facemass.benchmark.workload import Workload
from facemass.errors import NotApplicable
from facemass.kernel.cases import Case, make_problem
from facemass.kernel.files import load_kernel
from facemass.recipe.choice import Preferences
from facemass.runtime.generate import generate
from facemass.runtime.select import Selector
from facemass.schedule.step import parse_steps


def folded(elements, threads, slots=16, compact=False, **options):
    stage = ["stage", [elements, threads], {"groups_per_unit": 1} | options]
    return [stage, ["fold_matrix", {"slots": slots, "compact": compact}]]


def relay(elements, teams, **options):
    return [["relay", [elements, teams], options]]


def baked(elements, threads, repeated=False, **options):
    stage = ["stage", [elements, threads], options]
    return [stage, ["bake_matrix", {"fold": True, "repeated": repeated}]]


IN_REGISTERS = [["bake_matrix", {"fold": True}], ["split_iname", ["iel", 32], {"outer_tag": "g.0"}]]


# At even orders some nodes lie on an axis, and the orbits do not fill their fragments.
@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(
    ("kernel", "order", "dtype", "steps", "call"),
    [
        ("lift", 5, "f8", folded(32, 128, double_buffer=True, prefetch=True), {}),
        ("face_mass", 4, "f4", folded(64, 96, 32, align=True), {"fields": 2}),
        ("diff", 6, "f8", folded(16, 192), {"factor": "none"}),
        ("weak_div", 4, "f4", folded(16, 64, compact=True), {"factor": "element"}),
        ("weak_grad", 3, "f8", folded(16, 64, groups_per_unit=None), {}),
        ("div", 4, "f8", relay(16, 3, tickets=True), {}),
        ("div", 5, "f4", relay(32, 2, slots=32, compact=True, wide=True), {"fields": 2}),
        ("div", 4, "f8", relay(32, 1, rewrite=True), {"factor": "element"}),
        ("grad", 3, "f4", relay(16, 2, wide=True, tickets=True), {}),
        ("diff", 6, "f8", relay(16, 2, wide=True), {"factor": "none"}),
        ("weak_grad", 4, "f4", relay(16, 2, tickets=True), {"factor": "element"}),
        ("inverse_mass", 7, "f8", relay(16, 2, groups_per_unit=2), {}),
        ("diff", 4, "f8", relay(32, 2, align=True, tickets=True), {"factor": "none"}),
        ("weak_grad", 3, "f4", relay(16, 2, align=True), {"factor": "element", "fields": 2}),
        ("diff", 5, "f4", relay(32, 2, wide=True, queue=True, align=True), {"factor": "none"}),
        ("lift", 5, "f4", relay(16, 2, wide=True, tickets=True), {"fields": 2}),
        ("face_mass", 6, "f8", relay(32, 1, wide=True, align=True), {"factor": "element"}),
        ("diff", 4, "f4", baked(32, 96, groups_per_unit=1, align=True), {"factor": "none"}),
        ("lift", 4, "f8", baked(32, 64), {}),
        ("weak_div", 3, "f8", baked(32, 32), {"fields": 2}),
        ("div", 2, "f4", baked(32, 192), {}),
        ("face_mass", 4, "f8", baked(32, 128, repeated=True), {}),
        ("face_mass", 7, "f4", baked(32, 128, repeated=True), {"factor": "none"}),
        ("grad", 4, "f4", IN_REGISTERS, {}),
    ],
)
def test_folding_changes_no_number(queue, layout, kernel, order, dtype, steps, call):
    op = facemass.operator(kernel, queue, order=order, dtype=dtype, layout=layout, steps=steps)
    check_operator(op, queue, kernel, 1001, layout, **call)


@pytest.mark.parametrize("steps", [folded(24, 64), folded(16, 64, rewrite=True)])
def test_a_ragged_tile_and_a_rewritten_product_fold_too(queue, steps):
    check_operator(facemass.operator("lift", queue, order=2, steps=steps), queue, "lift", 101)


@pytest.mark.parametrize("element", ["line", "triangle"])
@pytest.mark.parametrize("kernel", ["grad", "weak_div", "mass"])
def test_other_simplices_fold_by_their_reflection(queue, element, kernel):
    op = facemass.operator(kernel, queue, order=4, element=element, steps=baked(32, 64))
    check_operator(op, queue, kernel, 101)


@pytest.mark.parametrize(
    ("kernel", "order", "repeated", "literals"),
    [("mass", 5, False, 56 * 56 // 4), ("face_mass", 7, True, 20 * 20 + 16 * 16 + 4 * 36)],
)
def test_folding_spares_literals(kernel, order, repeated, literals):
    problem = make_problem(load_kernel(kernel), order, "FP32")
    code = generate(problem, parse_steps(baked(32, 32, repeated)), H100)
    assert code.source.count("f * _x") == literals


# Runs of 35 or 10 nodes start and end inside vectors, and runs of 56 are padded.
@pytest.mark.parametrize(
    ("kernel", "order", "dtype"),
    [
        ("div", 4, "f8"),
        ("grad", 4, "f4"),
        ("weak_grad", 2, "f4"),
        ("diff", 5, "f8"),
        ("lift", 4, "f4"),
    ],
)
def test_a_relay_can_be_launched_again_and_at_any_offset(queue, kernel, order, dtype):
    steps = relay(16, 4, wide=True, tickets=True, queue=True)
    op = facemass.operator(kernel, queue, order=order, dtype=dtype, steps=steps)
    for elements in (1, 20_003 if queue.device.compute_units > 64 else 1003):
        arrays, expected = random_call(kernel, op.matrix, elements)
        for offset in (0, 0, 1, 2):
            out = to_device(queue, np.zeros(offset + expected.size, dtype))[offset:].reshape(
                expected.shape
            )
            given = {name: to_device(queue, values) for name, values in arrays.items()}
            assert_close(op(**given, out=out).get(), expected)


def test_a_relay_reads_factors_in_any_order(queue, tmp_path):
    old, new = "imatrix, iel, idof]", "imatrix, iel, ndofs - 1 - idof] * vec[1, iel, 0]"
    path = variant_of_div(tmp_path, old, new)
    op = facemass.operator(path, queue, order=3, steps=relay(16, 2, wide=True))
    arrays, divergence = random_call("div", op.matrix, 101)
    got = op(**arrays | {"metric": arrays["metric"][..., ::-1]})
    assert_close(got, arrays["vec"][1, :, :1] * divergence)


@pytest.mark.parametrize("steps", [folded(16, 128), relay(16, 1)])
def test_a_quarter_of_the_matrix_is_kept(steps):
    code = generate(make_problem(load_kernel("diff"), 7, "FP64"), parse_steps(steps), H100)
    assert code.constants["fragments"].nbytes == 8 * 3 * 4 * 32 * 32


def test_queued_results_take_the_room_of_one():
    problem = make_problem(load_kernel("diff"), 6, "FP64")
    all_three, one = (
        generate(problem, parse_steps(relay(16, 1, queue=queue)), H100).local_bytes
        for queue in (False, True)
    )
    assert all_three - one == 2 * 16 * 84 * 8


@pytest.mark.parametrize(("kernel", "layout"), [("lift", "C"), ("weak_div", "F"), ("grad", "C")])
def test_a_relay_copies_factors_of_elements_if_it_has_room(queue, kernel, layout):
    problem = make_problem(load_kernel(kernel), 4, "FP64", layout=layout, factor="element")
    steps, device = parse_steps(relay(32, 2, wide=True)), queue.device
    sizes, workload = [], Workload(Case(problem, 1001), queue)
    for _ in range(2):
        _, executable = Selector(queue, Preferences(steps=steps), device).select(problem, 1001)
        assert workload.error_of(executable) < 1e-13
        sizes += [executable.code.local_bytes]
        device = replace(device, local_memory=sizes[0] - 1)
    assert sizes[1] < sizes[0]


def test_a_team_with_more_runs_than_work_items_does_without_the_copy_engine():
    steps = parse_steps(relay(256, 1, slots=256, wide=True))
    assert "cp.async.bulk" not in generate(make_problem(load_kernel("mass"), 2), steps, H100).source


@pytest.mark.parametrize("orders", [(4, 2), (5, 4)])
def test_a_relay_takes_a_matrix_between_two_orders(queue, orders):
    basis = modepy.orthonormal_basis_for_space(modepy.PN(3, orders[1]), modepy.Simplex(3))
    new, old = (facemass.element("tetrahedron", order).nodes for order in orders)
    matrix = modepy.resampling_matrix(basis.functions, new, old)
    op = facemass.operator("elwise_linear", queue, matrix=matrix, steps=relay(16, 2, wide=True))
    check_operator(op, queue, "elwise_linear", 101, factor="none")


def source_of_relay(capability, teams):
    problem, steps = make_problem(load_kernel("mass"), 5), parse_steps(relay(16, teams, wide=True))
    return generate(problem, steps, replace(H100, capability=capability)).source


@pytest.mark.parametrize(
    ("capability", "spaces"),
    [((8, 0), []), ((9, 0), ["cluster"]), ((10, 0), ["cta"]), ((12, 0), ["cta"])],
)
def test_each_card_gets_the_bulk_copy_that_it_has(capability, spaces):
    assert re.findall(r"cp\.async\.bulk\.shared::(\w+)", source_of_relay(capability, 2)) == spaces


@pytest.mark.parametrize(("capability", "teams"), [((9, 0), 1), ((12, 0), 1), ((12, 0), 3)])
def test_a_relay_reserves_one_barrier_for_each_team(capability, teams):
    names = re.findall(r"bar\.sync (\S+),", source_of_relay(capability, teams))
    assert set(names) == {str(team + 1) for team in range(teams)}


@pytest.mark.parametrize("folding", [folded(16, 32), relay(16, 1), baked(32, 32)])
def test_a_matrix_without_the_symmetry_takes_the_next_recipe_silently(queue, tmp_path, folding):
    plain = [["stage", [8, 32]]]
    check_fallback_without_symmetry(queue, tmp_path, folding, plain)


@pytest.mark.parametrize(
    ("kernel", "steps", "message"),
    [
        ("div", relay(24, 2), "slots must divide elements"),
        ("div", relay(24, 2, slots=8), "multiple of 16"),
        ("lift", folded(16, 48), "threads must be a multiple of 32"),
        ("lift", [["fold_matrix"]], "needs `stage`"),
    ],
)
def test_what_folding_needs_is_named(kernel, steps, message):
    with pytest.raises(NotApplicable, match=message):
        generate(make_problem(load_kernel(kernel), 4), parse_steps(steps), H100)


@needs_oclgrind
@pytest.mark.parametrize("steps", [folded(16, 64), relay(16, 2, wide=True), baked(32, 64)])
def test_folding_has_no_race(tmp_path, steps):
    assert_no_race(tmp_path, "div", steps)


@needs_oclgrind
def test_a_relay_copies_factors_of_elements_without_a_race(tmp_path):
    assert_no_race(tmp_path, "lift", [{"factor": "element", "steps": relay(16, 2, wide=True)}])
