"""Random inputs for a problem."""

from collections.abc import Mapping

import numpy as np

from facemass.kernel.definition import Array
from facemass.kernel.problem import Problem


def random_array(
    problem: Problem, array: Array, counts: Mapping[str, int], random: np.random.Generator
) -> np.ndarray:
    """Values that are valid for the array's kind, in the instructions' axis order."""
    shape = problem.shape_of(array, counts)
    if array.indexes:
        values: np.ndarray = random.integers({**problem.sizes, **counts}[array.indexes], size=shape)
    elif array.kind == "mask":
        values = random.random(shape) < 0.8
    elif array.kind == "factor":
        values = random.uniform(0.5, 1.5, shape)
    else:
        values = random.uniform(-1, 1, shape)
    return values.astype(problem.dtype_of(array))


def random_inputs(problem: Problem, counts: Mapping[str, int], seed: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    return {
        array.name: random_array(problem, array, counts, random)
        for array in problem.passed_arrays
        if array.name != "result"
    }
