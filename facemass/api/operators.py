"""`operator()`, and a call of the operator it returns, from the arrays to the launch."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import call, is_
from typing import Any, NamedTuple, NoReturn
from weakref import ref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from numpy.typing import ArrayLike, DTypeLike

from facemass.api.indices import BoundIndices
from facemass.api.settings import make_setting, resolve_queue
from facemass.api.shapes import Setting, infer_problem, stand_ins
from facemass.errors import FacemassError
from facemass.kernel.definition import ELEMENTS, load_kernel
from facemass.kernel.problem import Problem
from facemass.recipe.choice import Choice, Preferences
from facemass.recipe.library import Library, Places
from facemass.runtime import memory
from facemass.runtime.launch import Launch
from facemass.runtime.select import Selector
from facemass.transform.step import parse_steps

_MAX_PLANS = 256


def operator(
    kernel: str | os.PathLike[str],
    queue: cl.CommandQueue | None = None,
    *,
    order: int | None = None,
    matrix: ArrayLike | None = None,
    dim: int = 3,
    dtype: DTypeLike = np.float64,
    layout: str = "C",
    recipes: Places = None,
    recipe_set: str | None = None,
    steps: Sequence[Any] | None = None,
    **index_arrays: ArrayLike | None,
) -> "Operator":
    """An element-local operator, by the name of a kernel or the path of a kernel file.

    `order` gives the reference matrix on a simplex of dimension `dim`; `matrix` is copied instead.
    `recipes` names files or folders to search first, `recipe_set` a set to use whatever the device,
    and `steps` the recipe itself. A gather takes its index arrays as further keywords.
    """
    queue = resolve_queue(queue)
    setting, given = make_setting(load_kernel(kernel), queue, order, matrix, dim, dtype, layout)
    library = Library(recipes)
    if recipe_set is not None:
        recipe_set = library.sets().named(str(recipe_set))
    preferences = Preferences(
        library.given, recipe_set, None if steps is None else parse_steps(steps)
    )
    return Operator(
        setting, queue, preferences, BoundIndices(setting.kernel, queue, index_arrays), given
    )


@dataclass(frozen=True)
class _Plan:
    """All that a call's shapes, strides and types decide."""

    problem: Problem
    result_shape: tuple[int, ...]
    launch: Launch | None  # None if the result is empty
    packed: bool  # no array needs a contiguous copy


class _CheckedCall(NamedTuple):
    """A solver's loop passes the same arrays again and again, and they need checking only once."""

    plan: _Plan
    arrays: Mapping[str, ref[cla.Array]]

    def has(self, arrays: Mapping[str, Any]) -> bool:
        if list(arrays) != list(self.arrays):
            return False
        return all(map(is_, arrays.values(), map(call, self.arrays.values())))


