"""From a streaming warp's sums to the stores of its results."""

from itertools import product

import pymbolic.primitives as p
from pymbolic import evaluate
from pymbolic.typing import Expression

from facemass.graph.contraction import replace_product
from facemass.kernel.expressions import name_of, replace_reads
from facemass.transform.emit.local_matrix import Index
from facemass.transform.emit.statements import component
from facemass.transform.streaming.warp_tasks import Access, Task, WarpTasks


class Factors:
    """What the results need besides the sums, loaded as it is used."""

    def __init__(self, tasks: WarpTasks, whole_lines: bool = False) -> None:
        self.tasks, self.code, self.whole_lines = tasks, tasks.code, whole_lines
        self.dtype = tasks.contraction.dtype
        self.registers = {
            read: self.code.variable(f"{name_of(read)}_loaded", self.dtype, tasks.results_shape)
            for read in tasks.factor_reads
        }

    def load(self, access: Access) -> None:
        for read, register in self.registers.items():
            targets = [register[index] for index in access.indices]
            self.tasks.arrays.load(targets, read, access.place, self.whole_lines)

    def fetch(self, access: Access) -> None:
        """Sees to it that they are in `registers`."""
        self.load(access)


class EarlyFactors(Factors):
    """On their way to registers while the warp multiplies."""

    def fill(self, task: Task) -> None:
        for access in self.tasks.result_accesses(task):
            self.load(access)

    def fetch(self, access: Access) -> None:
        pass


class Results:
    """All are computed before any is stored, so that the loads of their factors overlap."""

    def __init__(self, tasks: WarpTasks, factors: Factors) -> None:
        self.tasks, self.code, self.factors = tasks, tasks.code, factors
        shape = (len(tasks.outputs), *tasks.results_shape)
        self.values = self.code.variable("results", tasks.contraction.dtype, shape)

    def clear(self) -> None:
        for *_, indices in self.tasks.result_pieces():
            for number, index in product(range(len(self.tasks.outputs)), indices):
                self.code.assign(self.values[number, *index], 0)

    def compute(self, task: Task, sums: p.Variable, adding: bool = False) -> None:
        tasks, products = self.tasks, self._products(sums)
        for access in tasks.result_accesses(task):
            self.factors.fetch(access)
            for number, (_, value) in enumerate(tasks.outputs):
                for index in access.indices:
                    result = self.values[number, *index]
                    term = tasks.arrays.at(self._term(value, products, index), *access.place)
                    self.code.assign(result, result + term if adding else term)

    def store(self, task: Task) -> None:
        for access in self.tasks.result_accesses(task):
            with self.code.when(access.is_new):
                for number, (target, _) in enumerate(self.tasks.outputs):
                    values = [self.values[number, *index] for index in access.indices]
                    self.tasks.arrays.store(target, access.place, values)

    def _products(self, sums: p.Variable) -> p.Variable:
        """The sums out of their fragments, by slot and run."""
        code, tasks = self.code, self.tasks
        shape = (tasks.components, tasks.row_runs, *tasks.results_shape)
        products = code.variable("products", tasks.contraction.dtype, shape)
        with (
            code.unrolled("side", tasks.sides) as side,
            code.unrolled("r", tasks.row_runs) as run,
            code.unrolled("h", tasks.height) as h,
            code.unrolled("c", tasks.components) as c,
            code.unrolled("w", tasks.width) as w,
        ):
            for index in range(4):
                element, row = tasks.numbers_of_sum(index)
                own = component(sums[side * tasks.row_runs + run, h, c, w], index, 4)
                code.assign(products[c, run, side, 2 * w + element, 2 * h + row], own)
        return products

    def _term(self, value: Expression, products: p.Variable, index: Index) -> Expression:
        row, registers = self.tasks.row, self.factors.registers

        def read(slot: Expression, at: Expression) -> Expression:
            run = evaluate(at, {row: 0}) // self.tasks.contraction.extents[row]
            return products[slot, run, *index]

        value = replace_reads(value, lambda x: registers[x][index] if x in registers else x)
        return replace_product(value, read)
