"""A tetrahedron's matrix equals its quarters."""

import numpy as np
import pytest

import facemass
from facemass.graph.half_turns import find_quarters, signed_sums


def blocks_of(name, order, dtype="f8"):
    matrix = facemass.element("tetrahedron", order).matrix(name).astype(dtype)
    if name in ("lift", "face_mass"):
        return matrix[None]
    runs = matrix.reshape(-1, 1, *matrix.shape[-2:])
    return (runs.swapaxes(0, 1) if name == "weak_diff" else runs).swapaxes(1, 2)


def product_by_quarters(quarters, x):
    rows, columns = quarters.row_orbits, quarters.column_orbits
    operands = quarters.column_mix @ x.reshape(quarters.column_mix.shape[1], -1)
    results = np.zeros((quarters.row_mix.shape[1], rows.max() + 1))
    for n, blocks in enumerate(quarters.blocks(rows, columns)):
        sums = signed_sums(*operands[n % len(operands)][columns.T])
        products = [blocks[s] @ sums[s ^ quarters.axes[n]] for s in range(4)]
        results[n % len(results)][rows.T] += signed_sums(*products)
    return quarters.row_mix @ results


# At even orders some nodes lie on an axis.
@pytest.mark.parametrize("order", [1, 4, 7, 10])
@pytest.mark.parametrize("name", ["mass", "inverse_mass", "diff", "weak_diff", "lift", "face_mass"])
def test_the_quarters_give_the_product(name, order):
    blocks = blocks_of(name, order)
    x = np.random.default_rng(0).random(blocks.shape[2:])
    error = product_by_quarters(find_quarters(blocks), x) - np.tensordot(blocks, x)
    assert abs(error).max() < 1e-14 * abs(blocks).sum(axis=(2, 3)).max()
    assert find_quarters(blocks_of(name, order, "f4"))


def test_columns_are_told_by_their_entries():
    lift = blocks_of("lift", 5).reshape(1, 56, 1, 84)
    blocks = lift[..., np.random.default_rng(0).permutation(84)]
    x = np.arange(84.0)[None]
    assert np.allclose(product_by_quarters(find_quarters(blocks), x), np.tensordot(blocks, x))


@pytest.mark.parametrize("name", ["mass", "diff", "lift"])
def test_one_entry_can_break_the_symmetry(name):
    blocks = blocks_of(name, 4)
    blocks[0, 3, 0, 5] += 1e-12 * abs(blocks).max()
    assert not find_quarters(blocks)


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_matrix_of_zeros_or_of_no_numbers_is_not_folded(value):
    assert not find_quarters(np.full((1, 20, 1, 20), value))
