"""A symmetric matrix as sums, a small core and sums."""

from functools import reduce

import numpy as np
import pytest

import facemass
from facemass.graph.butterflies import folded


def blocks_of(element, order, name, runs_of_columns=False):
    matrix = facemass.element(element, order).matrix(name)
    if matrix.ndim == 2:
        return matrix[None, :, None]
    if name == "lift":
        return matrix[None]
    return matrix.transpose(1, 0, 2)[None] if runs_of_columns else matrix[:, :, None]


@pytest.mark.parametrize("order", [2, 3, 4, 6])
@pytest.mark.parametrize(
    ("element", "name", "runs_of_columns", "share"),
    [
        ("tetrahedron", "mass", False, 0.3),
        ("tetrahedron", "lift", False, 0.26),
        ("tetrahedron", "diff", False, 0.26),
        ("tetrahedron", "weak_diff", True, 0.26),
        ("triangle", "inverse_mass", False, 0.56),
        ("line", "diff", False, 0.51),
    ],
)
def test_the_factors_give_the_matrix(element, name, runs_of_columns, share, order):
    blocks = blocks_of(element, order, name, runs_of_columns)
    matrix, factored = blocks.reshape(-1, blocks[0, 0].size), folded(blocks)
    product = reduce(np.matmul, reversed([*factored.before, factored.core, *factored.after]))
    assert np.allclose(product, matrix, 0, 1e-13 * abs(matrix).max())
    assert sorted(np.concatenate(factored.bundles)) == list(range(len(matrix)))
    assert factored.literals <= share * matrix.size


def test_bundles_share_no_row_of_the_core():
    factored = folded(blocks_of("tetrahedron", 4, "diff"))
    rows = [row for bundle in factored.bundles for row in factored.core_rows(bundle)]
    assert len(rows) == len(set(rows))


def test_a_matrix_without_symmetry_does_not_fold():
    assert folded(np.random.default_rng(0).random((1, 20, 1, 20))) is None
