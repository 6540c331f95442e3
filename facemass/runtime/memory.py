"""PyOpenCL arrays as they lie in memory: overlap, and copies from and to any strides."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl.tools import dtype_to_ctype

from facemass.errors import FacemassError
from facemass.runtime.compiler import compile_program

# Kernels index with 32 bits. The rest of the range is for tiles that reach past the last element.
MAX_INDEX = 2**31 - 2**28

_PARENT_BUFFER = cl.mem_info.ASSOCIATED_MEMOBJECT
_MAX_AXES = 8
_STRIDED_COPY = """
__kernel void strided_copy(__global char *to, long to_at, long8 to_strides,
                           __global const char *from, long from_at, long8 from_strides, long8 shape)
{
  long rest = get_global_id(0);
  for (int axis = 7; axis >= 0; --axis) {
    long length = ((long *) &shape)[axis], index = rest % length;
    rest /= length;
    to_at += index * ((long *) &to_strides)[axis];
    from_at += index * ((long *) &from_strides)[axis];
  }
  *(__global TO *) (to + to_at) = *(__global const FROM *) (from + from_at);
}
"""


def is_packed(array: cla.Array) -> bool:
    """C-contiguous. The stride of an axis of length 1 does not matter."""
    stride = array.dtype.itemsize
    for length, actual in zip(array.shape[::-1], array.strides[::-1], strict=True):
        if length != 1 and actual != stride:
            return False
        stride *= length
    return True


class Span(NamedTuple):
    """The bytes from an array's first to its last."""

    allocation: int
    start: int
    stop: int

    def meets(self, other: "Span") -> bool:
        within = max(self.start, other.start) < min(self.stop, other.stop)
        return self.allocation == other.allocation and within


def span_of(array: cla.Array) -> Span:
    buffer = array.base_data
    if isinstance(buffer, cl.SVMPointer):
        allocation, start = 0, buffer.svm_ptr
    elif (parent := buffer.get_info(_PARENT_BUFFER)) is None:
        allocation, start = buffer.int_ptr, 0
    else:
        allocation, start = parent.int_ptr, buffer.offset
    low = high = start + array.offset
    for length, stride in zip(array.shape, array.strides, strict=True):
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return Span(allocation, low, high + array.dtype.itemsize)


def allocate(
    queue: cl.CommandQueue, shape: tuple[int, ...], dtype: np.dtype, allocator: Any
) -> cla.Array:
    if allocator is not None and not callable(allocator):
        raise FacemassError(f"allocator must be one of PyOpenCL's, not {allocator!r:.80}")
    array = cla.empty(queue, shape, dtype, allocator=allocator)
    buffer = array.base_data
    if allocator and isinstance(buffer, cl.MemoryObjectHolder) and buffer.context != queue.context:
        raise FacemassError("allocator belongs to another OpenCL context than the operator's queue")
    return array


def packed_copy(
    queue: cl.CommandQueue, array: cla.Array, dtype: np.dtype, wait_for: Sequence[cl.Event] = ()
) -> cla.Array:
    """It is in no pool, which would hand it out again while a kernel still reads it."""
    copy = cla.empty(queue, array.shape, dtype)
    copy_into(queue, copy, array, wait_for)
    return copy


def copy_into(
    queue: cl.CommandQueue, target: cla.Array, source: cla.Array, wait_for: Sequence[cl.Event] = ()
) -> None:
    """PyOpenCL itself copies only contiguous arrays."""
    if target.ndim > _MAX_AXES:
        raise FacemassError(f"an array of more than {_MAX_AXES} axes must be contiguous")
    if not target.size:
        return

    def padded(values: tuple[int, ...], fill: int) -> np.ndarray:
        return np.array((fill,) * (_MAX_AXES - len(values)) + values, np.int64)

    arguments = [
        argument
        for array in (target, source)
        for argument in (array.base_data, np.int64(array.offset), padded(array.strides, 0))
    ]
    kernel = cl.Kernel(_copy_program(queue, target.dtype, source.dtype), "strided_copy")
    kernel.set_args(*arguments, padded(target.shape, 1))
    waits = [*wait_for, *target.events, *source.events]
    target.events[:] = [
        cl.enqueue_nd_range_kernel(queue, kernel, (prod(target.shape),), None, wait_for=waits)
    ]


@lru_cache(maxsize=32)
def _copy_program(queue: cl.CommandQueue, target: np.dtype, source: np.dtype) -> cl.Program:
    to, from_ = ("uchar" if t.kind == "b" else dtype_to_ctype(t) for t in (target, source))
    return compile_program(queue, f"#define TO {to}\n#define FROM {from_}\n{_STRIDED_COPY}")
