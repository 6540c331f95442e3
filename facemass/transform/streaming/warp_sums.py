"""The sums of a streaming warp's task, on tensor cores or in plain arithmetic."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import product

import pymbolic.primitives as p
from loopy.symbolic import get_dependencies
from pymbolic.typing import Expression

from facemass.kernel.expressions import name_of, replace_reads
from facemass.kernel.tags import vector_type
from facemass.transform.emit.intrinsics import intrinsic
from facemass.transform.emit.mma import MAX_COLUMNS_IN_ONE_SUM, Mma
from facemass.transform.emit.statements import component
from facemass.transform.multiply.fragments import COLUMNS
from facemass.transform.streaming.local_matrix import Index, LocalMatrix
from facemass.transform.streaming.warp_tasks import Task, WarpTasks


class Sums:
    """A lane's share of a task's products, which grow by a window of columns at a time."""

    def __init__(self, tasks: WarpTasks, matrix: LocalMatrix) -> None:
        self.tasks, self.matrix, self.code = tasks, matrix, tasks.code
        self.dtype = tasks.contraction.dtype
        shape = (tasks.sides * tasks.row_runs, tasks.height, tasks.components, tasks.width)
        self.sums = self.code.variable("sums", vector_type(self.dtype, 4), shape)

    def begin(self, task: Task) -> None:
        with self._each_fragment_of_rows() as rows, self._each_fragment_of_slots() as slots:
            for side in range(self.tasks.sides):
                self.code.assign(self._of_side(side, rows, slots), 0)

    def publish_matrix(self) -> None:
        """Between this work-item's part of the copy and the barrier."""

    def load(self, task: Task, window: Expression) -> None:
        """Starts the loads of a window's inputs."""

    def form_operands(self, task: Task, window: Expression) -> None:
        """Uses up what was loaded, so that the next window's loads can start."""

    def multiply(self, task: Task, window: Expression) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Leaves the sums as `place_of_sum` has them."""
        self.tasks.unfold_sums(self.sums)

    def _of_side(self, side: Expression, rows: Index, slots: Index) -> Expression:
        run, h = rows
        return self.sums[side * self.tasks.row_runs + run, h, *slots]

    @contextmanager
    def _each_fragment_of_rows(self) -> Iterator[tuple[Expression, Expression]]:
        code, tasks = self.code, self.tasks
        with code.unrolled("r", tasks.row_runs) as r, code.unrolled("h", tasks.height) as h:
            yield r, h

    @contextmanager
    def _each_fragment_of_slots(self) -> Iterator[tuple[Expression, Expression]]:
        code, tasks = self.code, self.tasks
        with code.unrolled("c", tasks.components) as c, code.unrolled("w", tasks.width) as w:
            yield c, w


class PortableSums(Sums):
    """Each lane computes the sums that the instruction would leave it, straight from the arrays."""

    def multiply(self, task: Task, window: Expression) -> None:
        tasks, code = self.tasks, self.code
        first_column = tasks.first_column(window)
        with (
            self._each_fragment_of_rows() as rows,
            code.loop("w", tasks.width) as w,
            code.loop("k", COLUMNS) as k,
        ):
            side = code.let("side", k * tasks.sides // COLUMNS)
            for index in range(4):
                element, node = tasks.place_of_sum(index)
                element = tasks.element(task, w, element)
                start = self.matrix.start((window, tasks.own_band), 4 * (node % 8) + k % 4)
                number = code.let("number", k // 4 * (tasks.node_side // 8) + node // 8)
                operands = tasks.operands_at(task, element, first_column, k)
                for (slot, run), operand in operands.items():
                    entry = self.matrix.entry(start, (*rows, run), number)
                    total = component(self._of_side(side, rows, (slot, w)), index, 4)
                    code.assign(total, total + entry * operand)


class TensorSums(Sums):
    def __init__(self, tasks: WarpTasks, matrix: LocalMatrix, mma: Mma, wide_loads: bool) -> None:
        super().__init__(tasks, matrix)
        self.mma, self.wide_loads = mma, wide_loads
        self.numbers = tasks.element_side // 4  # that a lane holds of an operand's fragment
        columns = tasks.column_runs * tasks.column_nodes
        self.afresh = mma.words > 1 and columns > MAX_COLUMNS_IN_ONE_SUM
        shape = (tasks.width, self.numbers)
        registers = {
            read: self.code.variable(f"{name_of(read)}_loaded", self.dtype, shape)
            for read in tasks.operand_reads
        }
        self.loaded = {r: x for r, x in registers.items() if tasks.column in get_dependencies(r)}
        self.shared = {r: x for r, x in registers.items() if r not in self.loaded}
        self.operands = self.code.variable(
            "operands", self.dtype, (tasks.column_runs, tasks.components, *shape, mma.words)
        )

    def begin(self, task: Task) -> None:
        if self.shared:
            self._load(self.shared, task, 0)
        super().begin(task)

    def load(self, task: Task, window: Expression) -> None:
        self._load(self.loaded, task, window)

    def _load(
        self, registers: Mapping[p.Subscript, p.Variable], task: Task, window: Expression
    ) -> None:
        tasks = self.tasks
        with self._each_number(task, window) as (index, element, column):
            for read, register in registers.items():
                value = tasks.at_column(read, task, element, column)
                if self.wide_loads and tasks.arrays.is_per_node(read, tasks.column):
                    value = intrinsic(f"load_{self.dtype.name}", value)
                self.code.assign(register[index], value)

    def form_operands(self, task: Task, window: Expression) -> None:
        code, tasks, registers = self.code, self.tasks, self.loaded | self.shared
        shape = (tasks.column_runs, tasks.components, tasks.width, self.numbers)
        values = code.variable("values", self.dtype, shape)
        with self._each_number(task, window) as (index, element, column):
            for slot, run, value in tasks.operands:
                value = replace_reads(value, lambda read: registers[read][index])
                value = tasks.at_column(value, task, element, column)
                code.assign(values[run, slot, *index], value)
        tasks.fold_operands(values)
        with (
            code.unrolled("q", tasks.column_runs) as run,
            self._each_fragment_of_slots() as slots,
            code.unrolled("n", self.numbers) as n,
        ):
            for word, part in enumerate(self.mma.split_operand(values[run, *slots, n])):
                code.assign(self.operands[run, *slots, n, word], part)

    def multiply(self, task: Task, window: Expression) -> None:
        code, tasks, afresh = self.code, self.tasks, self.afresh
        shape, sides = (tasks.sides, tasks.components, tasks.width), range(tasks.sides)
        short_sums = code.variable("short_sums", self.mma.sums, shape)
        start = self.matrix.start((window, tasks.own_band), tasks.lane)

        with self._each_fragment_of_rows() as rows:
            if afresh:
                with self._each_fragment_of_slots() as slots:
                    for side in sides:
                        code.assign(short_sums[side, *slots], 0)
            with code.unrolled("q", tasks.column_runs) as run:
                entries = self.matrix.words(start, (*rows, run), self.mma)
                with self._each_fragment_of_slots() as slots:
                    for (word, matrix), side in product(enumerate(entries), sides):
                        own = self._of_side(side, rows, slots)
                        sums = short_sums[side, *slots] if afresh else own
                        operand = [self.operands[run, *slots, n, word] for n in range(self.numbers)]
                        factors = (operand, matrix) if tasks.elements_first else (matrix, operand)
                        a, b = (_share(numbers, side, tasks.sides) for numbers in factors)
                        code.assign(sums, self.mma.multiply_add(word, sums, a, b))
            if afresh:
                with self._each_fragment_of_slots() as slots:
                    for side in sides:
                        sums = self._of_side(side, rows, slots)
                        code.assign(sums, p.Sum((sums, short_sums[side, *slots])))

    @contextmanager
    def _each_number(
        self, task: Task, window: Expression
    ) -> Iterator[tuple[tuple[Expression, Expression], Expression, Expression]]:
        """The (index, element, column) of what this lane holds of a window's operands."""
        code, tasks, octets = self.code, self.tasks, self.numbers // 2
        first_column = tasks.first_column(window) + tasks.t
        with code.unrolled("w", tasks.width) as w, code.unrolled("octet", octets) as octet:
            element = tasks.element(task, w, tasks.g + 8 * octet)
            with code.unrolled("quartet", 2) as quartet:
                yield (w, quartet * octets + octet), element, first_column + 4 * quartet


def _share(numbers: list[Expression], side: int, sides: int) -> list[Expression]:
    count = len(numbers) // sides
    return numbers[side * count : (side + 1) * count]
