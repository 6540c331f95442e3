"""A compiled kernel in a context, and its launches."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from struct import Struct
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from facemass.device import describe
from facemass.kernel.definition import ELEMENTS
from facemass.runtime.code import GROUP_COUNT, Code

# For a number, `set_arg` first tries the other kinds of argument, which takes 12 us.
set_number = cl.Kernel._set_arg_buf


class Executable:
    for_any_offsets: Callable[[], "Executable"]  # stands in where arrays lack `code.alignment`

    def __init__(self, code: Code, program: cl.Program, queue: cl.CommandQueue) -> None:
        self.code, self.program, self.queue = code, program, queue
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        self.constants = {
            name: cl.Buffer(queue.context, flags, hostbuf=values.tobytes())
            for name, values in code.constants.items()
        }

    def prepare(
        self, names: Sequence[str], counts: Mapping[str, int], groups: int | None = None
    ) -> "Launch":
        """A launch for these run-time sizes that takes the arrays in the order of `names`."""
        values = dict(counts)
        if per_unit := self.code.groups_per_unit:
            groups = groups or per_unit * describe(self.queue.device).compute_units
            tiles = self.code.fields * -(-counts[ELEMENTS] // self.code.tile)
            values[GROUP_COUNT] = min(max(1, groups // self.code.parts), tiles)
        return Launch(self, names, values)


class Launch:
    """Has a kernel object of its own, in which all but a call's own arguments are set once."""

    def __init__(self, executable: Executable, names: Sequence[str], values: Mapping[str, int]):
        code, self._queue = executable.code, executable.queue
        groups = values.get(GROUP_COUNT, 0) * code.parts
        self._alignment = code.alignment
        self._stand_in = cache(lambda: executable.for_any_offsets().prepare(names, values, groups))
        self._shapes = (code.global_shape(values), code.group_shape)
        context, flags = self._queue.context, cl.mem_flags.READ_WRITE
        scratch = {
            name: cl.Buffer(context, flags, size * values[GROUP_COUNT])
            for name, size in code.scratch.items()
        }
        # Setting an argument does not keep it alive.
        self._buffers = executable.constants | scratch
        self._scratch_users = [
            cl.enqueue_fill_buffer(self._queue, buffer, np.int32(0), 0, buffer.size)
            for buffer in scratch.values()
        ]
        self._kernel = cl.Kernel(executable.program, code.name)
        self._lock = threading.Lock()
        for position, name in enumerate(code.arguments):
            if name not in names and name not in code.scalars:
                value = self._buffers.get(name) or np.int32(values.get(name, 0))
                self._kernel.set_arg(position, value)
        self._places = [
            (number, code.arguments.index(name), code.arguments.index(f"{name}_offset"))
            for number, name in enumerate(names)
            if name in code.arguments
        ]
        self._offsets = [0] * len(names)
        self._scalars = [
            (name, code.arguments.index(name), Struct(dtype.char).pack)
            for name, dtype in code.scalars.items()
        ]

    def __call__(
        self,
        arrays: Sequence[cla.Array],
        wait_for: Sequence[cl.Event] = (),
        scalars: Mapping[str, Any] = {},
    ) -> cl.Event:
        if self._alignment > 1 and any(array.offset % self._alignment for array in arrays):
            return self._stand_in()(arrays, wait_for, scalars)
        kernel = self._kernel
        with self._lock:
            for number, buffer_position, offset_position in self._places:
                array = arrays[number]
                kernel.set_arg(buffer_position, array.base_data)
                if array.offset != self._offsets[number]:
                    offset = np.int32(array.offset // array.dtype.itemsize)
                    set_number(kernel, offset_position, offset)
                    self._offsets[number] = array.offset
            for name, position, pack in self._scalars:
                set_number(kernel, position, pack(scalars[name]))
            if self._scratch_users:  # An out-of-order queue would let two launches share it.
                wait_for = [*wait_for, *self._scratch_users]
            event = cl.enqueue_nd_range_kernel(self._queue, kernel, *self._shapes, None, wait_for)
            if self._scratch_users:
                self._scratch_users = [event]
            return event
