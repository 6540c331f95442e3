"""From a streaming warp's loads to its sums, a window of columns at a time."""

from collections.abc import Mapping
from itertools import product

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen import wgmma
from facemass.codegen.mma import mma_for
from facemass.codegen.statements import optimisation_barrier
from facemass.graph.nodes import Load, Node
from facemass.lower.direct.warp_tasks import PART, Task, WarpTasks
from facemass.lower.multiply.matrices import LocalMatrix
from facemass.lower.multiply.warp_sums import Term, WarpSums


class Products:
    """Runs of rows count as further rows, and components as further slots."""

    def __init__(self, tasks: WarpTasks) -> None:
        self.tasks, self.code, self.dtype = tasks, tasks.code, tasks.memory.dtype
        pipeline, cores = tasks.pipeline, tasks.memory.cores
        self.mma, self.whole_lines = (
            mma_for(self.code.kernel, self.dtype),
            bool(cores) and not pipeline.prefetch,
        )
        self.wgmma = cores.dialect if cores and cores.warpgroups and pipeline.warpgroups else None
        forms = pipeline.compact, pipeline.warpgroups
        self.matrix = LocalMatrix(self.code, self.mma, tasks.fragments(), *forms)
        shape = (tasks.sides, tasks.row_runs * tasks.height, tasks.components * tasks.width)
        self.sums = WarpSums(self.code, self.mma, tasks.instruction, shape)
        depth = tasks.column_runs * tasks.depth
        self.operands = self.sums.operands(tasks.sides, depth, 2 // tasks.sides)
        self.shape = (tasks.elements // 8, tasks.columns.numbers)
        self.registers = {
            load: self.code.variable(f"{load.array}_loaded", self.dtype, self.shape)
            for load in tasks.share.operand_loads
        }

    def copy_matrix(self) -> None:
        """A barrier must follow."""
        self.matrix.copy(PART, self.tasks.schedule.threads)
        if self.wgmma:
            local = self.matrix.local
            self.code.c_instruction([wgmma.publish(self.wgmma)], [local], local[0])

    def load_shared(self, task: Task) -> None:
        """Starts the loads of inputs that all windows have in common."""
        if shared := {x: held for x, held in self.registers.items() if not x.length}:
            self._load(shared, task, 0)

    def load(self, task: Task, window: Expression) -> None:
        """Starts the loads of a window's inputs."""
        self._load({x: held for x, held in self.registers.items() if x.length}, task, window)

    def form_operands(self, task: Task, window: Expression) -> None:
        """Uses up what was loaded, so that the next window's loads can start."""
        code, tasks, octets = self.code, self.tasks, self.sums.octets
        shape = (tasks.components, tasks.column_runs)
        values = code.variable("values", self.dtype, (*shape, *self.shape))
        for access in tasks.operand_accesses(task, tasks.first_column(window)):
            for n, index in enumerate(access.indices):
                given: dict[Node, Expression] = {
                    x: held[index] for x, held in self.registers.items()
                }
                operands = tasks.values(access.place, n, given).of(tasks.share.operands)
                for at, value in zip(product(*map(range, shape)), operands, strict=True):
                    code.assign(values[*at, *index], value)
        tasks.fold_operands(values)
        with code.each(*shape, tasks.depth, tasks.width, 2, octets) as (c, run, d, w, half, octet):
            value = values[c, run, w * octets + octet, 2 * d + half]
            if self.mma.words == 1 and octets > 1 and tasks.columns.width > 1:
                # Loaded and multiplied in other pairs, doubles would change registers at each use.
                value += code.let("zero", optimisation_barrier(tasks.memory.count))
            side, quartet = (half, 0) if tasks.sides > 1 else (0, half)
            index = side, run * tasks.depth + d, c * tasks.width + w, quartet, octet
            self.operands.set(index, value)

    def multiply(self, window: Expression) -> None:
        tasks, matrix = self.tasks, self.matrix
        start = matrix.start(
            (window, tasks.own_band, tasks.row_run), 0 if self.wgmma else tasks.lane
        )
        if self.wgmma:
            self.sums.multiply_in_warpgroup(self.operands, matrix, start, tasks.afresh, self.wgmma)
        else:
            terms = [Term(0, side, side, side) for side in range(tasks.sides)]
            self.sums.multiply(
                self.operands, terms, lambda _, h, q: matrix.words(start, (h, q)), tasks.afresh
            )

    def _load(self, registers: Mapping[Load, p.Variable], task: Task, window: Expression) -> None:
        tasks = self.tasks
        for access in tasks.operand_accesses(task, tasks.first_column(window)):
            values = tasks.values(access.place)
            for load, register in registers.items():
                targets = [register[index] for index in access.indices]
                tasks.memory.load(targets, load, values.entry(load), self.whole_lines)
