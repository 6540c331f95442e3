"""Verification catches rewrites that are right on ordinary data. A kernel stands in for each."""

import numpy as np
import pytest
from helpers import SIMPLE
from kernel_files import problem_of, write_kernel

from facemass.errors import WrongResult
from facemass.runtime.build import build_afresh
from facemass.runtime.verify import verify
from facemass.schedule.step import parse_steps

RANDOM = np.random.default_rng(0)
BLOCKS = np.kron(np.eye(2), RANDOM.uniform(1, 2, (4, 4)))
COUPLED = BLOCKS + 1e-7 * np.kron([[0, 0], [1, 0]], RANDOM.uniform(1, 2, (4, 4)))
SMALL_ROWS = BLOCKS * np.repeat([1e6, 1e-7], 4)[:, None]
PRODUCT = "sum(j, mat[i, j] * p[iel, j])"
ARRAYS = dict.fromkeys(["p", "q", "d", "result"], "nelements ndofs") | {
    "mat": "ndofs ndofs: matrix"
}

REWRITES = {
    "an opened bracket": ("3 * (P - Q) + D", "3 * P + D + 3 * (0 - Q)"),
    "a number moved to the end": ("P - 300.0 + D", "P + D - 300.0"),
    "a difference opened in a product": (
        "sum(j, mat[i, j] * (p[iel, j] - P))",
        f"{PRODUCT} - P * sum(j, mat[i, j])",
    ),
    "a reciprocal before floor": ("floor(P / 49)", "floor(P * (1 / 49))"),
    "a reciprocal that overflows": ("P / Q", "P * (1 / Q)"),
    "a maximum that drops NaN": ("max(P, Q)", "fmax(P, Q)"),
    "a reduction that drops NaN": (
        "max(j, p[iel, j])",
        "max(j, -1e300 if isnan(p[iel, j]) else p[iel, j])",
    ),
    "a remainder as in C": ("P + (i - 3) % 2", "P + (i - 3) % 2 * sign(i - 3)"),
    "small rows zeroed": (PRODUCT, PRODUCT, SMALL_ROWS, SMALL_ROWS * (SMALL_ROWS > 1)),
    "a weak coupling dropped": (PRODUCT, PRODUCT, COUPLED, BLOCKS, "FP32"),
}


@pytest.mark.parametrize("name", REWRITES)
def test_a_planted_rewrite_is_caught(tmp_path, queue, name):
    defaults = (None, None, BLOCKS, BLOCKS, "FP64")
    right, wrong, matrix, changed, precision = (*REWRITES[name], *defaults[len(REWRITES[name]) :])

    def problem(text, matrix):
        for letter in "PQD":
            text = text.replace(letter, f"{letter.lower()}[iel, i]")
        path = write_kernel(tmp_path, "i, j < ndofs", f"result[iel, i] = {text}", ARRAYS)
        data = dict.fromkeys("pqd", np.ones((1, 8))) | {"mat": matrix}
        return problem_of(path, data, precision.replace("FP", "float"))

    impostor = build_afresh(problem(wrong, changed), parse_steps(SIMPLE), queue)
    with pytest.raises(WrongResult, match="differ from NumPy's"):
        verify(problem(right, matrix), impostor)
