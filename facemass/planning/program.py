"""A graph of arrays as launches, which can be run again and again."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from facemass.device import Device
from facemass.errors import DeviceFault, NeedsRange, RecipeError, brief
from facemass.graph.dag import in_order
from facemass.kernel.definition import ELEMENTS
from facemass.planning.arrays import Array, Input, evaluate, is_computed
from facemass.planning.boundaries import with_boundaries_joined
from facemass.planning.building import build_side_by_side, is_built, is_worth_workers
from facemass.planning.fields import with_fields_as_loops
from facemass.planning.hoisting import with_gathers_last
from facemass.planning.launches import FusedLaunch, Launch, Values, launch_for, packed
from facemass.planning.miniature import Corner, typical_values
from facemass.planning.partition import partition
from facemass.planning.parts import Part
from facemass.planning.report import Report
from facemass.planning.zeros import without_idle_zeros
from facemass.runtime.host import to_host
from facemass.runtime.opencl.queue import OpenCLQueue
from facemass.runtime.queue import DeviceArray, Event


def planned(
    graph: Sequence[Array], device: Device, refused: Mapping[Array, str] = {}
) -> tuple[Sequence[Array], list[Part]]:
    """The outputs as they are rewritten, and the launches that compute them."""
    written_out = with_gathers_last(without_idle_zeros(with_boundaries_joined(graph)))
    parts = partition(outputs := with_fields_as_loops(written_out), device, refused)
    if any(x.fields for part in parts if part.missed for x in (*part.reads, *part.work)):
        return written_out, partition(
            written_out, device, refused
        )  # Generic kernels have no loops.
    return outputs, parts


class Program:
    def __init__(
        self, name: str, outputs: Sequence[Array], queue: OpenCLQueue, allocator: Any = None
    ) -> None:
        """Each result has a new buffer."""
        self.name, self.queue, self.allocator = name, queue, allocator
        self._graph = outputs
        self.inputs = [array for array in in_order(outputs) if isinstance(array, Input)]
        self.events: list[Event] = []  # of the latest call's launches
        self.report = Report(name)
        self._refused: dict[Array, str] = {}
        self._plan()

    def _plan(self) -> None:
        self.outputs, parts = planned(self._graph, self.queue.device, self._refused)
        self._is_copied = [
            not is_computed(x) or self.outputs.index(x) < n for n, x in enumerate(self.outputs)
        ]
        self.launches = [launch_for(part, self.queue, self.allocator) for part in parts]
        self.report.launches = [launch.report for launch in self.launches]
        self._is_new = True

        in_memory = dict.fromkeys([*self.outputs, *(x for a in self.launches for x in a.reads)])
        numbers = dict.fromkeys(x for a in self.launches for x in a.numbers.values())
        self._numbers = [x for x in numbers | in_memory if x.is_number and not x.is_constant]
        self._stored_numbers = [array for array in self._numbers if array in in_memory]
        self._constants = {x: x.values[()] for x in numbers if x.is_constant}
        self._uploads = {x: self._upload(x.values) for x in in_memory if x.is_constant}

        last_reader = {array: launch for launch in self.launches for array in launch.reads}
        self._released: dict[Launch, list[Array]] = {launch: [] for launch in self.launches}
        for array, launch in last_reader.items():
            if is_computed(array) and array not in self.outputs:
                self._released[launch].append(array)

    def __call__(self, inputs: Mapping[str, Any]) -> list[DeviceArray]:
        """It does not block. A temporary goes back to the allocator after its last reader."""
        arrays: Values = self._uploads.copy()
        waits: list[Event] = []
        for argument in self.inputs:
            if not argument.by_value:
                arrays[argument] = packed(self.queue, inputs[argument.name])
                waits += _pending(arrays[argument].events)
        numbers = self._constants.copy()
        if self._numbers:
            numbers |= zip(self._numbers, evaluate(self._numbers, inputs), strict=True)
            arrays |= {array: self._upload(numbers[array]) for array in self._stored_numbers}

        if self._is_new:
            self._is_new = False
            self._build_ahead(arrays, numbers, inputs)
        self.events = []
        for launch in self.launches:
            try:
                event = launch(arrays, numbers, waits)
            except (RecipeError, NeedsRange) as refusal:
                if isinstance(refusal, DeviceFault) or not isinstance(launch, FusedLaunch):
                    raise
                self._refused |= dict.fromkeys(launch.stores, brief(refusal))
                self._plan()
                return self(inputs)
            waits = [event]
            self.events.append(event)
            for array in self._released[launch]:
                del arrays[array]
        results = zip(self.outputs, self._is_copied, strict=True)
        return [arrays[x].copy(self.queue.native) if copied else arrays[x] for x, copied in results]

    def _build_ahead(self, arrays: Values, numbers: Values, inputs: Mapping[str, Any]) -> None:
        def corner_of(array: Array, corner: Corner) -> np.ndarray:
            if array.is_number:
                return evaluate([array], inputs)[0]
            return to_host(self.queue, arrays[array][corner] if corner else arrays[array])

        fused = {x.problem: x for x in self.launches if isinstance(x, FusedLaunch)}
        missing = [launch for problem, launch in fused.items() if not is_built(problem, self.queue)]
        if is_worth_workers([launch.problem for launch in missing], self.queue):
            reads = [*{array for launch in missing for array in launch.reads}]
            typical = dict(zip(reads, typical_values(reads, corner_of), strict=True))
            jobs = [(x.with_example(typical, numbers), x.counts[ELEMENTS]) for x in missing]
            build_side_by_side(jobs, self.queue, self.name)

    def _upload(self, values: Any) -> DeviceArray:
        return self.queue.upload(values, self.allocator)


def _pending(events: list[Event]) -> list[Event]:
    """Each download leaves an event on an array, which would go to the driver with every launch."""
    if len(events) > 1:
        events[:] = [event for event in events if event.command_execution_status]
    return events


class Compiled:
    """A function that keeps a program for each kind of arguments that it has had."""

    programs: list[Program]
