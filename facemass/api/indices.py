"""Index arrays and masks, which an operator checks and copies once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from facemass.errors import FacemassError
from facemass.kernel.definition import Kernel
from facemass.runtime.memory import MAX_INDEX, packed_copy


class BoundIndices:
    def __init__(self, kernel: Kernel, queue: cl.CommandQueue, given: Mapping[str, Any]) -> None:
        declared = {name: array for name, array in kernel.arrays.items() if array.is_integer}
        values = {name: to_host(queue, array) for name, array in given.items() if array is not None}
        masks = [values[array.name] for array in kernel.of_kind("mask") if array.name in values]

        self.names = frozenset(declared)
        self.arrays: dict[str, cla.Array] = {}
        self.largest: dict[str, int] = {}  # of each index array that is used at all
        self._declared = declared
        for name, array in declared.items():
            if name not in values:
                if array.absent is None:
                    raise FacemassError(f"operator() needs {name}= for {kernel.name}")
                continue
            host = values[name]
            if host.size and host.dtype.kind not in ("iu" if array.indexes else "iub"):
                raise FacemassError(f"{name} must hold integers, not {host.dtype}")
            if host.ndim == len(array.shape) - 1 >= 1:
                host = host[None]
            if array.indexes:
                # Where a mask leaves an element out, its index is never used and may be anything.
                used = np.ones(host.shape, bool)
                for mask in masks:
                    used &= mask != 0 if mask.shape == host.shape else True
                host = np.where(used, host, 0)
                if host.size and not 0 <= host.min() <= host.max() <= MAX_INDEX:
                    wrong = host.min() if host.min() < 0 else host.max()
                    is_wall = wrong < 0 and array.reference == "neighbour"
                    hint = "; a boundary face is its own neighbour" * bool(is_wall)
                    raise FacemassError(f"{name} holds {wrong}, which is out of range{hint}")
                if used.any():
                    self.largest[name] = int(host.max())
            stored = host.astype(np.int32) if array.indexes else (host != 0).astype(np.int8)
            self.arrays[name] = cla.to_device(queue, np.ascontiguousarray(stored))

    def check_range(self, sizes: Mapping[str, int]) -> None:
        for name, largest in self.largest.items():
            size = self._declared[name].indexes or ""
            if largest >= sizes.get(size, largest + 1):
                raise FacemassError(f"{name} holds {largest}, but {size} is {sizes[size]}")


def to_host(queue: cl.CommandQueue, array: Any) -> np.ndarray:
    if isinstance(array, cla.Array):
        if array.context != queue.context:
            raise FacemassError("an array belongs to another OpenCL context than the queue")
        # PyOpenCL cannot download a part of an allocation in shared virtual memory.
        is_direct = array.flags.forc and not isinstance(array.base_data, cl.SVMPointer)
        return (array if is_direct else packed_copy(queue, array, array.dtype)).get(queue)
    try:
        return np.asarray(array)
    except ValueError as error:
        raise FacemassError(f"expected an array: {error}") from None
