"""Drop-in replacements for grudge's lazy array contexts."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import pyopencl as cl
import pytato as pt
from arraycontext.impl.pytato.compile import (
    LazilyPyOpenCLCompilingFunctionCaller,
    _get_arg_id_to_arg_and_arg_id_to_descr,
)
from grudge.array_context import (
    MPIPytatoArrayContext,
    PytatoPyOpenCLArrayContext,
)
from pyopencl.tools import ImmediateAllocator, MemoryPool

from facemass.garbage import rare_collections
from facemass.grudge.arithmetic import Namespace
from facemass.grudge.compiled import CompiledFunction
from facemass.grudge.exchange import translate_with_exchanges
from facemass.grudge.history import built_upon, is_expression, replace_by_data
from facemass.grudge.translation import FreezingTranslator, Translator
from facemass.grudge.traversal import map_together, traversing, with_stack_for
from facemass.planning.freezer import Freezer
from facemass.planning.program import Compiled, Program
from facemass.planning.report import Report
from facemass.runtime.opencl.queue import OpenCLQueue


class LazySummary(tuple[Report, ...]):
    """A report for each program of a compiled function, and for each that `freeze` keeps."""

    def __str__(self) -> str:
        return "\n".join(map(str, self))


class _Caller(LazilyPyOpenCLCompilingFunctionCaller, Compiled):
    def __init__(self, actx: "LazyArrayContext", f: Callable[..., Any]) -> None:
        super().__init__(actx, f)
        self.programs = []

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self.actx._is_in_call:  # Another function is being traced, and this becomes part of it.
            return self.f(*arguments, **keywords)
        self.actx._is_in_call = True
        try:
            with traversing():
                # The parent refuses expressions, such as a Runge-Kutta step's y + h * k.
                given, kinds = _get_arg_id_to_arg_and_arg_id_to_descr(arguments, keywords)
                leaves = given.values()
                for leaf, data in zip(leaves, self.actx._evaluated(leaves), strict=True):
                    if is_expression(leaf):
                        replace_by_data(leaf, data)
                if kinds in self.program_cache:
                    return self.program_cache[kinds](given)
                with rare_collections():
                    return super().__call__(*arguments, **keywords)
        finally:
            self.actx._is_in_call = False

    def _dag_to_compiled_func(self, dag: Any, **keywords: Any) -> Callable[..., Any]:
        return with_stack_for([dag], partial(self._compiled, dag, **keywords))

    def _compiled(self, dag: Any, **keywords: Any) -> CompiledFunction:
        # The parent would first merge equal nodes, which takes longer than the translation does.
        actx = self.actx
        actx._compile_trace_callback(self.f, "pre_transform_dag", dag)
        dag = actx.transform_dag(dag)
        actx._compile_trace_callback(self.f, "post_transform_dag", dag)

        nodes = {name: dag[name].expr for name in sorted(dag)}
        if isinstance(actx, MPILazyArrayContext):
            outputs, exchanges = translate_with_exchanges(actx, nodes.values())
        else:
            outputs, exchanges = Translator(actx, {}).all_of(nodes.values()), []
        program = Program(_name_of(self.f), outputs, actx._runtime, actx.allocator)
        self.programs.append(program)
        actx._reports.append(program.report)
        return CompiledFunction(actx, program, nodes, exchanges, **keywords)


class LazyArrayContext(PytatoPyOpenCLArrayContext):
    """Fuses what it compiles or freezes into few kernels. It takes its parent's arguments."""

    def __init__(self, queue: cl.CommandQueue, allocator: Any = None, **options: Any) -> None:
        super().__init__(queue, _or_pool(allocator, queue), **options)
        self._start()

    def _start(self) -> None:
        self._runtime = OpenCLQueue(self.queue)
        self._freezer = Freezer(self._runtime, self.allocator)
        self._reports: list[Report] = []
        self._is_in_call = False

    def summary(self) -> LazySummary:
        return LazySummary([*self._reports, *(x.report for x in self._freezer.programs)])

    def compile(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return _Caller(self, f)

    def transform_dag(self, dag: Any) -> Any:
        return dag  # The parent's would choose what to store, which the planner does.

    def call_loopy(self, program: Any, **arguments: Any) -> Any:
        # pytato walks their graphs, and refuses two equal nodes, as when a trace is taken twice.
        arrays = {name: x for name, x in arguments.items() if isinstance(x, pt.Array)}
        call = super().call_loopy

        def merged_call() -> Any:
            merged = pt.transform.deduplicate(pt.make_dict_of_named_arrays(arrays))
            return call(program, **arguments | {n: merged[n].expr for n in arrays})

        return with_stack_for(arrays.values(), merged_call)

    def _get_fake_numpy_namespace(self) -> Namespace:
        return Namespace(self)

    def freeze(self, array: Any) -> Any:
        with traversing():
            return super().freeze(map_together(self._evaluated, array))

    def _evaluated(self, leaves: Collection[Any]) -> Collection[Any]:
        """With data in place of each expression."""
        if not (expressions := {id(leaf): leaf for leaf in leaves if is_expression(leaf)}):
            return leaves
        kept = built_upon(expressions.values())
        nodes, translate = [*expressions.values(), *kept], FreezingTranslator(self)
        results = self._freezer(tuple(map(translate, nodes)), translate.inputs)
        wrapped = {
            id(node): pt.make_data_wrapper(data, tags=node.tags, axes=node.axes)
            for node, data in zip(nodes, results, strict=True)
        }
        for node in kept:
            replace_by_data(node, wrapped[id(node)])
        return [wrapped.get(id(leaf), leaf) for leaf in leaves]


class MPILazyArrayContext(LazyArrayContext, MPIPytatoArrayContext):
    """The same for grudge's distributed lazy context."""

    def __init__(
        self, mpi_communicator: Any, queue: cl.CommandQueue, allocator: Any = None, **options: Any
    ) -> None:
        options["allocator"] = _or_pool(allocator, queue)
        MPIPytatoArrayContext.__init__(self, mpi_communicator, queue, **options)
        self._start()


def _or_pool(allocator: Any, queue: cl.CommandQueue) -> Any:
    """The parent's choice has no pool, and is shared virtual memory, which PoCL 3 corrupts."""
    return MemoryPool(ImmediateAllocator(queue)) if allocator is None else allocator


def _name_of(function: Any) -> str:
    if isinstance(function, partial):
        return _name_of(function.func)
    return getattr(function, "__name__", str(function))
