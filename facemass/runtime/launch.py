"""A compiled kernel in a context, and its launches."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from facemass.device import describe
from facemass.errors import RecipeError, brief
from facemass.kernel.definition import ELEMENTS
from facemass.runtime.code import GROUP_COUNT, Code


def compile_code(code: Code, queue: cl.CommandQueue, binary: bytes | None = None) -> cl.Program:
    source = ([queue.device], [binary]) if binary else (code.source,)
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            # facemass caches the binary itself, together with the verdict on it.
            return cl.Program(queue.context, *source).build(devices=[queue.device], cache_dir=False)
    except cl.Error as error:
        raise RecipeError(f"the OpenCL compiler refused the code: {brief(error)}") from None


class Executable:
    def __init__(self, code: Code, program: cl.Program, queue: cl.CommandQueue) -> None:
        self.code, self.program, self.queue = code, program, queue
        self.kernel = cl.Kernel(program, code.name)
        self.kernel.set_scalar_arg_dtypes(
            [None if is_array else np.int32 for _, is_array in code.arguments]
        )
        # A kernel object holds its arguments until it is enqueued.
        self.lock = threading.Lock()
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
            values[GROUP_COUNT] = min(groups, tiles)
        return Launch(self, names, values)


class Launch:
    """Everything about a launch but its arrays, worked out once."""

    def __init__(self, executable: Executable, names: Sequence[str], values: Mapping[str, int]):
        code = executable.code
        self._kernel, self._queue, self._lock = executable.kernel, executable.queue, executable.lock
        self._shapes = (code.global_shape(values), code.group_shape)
        known = {**values, **executable.constants}
        self._arguments: list[Any] = [known.get(name) for name, _ in code.arguments]
        position = {name: number for number, (name, _) in enumerate(code.arguments)}
        self._places = [
            (number, position[name], position[f"{name}_offset"])
            for number, name in enumerate(names)
            if name in position
        ]

    def __call__(self, arrays: Sequence[cla.Array], wait_for: Sequence[cl.Event] = ()) -> cl.Event:
        arguments = self._arguments.copy()
        for number, buffer, offset in self._places:
            array = arrays[number]
            arguments[buffer] = array.base_data
            arguments[offset] = array.offset // array.dtype.itemsize
        with self._lock:
            return self._kernel(self._queue, *self._shapes, *arguments, wait_for=wait_for)
