"""Random data on the device, large enough to time a problem on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import ceil, prod
from statistics import median
from types import ModuleType
from typing import Any

import numpy as np

from facemass.device import Device
from facemass.errors import FacemassError
from facemass.kernel.cases import Case, Indices, Neighbours
from facemass.kernel.connectivity import nodes_by_turn
from facemass.kernel.definition import Array
from facemass.kernel.element import Element
from facemass.kernel.footprint import footprint_of
from facemass.kernel.mesh import box_cells
from facemass.kernel.problem import Problem, swapped
from facemass.kernel.reference import evaluate
from facemass.kernel.samples import sampler_for
from facemass.runtime.launch import Executable
from facemass.runtime.memory import MAX_INDEX, define_word, run_over
from facemass.runtime.queue import DeviceArray, Event, Queue

_GPU_BYTES = 600_000_000
_PERIOD = 251  # elements, after which data repeats; a prime, so that it lines up with no tile
_CHECKED_ELEMENTS = 67

_REPEAT = """
__kernel void repeat(long count, __global WORD *to, __global const WORD *from, int length,
                     int period, int inner)
{
  int at = get_global_id(0), line = at / inner;
  if (at < count)
    to[at] = from[(line / length * period + line % length % period) * inner + at % inner];
}
"""
_TAKE = """
__kernel void take(long count, __global WORD *to, __global const WORD *from,
                   __global const int *places)
{
  if (get_global_id(0) < count)
    to[get_global_id(0)] = from[places[get_global_id(0)]];
}
"""


def median_seconds(queue: Queue, enqueue: Callable[[], Event], repeats: int = 11) -> float:
    """Of the device's times, after one launch that warms up."""
    return median(queue.times(enqueue, repeats + 1)[1:])


