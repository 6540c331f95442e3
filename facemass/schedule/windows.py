"""The windows of columns that each band of rows multiplies, leaving out those that are zeros."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from facemass.codegen.literals import rows_by_pattern
from facemass.codegen.mma_shapes import COLUMNS
from facemass.graph.nodes import Constant

_WORTH_GROUPING = 0.85  # the share of the windows that it may leave


@dataclass(frozen=True)
class Windows:
    """The last window ends with the columns, so that no padding need be kept at zero."""

    starts: np.ndarray  # (band, window). Where the bands are alike, it has one for all.
    counts: np.ndarray  # (band,): how many of its windows are not empty
    rows: np.ndarray | None = None  # (band, row), unless they are in order; one too high is padding


@lru_cache(maxsize=256)
def windows_of(columns: int, depth: int, sparse: Constant | None, band: int) -> Windows:
    """The rows of a `sparse` matrix are grouped by their zeros if that empties many windows."""
    starts = _starts(np.ones(columns, bool), depth)
    regular = Windows(np.array([starts], np.int32), np.array([len(starts)], np.int32))
    if sparse is None or (nonzero := sparse.values != 0).all():
        return regular
    groups = _group_rows(nonzero, band)
    own = [_starts(nonzero[rows].any(axis=0), depth) for rows in groups]
    counts = np.array(list(map(len, own)), np.int32)
    if counts.mean() >= _WORTH_GROUPING * len(starts):
        return regular
    return Windows(
        _padded(own, max(1, counts.max()), 0), counts, _padded(groups, band, len(nonzero))
    )


def _group_rows(nonzero: np.ndarray, size: int) -> list[list[int]]:
    """Bands in which the widest is narrow: it sets all warps' registers, and all wait for it."""
    widths = nonzero.sum(axis=1)
    order = sorted(rows_by_pattern(nonzero), key=lambda row: -(widths[row] // COLUMNS))
    limit = widths.max()
    while True:
        bands: list[list[int]] = [[] for _ in range(0, len(nonzero), size)]
        covered = np.zeros((len(bands), nonzero.shape[1]), bool)
        for row in order:
            joined = (covered | nonzero[row]).sum(axis=1)
            growth = joined - covered.sum(axis=1)
            open_ = [n for n, band in enumerate(bands) if len(band) < size and joined[n] <= limit]
            if not open_:
                break
            best = min(open_, key=lambda n: (growth[n], joined[n]))
            bands[best].append(row)
            covered[best] |= nonzero[row]
        else:
            return bands
        limit += max(COLUMNS, limit // 8)


def _starts(needed: np.ndarray, depth: int) -> list[int]:
    """The fewest windows that cover the needed columns without passing the last one."""
    starts: list[int] = []
    for column in map(int, np.flatnonzero(needed)):
        if not starts or column >= starts[-1] + depth:
            starts.append(max(0, min(column, len(needed) - depth)))
    return starts


def _padded(lists: list[list[int]], length: int, filling: int) -> np.ndarray:
    return np.array([own + [filling] * (length - len(own)) for own in lists], np.int32)
