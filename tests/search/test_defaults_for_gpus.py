"""What is computed for cards that the tests do not have."""

from dataclasses import replace

import pytest
from helpers import H100, ROOT, candidates_of, recipe_text, write

from facemass.device import Device
from facemass.errors import RecipeError
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.recipe.choice import Preferences, choose
from facemass.recipe.library import Library
from facemass.runtime.build import build
from facemass.runtime.generate import generate
from facemass.schedule.step import needs_tensor_cores, parse_steps
from facemass.search.catalogue import listing_of
from facemass.search.default import default_recipes
from facemass.search.unit import Unit, registers_of_a_thread

EULER = ROOT / "examples/euler_stage.hjson"
A100 = replace(H100, name="NVIDIA A100", local_memory=48 * 1024, capability=(8, 0))
V100 = replace(A100, name="Tesla V100", capability=(7, 0))
SMALL = Device("another vendor's", local_memory=16 * 1024, max_group_size=128)


def default(device, kernel, order, **options):
    problem = make_problem(load_kernel(kernel), order, **options)
    steps = default_recipes(problem, device)[0]
    code = generate(problem, steps, device)
    code.check_fits(device)
    return steps, code


def best(device, strategy, parameter, kernel, *case, **options):
    """The code of the first candidate that has the parameter set."""
    problem = make_problem(load_kernel(kernel), *case, **options)
    candidates = candidates_of(strategy, problem, device)
    steps = next(x.steps for x in candidates if x.parameters[parameter])
    code = generate(problem, parse_steps(steps), device)
    code.check_fits(device)
    return code


@pytest.mark.parametrize("device", [H100, A100, V100, SMALL], ids=lambda device: device.name)
def test_a_large_matrix_may_go_to_tensor_cores_where_there_are_any(device):
    _, code = default(device, "lift", 8)
    ranked = listing_of(make_problem(load_kernel("lift"), 8), device).ranked
    assert any("use_tensor_cores" in str(x.steps) for x in ranked) == device.has_tensor_cores
    assert device.has_tensor_cores or "mma" not in code.source


@pytest.mark.parametrize("device", [H100, SMALL], ids=lambda device: device.name)
def test_a_stage_that_outgrows_local_memory_stays_parallel(device):
    (stage, *_), code = default(device, EULER, 5, dim="hexahedron")
    assert stage.name == "stage" and code.group_shape[0] >= 64
    assert bool(code.scratch) == (device is SMALL)


@pytest.mark.parametrize(
    ("capability", "units", "local_kib"), [((8, 6), 2, 99), ((10, 0), 148, 227), ((10, 3), 20, 227)]
)
@pytest.mark.parametrize("precision", ["FP32", "FP64"])
def test_every_guess_is_a_recipe_on_cards_that_were_not_measured(
    capability, units, local_kib, precision
):
    device = replace(
        H100, capability=capability, compute_units=units, local_memory=1024 * local_kib
    )
    ranked = listing_of(make_problem(load_kernel("div"), 7, precision), device).ranked
    streams = any(candidate.steps[0][0] == "stream" for candidate in ranked)
    assert streams == (precision == "FP32" or capability == (10, 0))
    assert all(candidate.prediction > 0 and parse_steps(candidate.steps) for candidate in ranked)


@pytest.mark.parametrize("capability", [(8, 9), (10, 1), (10, 3), (12, 0)])
@pytest.mark.parametrize(("kernel", "order"), [("lift", 7), ("div", 4), (EULER, 3)])
def test_cards_with_slow_doubles_keep_them_off_the_tensor_cores(capability, kernel, order):
    problem = make_problem(load_kernel(kernel), order, "FP64")
    defaults = default_recipes(problem, replace(A100, capability=capability))
    assert not any(map(needs_tensor_cores, defaults))


def test_a_card_for_graphics_from_before_the_a100_keeps_floats_off_the_tensor_cores():
    problem = make_problem(load_kernel("lift"), 7, "FP32")
    defaults = default_recipes(problem, replace(A100, capability=(7, 5)))
    assert not any(map(needs_tensor_cores, defaults))


@pytest.mark.parametrize(("kernel", "order"), [("lift", 4), ("face_mass", 5)])
def test_without_tensor_cores_a_matrix_may_be_baked_folded(kernel, order):
    assert best(V100, "baked_staged", "fold", kernel, order).local_bytes


def test_products_go_in_place_before_tiles_go_to_scratch():
    assert not best(A100, "fused", "in_place", "weak_grad", 6, dim="hexahedron").scratch


