"""PyOpenCL arrays as they lie in memory: overlap, and copies from and to any strides."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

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


def allocation_of(array: cla.Array) -> tuple[int, int]:
    """The allocation that holds the array, and where in it the array's buffer starts."""
    buffer = array.base_data
    if isinstance(buffer, cl.SVMPointer):
        return 0, buffer.svm_ptr
    parent = buffer.get_info(_PARENT_BUFFER)
    return (buffer.int_ptr, 0) if parent is None else (parent.int_ptr, buffer.offset)


def overlap(one: cla.Array, other: cla.Array) -> bool:
    """Whether the spans from first to last byte meet."""
    spans = []
    for array in (one, other):
        start = allocation_of(array)[1] + array.offset
        reach = [
            (length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)
        ]
        low, high = sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)
        spans.append((start + low, start + high + array.dtype.itemsize))
    return max(spans[0][0], spans[1][0]) < min(spans[0][1], spans[1][1])


def packed_copy(
    queue: cl.CommandQueue,
    array: cla.Array,
    dtype: np.dtype,
    allocator: object = None,
    wait_for: Sequence[cl.Event] = (),
) -> cla.Array:
    copy = cla.empty(queue, array.shape, dtype, allocator=allocator)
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
