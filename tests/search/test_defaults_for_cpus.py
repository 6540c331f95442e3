"""What is computed for CPUs, with and without AVX-512."""

from dataclasses import replace

import pytest

from facemass.device import Device
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.generate import generate
from facemass.schedule.step import parse_steps
from facemass.search.catalogue import listing_of

AVX2 = Device("AVX2", type="cpu", local_memory=2**19, vector_bytes=32)
AVX512 = replace(AVX2, name="AVX-512", vector_bytes=64)

pytestmark = pytest.mark.parametrize("device", [AVX2, AVX512], ids=lambda device: device.name)


def default(device, kernel, order, layout):
    problem = make_problem(load_kernel(kernel), order, "FP64", layout)
    return listing_of(problem, device).ranked[0].parameters


@pytest.mark.parametrize("order", [5, 6])
def test_a_block_is_tall_even_where_one_vector_would_waste_no_row(device, order):
    assert default(device, "face_mass", order, "C")["vectors"] >= 3


def test_only_layout_f_has_long_tiles(device):
    by_elements, by_rows = (default(device, "lift", 4, layout) for layout in "CF")
    assert by_elements["runs"] == 1
    assert by_rows["runs"] * by_rows["slots"] >= 32


def test_a_small_matrix_is_baked_where_elements_lie_side_by_side(device):
    assert default(device, "grad", 2, "F").get("loop")
    assert "vectors" in default(device, "grad", 2, "C")
    assert "vectors" in default(device, "grad", 3, "F")


def test_on_pocl_a_small_matrix_is_baked_in_layout_c_and_kept_from_gathers(device):
    pocl = replace(device, platform="Portable Computing Language")
    for layout in "CF":
        problem = make_problem(load_kernel("face_mass"), 2, "FP32", layout)
        steps = parse_steps(listing_of(problem, pocl).ranked[0].steps)
        assert steps[0].name == "bake_matrix"
        assert ("__asm__" in generate(problem, steps, pocl).source) == (layout == "C")
        assert "__asm__" not in generate(problem, steps, device).source


def test_the_smallest_and_the_largest_tile_fit(device):
    problem = make_problem(load_kernel("div"), 8, "FP64", "F")
    candidates = listing_of(problem, device).candidates["cpu_vectors"]
    for end in (min, max):
        candidate = end(candidates, key=lambda c: c.parameters["slots"] * c.parameters["runs"])
        assert "get_group_id" in generate(problem, parse_steps(candidate.steps), device).source
