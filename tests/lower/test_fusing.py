"""A staged graph gives the same numbers whatever its schedule."""

from dataclasses import replace

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from helpers import H100, ROOT, assert_close, check_operator, random_call

import facemass
from facemass.errors import NotApplicable, RecipeError
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.build import build
from facemass.runtime.generate import generate
from facemass.schedule.step import parse_steps

WAVE = load_kernel(ROOT / "examples/wave_stage.hjson")
SCRATCH = {"scratch": True, "groups_per_unit": 1}


def graph(elements, threads, **options):
    return ["stage", [elements, threads], {"rewrite": True, **options}]


# 70 jobs for 32 work-items leave the last of 3 passes short; 350 leave the last burst short too.
@pytest.mark.parametrize("elements", [7, 35])
@pytest.mark.parametrize("early", [0, 8, 16, 96])
def test_loads_in_bursts_of_any_length(queue, elements, early):
    steps = [graph(elements, 32, early=early), ["bake_matrix"]]
    check_operator(facemass.operator("mass", queue, order=2, steps=steps), queue, "mass", 83)


@pytest.mark.parametrize(
    "multiplier",
    [["bake_matrix"], ["tile_registers", [2, 4]], ["use_tensor_cores", {"rows": 16, "slots": 8}]],
    ids=lambda step: step[0],
)
def test_tiles_in_scratch_take_no_local_memory(queue, multiplier):
    problem = make_problem(WAVE, 2)
    in_scratch = build(problem, parse_steps([graph(8, 32, **SCRATCH), multiplier]), queue).code
    in_local = generate(problem, parse_steps([graph(8, 32), multiplier]), H100)
    assert in_scratch.local_bytes + sum(in_scratch.scratch.values()) == in_local.local_bytes
    assert in_scratch.local_bytes < in_local.local_bytes / 2


def test_launches_on_an_out_of_order_queue_do_not_share_scratch(cl_queue):
    out_of_order = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    queue = cl.CommandQueue(cl_queue.context, properties=out_of_order)
    op = facemass.operator("grad", queue, order=3, steps=[graph(4, 1, **SCRATCH)])
    arrays, expected = random_call("grad", op.matrix, 2001)
    metric = cla.to_device(queue, arrays["metric"])
    inputs = [cla.to_device(queue, n * arrays["vec"]) for n in range(1, 9)]
    for n, result in enumerate([op(vec, metric=metric) for vec in inputs], 1):
        assert_close(result.get(), n * expected)


@pytest.mark.parametrize("layout", "CF")
def test_fetching_ahead_changes_no_number(queue, layout):
    steps = [graph(8, 32, share=True, ahead=3), ["use_tensor_cores", {"slots": 8, "batch": 2}]]
    op = facemass.operator("grad", queue, order=2, layout=layout, steps=steps)
    check_operator(op, queue, "grad", 45, layout, factor="element")


# 35 columns are 9 windows of doubles, and 5 of floats.
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("early", [1, 32, 128])
def test_fragments_are_loaded_any_time_before_their_use(queue, dtype, early):
    steps = [graph(24, 96), ["use_tensor_cores", {"rows": 16, "slots": 24, "early": early}]]
    op = facemass.operator("weak_div", queue, order=4, dtype=dtype, steps=steps)
    check_operator(op, queue, "weak_div", 53)


# Even orders have no gaps in their tiles. The operand of `grad` serves three products.
@pytest.mark.parametrize(
    ("kernel", "saves"), [("weak_grad", True), ("mass", True), ("grad", False)]
)
@pytest.mark.parametrize("order", [3, 4])
def test_products_in_place_need_less_local_memory(queue, kernel, saves, order):
    problem = make_problem(load_kernel(kernel), order, dim="hexahedron")
    apart, in_place = ([graph(2, 64), ["bake_matrix", {"in_place": x}]] for x in (False, True))
    sizes = [generate(problem, parse_steps(steps), H100).local_bytes for steps in (in_place, apart)]
    assert sizes[0] < sizes[1] if saves else sizes[0] == sizes[1]
    op = facemass.operator(kernel, queue, order=order, element="hexahedron", steps=in_place)
    check_operator(op, queue, kernel, 7)


def test_scratch_alone_stages_one_product_as_a_graph(queue):
    op = facemass.operator("mass", queue, order=1, steps=[["stage", [4, 1], SCRATCH]])
    assert "in 1 region" in op.explain(np.ones((5, 4))).notes[0]


def test_regions_take_different_multipliers(queue):
    steps = [graph(2, 32), ["tile_registers", [1, 2], {"region": 1}], ["bake_matrix"]]
    op = facemass.operator("mass", queue, matrix=np.kron(np.tri(3), np.tri(4) + 1), steps=steps)
    check_operator(op, queue, "mass", 11)


@pytest.mark.parametrize(
    ("steps", "error", "cause"),
    [
        ([graph(8, 32, scratch=True)], RecipeError, "need groups_per_unit"),
        ([graph(8, 32), ["bake_matrix", {"region": 1}]], NotApplicable, "there are 1 regions"),
        ([graph(8, 32), ["bake_matrix", {"repeated": True}]], NotApplicable, "of one product"),
        ([graph(8, 32), ["bake_matrix", {"repeated": True, "region": 0}]], RecipeError, "region"),
        ([graph(8, 32), ["bake_matrix", {"in_place": True, "rows": 2}]], NotApplicable, "all rows"),
        ([graph(4, 32), ["use_tensor_cores"]], NotApplicable, "elements"),
    ],
)
def test_a_schedule_that_cannot_work_names_the_cause(steps, error, cause):
    with pytest.raises(error, match=cause):
        generate(make_problem(WAVE, 1), parse_steps(steps), H100)


@pytest.mark.parametrize(("capability", "shape"), [((9, 0), "m16n8k4"), ((8, 0), "m8n8k4")])
def test_each_card_gets_the_fp64_instruction_that_it_has(capability, shape):
    steps = parse_steps([graph(16, 64), ["use_tensor_cores", {"rows": 8, "slots": 16}]])
    source = generate(make_problem(WAVE, 2), steps, replace(H100, capability=capability)).source
    assert source.count("mma.sync.aligned.") == source.count(f"mma.sync.aligned.{shape}.") > 0
