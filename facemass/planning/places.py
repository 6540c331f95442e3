"""Where each element and node of a kernel reads an array. The host works this out, once.

A place has a grid of indices for each axis of the array. To look one place up in the indices of a
gather gives another, and so any chain of gathers and masks ends as a single read.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import lcm, prod

import numpy as np

from facemass.graph.dag import Interned
from facemass.graph.nodes import Constant
from facemass.planning.arrays import Shape, compact

MAX_NODES, _MAX_COMPONENTS = 1024, 64
_ROWS_AT_ONCE = 2048  # Their temporaries stay in the cache.
UNUSED = -1  # where a mask discards what is read, so that any index will do


@dataclass(frozen=True, eq=False)
class Grid(metaclass=Interned):
    """One row for each element, or one for all. Each column is for an equal run of nodes."""

    contents: Constant
    nodes: int  # 0 if there is one column
    of_partner: bool  # In a sum over pairs of nodes, its columns are the nodes that are summed.

    @property
    def values(self) -> np.ndarray:
        return self.contents.values

    @property
    def varies_by_element(self) -> bool:
        return len(self.values) > 1

    @cached_property
    def is_masked(self) -> bool:
        return bool((self.values == UNUSED).any())

    def settled(self) -> "Grid":
        """With the unused entries chosen to need the least memory traffic."""
        if not self.is_masked:
            return self
        values, unused = self.values, self.values == UNUSED
        for regular in (values.max(0, keepdims=True), np.arange(len(values))[:, None]):
            if (unused | (values == regular)).all():
                return grid(regular.clip(0), self.nodes)
        return grid(values.clip(0), self.nodes)


Place = tuple[Grid, ...]


def grid(values: np.ndarray, nodes: int = 0) -> Grid:
    values = alike_along(1, alike_along(0, values))
    values = values.astype(_index_type(values.max()), copy=False)
    return Grid(Constant.of(values), nodes if values.shape[1] > 1 else 0, False)


def _index_type(largest: int) -> type:
    return np.int8 if largest <= np.iinfo(np.int8).max else np.int32


def alike_along(axis: int, values: np.ndarray) -> np.ndarray:
    """With the length 1 along an axis, if nothing is lost."""
    bits = values.view(f"u{values.itemsize}")  # 0.0 is not -0.0
    first = bits.take([0], axis)
    differ_early = (bits[:8] != first[:8]).any()
    return values if differ_early or (bits != first).any() else values.take([0], axis)


@lru_cache(maxsize=256)
def fixed(index: int) -> Grid:
    return grid(np.array([[index]]))


@lru_cache(maxsize=16)
def own_element(elements: int) -> Grid:
    return grid(np.arange(elements)[:, None])


@lru_cache(maxsize=64)
def own_node(nodes: int) -> Grid:
    return grid(np.arange(nodes)[None], nodes)


def of_partner(index: Grid, is_so: bool = True) -> Grid:
    """The same indices, for the other node of a pair, or else for the node itself."""
    return Grid(index.contents, index.nodes, is_so and bool(index.nodes))


def is_of_pairs(place: Iterable[Grid]) -> bool:
    """Whether it depends on both nodes of a pair."""
    return len({index.of_partner for index in place if index.nodes}) == 2


def is_readable(shape: Shape) -> bool:
    """Whether a kernel can take the axes for (..., elements, nodes)."""
    return len(shape) < 2 or (shape[-1] <= MAX_NODES and prod(shape[:-2]) <= _MAX_COMPONENTS)


def own_places(shape: Shape) -> list[Place]:
    """Those that cover an array of the shape (..., elements, nodes), or (elements,)."""
    if len(shape) == 1:
        return [(own_element(shape[0]),)]
    last = own_element(shape[-2]), own_node(shape[-1])
    return [(*map(fixed, index), *last) for index in np.ndindex(shape[:-2])]


def broadcast(place: Place, shape: Shape) -> Place:
    """The place in an operand of this shape."""
    last = place[len(place) - len(shape) :]
    return tuple(fixed(0) if n == 1 else index for index, n in zip(last, shape, strict=True))


def nodes_of(place: Sequence[Grid]) -> int:
    return max((index.nodes for index in place), default=0)


def look_up(array: np.ndarray, place: Place) -> np.ndarray:
    """The entries at a place, laid out as a grid is."""
    array = compact(array)
    return np.atleast_2d(array[tuple(_aligned(broadcast(place, array.shape)))])


def clipped(indices: np.ndarray, length: int) -> np.ndarray:
    """As a table for `compose`, with one row if all are alike."""
    values: np.ndarray = np.empty(compact(indices).shape, _index_type(length - 1))
    compact(indices).clip(0, length - 1, values, casting="unsafe")
    return alike_along(0, values) if values.ndim else values


def compose(indices: np.ndarray, place: Place, mask: Grid) -> Grid:
    """The indices at a place. They are unused where the mask is."""
    place = (*broadcast(place, indices.shape), mask)
    rows = max((len(index.values) for index in place[:-1]), default=1)
    if rows == 1:  # Indices that all elements share are cheap as they are.
        values = np.atleast_2d(indices[tuple(_aligned(place[:-1]))])
    else:
        runs = (slice(n, n + _ROWS_AT_ONCE) for n in range(0, rows, _ROWS_AT_ONCE))
        values = np.vstack([_composed_rows(indices, place, run) for run in runs])
    return of_partner(grid(values, nodes_of(place)), any(index.of_partner for index in place))


def _composed_rows(indices: np.ndarray, place: Place, rows: slice) -> np.ndarray:
    aligned = _aligned(place, rows)
    flat = np.zeros((1, 1), np.intp)  # One index is several times as fast as one for each axis.
    for entries, length in zip(aligned, indices.shape, strict=False):
        flat = flat * length + entries
    values = indices.take(flat, mode="clip")
    for index, entries in zip(place, aligned, strict=True):
        if index.is_masked:
            values = np.where(entries == UNUSED, UNUSED, values)
    return values


def _aligned(place: Place, rows: slice = slice(None)) -> list[np.ndarray]:
    columns = lcm(*(index.values.shape[1] for index in place))
    parts = (x.values[rows] if x.varies_by_element else x.values for x in place)
    return [x if x.shape[1] in (1, columns) else x.repeat(columns // x.shape[1], 1) for x in parts]
