"""A compiled kernel on a device, and its launches."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from facemass.kernel.definition import ELEMENTS
from facemass.runtime.code import GROUP_COUNT, Code
from facemass.runtime.queue import DeviceArray, Event, Program, Queue

_BYTES_OF_ALL_GROUPS = 1200  # of spills, which would slow a kernel as much as to lose them


class Executable:
    for_any_offsets: Callable[[], "Executable"]  # stands in where arrays lack `code.alignment`

    def __init__(self, code: Code, program: Program, queue: Queue) -> None:
        self.code, self.program, self.queue = code, program, queue
        self.constants = {
            name: queue.upload(np.frombuffer(values.tobytes(), np.uint8))
            for name, values in code.constants.items()
        }

    @property
    def shortfall(self) -> int:
        """The bytes that a work-item spills. Groups that were lost to avoid that count too."""
        return (self.program.spilled_bytes or 0) + round(
            _BYTES_OF_ALL_GROUPS * self.code.lost_groups
        )

    def prepare(
        self, names: Sequence[str], counts: Mapping[str, int], groups: int | None = None
    ) -> "Launch":
        """A launch for these run-time sizes that takes the arrays in the order of `names`."""
        values = dict(counts)
        if per_unit := self.code.groups_per_unit:
            groups = groups or per_unit * self.queue.device.compute_units
            tiles = self.code.fields * -(-counts[ELEMENTS] // self.code.tile)
            values[GROUP_COUNT] = min(max(1, groups // self.code.parts), tiles)
        return self.queue.prepare(self, names, values)


class Launch(ABC):
    """Has a list of arguments of its own, in which all but a call's are set once."""

    def __init__(self, executable: Executable, names: Sequence[str], values: Mapping[str, int]):
        code = executable.code
        groups = values.get(GROUP_COUNT, 0) * code.parts
        self._alignment = code.alignment
        self._stand_in = cache(lambda: executable.for_any_offsets().prepare(names, values, groups))
        self._shapes = (code.global_shape(values), code.group_shape)
        self._constants = executable.constants  # Setting an argument does not keep it alive.
        self._scratch_bytes = {name: n * values[GROUP_COUNT] for name, n in code.scratch.items()}
        self._lock = threading.Lock()

        self._position = {name: position for position, name in enumerate(code.arguments)}
        others = {*names, *code.scalars, *code.constants, *code.scratch}
        self._integers = {n: values.get(n, 0) for n in code.arguments if n not in others}
        self._passed = [(n, name) for n, name in enumerate(names) if name in code.arguments]

    @abstractmethod
    def __call__(
        self,
        queue: Queue,
        arrays: Sequence[DeviceArray],
        scalars: Mapping[str, Any],
        wait_for: Sequence[Event] = (),
    ) -> Event:
        """It runs after whatever writes the arrays, and before whatever reads its results."""
