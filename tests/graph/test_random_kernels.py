"""Seeded random kernels match NumPy, as graphs and on the device, and do not race."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from graph_values import stored_by
from helpers import H100, ROOT, needs_oclgrind
from kernel_files import problem_of, run
from random_kernels import RandomKernel

from facemass import validation
from facemass.graph.forms import graph_of
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.schedule.step import parse_steps
from facemass.search import fused
from facemass.search.subject import Subject
from facemass.search.unit import LARGE_CALL_BYTES
from facemass.workers import Workers

PERSISTENT = {"rewrite": True, "groups_per_unit": 1}
# Small tiles, so that 37 elements fill several and leave a part of one.
RECIPES = {
    "default": None,
    "unstaged": [["split_iname", ["iel", 8], {"outer_tag": "g.0", "inner_tag": "l.0"}]],
    "staged": [["stage", [5, 32], {"rewrite": True}]],
    "one work-item": [
        ["stage", [4, 1], {"rewrite": True}],
        ["tile_registers", [2, 4], {"vector": 4}],
    ],
    "persistent": [["stage", [3, 32], PERSISTENT], ["bake_matrix"]],
    "teams": [
        ["stage", [4, 32], PERSISTENT | {"teams": 2}],
        ["use_tensor_cores", {"rows": 16, "slots": 8, "stack": True, "local": True}],
    ],
}
MULTIPLIERS = ["bake_matrix", "tile_registers", "use_tensor_cores"]
# Kernels with dense matrices and, in every second one, Kronecker products too.
SEEDS = [3, 40, 15, 30, 12, 53, 18, 50, 1027, 1025, 15, 105, 90, 83, 16, 38, 55, 105]


def assert_matches(results, kernel, error):
    for name, expected in kernel.expected.items():
        assert results[name].shape == expected.shape
        scale = abs(expected).max(initial=1)
        assert np.allclose(results[name], expected, 0, error * scale), "\n".join(kernel.lines)


@pytest.mark.parametrize("seed", range(40))
def test_the_graph(tmp_path, seed):
    kernel = RandomKernel(seed, elements=5)
    graph = graph_of(problem_of(kernel.write(tmp_path), kernel.data))
    assert_matches(stored_by(graph, kernel.data, 5), kernel, 1e-13)


def gpu_recipe(problem, multiplier, seed):
    """One of those among which a small GPU's default is chosen."""
    device = replace(H100, max_group_size=64, local_memory=32 * 1024)
    device = replace(device, capability=None) if multiplier == "tile_registers" else device
    candidates = fused.fused(Subject(problem, device, LARGE_CALL_BYTES))
    recipes = [x.steps for x in candidates if multiplier in [step[0] for step in x.steps[1:2]]]
    return Random(seed).choice(recipes[:24])


@pytest.mark.parametrize(("dtype", "layout"), [(np.float64, "C"), (np.float32, "F")])
@pytest.mark.parametrize("recipe", [*RECIPES, *MULTIPLIERS])
def test_on_the_device(tmp_path, queue, recipe, dtype, layout):
    seed = SEEDS[2 * [*RECIPES, *MULTIPLIERS].index(recipe) + (layout == "F")]
    kernels = [RandomKernel(seed, elements) for elements in (37, 1, 0)]
    path = kernels[0].write(tmp_path)
    steps = RECIPES.get(recipe)
    if recipe in MULTIPLIERS:
        steps = gpu_recipe(problem_of(path, kernels[0].data), recipe, seed)
    for kernel in kernels:
        results = run(path, queue, kernel.data, dtype, layout, steps=steps)
        assert_matches(results, kernel, 1e-13 if dtype is np.float64 else 1e-5)


@pytest.fixture(scope="module")
def check_under_oclgrind():
    with Workers(1, validation._oclgrind_environment()) as workers:

        def check(problem, steps):
            job = (300, validation._build_under_oclgrind, problem, parse_steps(steps))
            notes = workers.submit(lambda worker: worker.call(*job)).result()
            assert all("emulated" in note for note in notes)

        yield check


@needs_oclgrind
@pytest.mark.parametrize(("multiplier", "seed"), list(zip(MULTIPLIERS, (3, 43, 15), strict=True)))
def test_nothing_races_or_leaves_its_array(tmp_path, check_under_oclgrind, multiplier, seed):
    kernel = RandomKernel(seed, elements=1)
    problem = problem_of(kernel.write(tmp_path), kernel.data)
    check_under_oclgrind(problem, gpu_recipe(problem, multiplier, seed))


@needs_oclgrind
@pytest.mark.parametrize(
    ("shape", "multiplier"),
    [("tetrahedron", "use_tensor_cores"), ("hexahedron", "bake_matrix")],
)
def test_a_stage_does_not_race(check_under_oclgrind, shape, multiplier):
    problem = make_problem(load_kernel(ROOT / "examples/wave_stage.hjson"), 2, dim=shape)
    check_under_oclgrind(problem, gpu_recipe(problem, multiplier, seed=0))
