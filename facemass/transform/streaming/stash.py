"""Copies the factors of a streaming warp's results into local memory, while the warp multiplies.

Each lane copies just what it will read itself, so it waits for no other.
"""

from itertools import product

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.kernel.expressions import replace_reads
from facemass.transform.emit.intrinsics import AWAIT_COPIES, intrinsic
from facemass.transform.emit.statements import LANE, hidden_zero
from facemass.transform.streaming.warp_tasks import Task, WarpTasks


class Stash:
    def __init__(self, tasks: WarpTasks, asynchronous: bool) -> None:
        self.tasks, self.code, self.asynchronous = tasks, tasks.code, asynchronous
        self.factors = [x for x in tasks.factor_reads if tasks.arrays.is_per_node(x, tasks.row)]
        if not self.factors:
            raise NotApplicable("stash needs a factor at each node of the result")
        self.dtype = tasks.contraction.dtype
        self.shape = (tasks.sides, tasks.height, tasks.width, 4)
        shape = (len(self.factors), *self.shape, tasks.threads)
        self.local = self.code.variable("stash", self.dtype, shape, local=True)

    def fill(self, task: Task, window: Expression) -> None:
        """The factors take turns, in all windows but the last."""
        code, tasks = self.code, self.tasks
        elements, nodes = self._places(task, window)
        for number, factor in enumerate(self.factors):
            due = number * (tasks.windows - 1) // len(self.factors)
            with (
                code.when(p.Comparison(window, "==", due)),
                code.unrolled("h", tasks.height) as h,
                code.unrolled("w", tasks.width) as w,
            ):
                for place in product(range(tasks.sides), [h], [w], range(4)):
                    at = task.field, elements[place], tasks.row, nodes[place]
                    self._copy(tasks.arrays.at(factor, *at), self.local[number, *place, LANE])

    def finish(self) -> None:
        if self.asynchronous:
            self.code.c_instruction([AWAIT_COPIES], [self.local], self.local[0, 0, 0, 0, 0, 0])

    def read(self, value: Expression, *place: Expression) -> Expression:
        stashed = {factor: self.local[n, *place, LANE] for n, factor in enumerate(self.factors)}
        return replace_reads(value, lambda read: stashed.get(read, read))

    def _places(self, task: Task, window: Expression) -> tuple[p.Variable, p.Variable]:
        code, tasks = self.code, self.tasks
        # The compiler would otherwise keep every address in a register, through all windows.
        zero = window * hidden_zero(tasks.arrays.count)
        task = Task(code.let("run", task.run + zero), task.field)
        elements, nodes = (code.variable(x, np.int32, self.shape) for x in ("elements", "nodes"))
        with code.unrolled("h", tasks.height) as h, code.unrolled("w", tasks.width) as w:
            for side, index in product(range(tasks.sides), range(4)):
                element, row = tasks.place_of_result(task, h, w, index)
                code.assign(elements[side, h, w, index], element)
                code.assign(nodes[side, h, w, index], tasks.node_of_row(row, side)[0])
        return elements, nodes

    def _copy(self, source: Expression, target: Expression) -> None:
        if self.asynchronous:
            self.code.let(
                "unused", intrinsic(f"copy_{self.dtype.name}", source, target), self.dtype
            )
        else:
            self.code.assign(target, source)
