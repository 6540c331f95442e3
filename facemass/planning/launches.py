"""The three kinds of launch: a fused kernel, a generic one, and a call of a foreign program."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from facemass.api.calls import example_of
from facemass.cache import digest, remember
from facemass.errors import FacemassError
from facemass.graph.nodes import Constant
from facemass.kernel.cases import Case, Indices
from facemass.kernel.definition import ELEMENTS
from facemass.kernel.problem import Problem
from facemass.planning.arrays import Array, Call
from facemass.planning.building import building_alone
from facemass.planning.fused import write_fused
from facemass.planning.generic import GROUP_SIZE, write_generic
from facemass.planning.parts import Part
from facemass.planning.report import LaunchReport
from facemass.planning.samples import Sample
from facemass.planning.verification import verify
from facemass.recipe.choice import Preferences
from facemass.runtime import launch, memory
from facemass.runtime.compiler import compile_once
from facemass.runtime.opencl.queue import OpenCLQueue
from facemass.runtime.queue import DeviceArray, Event
from facemass.runtime.select import Selector

Values = dict[Array, Any]
Events = Sequence[Event]


class Launch:
    """Adds the arrays that it writes to the values."""

    report: LaunchReport
    reads: Sequence[Array]
    numbers: Mapping[str, Array] = {}

    def __init__(self, part: Part, queue: OpenCLQueue, allocator: Any) -> None:
        self.queue, self.allocator = queue, allocator
        self.stores = list(part.stores)
        self.writes = list(dict.fromkeys(part.stacks.get(x, x) for x in part.stores))
        if any(prod(x.stored_shape) > memory.MAX_INDEX for x in (*part.stores, *part.reads)):
            raise FacemassError(f"an array has more than {memory.MAX_INDEX:,} entries")
        self._makers = {x: queue.maker(x.stored_shape, x.dtype, allocator) for x in self.writes}

    def __call__(self, values: Values, numbers: Values, wait_for: Events) -> Event:
        raise NotImplementedError

    def _bytes(self) -> int:
        return sum(array.nbytes for array in (*self.reads, *self.writes))

    def _allocate(self, values: Values) -> None:
        for array, make in self._makers.items():
            values[array] = make()


class FusedLaunch(Launch):
    """Its first call builds the kernel, since verification may need that call's data."""

    def __init__(self, part: Part, queue: OpenCLQueue, allocator: Any) -> None:
        super().__init__(part, queue, allocator)
        kernel = write_fused(part)
        self.problem, self.counts = kernel.problem, kernel.counts
        self.arrays, self.numbers = kernel.arrays, kernel.numbers
        self.reads = [array for array in self.arrays.values() if array not in self.writes]
        self.tables = {n: queue.upload(values, allocator) for n, values in kernel.tables.items()}
        self._host_tables = dict(kernel.tables)  # until the example is taken
        self.report = _report(self.problem.kernel.name, kernel.bytes_moved, part)
        self.prefer(Preferences())

    def prefer(self, preferences: Preferences) -> None:
        self.preferences = preferences
        self._launch: launch.Launch | None = None

    def __call__(self, values: Values, numbers: Values, wait_for: Events) -> Event:
        self._allocate(values)
        if self._launch is None:
            self._launch = self._build(values, numbers)
        arrays = [values[array] for array in self.arrays.values()]
        scalars = {name: numbers[array] for name, array in self.numbers.items()}
        return self._launch(self.queue, [*arrays, *self.tables.values()], scalars, wait_for)

    def _build(self, values: Values, numbers: Values) -> launch.Launch:
        if self.problem.example is None:
            self.queue.finish()
            self.problem = self.with_example(values, numbers)
            self._host_tables.clear()
        with building_alone(self.problem, self.queue):
            selector = Selector(self.queue, self.preferences)
            choice, executable = selector.select(self.problem, self.counts[ELEMENTS])
        self.report.recipe, self.report.steps = choice.source, choice.steps
        self.report.rejected = choice.rejected
        return executable.prepare([*self.arrays, *self.tables], self.counts)

    def with_example(self, values: Values, numbers: Values) -> Problem:
        """Of each array, the first elements are enough."""
        problem, given = self.problem, dict[str, Any]()
        reads = {name: values[array] for name, array in self.arrays.items() if array in self.reads}
        for name, entries in (reads | self._host_tables).items():
            axes = problem.axes_of(problem.kernel.arrays[name])
            given[name] = entries.reshape([-1 if isinstance(n, str) else n for n in axes])
        for name, array in self.numbers.items():
            given[name] = np.nan_to_num(float(numbers[array]), posinf=1, neginf=-1)
        return replace(problem, example=example_of(problem, self.queue, given))

    def case(self) -> Case:
        """With its own gathers, since random ones miss the cache and favour other recipes."""
        arrays = {
            x.name: self.queue.download(self.tables[x.name]).reshape(
                self.problem.shape_of(x, self.counts)
            )
            for x in self.problem.inputs
            if x.is_integer
        }
        key = digest(self.counts, *(Constant.of(x).digest for x in arrays.values()))
        return Case(self.problem, self.counts[ELEMENTS], mesh=Indices(key, arrays, self.counts))