def test_a_driver_that_refuses_one_strategy_leaves_another_fast_one():
    problem = make_problem(load_kernel("div"), 9, "FP64")
    listing = listing_of(problem, H100)
    (refused,) = (x for x in listing.candidates.values() if x[0] == listing.ranked[0])

    def attempt(steps):
        if any(steps == parse_steps(candidate.steps) for candidate in refused[:3]):
            raise RecipeError("the OpenCL compiler refused the code")

    choice, _ = choose(problem, H100, 10**6, Preferences(computed=True), attempt)
    assert choice.rejected and choice.steps[0][0] != "split_iname"


@pytest.mark.parametrize(
    ("keyword", "factor"),
    [("fold", "element"), ("warpgroups", "element"), ("rewrite", "element"), ("stash", "node")],
)
def test_the_best_stream_of_each_form_fits(keyword, factor):
    problem = make_problem(load_kernel("div"), 6, "FP32", factor=factor)
    streams = candidates_of("streaming", problem, H100)
    of_form = [candidate for candidate in streams if candidate.steps[0][2].get(keyword)]
    assert of_form
    generate(problem, parse_steps(of_form[0].steps), H100).check_fits(H100)


@pytest.mark.parametrize(
    ("kernel", "factor"),
    [("div", "element"), ("div", "node"), ("weak_grad", "element"), ("lift", "node")],
)
def test_the_groups_of_the_best_folding_fit_on_a_unit(kernel, factor):
    problem = make_problem(load_kernel(kernel), 6, "FP32", factor=factor)
    best, *_ = candidates_of("folding", problem, H100)
    code = generate(problem, parse_steps(best.steps), H100)
    assert code.groups_per_unit * code.local_bytes <= H100.local_memory


@pytest.mark.parametrize("device", [H100, A100], ids=lambda device: device.name)
@pytest.mark.parametrize(
    ("strategy", "kernel", "layout"),
    [("conveying", "weak_div", "C"), ("conveying", "weak_grad", "C"), ("walking", "div", "F")],
)
def test_the_candidate_with_the_largest_tiles_fits(device, strategy, kernel, layout):
    problem = make_problem(load_kernel(kernel), 4, "FP32", layout)
    largest = max(
        candidates_of(strategy, problem, device),
        key=lambda c: c.parameters.get("elements", c.parameters["threads"]),
    )
    assert generate(problem, parse_steps(largest.steps), device).local_bytes <= device.local_memory


def test_a_walk_whose_code_outgrows_the_instruction_cache_may_be_rotated():
    assert "switch" in best(H100, "walking", "rotate", "grad", 7, "FP32", "F").source


def test_factors_of_an_element_need_not_be_loaded_at_each_node():
    assert best(H100, "fused", "share", "div", 4, "FP32", factor="element").local_bytes


def test_a_matrix_given_at_run_time_passes_over_recipes_without_a_warning(tmp_path):
    problem = replace(make_problem(load_kernel("elwise_linear"), 7, "FP32", "F"), matrices={})
    entry = '7: [["stream", [24, 16, 64]]]'
    path = write(
        tmp_path / "mine.hjson", recipe_text(entry, Library().sets().named("H100"), "FP32")
    )
    choice, _ = choose(problem, H100, 1000, Preferences(path), lambda s: generate(problem, s, H100))
    assert any("known in advance" in reason for reason in choice.rejected)


@pytest.mark.parametrize("threads", [32, 96, 160, 352, 1024])
def test_the_register_limit_is_the_highest_that_keeps_the_groups(threads):
    unit = Unit.of(H100)
    for groups in range(1, unit.groups(threads, 0, 32) + 1):
        registers = registers_of_a_thread(threads, groups)
        assert unit.groups(threads, 0, registers) >= groups
        assert registers == 255 or unit.groups(threads, 0, registers + 8) < groups


@pytest.mark.parametrize("kernel", ["div", ROOT / "examples/wave_stage.hjson"], ids=["div", "wave"])
def test_a_card_with_wider_warps_gets_whole_ones(kernel, queue):
    problem = make_problem(load_kernel(kernel), 2)
    ranked = listing_of(problem, replace(SMALL, warp=64)).ranked
    staged = [x for x in ranked if x.steps[0][0] == "stage"]
    assert {x.parameters["threads"] for x in staged} == {64, 128}
    verified = build(problem, parse_steps(staged[0].steps), queue, replace(queue.device, warp=64))
    assert verified.code.group_shape[0] % 64 == 0


def test_a_stream_needs_registers_for_the_factors_of_its_elements():
    problem = make_problem(load_kernel("weak_div"), 6, "FP64", layout="F", factor="element")
    first = candidates_of("streaming", problem, H100)[0]
    assert first.steps[0][1][:2] == [48, 16]  # With 32 elements, it spills 664 bytes.
