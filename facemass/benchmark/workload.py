"""Random data on the device, large enough to time a problem on."""

from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from facemass.benchmark.timing import median_seconds
from facemass.device import describe
from facemass.errors import FacemassError
from facemass.kernel.definition import ELEMENTS, Array
from facemass.kernel.problem import Problem, swapped
from facemass.kernel.reference import evaluate
from facemass.kernel.samples import random_array
from facemass.runtime.launch import Executable
from facemass.runtime.memory import MAX_INDEX, packed_copy

_GPU_BYTES = 600_000_000
_NOISE_LENGTH = 1_000_003  # a prime, so that its repeats line up with no stride
_SEED_STRIDE = 1000
_CHECKED_ELEMENTS = 67


def working_set(device: cl.Device) -> int:
    """Bytes that are several times the last-level cache. GPUs do not report its size."""
    is_cpu = describe(device).type == "cpu"
    wanted = max(2**26, 4 * device.global_mem_cache_size) if is_cpu else _GPU_BYTES
    return min(wanted, _GPU_BYTES, device.global_mem_size // 8, device.max_mem_alloc_size)


def default_elements(problem: Problem, device: cl.Device) -> int:
    """An odd count, as real meshes have."""
    return working_set(device) // (problem.bytes_moved(2) - problem.bytes_moved(1)) | 1


def fill_with_noise(array: cla.Array, seed: int = 0) -> None:
    """Repeats one block of random numbers, which is far faster than drawing them all."""
    noise = _noise(array.queue, array.dtype)[seed:]
    filled = min(noise.nbytes, array.nbytes)
    cl.enqueue_copy(
        array.queue, array.data, noise.base_data, byte_count=filled, src_offset=noise.offset
    )
    while count := min(filled, array.nbytes - filled):
        cl.enqueue_copy(array.queue, array.data, array.data, byte_count=count, dst_offset=filled)
        filled += count


@lru_cache(maxsize=2)
def _noise(queue: cl.CommandQueue, dtype: np.dtype) -> cla.Array:
    return cla.to_device(
        queue, np.random.default_rng(0).uniform(-1, 1, _NOISE_LENGTH).astype(dtype)
    )


class Workload:
    def __init__(self, problem: Problem, queue: cl.CommandQueue, elements: int) -> None:
        self.problem, self.queue, self.elements = problem, queue, elements
        self.counts = problem.counts(elements)
        self.arrays = {a.name: self._make(a, seed) for seed, a in enumerate(problem.passed_arrays)}

    def seconds(
        self, executable: Executable, repeats: int = 11, groups: int | None = None
    ) -> float:
        launch = executable.prepare(list(self.arrays), self.counts, groups)
        arrays = list(self.arrays.values())
        return median_seconds(self.queue, lambda: launch(arrays), repeats)

    def poison_result(self) -> None:
        result = self.arrays["result"]
        cl.enqueue_fill(self.queue, result.data, np.array([np.nan], result.dtype), result.nbytes)

    def replica(self, name: str, xp: ModuleType) -> Any:
        """The same input in NumPy or CuPy, made there and not copied from this device."""
        array, seed = self.arrays[name], _SEED_STRIDE * list(self.arrays).index(name)
        return xp.resize(xp.asarray(_noise(self.queue, array.dtype).get()[seed:]), array.shape)

    def error(self, result: Any = None) -> float:
        """The relative 2-norm error against NumPy, on elements at both ends and in the middle.

        It is that of the last launch, or of another library's `result`.
        """
        declared = self.problem.kernel.arrays["result"]
        values = self.arrays["result"] if result is None else result
        got = [self._download(declared, values, part) for part in self._checked_parts]
        return float(np.linalg.norm(got - self._expected) / (np.linalg.norm(self._expected) or 1))

    @property
    def _checked_parts(self) -> list[slice]:
        length = min(_CHECKED_ELEMENTS, self.elements)
        last = self.elements - length
        return [slice(first, first + length) for first in (0, last // 2, last)]

    @cached_property
    def _expected(self) -> np.ndarray:
        declared = [array for array in self.problem.passed_arrays if array.name != "result"]
        results = []
        for part in self._checked_parts:
            inputs = {a.name: self._download(a, self.arrays[a.name], part) for a in declared}
            counts = self.counts | {ELEMENTS: part.stop - part.start}
            results.append(evaluate(self.problem, inputs, counts))
        return np.array(results)

    def _make(self, array: Array, seed: int) -> cla.Array:
        shape = self.problem.stored_shape(array, self.counts)
        size, dtype = np.prod(shape, dtype=float), self.problem.dtype_of(array)
        if size > MAX_INDEX or size * dtype.itemsize > self.queue.device.max_mem_alloc_size:
            raise FacemassError(
                f"{self.elements:,} elements make {array.name} too large; use fewer"
            )
        if array.is_integer:
            random = np.random.default_rng(seed)
            return cla.to_device(self.queue, random_array(self.problem, array, self.counts, random))
        values = cla.empty(self.queue, shape, dtype)
        fill_with_noise(values, _SEED_STRIDE * seed)
        return values

    def _download(self, array: Array, values: Any, elements: slice) -> np.ndarray:
        index = tuple(
            elements if n == ELEMENTS else slice(None) for n in self.problem.axes_of(array)
        )
        part = values[swapped(index, array, self.problem.layout)]
        if isinstance(part, cla.Array):
            part = packed_copy(self.queue, part, part.dtype)
        return self.problem.reorder(array, part if isinstance(part, np.ndarray) else part.get())
