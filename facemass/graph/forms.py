"""The graphs that a loopy kernel can be scheduled as. Each is read when it is first asked for."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod

import loopy as lp
import numpy as np

from facemass.cache import digest
from facemass.errors import NotApplicable
from facemass.graph.extraction import extract
from facemass.graph.guards import without_needless_guards
from facemass.graph.joining import join_products
from facemass.graph.nodes import Graph, Lookup, Node, Store, axes_of, in_order, rewritten
from facemass.graph.rewrites import simplify
from facemass.graph.single import FIELD, SingleProduct, is_one_layer
from facemass.graph.traces import with_traces
from facemass.kernel.cases import make_problem
from facemass.kernel.definition import FIELD as FIELD_LOOP
from facemass.kernel.definition import Kernel
from facemass.kernel.problem import Problem
from facemass.kernel.program import make_program
from facemass.kernel.quiet import quiet_loopy
from facemass.kernel.tags import Contents, IsMatrix, find_tag

_ANY_ORDER = 3


class Forms:
    """A form that the kernel lacks raises NotApplicable."""

    def __init__(self, kernel: lp.LoopKernel) -> None:
        self.kernel = kernel
        self._arrays = [arg for arg in kernel.args if isinstance(arg, lp.ArrayArg)]

    @cached_property
    def dtype(self) -> np.dtype:
        """That of the reals. An array whose type is not given has it too."""
        types = {arg.dtype.numpy_dtype for arg in self._arrays if arg.dtype}
        reals = [dtype for dtype in types if dtype.kind not in "iub"]
        if len(reals) != 1 or reals[0].kind != "f":
            raise NotApplicable(
                "it needs arrays whose types are given, with one type for all reals"
            )
        return reals[0]

    @cached_property
    def graph(self) -> Graph:
        """Rewritten to need few and small products."""
        return simplify(self._extracted, self.dtype)

    @cached_property
    def traced(self) -> Graph:
        """That graph, with the faces' own values taken from tiles."""
        return with_traces(self.graph, {x.name: x.shape[-1] for x in self._arrays if x.shape})

    @cached_property
    def single(self) -> SingleProduct:
        """The kernel as it is written, if that is one product."""
        graph, fields, given = self._written_out
        while (joined := join_products(graph, moving=False)) != graph:
            graph = joined
        return SingleProduct.of(graph, fields, given)

    @cached_property
    def moved(self) -> SingleProduct:
        """That product, with the factors of a whole element on the side that needs less work."""
        graph, fields, given = self._written_out
        try:
            other = SingleProduct.of(simplify(graph, self.dtype), fields, given)
        except NotApplicable:
            return self.single
        return other if other.components < self.single.components and not given else self.single

    @cached_property
    def is_single(self) -> bool:
        try:
            return bool(self.single)
        except NotApplicable:
            return False

    def lies_by_rows(self, graph: Graph) -> bool:
        """Whether neighbouring elements lie together in what is stored, as in layout F."""
        store = max(graph, key=lambda store: store.length)
        assert isinstance(store, Store)
        argument = self.kernel.arg_dict[store.array]
        axes = zip(argument.shape, argument.dim_tags, strict=True)
        return any(not isinstance(length, int) and axis.stride == 1 for length, axis in axes)

    @cached_property
    def _typed(self) -> lp.LoopKernel:
        sizes, real = self.kernel.all_params(), lp.to_loopy_type(self.dtype)
        arguments = [
            arg
            if arg.dtype
            else arg.copy(dtype=self.kernel.index_dtype if arg.name in sizes else real)
            for arg in self.kernel.args
        ]
        return self.kernel.copy(args=arguments)

    @cached_property
    def _extracted(self) -> Graph:
        with quiet_loopy():
            return extract(self._typed)

    @cached_property
    def _written_out(self) -> tuple[Graph, int, str | None]:
        """A graph without axes, the number of its fields, and its matrix if each call brings it."""
        kernel = self._typed
        given = [a for a in kernel.args if find_tag(a, IsMatrix) and not find_tag(a, Contents)]
        if len(given) == 1:
            kernel = kernel.copy(
                args=[_with_places(a) if a is given[0] else a for a in kernel.args]
            )
        with quiet_loopy():
            # Writing out a whole stage would take long.
            if given[1:] or not is_one_layer(extract(kernel) if given else self._extracted):
                raise NotApplicable("it needs one matrix product, with nothing gathered")
            graph = without_needless_guards(extract(kernel, keeps_loops=False))
        if given and (
            any(isinstance(x, Lookup) and not x.is_integer for x in in_order(graph))
            or sum(bool(find_tag(arg, IsMatrix)) for arg in kernel.args) > 1
        ):
            raise NotApplicable(f"it needs {given[0].name} to be the only factor of its kind")
        axes = axes_of(graph)[:1] if kernel.all_inames() & {FIELD_LOOP} else ()
        graph = rewritten(graph, lambda node, _: FIELD if node in axes else None)
        return graph, prod(axis.count for axis in axes), given[0].name if given else None


def _with_places(matrix: lp.ArrayArg) -> lp.ArrayArg:
    """As if each entry were known to be its own distance from the start of the array."""
    strides = [axis.stride for axis in matrix.dim_tags]
    if not all(isinstance(n, int) for n in (*matrix.shape, *strides)) or 1 not in strides:
        raise NotApplicable(f"{matrix.name} needs a fixed shape")
    return matrix.tagged(Contents.of(np.tensordot(strides, np.indices(matrix.shape), 1) * 1.0))


@dataclass(frozen=True, eq=False)
class _Same:
    """Kernels take long to compare."""

    kernel: lp.LoopKernel

    def __hash__(self) -> int:
        return id(self.kernel)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.kernel is self.kernel


@lru_cache(maxsize=32)
def _forms(same: _Same) -> Forms:
    return Forms(same.kernel)


def forms_of(program: lp.TranslationUnit) -> Forms:
    return _forms(_Same(program.default_entrypoint))


def product_signature(kernel: Kernel) -> str:
    """The same for kernels that are one product with the same work around it, by any names."""
    graph = forms_of(make_program(make_problem(kernel, _ANY_ORDER))).single.graph
    names: dict[Node, str] = {}
    arrays: dict[str, int] = {}
    for node in in_order(graph):
        own = [getattr(node, key, None) for key in ("operation", "value", "stride", "length")]
        if array := getattr(node, "array", getattr(node, "name", None)):
            own = [arrays.setdefault(array, len(arrays))]
        names[node] = digest(type(node).__name__, own, [names[x] for x in node.operands])
    return digest([names[store] for store in graph])


def graph_of(problem: Problem) -> Graph:
    return forms_of(make_program(problem)).graph
