"""A symmetric matrix as a product: sums and differences, a far smaller core, and sums again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from facemass.graph.half_turns import Quarters, find_quarters
from facemass.graph.symmetry import Symmetry, find_symmetry

_BUTTERFLY = np.array([[1, 1], [1, -1]])


@dataclass(frozen=True, eq=False)
class Factored:
    """Its factors are applied in order. Those around the core hold small integers."""

    core: np.ndarray
    bundles: Sequence[Sequence[int]]  # of its rows, which follow from the same rows of the core
    before: Sequence[np.ndarray] = ()
    after: Sequence[np.ndarray] = ()

    @cached_property
    def literals(self) -> int:
        return int(np.count_nonzero(self.core))

    def operations(self, shares: int = 1) -> int:
        """The operations for one vector. Each work-item that shares it adds the operands again."""
        before, after = self._additions
        return self.literals + shares * before + after

    def held(self, shares: int = 1) -> float:
        """The reals in the registers of such a work-item: its sums, or else the operands."""
        rows, columns = self.core.shape
        return (
            min(rows / shares, columns + max(map(len, self.bundles)))
            if self.after
            else rows / shares
        )

    @cached_property
    def _additions(self) -> list[int]:
        sides = self.before, self.after
        return [sum(int(np.count_nonzero(factor)) - len(factor) for factor in x) for x in sides]

    def core_rows(self, rows: Sequence[int]) -> Sequence[int]:
        """From which these rows follow."""
        for factor in reversed(self.after):
            rows = np.flatnonzero(factor[rows].any(axis=0)).tolist()
        return rows

    def core_columns(self, columns: Sequence[int]) -> Sequence[int]:
        """Which follow from these columns."""
        for factor in self.before:
            columns = np.flatnonzero(factor[:, columns].any(axis=1)).tolist()
        return columns


def folded(blocks: np.ndarray) -> Factored | None:
    """Folds a matrix, (row run, node, column run, node), if it has the symmetry of a simplex."""
    if quarters := find_quarters(blocks):
        gather, core, scatter = _of_quarters(quarters)
    elif symmetry := find_symmetry(blocks):
        gather, core, scatter = _of_halves(symmetry)
    else:
        return None
    before = [gather.reshape(-1, gather.shape[-1]), *_butterflies(gather.shape[:-1])]
    after = [*_butterflies(scatter.shape[1:]), scatter.reshape(len(scatter), -1)]
    bundles = [np.flatnonzero(part.any(axis=(1, 2))).tolist() for part in scatter.swapaxes(0, 1)]
    core = core.reshape(len(after[0]), -1).astype(blocks.dtype)
    return Factored(core, bundles, before, after)


def side_by_side(parts: Sequence[Factored | None]) -> Factored | None:
    """The matrix that has the columns of all, if all are folded and have their rows alike."""
    from scipy.linalg import block_diag  # It would add a fifth to the start of every build.

    if len(found := [part for part in parts if part]) < len(parts):
        return None
    first = found[0]
    if not all(np.array_equal(part.after[-1], first.after[-1]) for part in found):
        return None
    before = [block_diag(*factors) for factors in zip(*(x.before for x in found), strict=True)]
    return Factored(np.hstack([part.core for part in found]), first.bundles, before, first.after)


# Each gives three factors. Between them a value has the index (orbit, run, node or signed sum).
_Factors = tuple[np.ndarray, np.ndarray, np.ndarray]


def _of_quarters(quarters: Quarters) -> _Factors:
    rows, columns = quarters.row_orbits, quarters.column_orbits
    core = np.zeros((len(rows), quarters.results, 4, len(columns), quarters.operands, 4))
    blocks = quarters.blocks(rows, columns)
    for term, s in np.ndindex(blocks.shape[:2]):
        result, operand = term % quarters.results, term % quarters.operands
        core[:, result, s, :, operand, s ^ quarters.axes[term]] = blocks[term, s]
    return _gather(columns, [quarters.column_mix] * 4), core, _scatter(rows, [quarters.row_mix] * 4)


def _of_halves(symmetry: Symmetry) -> _Factors:
    row_mixes, column_mixes = (
        [np.eye(len(mix), dtype=int), mix] for mix in (symmetry.row_mix, symmetry.column_mix)
    )
    core = np.einsum("aibjs,st->iasjbt", symmetry.halves, np.eye(2))
    return _gather(symmetry.pairs, column_mixes), core, _scatter(symmetry.pairs, row_mixes)


def _gather(orbits: np.ndarray, mixes: Sequence[np.ndarray]) -> np.ndarray:
    """Each place in an orbit has its own mix of the runs."""
    picks = orbits[..., None] == np.arange(orbits.max() + 1)
    gather = np.einsum("hab,ohn->oahbn", mixes, picks)
    return gather.reshape(*gather.shape[:3], -1)


def _scatter(orbits: np.ndarray, mixes: Sequence[np.ndarray]) -> np.ndarray:
    picks = orbits[..., None] == np.arange(orbits.max() + 1)
    is_first = picks & (picks.cumsum(axis=1) == 1)  # An orbit may have a node several times.
    scatter = np.einsum("hab,ohn->anobh", mixes, is_first)
    return scatter.reshape(-1, *scatter.shape[2:])


def _butterflies(shape: tuple[int, ...]) -> list[np.ndarray]:
    """Which take the values along the last axis to their signed sums."""
    spans = [span for span in (1, 2) if span < shape[-1]]
    return [
        np.kron(np.eye(prod(shape) // (2 * span)), np.kron(_BUTTERFLY, np.eye(span)))
        for span in spans
    ]
