"""From a streaming warp's sums to the stores of its results."""

from itertools import product

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.graph.nodes import Load, Node
from facemass.lower.direct.warp_tasks import Access, Task, WarpTasks
from facemass.lower.multiply.warp_sums import WarpSums


class Factors:
    """What the results need besides the sums, loaded as it is used."""

    def __init__(self, tasks: WarpTasks, whole_lines: bool = False) -> None:
        self.tasks, self.code, self.whole_lines = tasks, tasks.code, whole_lines
        self.dtype = tasks.memory.dtype
        self.registers = {
            load: self.code.variable(f"{load.array}_loaded", self.dtype, tasks.results_shape)
            for load in tasks.share.factor_loads
        }

    def load(self, load: Load, access: Access) -> None:
        targets = [self.registers[load][index] for index in access.indices]
        first = self.tasks.values(access.place).entry(load)
        self.tasks.memory.load(targets, load, first, self.whole_lines)

    def fetch(self, load: Load, access: Access) -> None:
        """Sees to it that it is in `registers`."""
        self.load(load, access)


class EarlyFactors(Factors):
    """On their way to registers while the warp multiplies."""

    def fill(self, task: Task) -> None:
        for access in self.tasks.result_accesses(task):
            for load in self.registers:
                self.load(load, access)

    def fetch(self, load: Load, access: Access) -> None:
        pass


class Results:
    """All are computed before any is stored, so that the loads of their factors overlap."""

    def __init__(self, tasks: WarpTasks, factors: Factors) -> None:
        self.tasks, self.code, self.factors = tasks, tasks.code, factors
        self.stores = tasks.share.stores
        shape = (len(self.stores), *tasks.results_shape)
        self.values = self.code.variable("results", factors.dtype, shape)

    def clear(self) -> None:
        for *_, indices in self.tasks.result_pieces():
            for number, index in product(range(len(self.stores)), indices):
                self.code.assign(self.values[number, *index], 0)

    def compute(self, task: Task, sums: WarpSums, adding: bool = False) -> None:
        tasks, products, registers = self.tasks, self._products(sums), self.factors.registers
        for access in tasks.result_accesses(task):
            for load in registers:
                self.factors.fetch(load, access)
            for n, index in enumerate(access.indices):
                given: dict[Node, Expression] = {x: held[index] for x, held in registers.items()}
                for c, member in enumerate(tasks.share.stack.members):
                    given |= {x: products[c, run, *index] for run, x in enumerate(member)}
                terms = tasks.values(access.place, n, given).of([x.value for x in self.stores])
                for number, term in enumerate(terms):
                    result = self.values[number, *index]
                    self.code.assign(result, result + term if adding else term)

    def store(self, task: Task) -> None:
        for access in self.tasks.result_accesses(task):
            with self.code.when(access.is_new):
                at = self.tasks.values(access.place)
                for number, store in enumerate(self.stores):
                    values = [self.values[number, *index] for index in access.indices]
                    self.tasks.memory.store(at.entry(store), values)

    def _products(self, sums: WarpSums) -> p.Variable:
        """The sums out of their fragments, by component and run."""
        code, tasks = self.code, self.tasks
        shape = (tasks.components, tasks.row_runs)
        products = code.variable("products", self.factors.dtype, (*shape, *tasks.results_shape))
        with code.each(*shape, tasks.sides, tasks.height, tasks.width) as (c, run, side, h, w):
            for index in range(4):
                element, row = tasks.numbers_of_sum(index)
                own = sums.entry(side, run * tasks.height + h, c * tasks.width + w, index)
                code.assign(products[c, run, side, 2 * w + element, 2 * h + row], own)
        return products
