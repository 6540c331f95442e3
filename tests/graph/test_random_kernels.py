"""Seeded random kernels match NumPy, as graphs and on the device, and do not race."""

import numpy as np
import pytest
from graph_values import stored_by
from helpers import needs_oclgrind
from kernel_files import problem_of, run
from random_kernels import RandomKernel

from facemass import validation
from facemass.graph.outline import graph_of
from facemass.transform.step import parse_steps
from facemass.workers import Workers


def staged(elements, threads, *multiplier):
    return [["stage", [elements, threads], {"rewrite": True}], *filter(None, [list(multiplier)])]


RECIPES = {
    "default": None,
    "unstaged": [["split_iname", ["iel", 8], {"outer_tag": "g.0", "inner_tag": "l.0"}]],
    "staged": staged(5, 32),
    "baked": staged(8, 64, "bake_matrix"),
    "register tiles": staged(7, 32, "tile_registers", [2, 4]),
    "tensor cores": staged(16, 64, "use_tensor_cores", {"rows": 8, "slots": 16}),
    "one work-item": staged(4, 1, "tile_registers", [2, 4], {"vector": 4}),
}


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


@pytest.mark.parametrize(("dtype", "layout"), [(np.float64, "C"), (np.float32, "F")])
@pytest.mark.parametrize("recipe", RECIPES)
def test_on_the_device(tmp_path, queue, recipe, dtype, layout):
    seed = SEEDS[2 * list(RECIPES).index(recipe) + (layout == "F")]
    for elements in (37, 1, 0):
        kernel = RandomKernel(seed, elements)
        path = kernel.write(tmp_path)
        results = run(path, queue, kernel.data, dtype, layout, steps=RECIPES[recipe])
        assert_matches(results, kernel, 1e-13 if dtype is np.float64 else 1e-5)


@pytest.fixture(scope="module")
def oclgrind():
    with Workers(1, validation._oclgrind_environment()) as workers:
        yield workers


@needs_oclgrind
@pytest.mark.parametrize("recipe", ["baked", "register tiles", "tensor cores"])
def test_nothing_races_or_leaves_its_array(tmp_path, oclgrind, recipe):
    kernel = RandomKernel(SEEDS[-list(RECIPES).index(recipe)], elements=1)
    job = problem_of(kernel.write(tmp_path), kernel.data), parse_steps(RECIPES[recipe])
    oclgrind.submit(lambda worker: worker.call(300, validation._build_under_oclgrind, *job)).result()
