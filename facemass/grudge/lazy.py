"""Drop-in replacements for grudge's lazy array contexts."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyopencl as cl
import pytato as pt
from arraycontext.container.traversal import rec_map_array_container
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
        pending: dict[int, pt.Array] = {}

        def note(leaf: Any) -> Any:
            if isinstance(leaf, pt.Array) and not isinstance(leaf, pt.DataWrapper):
                pending[id(leaf)] = leaf
            return leaf

        def computed(leaf: Any) -> Any:
            if id(leaf) not in results:
                return leaf
            data = results[id(leaf)].with_queue(None)
            return pt.make_data_wrapper(data, tags=leaf.tags, axes=leaf.axes)

        if not np.isscalar(array):
            rec_map_array_container(note, array)
        if not pending:
            return super().freeze(array)
        translate = FreezingTranslator(self)
        outputs = tuple(map(translate, pending.values()))
        results = dict(zip(pending, self._freezer(outputs, translate.inputs), strict=True))
        return super().freeze(rec_map_array_container(computed, array))


class MPILazyArrayContext(MPIBasePytatoPyOpenCLArrayContext, LazyArrayContext):
    """The same for grudge's distributed lazy context."""

    def compile(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return _DistributedCaller(self, f)