class Operator:
    """Made by `operator()`. Its first call with each kind of input builds and verifies a kernel."""

    def __init__(
        self,
        setting: Setting,
        queue: cl.CommandQueue,
        preferences: Preferences,
        indices: BoundIndices | None = None,
        matrix: np.ndarray | None = None,
    ) -> None:
        self._setting, self._queue, self._context = setting, queue, queue.context
        self._selector = Selector(queue, preferences)
        self._indices, self._matrix = indices, matrix
        self._bound = indices.arrays if indices else {}
        self._bound_names = indices.names if indices else frozenset()
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._latest: _CheckedCall | None = None

    @property
    def matrix(self) -> np.ndarray | None:
        """The matrix that the kernel applies, read-only."""
        return self._matrix

    def __repr__(self) -> str:
        setting = self._setting
        shape = "" if self._matrix is None else f" {self._matrix.shape}"
        return f"<operator {setting.kernel.name}{shape}, {setting.precision}, {setting.layout}>"

    def __call__(
        self,
        vec: Any,
        *,
        out: Any = None,
        allocator: Any = None,
        wait_for: Sequence[cl.Event] | None = None,
        **factors: Any,
    ) -> Any:
        """PyOpenCL arrays give a PyOpenCL array, without blocking. NumPy arrays give NumPy's."""
        inputs = self._inputs(vec, factors)
        if not isinstance(vec, cla.Array):
            return self._call_from_host(inputs, out, wait_for)

        arrays = inputs if out is None else {**inputs, "out": out}
        latest = self._latest
        plan = latest.plan if latest and latest.has(arrays) else self._check(inputs, arrays)
        events = list(wait_for or ())
        for array in arrays.values():
            events += array.events

        if out is None:
            allocator = allocator or vec.allocator
            out = cla.empty(self._queue, plan.result_shape, vec.dtype, allocator=allocator)
        if plan.launch and plan.packed:
            # The launch waits for the earlier events and so stands for them. `add_event` can block.
            out.events[:] = [plan.launch([*inputs.values(), out], events)]
        elif plan.launch:
            self._launch_on_copies(plan.launch, list(inputs.values()), out, events, allocator)
        return out

    def explain(self, vec: Any, **factors: Any) -> Choice:
        """The recipe that a call with these arrays runs, and why. It builds the kernel."""
        problem, counts = self._infer(self._inputs(vec, factors))
        return self._selector.select(problem, max(1, counts[ELEMENTS]))[0]

    def _prefer(self, preferences: Preferences) -> None:
        self._selector.preferences = preferences
        self._plans.clear()
        self._latest = None

    def _typical_problem(self) -> Problem:
        """That of the latest call or, before any, one with only the arrays that are required."""
        if self._latest:
            return self._latest.plan.problem
        return infer_problem(self._setting, stand_ins(self._setting, self._bound))[0]

    def _inputs(self, vec: Any, factors: Mapping[str, Any]) -> dict[str, Any]:
        inputs = {"vec": vec, **self._bound}
        for name, array in factors.items():
            if name in self._bound_names:
                raise FacemassError(f"{name} is given to operator(), which checks its range")
            if array is not None:
                inputs[name] = array
        return inputs

    def _infer(self, inputs: Mapping[str, Any]) -> tuple[Problem, dict[str, int]]:
        for name, array in inputs.items():
            if not isinstance(array, np.ndarray | cla.Array):
                _refuse_kind(name, array)
        problem, counts = infer_problem(self._setting, inputs)
        if self._indices:
            self._indices.check_range({**problem.sizes, **counts})
        return problem, counts

    def _check(self, inputs: Mapping[str, Any], arrays: Mapping[str, Any]) -> _Plan:
        """`arrays` are the inputs and, if there is one, `out`."""
        signature = []
        for name, array in arrays.items():
            if not isinstance(array, cla.Array) or array.context != self._context or array.offset:
                self._check_placement(name, array)
            signature.append((name, array.shape, array.strides, array.dtype))
        key, out = tuple(signature), arrays.get("out")
        plan = self._plans.get(key) or self._make_plan(key, inputs, out)
        if out is not None and plan.launch:
            _check_apart(out, inputs)
        self._latest = _CheckedCall(plan, dict(zip(arrays, map(ref, arrays.values()), strict=True)))
        return plan

    def _make_plan(self, key: tuple[Any, ...], inputs: Mapping[str, Any], out: Any) -> _Plan:
        problem, counts = self._infer(inputs)
        shape = problem.stored_shape(problem.kernel.arrays["result"], counts)
        arrays = list(inputs.values())
        if out is not None:
            _check_result(out, shape, problem.dtype)
            arrays.append(out)
        launch = None
        if all(shape):
            _, executable = self._selector.select(problem, counts[ELEMENTS])
            launch = executable.prepare([*inputs, "result"], counts)
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        plan = self._plans[key] = _Plan(problem, shape, launch, all(map(memory.is_packed, arrays)))
        return plan

    def _check_placement(self, name: str, array: Any) -> None:
        if not isinstance(array, cla.Array):
            _refuse_kind(name, array)
        if array.context != self._context:
            raise FacemassError(
                f"{name} belongs to another OpenCL context than the operator's queue"
            )
        start, misaligned = divmod(array.offset, array.dtype.itemsize)
        if misaligned or start + array.size > memory.MAX_INDEX:
            cause = "inside an entry" if misaligned else "beyond the reach of 32-bit indices"
            raise FacemassError(f"{name} has an offset {cause}; pass a copy")

    def _launch_on_copies(
        self, launch: Launch, inputs: list[Any], out: Any, events: list[cl.Event], allocator: Any
    ) -> None:
        queue = self._queue
        arrays = [
            a if memory.is_packed(a) else memory.packed_copy(queue, a, a.dtype, allocator, events)
            for a in inputs
        ]
        direct = memory.is_packed(out)
        result = out if direct else cla.empty(queue, out.shape, out.dtype, allocator=allocator)
        result.events[:] = [
            launch([*arrays, result], events + [e for a in arrays for e in a.events])
        ]
        if not direct:
            memory.copy_into(queue, out, result)

    def _call_from_host(self, inputs: dict[str, Any], out: Any, wait_for: Any) -> np.ndarray:
        given = {name: array for name, array in inputs.items() if name not in self._bound}
        for name, array in (given if out is None else {**given, "out": out}).items():
            if not isinstance(array, np.ndarray):
                _refuse_kind(name, array)
        problem, counts = self._infer(inputs)
        if out is not None:
            _check_result(
                out, problem.stored_shape(problem.kernel.arrays["result"], counts), problem.dtype
            )
            if not out.flags.writeable or any(np.shares_memory(out, a) for a in given.values()):
                raise FacemassError("out is read-only or overlaps an input; pass another array")
        if wait_for:
            cl.wait_for_events(list(wait_for))
        uploads = {n: cla.to_device(self._queue, np.ascontiguousarray(a)) for n, a in given.items()}
        result = self(**uploads).get()
        if out is None:
            return result
        out[...] = result
        return out


def _refuse_kind(name: str, value: Any) -> NoReturn:
    raise FacemassError(
        f"{name} is a {type(value).__module__}.{type(value).__name__}; the arrays of a call must "
        "be all PyOpenCL arrays or all NumPy arrays"
    )


def _check_result(out: Any, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if (out.shape, out.dtype) != (shape, dtype):
        raise FacemassError(
            f"out is {out.dtype} of shape {out.shape}; expected {dtype} of shape {shape}"
        )
    if out.size and any(n > 1 and not stride for n, stride in zip(shape, out.strides, strict=True)):
        raise FacemassError("out has a stride of 0, so its entries overlap")


def _check_apart(out: cla.Array, inputs: Mapping[str, cla.Array]) -> None:
    allocation, _ = memory.allocation_of(out)
    for name, array in inputs.items():
        shared = array.size and memory.allocation_of(array)[0] == allocation
        if shared and memory.overlap(out, array):
            raise FacemassError(f"out overlaps {name}; an operator cannot work in place")
