"""Finds a block that a matrix repeats, as face mass does for every face."""

from dataclasses import dataclass

import numpy as np

from facemass.errors import NotApplicable


@dataclass(frozen=True)
class Repeats:
    """The matrix is `scatter` times a diagonal of copies of `block`."""

    block: np.ndarray
    scatter: np.ndarray  # zeros and ones; each copy's rows start at its first column


def find_repeats(matrix: np.ndarray, copies: int) -> Repeats:
    """Each of `copies` runs of columns must have the first one's rows, in any order, and zeros."""
    runs = matrix.reshape(len(matrix), copies, -1)
    block = runs[runs[:, 0].any(axis=1), 0]
    if copies == 1 or not 0 < len(block) <= runs.shape[2]:
        raise NotApplicable("the matrix has no block that is repeated for each face")

    scatter = np.zeros_like(runs)
    for row, copy in np.argwhere(runs.any(axis=2)):
        differences = abs(block - runs[row, copy]).max(axis=1)
        # Equal numbers that were computed apart may have been rounded apart.
        if not differences.min() <= np.spacing(abs(runs[row, copy]).max()):
            raise NotApplicable(f"the matrix does not repeat its first face's block in row {row}")
        scatter[row, copy, differences.argmin()] = 1
    return Repeats(block, scatter.reshape(matrix.shape))