def working_set(device: Device) -> int:
    """Bytes that are several times the last-level cache. GPUs do not report its size."""
    wanted = max(2**26, 4 * device.cache) if device.type == "cpu" else _GPU_BYTES
    return min(wanted, _GPU_BYTES, device.memory // 8, device.largest_array)


def default_elements(problem: Problem, device: Device) -> int:
    """An odd count, as real meshes have."""
    return working_set(device) // (problem.bytes_moved(2) - problem.bytes_moved(1)) | 1


def mesh_indices(case: Case) -> Mapping[str, np.ndarray]:
    """The index arrays that a real mesh fills. Connecting it is slow, so the latest are kept."""
    if isinstance(case.mesh, Indices):
        return case.mesh.arrays
    if (element := case.problem.element) is None:
        return {}
    mesh = element, case.elements, case.shuffled, case.mesh
    return {
        array.name: _connectivity(*mesh)[array.reference]
        for array in case.problem.arrays
        if array.is_integer and array.reference
    }


def fill_by_repeating(queue: Queue, array: DeviceArray, block: np.ndarray, axis: int = 0) -> None:
    """Repeats a block along an axis, which is far faster than drawing all the numbers."""
    lengths = array.shape[axis], block.shape[axis], prod(array.shape[axis + 1 :])
    arguments = (array, queue.upload(block), *map(np.int32, lengths))
    run_over(queue, define_word(array.dtype) + _REPEAT, "repeat", array.size, arguments, [array])
    queue.finish()


class Workload:
    def __init__(self, case: Case, queue: Queue) -> None:
        self.case, self.queue = case, queue
        self.problem, self.elements = case.problem, case.elements
        self.counts = footprint_of(self.problem).sample_counts(self.problem, self.elements)
        self.counts |= case.mesh.counts if isinstance(case.mesh, Indices) else {}
        self._sampler = sampler_for(self.problem)
        period = {size: min(count, _PERIOD) for size, count in self.counts.items()}
        self._blocks = self._sampler.inputs(period, seed=0)
        self.arrays = {a.name: self._make(a) for a in self.problem.passed_arrays if a.shape}

    def seconds(
        self, executable: Executable, repeats: int = 11, groups: int | None = None
    ) -> float:
        launch = executable.prepare(list(self.arrays), self.counts, groups)
        arrays = list(self.arrays.values())
        return median_seconds(self.queue, lambda: launch(self.queue, arrays, self._blocks), repeats)

    def error_of(self, executable: Executable) -> float:
        self.reset()
        launch = executable.prepare(list(self.arrays), self.counts)
        launch(self.queue, list(self.arrays.values()), self._blocks)
        return self.error()

    def reset(self) -> None:
        """Outputs become NaN, and what is updated in place starts again."""
        for array in self.problem.kernel.written:
            self._fill(array, self.arrays[array.name])

    def replica(self, name: str, xp: ModuleType) -> Any:
        """The same array in NumPy or CuPy, made there and not copied from this device."""
        block, axis = self._block(self.problem.kernel.arrays[name])
        repeated = xp.arange(self.arrays[name].shape[axis]) % block.shape[axis]
        return xp.take(xp.asarray(block), repeated, axis)

    def error(self, result: Any = None) -> float:
        """The relative 2-norm error against NumPy, on elements at both ends and in the middle.

        It is that of one launch after `reset`, or of another library's `result`.
        """
        errors = []
        for array, (places, expected) in self._expected.items():
            own = self._sampled(array, self.arrays[array.name])
            got = (own if result is None else _Sampled(self.problem, array, result))[places]
            errors.append(np.linalg.norm(got - expected) / (np.linalg.norm(expected) or 1))
        return float(np.max(errors))

    @cached_property
    def _expected(self) -> dict[Array, tuple[tuple[np.ndarray, ...], np.ndarray]]:
        problem, length = self.problem, min(_CHECKED_ELEMENTS, self.elements)
        last = self.elements - length
        elements = np.add.outer([0, last // 2, last], np.arange(length))
        inputs: dict[str, Any] = dict(self._blocks)
        for array in problem.inputs:
            if array.shape:
                values = self._make(array) if array.is_written else self.arrays[array.name]
                inputs[array.name] = self._sampled(array, values)
        expected = {}
        for name, written in evaluate(problem, inputs, self.counts, elements).items():
            places = np.unravel_index(np.flatnonzero(written.mask), written.mask.shape)
            finite = np.isfinite(written.values[places])
            places = tuple(index[finite] for index in places)
            expected[problem.kernel.arrays[name]] = places, written.values[places]
        return expected

    def _sampled(self, array: Array, values: DeviceArray) -> "_Sampled":
        return _Sampled(self.problem, array, values, self.queue)

    def _make(self, array: Array) -> DeviceArray:
        shape, dtype = self.problem.stored_shape(array, self.counts), self.problem.dtype_of(array)
        size = prod(shape)
        if size > MAX_INDEX or size * dtype.itemsize > self.queue.device.largest_array:
            raise FacemassError(
                f"{self.elements:,} elements make {array.name} too large; use fewer"
            )
        if array.is_integer:
            return self.queue.upload(np.ascontiguousarray(self._indices(array), dtype))
        values = self.queue.empty(shape, dtype)
        self._fill(array, values)
        return values

    def _indices(self, array: Array) -> np.ndarray:
        known = mesh_indices(self.case).get(array.name)
        if known is not None and known.shape == self.problem.shape_of(array, self.counts):
            return known
        seed = list(self.problem.kernel.arrays).index(array.name)
        return self._sampler.draw(array, self.counts, np.random.default_rng(seed))

    def _fill(self, array: Array, values: DeviceArray) -> None:
        fill_by_repeating(self.queue, values, *self._block(array))

    def _block(self, array: Array) -> tuple[np.ndarray, int]:
        """One period of an array as it is stored, and the axis along which it repeats."""
        problem = self.problem
        if array.kind == "output":
            block = np.full(problem.shape_of(array, problem.counts(1)), np.nan, problem.dtype)
        else:
            block = self._blocks[array.name]
        axes = swapped(problem.axes_of(array), array, problem.layout)
        along, *others = [n for n, size in enumerate(axes) if size in self.counts] or [0]
        block = problem.reorder(array, block)
        for axis in others:
            block = block.take(range(self.counts[axes[axis]]), axis, mode="wrap")
        return block, along


@dataclass(frozen=True)
class _Sampled:
    """An array on any device, of which only the entries that are asked for are downloaded."""

    problem: Problem
    array: Array
    values: Any
    queue: Queue | None = None  # None if the values are NumPy's or CuPy's

    @property
    def shape(self) -> tuple[int, ...]:
        return swapped(self.values.shape, self.array, self.problem.layout)

    def __getitem__(self, index: tuple[np.ndarray, ...]) -> np.ndarray:
        values, stored = self.values, swapped(index, self.array, self.problem.layout)
        if not (queue := self.queue):
            part = values[stored]
            return part if isinstance(part, np.ndarray) else part.get()
        places = np.asarray(np.ravel_multi_index(stored, values.shape), np.int32, order="C")
        part = queue.empty(places.shape, values.dtype)
        arguments = (part, values, queue.upload(places))
        run_over(queue, define_word(values.dtype) + _TAKE, "take", part.size, arguments, [part])
        return queue.download(part)


@lru_cache(maxsize=2)
def _connectivity(
    element: Element, count: int, shuffled: bool, mesh: Neighbours | None
) -> dict[str, np.ndarray]:
    """Of the mesh or the first cells of a box, by the names that `reference` has for them."""
    if mesh:
        neighbour, nodes = mesh.neighbour, nodes_by_turn(element.topology, element.order)[mesh.turn]
    else:
        boxes = ceil((count / len(box_cells(element.shape, 1))) ** (1 / element.dim) - 1e-9)
        neighbour, nodes = element.connect(box_cells(element.shape, boxes)[:count])
    if shuffled:
        sequence = np.random.default_rng(0).permutation(count)
        neighbour, nodes = sequence.argsort()[neighbour[:, sequence]], nodes[:, sequence]
    return {"face_nodes": element.face_nodes, "neighbour": neighbour, "neighbour_nodes": nodes}
