"""The forms in which a matrix can be baked, and what each asks of a work-item."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from facemass.graph.butterflies import Factored, folded
from facemass.transform.emit.literals import MAX_LITERALS, unfactored

_FEWEST_TO_FOLD = 200  # nonzeros. With fewer, memory hides the multiplications.
_WORTH_FOLDING = 0.8  # the share of the operations that it may leave
MOST_TO_FOLD = 4 * MAX_LITERALS


@dataclass(frozen=True)
class Baking:
    matrix: Factored

    @property
    def fold(self) -> bool:
        return bool(self.matrix.after)

    @cached_property
    def literals(self) -> int:
        return self.matrix.literals

    def step(self, **keywords: bool) -> list[Any]:
        keywords |= {"fold": True} if self.fold else {}
        return ["bake_matrix", *([keywords] if keywords else [])]

    def operations(self, shares: int = 1) -> int:
        """For a slot. Each work-item that has a share of it adds up the operands again."""
        before, after = self._additions
        return self.literals + shares * before + after

    def held(self, shares: int = 1) -> float:
        """The reals in the registers of a work-item."""
        rows, columns = self.matrix.core.shape
        return min(rows / shares, columns + self._bundle) if self.fold else rows / shares

    def evenness(self, shares: int) -> float:
        """The mean share over the largest."""
        bundles = len(self.matrix.bundles) / shares
        return bundles / np.ceil(bundles) if self.fold else 1

    @cached_property
    def _bundle(self) -> int:
        return max(map(len, self.matrix.bundles))

    @cached_property
    def _additions(self) -> list[int]:
        sides = self.matrix.before, self.matrix.after
        return [sum(int(np.count_nonzero(factor)) - len(factor) for factor in s) for s in sides]


def bakings(blocks: np.ndarray, limit: int = MAX_LITERALS) -> Iterator[Baking]:
    """Those with at most so many literals, of a matrix as (row run, node, column run, node)."""
    forms = [plain := Baking(unfactored(blocks.reshape(-1, blocks[0, 0].size)))]
    if plain.literals >= _FEWEST_TO_FOLD and (matrix := folded(blocks)):
        form = Baking(matrix)
        forms += [form] if form.operations() < _WORTH_FOLDING * plain.literals else []
    return (form for form in forms if form.literals <= limit)
