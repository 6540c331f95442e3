"""Checks a newly built kernel against NumPy before anyone relies on it."""

from functools import lru_cache

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from facemass.errors import DeviceFault, WrongResult, brief
from facemass.kernel.problem import Problem
from facemass.kernel.reference import evaluate
from facemass.kernel.samples import random_inputs
from facemass.runtime.launch import Executable

# So few groups that, in a kernel that loops over tiles, each takes several and one takes fewer.
_GROUPS = 2
_MAX_GUARD = 2**20


def verify(problem: Problem, executable: Executable) -> None:
    tile = executable.code.tile
    # The largest comes first: its result sets the scale of errors, which one value cannot.
    scale = None
    for elements in sorted({1, tile + 1, max(6 * tile + tile // 2, 32) | 1}, reverse=True):
        inputs, expected = _sample(problem, elements)
        if scale is None:
            scale = float(abs(expected[np.isfinite(expected)]).max(initial=0))
        result = _run_guarded(problem, executable, inputs, elements)
        with np.errstate(invalid="ignore"):
            right = np.isclose(result, expected, 0, tolerance(problem) * scale, equal_nan=True)
        if not right.all():
            where = tuple(map(int, np.argwhere(~right)[0]))
            got = "never written or NaN" if np.isnan(result[where]) else f"{result[where]:.9g}"
            raise WrongResult(
                f"wrong result at {elements} elements: {np.sum(~right)} of {right.size} values "
                f"differ from NumPy's; result{list(where)} is {got}, not {expected[where]:.9g}"
            )


def tolerance(problem: Problem) -> float:
    """The rounding error allowed, as a share of the largest result."""
    return float(np.finfo(problem.dtype).eps * (32 + 4 * np.sqrt(problem.shape[1])))


@lru_cache(maxsize=6)
def _sample(problem: Problem, elements: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    counts = problem.counts(elements)
    inputs = random_inputs(problem, counts, seed=elements)
    return inputs, evaluate(problem, inputs, counts)


def _run_guarded(
    problem: Problem, executable: Executable, inputs: dict[str, np.ndarray], elements: int
) -> np.ndarray:
    """Runs on arrays that lie between bands of NaN, with the result all NaN as well."""
    queue, counts = executable.queue, problem.counts(elements)
    declared = problem.kernel.arrays["result"]
    poison = np.full(problem.shape_of(declared, counts), np.nan, problem.dtype)
    guard = min((executable.code.tile + 64) * (poison.size // elements), _MAX_GUARD) | 1

    def between_guards(name: str, values: np.ndarray) -> cla.Array:
        stored = problem.reorder(problem.kernel.arrays[name], values).ravel()
        fill = np.nan if stored.dtype.kind == "f" else 0
        return cla.to_device(queue, np.pad(stored, guard, constant_values=fill))

    try:
        padded = {name: between_guards(name, v) for name, v in {**inputs, "result": poison}.items()}
        launch = executable.prepare(list(padded), counts, _GROUPS * executable.code.parts)
        launch([array[guard:-guard] for array in padded.values()]).wait()
        written = padded["result"].get()
    except cl.Error as error:
        raise DeviceFault(f"this device cannot run it: {brief(error)}") from None

    bands = np.concatenate([written[:guard], written[-guard:]])
    if bands.tobytes() != np.full_like(bands, np.nan).tobytes():
        raise WrongResult(f"it writes outside the result at {elements} elements")
    stored = written[guard:-guard].reshape(problem.stored_shape(declared, counts))
    return problem.reorder(declared, stored)
