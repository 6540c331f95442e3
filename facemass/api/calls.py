"""Checks the arrays of a call, before anything is written."""

from collections.abc import Mapping
from itertools import combinations
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from facemass.api.indices import to_host
from facemass.errors import FacemassError
from facemass.kernel.definition import ELEMENTS, Kernel
from facemass.kernel.footprint import footprint_of
from facemass.kernel.problem import Problem, swapped
from facemass.runtime import memory

_EXAMPLE_ELEMENTS = 257


def refuse_kind(name: str, value: Any) -> NoReturn:
    raise FacemassError(
        f"{name} is a {type(value).__module__}.{type(value).__name__}; the arrays of a call must "
        "be all PyOpenCL arrays or all NumPy arrays"
    )


def checked_number(name: str, value: Any) -> float:
    number = value[()] if isinstance(value, np.ndarray) else value
    if not isinstance(number, Real):
        raise FacemassError(f"{name} must be a real number, not {value!r:.80}")
    return float(number)


def checked_events(wait_for: Any, context: cl.Context) -> list[cl.Event]:
    events: list[Any] = list(wait_for) if hasattr(wait_for, "__iter__") else [None]
    if not all(isinstance(event, cl.Event) for event in events):
        raise FacemassError(f"wait_for must be a list of PyOpenCL events, not {wait_for!r:.80}")
    if any(event.context != context for event in events):
        raise FacemassError("wait_for has an event of another OpenCL context than the queue's")
    return events


def check_placement(name: str, array: Any, context: cl.Context) -> None:
    if not isinstance(array, cla.Array):
        refuse_kind(name, array)
    if array.context != context:
        raise FacemassError(f"{name} belongs to another OpenCL context than the operator's queue")
    start, misaligned = divmod(array.offset, array.dtype.itemsize)
    if misaligned or start + array.size > memory.MAX_INDEX:
        cause = "inside an entry" if misaligned else "beyond the reach of 32-bit indices"
        raise FacemassError(f"{name} has an offset {cause}; pass a copy")


def check_apart(kernel: Kernel, arrays: Mapping[str, Any]) -> None:
    """Nothing that is written may share memory with another array, or with itself."""
    written = {array.name for array in kernel.written} & arrays.keys()
    if not written:
        return
    for name in written:
        array = arrays[name]
        steps = zip(array.shape, array.strides, strict=True)
        if array.size and any(length > 1 and not stride for length, stride in steps):
            raise FacemassError(f"{keyword_of(name)} has a stride of 0, so its entries overlap")
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            raise FacemassError(f"{keyword_of(name)} is read-only; pass another array")

    on_host = isinstance(arrays[name], np.ndarray)
    places = {n: a if on_host else memory.span_of(a) for n, a in arrays.items() if a.size}
    overlap = np.shares_memory if on_host else memory.Span.meets
    for other, name in combinations(sorted(places, key=written.__contains__), 2):
        if name in written and overlap(places[name], places[other]):
            raise FacemassError(
                f"{keyword_of(name)} overlaps {other}; an operator cannot work in place, except on "
                'an array of the kind "inout"'
            )


def check_footprint(
    problem: Problem,
    counts: Mapping[str, int],
    given: Mapping[str, Any],
    largest: Mapping[str, int],
) -> None:
    """No statement may leave an array, and an array that the call makes must be written whole."""
    footprint, kernel = footprint_of(problem), problem.kernel
    if fault := footprint.overreach(counts, largest):
        raise kernel.mistake(*fault)
    for array in kernel.of_kind("output"):
        ghosts = any(counts.get(size, 0) > counts[ELEMENTS] for size in array.shape)
        if array.name not in given and (ghosts or array.name in footprint.partial):
            raise kernel.mistake(
                f"some entries of {array.name} are written by no statement; write them, or pass "
                f"{keyword_of(array.name)}= with their values"
            )


def example_of(
    problem: Problem, queue: cl.CommandQueue, arguments: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """The first elements of a call's own data, in the instructions' axis order."""
    example = {}
    for array in problem.inputs:
        if not array.is_integer:
            axes = problem.axes_of(array)
            first = tuple(slice(_EXAMPLE_ELEMENTS if isinstance(n, str) else None) for n in axes)
            values = arguments[array.name]
            values = values[swapped(first, array, problem.layout)] if first else values
            example[array.name] = problem.reorder(array, to_host(queue, values))
    return example


def keyword_of(name: str) -> str:
    return "out" if name == "result" else name
