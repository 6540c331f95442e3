"""Entries for simplices, quadrilaterals and hexahedra stay apart, even at one size."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from helpers import H100, SIMPLE, TITAN_V, recipe_text, write

from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.recipe.choice import Preferences, choose
from facemass.recipe.entry import SizeKey
from facemass.recipe.reader import read_recipes
from facemass.recipe.writer import inline

KEYS = ["64x64", "hexahedron 3", "Quadrilateral  64x64", "1", "quadrilateral 1"]


def problem_of(size, shape, kernel="mass"):
    return make_problem(load_kernel(kernel), size, dim=shape)


def key_taken(problem, folder, keys=KEYS, recipe_set=None):
    entries = "\n".join(f'"{key}": {inline(SIMPLE)}' for key in keys)
    path = write(folder / "mass.hjson", recipe_text(entries))
    write(folder / "devices.hjson", f'"Card": {TITAN_V}')
    device, preferences = replace(H100, name="Card"), Preferences(folder, recipe_set)
    choice, _ = choose(problem, device, 1000, preferences, lambda steps: None)
    lines = {f"{path}:{line}": key for line, key in enumerate(keys, 4)}
    return lines.get(choice.source, choice.source)


@pytest.mark.parametrize(
    ("size", "shape", "key"),
    [
        ((64, 64), "tetrahedron", "64x64"),
        (3, "hexahedron", "hexahedron 3"),
        (7, "quadrilateral", "Quadrilateral  64x64"),
        (1, "tetrahedron", "1"),
        (3, "line", "1"),
        (1, "quadrilateral", "quadrilateral 1"),
        (4, "hexahedron", "hexahedron 3"),
        (1, "hexahedron", "default"),
    ],
)
def test_each_shape_takes_its_own(tmp_path, size, shape, key):
    assert key_taken(problem_of(size, shape), tmp_path) == key


@pytest.mark.parametrize("dense_key", ["64x64", "56x56"])
def test_a_kronecker_product_takes_no_recipe_for_a_dense_matrix(tmp_path, dense_key):
    matrix = reduce(np.kron, np.random.default_rng(0).random((3, 4, 4)))
    product = replace(problem_of((64, 64), "tetrahedron"), matrices={"mat": matrix})
    near_miss = replace(product, matrices={"mat": matrix + 1e-9 * np.eye(64)})
    assert key_taken(product, tmp_path, [dense_key]) == "default"
    assert key_taken(near_miss, tmp_path, [dense_key]) == dense_key
    assert key_taken(product, tmp_path, [dense_key, "hexahedron 3"]) == "hexahedron 3"
    insisted = key_taken(product, tmp_path, [dense_key], TITAN_V)
    assert insisted == (dense_key if dense_key == "64x64" else "default")


@pytest.mark.parametrize("kernel", ["mass", "face_mass", "lift", "diff", "weak_grad"])
@pytest.mark.parametrize(
    ("shape", "orders"),
    [("hexahedron", [2, 3, 5]), ("quadrilateral", [3, 7, 8]), ("tetrahedron", [1, 3]),
     ("triangle", [4, 6])],
)  # fmt: skip
def test_the_matrix_alone_tells_the_element(kernel, shape, orders):
    for order in orders:
        problem = problem_of(order, shape, kernel)
        assert SizeKey.of(replace(problem, element=None)) == SizeKey.of(problem)


def test_a_shape_on_a_cube_stands_for_random_factors():
    keys = (SizeKey.of(problem_of((216, 64), shape, "diff")) for shape in ("hexahedron", 3))
    assert list(map(str, keys)) == ["hexahedron 216x64", "216x64"]


def test_orders_of_cubes_are_not_node_counts(tmp_path):
    keys = ["hexahedron 6", "hexahedron 10", "10", "15", "quadrilateral 2"]
    path = write(tmp_path / "mass.hjson", recipe_text("\n".join(f'"{k}": []' for k in keys)))
    shapes = [entry.key.shape(load_kernel("mass")) for entry in read_recipes(path).entries]
    assert shapes == [(343, 343), (1331, 1331), (10, None), (15, None), (9, 9)]
