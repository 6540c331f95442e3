"""`operator()`, and a call of the operator it returns, from the arrays to the launch."""

import os
from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from inspect import signature
from operator import call, is_
from typing import Any, NamedTuple
from weakref import ref

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from facemass.api import calls
from facemass.api.indices import BoundIndices
from facemass.api.settings import make_setting, reference_element
from facemass.api.shapes import Setting, check_names, infer_problem, stand_ins
from facemass.errors import FacemassError, NeedsRange
from facemass.kernel.definition import ELEMENTS, Kernel
from facemass.kernel.element import Element
from facemass.kernel.files import load_kernel
from facemass.kernel.problem import Problem
from facemass.recipe.choice import Choice, Preferences
from facemass.recipe.library import Library, Places
from facemass.runtime import memory
from facemass.runtime.devices import queue_of
from facemass.runtime.host import like
from facemass.runtime.launch import Executable, Launch
from facemass.runtime.libraries import note_written
from facemass.runtime.queue import DeviceArray, Event, Queue
from facemass.runtime.select import Selector, explained
from facemass.schedule.step import parse_steps

_MAX_PLANS = 256


def operator(
    kernel: str | os.PathLike[str],
    queue: Any = None,
    *,
    order: int | None = None,
    matrix: ArrayLike | None = None,
    dim: int = 3,
    element: Any = None,
    dtype: DTypeLike = np.float64,
    layout: str = "C",
    recipes: Places = None,
    recipe_set: str | None = None,
    steps: Sequence[Any] | None = None,
    **arrays: ArrayLike | None,
) -> "Operator":
    """An element-local operator, by the name of a kernel or the path of a kernel file.

    `queue` is PyOpenCL's, or "cuda" or "cuda:N" for the arrays of PyTorch, CuPy and the like.
    `order` gives the reference matrices on the shape `element`, or else on a simplex of dimension
    `dim`; `matrix` is copied instead. An `element` from `facemass.element` brings its own order.
    Index arrays, and matrices by name, are further keywords.
    `recipes` names files or folders to search first, `recipe_set` a set to use whatever the device,
    and `steps` the recipe itself.
    """
    queue, definition = queue_of(queue), load_kernel(kernel)
    if "element" in definition.arrays and not isinstance(element, str | Element | None):
        arrays["element"], element = element, None
    _check_keywords(definition, arrays)
    if matrix is not None:
        if len(definition.of_kind("matrix")) != 1:
            how = "several matrices; pass each by its name" if definition.matrix else "no matrix"
            raise FacemassError(f"{definition.name} has {how}")
        if order is not None:
            raise FacemassError(f"{definition.name} needs either order= or matrix=")
        arrays[definition.of_kind("matrix")[0].name] = matrix

    reference = reference_element(element, dim, order)
    setting, first_matrix = make_setting(definition, queue, reference, arrays, dtype, layout)
    indices = {a.name: arrays.get(a.name) for a in definition.arrays.values() if a.is_integer}
    for name, given in indices.items():
        if given is None and reference and definition.arrays[name].reference == "face_nodes":
            indices[name] = reference.face_nodes

    library = Library(recipes)
    if recipe_set is not None:
        recipe_set = library.sets().named(str(recipe_set))
    preferences = Preferences(
        library.given, recipe_set, None if steps is None else parse_steps(steps)
    )
    bound = BoundIndices(definition, queue, indices)
    return Operator(setting, queue, preferences, bound, first_matrix)


def _check_keywords(kernel: Kernel, given: Mapping[str, Any]) -> None:
    fixed = [a.name for a in kernel.arrays.values() if a.is_integer or a.kind == "matrix"]
    for name in given.keys() - fixed:
        guesses = get_close_matches(name, [*signature(operator).parameters, *fixed], 1)
        hint = "; it is given at each call" if name in kernel.arrays else ""
        hint = hint or "".join(f"; did you mean {guess}?" for guess in guesses)
        hint = hint or f"; its index arrays and matrices are {', '.join(fixed) or 'none'}"
        raise FacemassError(f"operator() has no keyword {name!r} for {kernel.name}{hint}")


@dataclass(frozen=True)
class _Plan:
    """All that a call's shapes, strides and types decide."""

    problem: Problem
    new_outputs: Mapping[str, tuple[int, ...]]  # the shapes of those that the call allocates
    launch: Launch | None  # None if there is nothing to write
    packed: bool  # no array needs a contiguous copy


