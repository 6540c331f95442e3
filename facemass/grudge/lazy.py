"""Drop-in replacements for grudge's lazy array contexts."""

import gc
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import pyopencl as cl
import pytato as pt
from arraycontext import rec_map_container
from arraycontext.impl.pyopencl.taggable_cl_array import TaggableCLArray
from arraycontext.impl.pytato.compile import LazilyPyOpenCLCompilingFunctionCaller
from arraycontext.impl.pytato.utils import get_pt_axes_from_cl_axes
from grudge.array_context import (
    MPIBasePytatoPyOpenCLArrayContext,
    PytatoPyOpenCLArrayContext,
    _DistributedLazilyPyOpenCLCompilingFunctionCaller,
)
from pyopencl.tools import ImmediateAllocator, MemoryPool

from facemass.grudge.translation import FreezingTranslator, Translator
from facemass.planning.freezer import Freezer
from facemass.planning.program import Compiled, Program
from facemass.planning.report import Report
from facemass.pocl_wheel import name_unknown_cpu

_RECURSION_LIMIT = 12_000  # about 2000 operations in a row, which a stack of 8 MB holds

# grudge's upwind advection writes `speed > 0`, which eager arrays allow and pytato's do not.
pt.Array.__lt__, pt.Array.__le__ = pt.less, pt.less_equal
pt.Array.__gt__, pt.Array.__ge__ = pt.greater, pt.greater_equal


class LazySummary(tuple[Report, ...]):
    """A report for each program of a compiled function, and for each that `freeze` keeps."""

    def __str__(self) -> str:
        return "\n".join(map(str, self))


class _BoundProgram:
    """A program, called as arraycontext and pytato call theirs."""

    def __init__(self, program: Program, names: list[str]) -> None:
        self._program, self._names = program, names
        self.program = SimpleNamespace(entrypoint=program.name)

    def __call__(self, queue: cl.CommandQueue, allocator: Any, **inputs: Any) -> tuple[Any, Any]:
        results = dict(zip(self._names, self._program(inputs), strict=True))
        events = self._program.events
        return events[-1] if events else cl.enqueue_marker(queue), results


class _Caller(LazilyPyOpenCLCompilingFunctionCaller, Compiled):
    def __init__(self, actx: "LazyArrayContext", f: Callable[..., Any]) -> None:
        super().__init__(actx, f)
        self.programs = []

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self.actx._is_in_call:  # Another function is being traced, and this becomes part of it.
            return self.f(*arguments, **keywords)
        self.actx._is_in_call = True
        try:
            with _traversing():
                return super().__call__(*arguments, **keywords)
        finally:
            self.actx._is_in_call = False

    def _dag_to_compiled_func(self, *arguments: Any, **keywords: Any) -> Callable[..., Any]:
        """The parent's refuses expressions as arguments, such as a Runge-Kutta step's y + h * k."""
        function = super()._dag_to_compiled_func(*arguments, **keywords)
        evaluated = self.actx._evaluated
        return lambda given: function(dict(zip(given, evaluated(given.values()), strict=True)))

    def _dag_to_transformed_pytato_prg(
        self, dag: Any, *, prg_id: Any = None
    ) -> tuple[_BoundProgram, Mapping[str, Any], Mapping[str, Any]]:
        actx, what = self.actx, prg_id or self.f
        actx._compile_trace_callback(what, "pre_transform_dag", dag)
        dag = actx.transform_dag(dag)
        actx._compile_trace_callback(what, "post_transform_dag", dag)

        nodes = {name: dag[name].expr for name in sorted(dag)}
        outputs = list(map(Translator(actx), nodes.values()))
        program = Program(getattr(what, "__name__", str(what)), outputs, actx.queue, actx.allocator)
        self.programs.append(program)
        actx._reports.append(program.report)
        tags, axes = ({n: getattr(x, key) for n, x in nodes.items()} for key in ("tags", "axes"))
        return _BoundProgram(program, list(nodes)), tags, axes


class _DistributedCaller(_Caller, _DistributedLazilyPyOpenCLCompilingFunctionCaller):
    """grudge cuts the graph where ranks communicate, and each part becomes a program."""


class LazyArrayContext(PytatoPyOpenCLArrayContext):
    """Fuses what it compiles or freezes into few kernels. It takes its parent's arguments."""

    def __init__(self, queue: cl.CommandQueue, allocator: Any = None, **options: Any) -> None:
        if allocator is None:
            # The parent's choice has no pool, and is shared virtual memory, which PoCL 3 corrupts.
            allocator = MemoryPool(ImmediateAllocator(queue))
        super().__init__(queue, allocator, **options)
        name_unknown_cpu(self.queue.device)
        self._freezer = Freezer(self.queue, self.allocator)
        self._reports: list[Report] = []
        self._is_in_call = False

    def summary(self) -> LazySummary:
        return LazySummary([*self._reports, *(x.report for x in self._freezer.programs)])

    def compile(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return _Caller(self, f)

    def transform_dag(self, dag: Any) -> Any:
        return dag  # The parent's would choose what to store, which the planner does.

    def thaw(self, array: Any) -> Any:
        if not isinstance(array, TaggableCLArray):
            return super().thaw(array)
        # Each result of a call comes here, and the parent takes long to see that it is no container.
        axes = get_pt_axes_from_cl_axes(array.axes)
        return pt.make_data_wrapper(array.with_queue(self.queue), tags=array.tags, axes=axes)

    def freeze(self, array: Any) -> Any:
        leaves: list[Any] = []
        with _traversing():
            rec_map_container(lambda leaf: leaves.append(leaf) or leaf, array)
            results = iter(self._evaluated(leaves))
            return super().freeze(rec_map_container(lambda _: next(results), array))

    def _evaluated(self, leaves: Collection[Any]) -> Collection[Any]:
        """With data in place of each expression."""
        if not (expressions := {id(leaf): leaf for leaf in leaves if _is_expression(leaf)}):
            return leaves
        translate = FreezingTranslator(self)
        results = self._freezer(tuple(map(translate, expressions.values())), translate.inputs)
        wrapped = {
            key: pt.make_data_wrapper(data, tags=leaf.tags, axes=leaf.axes)
            for (key, leaf), data in zip(expressions.items(), results, strict=True)
        }
        return [wrapped.get(id(leaf), leaf) for leaf in leaves]


class MPILazyArrayContext(MPIBasePytatoPyOpenCLArrayContext, LazyArrayContext):
    """The same for grudge's distributed lazy context."""

    def compile(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return _DistributedCaller(self, f)


def _is_expression(leaf: Any) -> bool:
    return isinstance(leaf, pt.Array) and not isinstance(leaf, pt.DataWrapper)


@contextmanager
def _traversing() -> Iterator[None]:
    """pytato recurses once for each term of a sum, and arraycontext leaves reference cycles."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        gc.collect(1)  # Or else the cycles would keep a dozen old states on the device.
