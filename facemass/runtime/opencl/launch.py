"""Launches in OpenCL. Each waits for its arrays' events, and leaves its own on those it writes."""

from collections.abc import Mapping, Sequence
from struct import Struct
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from facemass.runtime.launch import Executable, Launch

# For a number, `set_arg` first tries the other kinds of argument, which takes 12 us.
set_number = cl.Kernel._set_arg_buf


class OpenCLLaunch(Launch):
    def __init__(
        self,
        executable: Executable,
        names: Sequence[str],
        values: Mapping[str, int],
        queue: cl.CommandQueue,
        program: cl.Program,
    ) -> None:
        super().__init__(executable, names, values)
        code, position = executable.code, self._position
        self._scratch = {
            name: cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)
            for name, size in self._scratch_bytes.items()
        }
        self._scratch_users = [
            cl.enqueue_fill_buffer(queue, buffer, np.int32(0), 0, buffer.size)
            for buffer in self._scratch.values()
        ]
        self._kernel = cl.Kernel(program, code.name)
        for name, buffer in (
            self._scratch | {n: a.data for n, a in self._constants.items()}
        ).items():
            self._kernel.set_arg(position[name], buffer)
        for name, value in self._integers.items():
            set_number(self._kernel, position[name], np.int32(value))

        self._places = [(n, position[name], position[f"{name}_offset"]) for n, name in self._passed]
        self._offsets = [0] * len(names)
        self._written = [n for n, name in enumerate(names) if name in code.written]
        self._scalars = [
            (name, position[name], Struct(dtype.char).pack) for name, dtype in code.scalars.items()
        ]

    def __call__(
        self,
        queue: Any,
        arrays: Sequence[cla.Array],
        scalars: Mapping[str, Any],
        wait_for: Sequence[cl.Event] = (),
    ) -> cl.Event:
        if self._alignment > 1 and any(array.offset % self._alignment for array in arrays):
            return self._stand_in()(queue, arrays, scalars, wait_for)
        kernel = self._kernel
        with self._lock:
            # An out-of-order queue would let two launches share the scratch.
            events = {*wait_for, *self._scratch_users}
            for number, buffer_position, offset_position in self._places:
                array = arrays[number]
                events.update(array.events)
                kernel.set_arg(buffer_position, array.base_data)
                if array.offset != self._offsets[number]:
                    offset = np.int32(array.offset // array.dtype.itemsize)
                    set_number(kernel, offset_position, offset)
                    self._offsets[number] = array.offset
            for name, position, pack in self._scalars:
                set_number(kernel, position, pack(scalars[name]))
            event = cl.enqueue_nd_range_kernel(queue.native, kernel, *self._shapes, None, [*events])
            if self._scratch_users:
                self._scratch_users = [event]
        for number in self._written:
            # The launch stands for the events that it waits for. `add_event` can block.
            arrays[number].events[:] = [event]
        return event
