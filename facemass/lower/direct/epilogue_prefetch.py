"""Copies the factors of a streaming warp's results into local memory, while the warp multiplies.

Each lane copies just what it will read itself, so it waits for no other.
"""

from collections.abc import Sequence

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.statements import LANE, optimisation_barrier
from facemass.codegen.vectors import AWAIT_COPIES, VECTOR_BYTES
from facemass.errors import NotApplicable
from facemass.graph.nodes import Load
from facemass.lower.arrays import is_per_node
from facemass.lower.direct.warp_results import Factors
from facemass.lower.direct.warp_tasks import Access, Task, WarpTasks
from facemass.lower.multiply.matrices import Index
from facemass.lower.values import Place


class EpiloguePrefetch(Factors):
    def __init__(self, tasks: WarpTasks) -> None:
        super().__init__(tasks)
        self.stashed, self.threads = [*filter(is_per_node, self.registers)], tasks.schedule.threads
        if not self.stashed:
            raise NotApplicable("stash needs a factor at each node of the result")
        sides, elements, rows = tasks.results_shape
        shape = (len(self.stashed), sides, elements, rows * self.threads)
        self.local = self.code.variable("stash", self.dtype, shape, local=True)
        self.code.align(self.local, VECTOR_BYTES)

    def fill(self, task: Task, window: Expression) -> None:
        """The factors take turns, in all windows but the last."""
        code, tasks = self.code, self.tasks
        elements, nodes = self._sources(task, window)
        for number, factor in enumerate(self.stashed):
            due = number * (tasks.windows - 1) // len(self.stashed)
            with code.when(p.Comparison(window, "==", due)):
                for *_, indices in tasks.result_pieces():
                    at = Place(elements[indices[0]], nodes[indices[0]], tasks.turns_of(task))
                    first = tasks.values(at).entry(factor)
                    tasks.memory.copy(self._places(number, indices), factor, first)

    def finish(self) -> None:
        if self.tasks.memory.cores:
            self.code.c_instruction([AWAIT_COPIES], [self.local], self.local[0, 0, 0, 0])

    def fetch(self, load: Load, access: Access) -> None:
        if load not in self.stashed:
            return self.load(load, access)
        places = self._places(self.stashed.index(load), access.indices)
        for index, place in zip(access.indices, places, strict=True):
            self.code.assign(self.registers[load][index], place)

    def _sources(self, task: Task, window: Expression) -> tuple[p.Variable, p.Variable]:
        code, tasks = self.code, self.tasks
        # The compiler would otherwise keep every address in a register, through all windows.
        zero = window * optimisation_barrier(tasks.memory.count)
        elements, nodes = (
            code.variable(name, np.int32, tasks.results_shape) for name in ("elements", "nodes")
        )
        for access in tasks.result_accesses(Task(code.let("run", task.run + zero), task.field)):
            code.assign(elements[access.indices[0]], access.place.element)
            code.assign(nodes[access.indices[0]], access.place.node)
        return elements, nodes

    def _places(self, number: int, indices: Sequence[Index]) -> list[Expression]:
        (side, element, row), width = indices[0], len(indices)
        first = row * self.threads + width * LANE
        return [self.local[number, side, element, first + n] for n in range(width)]
