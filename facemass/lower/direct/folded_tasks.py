"""Streaming with half of the multiplications, for a matrix that has a simplex's symmetry.

Each quartet of a window's columns adds to sums of its own, which end as the two sides.
"""

from collections.abc import Sequence

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.mma_shapes import QUARTET
from facemass.codegen.statements import component
from facemass.lower.arrays import GlobalMemory
from facemass.lower.direct.warp_tasks import WarpTasks
from facemass.lower.multiply.warp_sums import WarpSums
from facemass.schedule.schedule import Schedule


class FoldedTasks(WarpTasks):
    def __init__(self, schedule: Schedule, memory: GlobalMemory) -> None:
        super().__init__(schedule, memory)
        assert self.symmetry
        self.pairs, halves = self.symmetry.pairs, self.symmetry.halves
        self.row_mix, self.column_mix = self.symmetry.row_mix, self.symmetry.column_mix
        padded = np.minimum(np.arange(self.row_nodes), len(self.pairs) - 1)
        spare = (0, self.row_nodes - len(self.pairs))
        self.blocks = _by_windows(np.pad(halves[:, padded], [*[(0, 0)] * 3, spare, (0, 0)]))
        self.order = _by_windows(self.pairs[padded])

    def node_at(self, position: Expression) -> Expression:
        table = self.code.local_table("node_numbers", self.order, self.schedule.threads)
        return self.code.let("node", table[position])

    def node_of_row(self, row: Expression, side: int) -> tuple[Expression, Expression | bool]:
        position = self.code.let("position", row + row // QUARTET * QUARTET)
        node = self.node_at(position + side * QUARTET)
        may_repeat = side and 2 * len(self.pairs) > self.share.nodes
        return node, not may_repeat or p.Comparison(node, "!=", self.node_at(position))

    def fold_operands(self, operands: p.Variable) -> None:
        code, real = self.code, self.memory.dtype
        with code.each(self.components, self.elements // 8, self.depth) as (c, e, d):
            near, far = (
                [operands[c, run, e, 2 * d + side] for run in range(self.column_runs)]
                for side in range(2)
            )
            mixed = [code.let("x", _mixed(row, far), real) for row in self.column_mix]
            for even, odd, value in zip(near, far, mixed, strict=True):
                code.assign(odd, even - value)
                code.assign(even, even + value)

    def unfold_sums(self, sums: WarpSums) -> None:
        code, runs = self.code, range(0, sums.height, self.height)
        with code.each(self.height, sums.width) as (h, w):
            for n in range(4):
                parts = [
                    [component(sums.sums[0, side, run + h, w], n, 4) for side in range(2)]
                    for run in runs
                ]
                differences = [code.let("y", even - odd, self.memory.dtype) for even, odd in parts]
                for (even, odd), row in zip(parts, self.row_mix, strict=True):
                    code.assign(even, even + odd)
                    code.assign(odd, _mixed(row, differences))


def _by_windows(values: np.ndarray) -> np.ndarray:
    """From (..., pair, side) to (..., position)."""
    leading = values.shape[:-2]
    return values.reshape(*leading, -1, QUARTET, 2).swapaxes(-1, -2).reshape(*leading, -1)


def _mixed(weights: np.ndarray, values: Sequence[Expression]) -> Expression:
    """The compiler may not drop a product with zero."""
    terms = zip(weights.tolist(), values, strict=True)
    return p.flattened_sum([weight * value for weight, value in terms if weight])
