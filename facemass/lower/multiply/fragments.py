"""Cuts the matrices of a loop over columns into the fragments that tensor cores multiply."""

from functools import lru_cache
from itertools import combinations

import numpy as np

from facemass.codegen.mma import Sides
from facemass.codegen.mma_shapes import QUARTET, pack
from facemass.graph.half_turns import quartered
from facemass.kernel.topology import HALF_TURNS
from facemass.schedule.batches import ColumnLoop

_ROWS_BY_LANES = [0, 4, 1, 5, 2, 6, 3, 7]


def fragments_of(
    loop: ColumnLoop, rows: np.ndarray, columns: np.ndarray, sides: Sides, dtype: np.dtype
) -> np.ndarray:
    """As (band, window, matrix, place down the band, lane, number).

    `rows` is (band, row, node of its orbit). `columns` is (band, window, column) or, for quartered
    matrices, (window, orbit, node). An index beyond a matrix stands for zeros. A fragment has a
    piece for each node of an orbit, or each of its signed sums.
    """
    (bands, band, _), matrices = rows.shape, []
    for matrix, axis in loop.matrices:
        if loop.orbits is None:
            padded = np.pad(matrix.values, ((0, 1), (0, 1)))
            blocks = padded[rows[:, None, :, :, None], columns[:, :, None, None]]
        else:
            pieces = quartered(matrix.values, axis, rows.reshape(-1, 4), columns.reshape(-1, 4))
            blocks = np.einsum("sbrwc->bwrsc", pieces.reshape(4, bands, band, *columns.shape[:2]))
        matrices.append(blocks.reshape(*blocks.shape[:2], band // sides.rows, sides.rows, -1))
    blocks = np.stack(matrices, axis=2).astype(dtype)
    return pack(blocks[..., _ROWS_BY_LANES, :] if sides.rows == 8 else blocks)


def columns_of(starts: np.ndarray, depth: int, columns: int) -> np.ndarray:
    """As (band, window, column). One that an earlier window has is put beyond the matrix."""
    taken = starts[..., None] + np.arange(depth)
    due = np.maximum.accumulate(np.pad(starts[:, :-1] + depth, ((0, 0), (1, 0))), axis=1)
    return np.where((due[..., None] <= taken) & (taken < columns), taken, columns)


def in_quartets(orbits: np.ndarray, length: int) -> np.ndarray:
    """In runs of so many, filled up with repeats, and in an order that suits local memory."""
    count = -(-len(orbits) // length) * length // QUARTET
    return _in_quartets(orbits.astype(np.int32).tobytes(), count).reshape(-1, length, 4)


@lru_cache(maxsize=16)
def _in_quartets(orbits: bytes, count: int) -> np.ndarray:
    """Four lanes reach into a quartet at once. Nodes that differ modulo 4 lie in other banks."""
    quartets = np.resize(np.frombuffer(orbits, np.int32), (count, QUARTET, 4))
    improved = True
    while improved:
        improved = False
        for pair in map(list, combinations(range(count), 2)):
            variants = _exchanges(quartets[pair])
            if best := _conflicts(variants).argmin():
                quartets[pair], improved = variants[best], True
    return quartets


def _exchanges(pair: np.ndarray) -> np.ndarray:
    """The two quartets as they are, and with two orbits exchanged and started at any node."""
    first, second, turn, other_turn = np.indices((4, 4, 4, 4)).reshape(4, -1)
    variants, turns = np.tile(pair, (1 + len(first), 1, 1, 1)), np.array(HALF_TURNS)
    numbers = 1 + np.arange(len(first))
    variants[numbers, 0, first] = pair[1, second[:, None], turns[turn]]
    variants[numbers, 1, second] = pair[0, first[:, None], turns[other_turn]]
    return variants


def _conflicts(variants: np.ndarray) -> np.ndarray:
    same_bank = (variants[:, :, :, None] - variants[:, :, None]) % 4 == 0
    ways = same_bank.sum(axis=3)
    return (16 * ways.max(axis=2) + ways.sum(axis=2)).sum(axis=(1, 2))
