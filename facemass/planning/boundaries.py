"""Has the faces on all boundaries take their whole flux from one array.

A solver adds up its flux from a gather for each boundary and each term, and masks all but a few
rows of each. Every face would load, and discard, a value of each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from facemass.graph.dag import in_order
from facemass.planning.arrays import Array, Map, Take, compact
from facemass.planning.operations import (
    apply,
    astype,
    is_gather,
    known,
    only_value,
    positions,
    take,
)
from facemass.planning.places import alike_along

_SUMS = ("add", "subtract", "multiply")

Source = tuple[Array, Array]  # a mask, and the row that a gather reads for each of its own


def is_sparse(mask: Array) -> bool:
    return bool(compact(mask.values).mean() < 0.5)


def with_boundaries_joined(outputs: Sequence[Array]) -> list[Array]:
    """A sum with several sparse gathers becomes where(few, one gather, the sum without them)."""
    order = in_order(outputs, lambda array: () if array.is_constant else array.operands)
    sparse: dict[Array, set[Array]] = {}  # of each sum of masked gathers
    for array in order:
        if _is_masked_gather(array):
            sparse[array] = {array} if is_sparse(array.operands[0]) else set()
        elif isinstance(array, Map) and array.operation in _SUMS and not array.is_constant:
            terms = [x for x in array.operands if only_value(x) is None]
            if all(x in sparse and x.shape == array.shape for x in terms):
                sparse[array] = set().union(*map(sparse.__getitem__, terms))
    whole = {*outputs, *(x for array in order if array not in sparse for x in array.operands)}

    new, rows_of = dict[Array, Array](), cache(_rows_of)
    for array in order:
        new[array] = array.with_operands(tuple(new.get(x, x) for x in array.operands))
        if array in whole and len(terms := [*sparse.get(array, ())]) > 1:
            sources = frozenset((x.operands[0], x.operands[1].operands[1]) for x in terms)
            if is_sparse((rows := rows_of(sources)).mask):
                new[array] = _joined(array, {*terms}, rows, new)
    return [new[array] for array in outputs]


def _is_masked_gather(array: Array) -> bool:
    """Whether it is where(mask, source[rows, nodes], a number), with a mask of whole rows."""
    match array:
        case Map(
            operation="where", operands=(mask, Take(operands=(_, rows, nodes)) as taken, other)
        ):
            is_by_row = (
                mask.shape == rows.shape == (array.shape[0], 1) and taken.shape == array.shape
            )
            is_known = mask.is_constant and rows.is_constant and nodes.is_constant
            return is_by_row and is_known and is_gather(taken) and only_value(other) is not None
    return False


@dataclass(frozen=True)
class _Rows:
    mask: Array
    ranks: Array  # of each row among those of the mask
    pick: Callable[[Array], Array]  # those rows of a constant


def _rows_of(sources: frozenset[Source]) -> _Rows:
    """They keep their sources' order, so that the launch of a single source can have the sum."""
    runs = []
    for mask, rows in sources:
        present = np.flatnonzero(mask.values)
        runs.append(present[np.argsort(rows.values[present, 0], kind="stable")].tolist())
    few = np.array([*dict.fromkeys(row for run in sorted(runs) for row in run)], int)
    ranks = np.full(mask.shape, -1)
    ranks[few, 0] = range(len(few))

    @cache
    def pick(constant: Array) -> Array:
        values = np.atleast_2d(constant.values)
        return known(alike_along(0, values[few])) if len(values) > 1 else constant

    return _Rows(known(ranks >= 0), known(ranks.clip(0)), pick)


def _joined(total: Array, sparse: set[Array], rows: _Rows, new: dict[Array, Array]) -> Array:
    few, rest = dict[Array, Array](), dict[Array, Array]()
    count, nodes = int(rows.mask.values.sum()), total.shape[1]
    for array in in_order([total], lambda x: () if _is_masked_gather(x) else x.operands):
        if (value := only_value(array)) is not None:
            few[array] = rest[array] = known(value)
        elif _is_masked_gather(array):
            mask, taken, other = array.operands
            source, *indices = taken.operands
            few[other] = rest[other] = known(only_value(other))
            picked = take(new[source], *map(rows.pick, indices))
            chosen = apply("where", rows.pick(mask), picked, few[other])
            few[array] = astype(chosen, array.dtype, (count, nodes))
            rest[array] = rest[other] if array in sparse else new[array]
        else:
            assert isinstance(array, Map)
            for part in (few, rest):
                part[array] = apply(array.operation, *map(part.__getitem__, array.operands))
    return apply("where", rows.mask, take(few[total], rows.ranks, positions(nodes)), rest[total])