class GenericLaunch(Launch):
    """Its first call verifies the kernel, on data like that call's."""

    def __init__(self, part: Part, queue: OpenCLQueue, allocator: Any) -> None:
        super().__init__(part, queue, allocator)
        self.kernel = write_generic(self.writes, part.reads)
        self.numbers = self.kernel.numbers
        self.reads = [array for array in self.kernel.arrays.values() if array not in part.stores]
        self._compiled = compile_once(queue, self.kernel.source, "facemass_generic")
        self._items = -(-self.writes[0].size // GROUP_SIZE) * GROUP_SIZE
        self._is_verified = False
        self.report = _report("generic", self._bytes(), part)

    def __call__(self, values: Values, numbers: Values, wait_for: Events) -> Event:
        if not self._is_verified:
            key = (self.kernel.source, self.queue.device, self.queue.toolchain)
            self._is_verified = remember("verdicts", key, lambda: self._verify(values, numbers))
        return self._run(values, numbers, wait_for)

    def _verify(self, values: Values, numbers: Values) -> bool:
        def run(sample: Sample) -> list[np.ndarray]:
            trial = values | {x: self.queue.upload(sample[x], self.allocator) for x in data}
            self._run(trial, numbers, ())
            return [self.queue.download(trial[array]) for array in self.writes]

        self.queue.finish()
        data = {x: self.queue.download(values[x]) for x in self.reads if not x.is_constant}
        verify(self.writes, data | {x: np.asarray(numbers[x]) for x in self.numbers.values()}, run)
        return True

    def _run(self, values: Values, numbers: Values, wait_for: Events) -> Event:
        self._allocate(values)
        given = {name: x.dtype.type(numbers[x]) for name, x in self.numbers.items()}
        for name, array in self.kernel.arrays.items():
            given[name] = values[array]
            given[f"{name}_offset"] = np.int32(values[array].offset // array.dtype.itemsize)
        arguments = [given[name] for name in self.kernel.arguments]
        shapes, written = ((self._items,), (GROUP_SIZE,)), [values[x] for x in self.writes]
        return self.queue.run(self._compiled, shapes, arguments, written, wait_for)


class ForeignLaunch(Launch):
    def __init__(self, part: Part, queue: OpenCLQueue, allocator: Any) -> None:
        super().__init__(part, queue, allocator)
        self.results = [array for array in self.writes if isinstance(array, Call)]
        self.reads = list(part.reads)
        self.report = _report("foreign", self._bytes(), part)

    def __call__(self, values: Values, numbers: Values, wait_for: Events) -> Event:
        self.queue.barrier(wait_for)
        call = self.results[0]
        results = call.program(*(values[operand] for operand in call.operands))
        for array in self.results:
            values[array] = packed(self.queue, results[array.result])
        event = self.queue.barrier()
        for array in self.results:
            values[array].events[:] = [event]
        return event


def launch_for(part: Part, queue: OpenCLQueue, allocator: Any) -> Launch:
    if isinstance(next(iter(part.stores)), Call):
        return ForeignLaunch(part, queue, allocator)
    return (GenericLaunch if part.missed else FusedLaunch)(part, queue, allocator)


def _report(name: str, size: int, part: Part) -> LaunchReport:
    return LaunchReport(name, size, part.missed, Counter(map(str, part.causes.values())))


def packed(queue: OpenCLQueue, array: DeviceArray) -> DeviceArray:
    if array.flags.c_contiguous:
        return array
    return memory.packed_copy(queue, array, array.dtype)