class _CheckedCall(NamedTuple):
    """A solver's loop passes the same arrays again and again, and they need checking only once."""

    plan: _Plan
    arrays: Sequence[ref[DeviceArray]]


class Operator:
    """Made by `operator()`. Its first call with each kind of input builds and verifies a kernel."""

    def __init__(
        self,
        setting: Setting,
        queue: Queue,
        preferences: Preferences,
        indices: BoundIndices | None = None,
        matrix: np.ndarray | None = None,
    ) -> None:
        self._setting, self._queue = setting, queue
        self._selector = Selector(queue, preferences)
        self._indices, self._matrix = indices, matrix
        self._bound = indices.arrays if indices else {}
        self._bound_names = indices.names if indices else frozenset()
        self._scalar_names = {array.name for array in setting.kernel.of_kind("scalar")}
        self._written = [array.name for array in setting.kernel.written]
        self._results = namedtuple("Results", self._written, rename=True)  # type: ignore[misc]
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._checked: dict[tuple[Any, ...], _CheckedCall] = {}
        self._latest: _Plan | None = None

    @property
    def matrix(self) -> np.ndarray | None:
        """The matrix that the kernel applies, or the first of several, read-only."""
        return self._matrix

    def __repr__(self) -> str:
        setting = self._setting
        shape = "" if self._matrix is None else f" {self._matrix.shape}"
        return f"<operator {setting.kernel.name}{shape}, {setting.precision}, {setting.layout}>"

    def __call__(
        self,
        vec: Any = None,
        *,
        out: Any = None,
        allocator: Any = None,
        wait_for: Sequence[Event] | None = None,
        **arguments: Any,
    ) -> Any:
        """Results are of the first array's kind. With arrays on a device, it does not block."""
        given, scalars = self._sorted(vec, out, arguments)
        events = () if wait_for is None else self._queue.checked_events(wait_for)
        if self._is_from_host(given):
            return self._result(self._call_from_host(given, scalars, events))
        queue, arrays = self._queue.borrow(given)
        return self._result(queue.hand_back(self._apply(queue, arrays, scalars, allocator, events)))

    def explain(self, vec: Any = None, **arguments: Any) -> Choice:
        """The recipe that a call with these arrays runs, and why. It builds the kernel."""
        given, scalars = self._sorted(vec, None, arguments)
        check_names(self._setting, self._bound | given | scalars)
        if self._is_from_host(given):
            queue, arrays = self._queue, calls.host_arrays(self._queue, given)
        else:
            queue, arrays = self._queue.borrow(given)
            calls.check_placement(self._setting.kernel, queue, arrays)
        problem, counts = self._infer(arrays | scalars)
        problem, choice, _ = self._select(queue, problem, counts, arrays | scalars)
        return explained(choice, problem)

    def _is_from_host(self, given: Mapping[str, Any]) -> bool:
        return bool(given) and not self._queue.holds(next(iter(given.values())))

    def _apply(
        self,
        queue: Queue,
        arrays: dict[str, DeviceArray],
        scalars: Mapping[str, Any],
        allocator: Any = None,
        events: Sequence[Event] = (),
    ) -> list[DeviceArray]:
        """Launches on borrowed arrays, and returns those that it writes."""
        identity = (*arrays, *scalars, *map(id, arrays.values()))
        checked = self._checked.get(identity)
        if not checked or not all(map(is_, arrays.values(), map(call, checked.arrays))):
            checked = self._check(queue, identity, arrays, scalars)
        plan = self._latest = checked.plan

        for name, shape in plan.new_outputs.items():
            allocator = allocator or getattr(next(iter(arrays.values()), None), "allocator", None)
            arrays[name] = queue.empty(shape, plan.problem.dtype, allocator)
        if plan.launch and plan.packed:
            plan.launch(queue, [*self._bound.values(), *arrays.values()], scalars, events)
        elif plan.launch:
            self._launch_on_copies(queue, plan.launch, arrays, scalars, events)
        return [arrays[name] for name in self._written]

    def _prefer(self, preferences: Preferences) -> None:
        self._selector.preferences = preferences
        self._plans.clear()
        self._checked.clear()

    def _typical_problem(self) -> Problem:
        """That of the latest call or, before any, one with only the arrays that are required."""
        if self._latest:
            return self._latest.problem
        return infer_problem(self._setting, stand_ins(self._setting, self._bound))[0]

    def _sorted(
        self, vec: Any, out: Any, arguments: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arrays and the scalars of a call, by name."""
        arrays, scalars = {} if vec is None else {"vec": vec}, {}
        for name, value in arguments.items():
            if value is None:
                continue
            if name in self._scalar_names:
                scalars[name] = (
                    value if isinstance(value, float) else calls.checked_number(name, value)
                )
            elif name in self._bound_names:
                raise FacemassError(f"{name} is given to operator(), which checks its range")
            else:
                arrays[name] = value
        if out is not None:
            outputs = self._setting.kernel.of_kind("output")
            if len(outputs) != 1 or outputs[0].name in arrays:
                raise FacemassError(f"pass {', '.join(self._written)} by name, and no out=")
            arrays[outputs[0].name] = out
        return arrays, scalars

    def _result(self, written: Sequence[Any]) -> Any:
        return written[0] if len(written) == 1 else self._results(*written)

    def _infer(self, arguments: Mapping[str, Any]) -> tuple[Problem, dict[str, int]]:
        problem, counts = infer_problem(self._setting, {**self._bound, **arguments})
        if self._indices:
            self._indices.check_range(problem, counts)
        return problem, counts

    def _select(
        self,
        queue: Queue,
        problem: Problem,
        counts: Mapping[str, int],
        arguments: Mapping[str, Any],
    ) -> tuple[Problem, Choice, Executable]:
        elements = max(1, counts[ELEMENTS])
        try:
            return problem, *self._selector.select(problem, elements)
        except NeedsRange:
            problem = replace(problem, example=calls.example_of(problem, queue, arguments))
            return problem, *self._selector.select(problem, elements)

    def _check(
        self,
        queue: Queue,
        identity: tuple[Any, ...],
        arrays: Mapping[str, Any],
        scalars: Mapping[str, Any],
    ) -> _CheckedCall:
        kernel = self._setting.kernel
        if not arrays.keys() <= kernel.arrays.keys():
            check_names(self._setting, arrays)
        calls.check_placement(kernel, queue, arrays)
        key = (*((name, a.shape, a.strides, a.dtype) for name, a in arrays.items()), *scalars)
        plan = self._plans.get(key) or self._make_plan(queue, arrays, scalars)
        calls.check_apart(kernel, queue, arrays)
        for known in (self._plans, self._checked):
            if len(known) >= _MAX_PLANS:
                known.clear()
        self._plans[key] = plan
        checked = self._checked[identity] = _CheckedCall(plan, list(map(ref, arrays.values())))
        return checked

    def _make_plan(
        self, queue: Queue, arrays: Mapping[str, Any], scalars: Mapping[str, Any]
    ) -> _Plan:
        problem, counts = self._infer({**arrays, **scalars})
        shapes = {a.name: problem.stored_shape(a, counts) for a in problem.kernel.written}
        new_outputs = {name: shape for name, shape in shapes.items() if name not in arrays}
        launch = None
        if any(map(all, shapes.values())):
            largest = self._indices.largest if self._indices else {}
            calls.check_footprint(problem, counts, arrays, largest)
            if counts[ELEMENTS]:
                problem, _, executable = self._select(queue, problem, counts, {**arrays, **scalars})
                launch = executable.prepare([*self._bound, *arrays, *new_outputs], counts)
        return _Plan(problem, new_outputs, launch, all(map(memory.is_packed, arrays.values())))

    def _launch_on_copies(
        self,
        queue: Queue,
        launch: Launch,
        arrays: Mapping[str, Any],
        scalars: Mapping[str, Any],
        events: Sequence[Event],
    ) -> None:
        packed = {
            name: a if memory.is_packed(a) else memory.packed_copy(queue, a, a.dtype, events)
            for name, a in arrays.items()
        }
        launch(queue, [*self._bound.values(), *packed.values()], scalars, events)
        for name in self._written:
            if packed[name] is not arrays[name]:
                memory.copy_into(queue, arrays[name], packed[name])

    def _call_from_host(
        self, given: Mapping[str, Any], scalars: Mapping[str, Any], events: Sequence[Event]
    ) -> list[Any]:
        queue = self._queue
        check_names(self._setting, {**self._bound, **given, **scalars})
        arrays = calls.host_arrays(queue, given)
        self._infer({**arrays, **scalars})
        calls.check_apart(self._setting.kernel, queue, arrays)
        queue.finish(events)
        uploads = {name: queue.upload(array) for name, array in arrays.items()}
        results = []
        for name, result in zip(self._written, self._apply(queue, uploads, scalars), strict=True):
            values = queue.download(result)
            if name in given:
                arrays[name][...] = values
            results.append(
                given[name] if name in given else like(next(iter(given.values())), values)
            )
        note_written(results)
        return results
