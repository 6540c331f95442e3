"""The sums of four streaming warps that have the same nodes, by Hopper's `wgmma`."""

from itertools import product

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.transform.emit import wgmma
from facemass.transform.emit.intrinsics import intrinsic
from facemass.transform.emit.statements import component
from facemass.transform.streaming.warp_sums import TensorSums
from facemass.transform.streaming.warp_tasks import Task


class WarpgroupSums(TensorSums):
    def publish_matrix(self) -> None:
        self.code.c_instruction([wgmma.PUBLISH], [self.matrix.local], self.matrix.local[0])

    def multiply(self, task: Task, window: Expression) -> None:
        tasks, local = self.tasks, self.matrix.local
        start = self.matrix.start((window, tasks.own_band), 0)
        fragment_bytes, words = self.matrix.fragment_bytes, self.mma.words
        slots = tasks.components * tasks.width
        sums = np.arange(tasks.row_runs * tasks.height * slots).reshape(-1, slots)
        operands = np.arange(tasks.column_runs * slots * 4 * words).reshape(-1, slots, 4, words)
        products = [
            wgmma.Product(
                sums=[f"{self.sums}[{n}].s{k}" for n in sums[:, slot] for k in range(4)],
                operand=[f"{self.operands}[{n}]" for n in operands[run, slot, :, word]],
                word=word,
                offset=(run * words + word) * fragment_bytes // words,
            )
            # The small terms come first, before the sums are large enough to round them.
            for word, run, slot in product(range(words), range(tasks.column_runs), range(slots))
        ]
        pitch = tasks.column_runs * fragment_bytes
        lines = wgmma.multiply(products, f"{local} + {start}", pitch, self.afresh)
        self.code.c_instruction(
            lines, [local, start, self.sums, self.operands], self.sums[0, 0, 0, 0]
        )

    def finish(self) -> None:
        """In layout C, lanes trade sums so that each store of a warp fills whole sectors."""
        code, tasks = self.code, self.tasks
        if not tasks.trades_sums:
            return
        is_even = p.Comparison(code.let("parity", tasks.g % 2), "==", 0)
        with self._each_fragment_of_rows() as rows, self._each_fragment_of_slots() as slots:
            sums = [component(self.sums[*rows, *slots], index, 4) for index in range(4)]
            for first, second in (sums[:2], sums[2:]):
                traded = intrinsic("from_next_quad", p.If(is_even, second, first))
                traded = code.let("traded", traded, self.dtype)
                code.assign(first, p.If(is_even, first, traded))
                code.assign(second, p.If(is_even, traded, second))
