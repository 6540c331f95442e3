"""Runs the loopy programs that a graph calls, on as many work-items as they allow."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import loopy as lp
import pymbolic.primitives as p
import pyopencl as cl
import pytato as pt
from pytato.loopy import call_loopy

from facemass.kernel.expressions import name_of, walk
from facemass.kernel.quiet import quiet_loopy
from facemass.planning.generic import GROUP_SIZE


@dataclass(frozen=True)
class LoopyProgram:
    queue: cl.CommandQueue
    allocator: Any
    program: lp.TranslationUnit
    array_names: tuple[str, ...]
    numbers: tuple[tuple[str, Any], ...]

    def __str__(self) -> str:
        kernel = self._parallel.default_entrypoint
        serial = "" if _is_parallel(kernel) else ", which has no loop that is known to be parallel"
        return f"the loopy program {kernel.name}{serial}"

    def __call__(self, *arrays: Any) -> Mapping[str, Any]:
        declared = self.program.default_entrypoint.arg_dict
        given = dict(self.numbers)
        for name, array in zip(self.array_names, arrays, strict=True):
            array = array.with_queue(self.queue)
            by_value = isinstance(declared[name], lp.ValueArg)
            given[name] = array.get()[()] if by_value else array.copy() if array.offset else array
        with quiet_loopy():
            return self._executor(self.queue, allocator=self.allocator, **given)[1]

    @cached_property
    def _parallel(self) -> lp.TranslationUnit:
        program = lp.set_options(self.program, return_dict=True, no_numpy=True)
        kernel = program.default_entrypoint
        if _is_parallel(kernel) or not (loops := _independent_loops(kernel)):
            return program
        if len(loops) == 1:
            return lp.split_iname(program, loops[0], GROUP_SIZE, outer_tag="g.0", inner_tag="l.0")
        program = lp.split_iname(program, loops[0], 4, outer_tag="g.0", inner_tag="l.1")
        return lp.split_iname(program, loops[-1], GROUP_SIZE // 4, inner_tag="l.0")

    @cached_property
    def _executor(self) -> Any:
        return self._parallel.executor(self.queue.context)


def _is_parallel(kernel: lp.LoopKernel) -> bool:
    tag = lp.kernel.data.HardwareConcurrentTag
    return any(iname.tags_of_type(tag) for iname in kernel.inames.values())


def _independent_loops(kernel: lp.LoopKernel) -> list[str]:
    """Those around all statements in which each pass has entries of its own to write."""
    statements = [s for s in kernel.instructions if not isinstance(s, lp.NoOpInstruction)]
    if not statements or not all(isinstance(s, lp.Assignment) for s in statements):
        return []
    written = kernel.get_written_variables() & kernel.arg_dict.keys()
    accesses = [
        access
        for statement in statements
        for expr in (statement.assignee, statement.expression, *statement.predicates)
        for access in walk(expr)
        if isinstance(access, p.Subscript) and name_of(access) in written
    ]
    if kernel.substitutions or {name_of(access) for access in accesses} != written:
        return []

    def is_independent(loop: p.Variable) -> bool:
        if not all(loop in access.index_tuple for access in accesses):
            return False
        axes = {(name_of(access), access.index_tuple.index(loop)) for access in accesses}
        return len(axes) == len(written) and all(loop.name in s.within_inames for s in statements)

    candidates = [entry for entry in accesses[0].index_tuple if isinstance(entry, p.Variable)]
    return [loop.name for loop in dict.fromkeys(candidates) if is_independent(loop)]


def sparse_product(node: Any) -> pt.Array:
    """A product with a matrix in compressed rows, as a call of a loopy program."""
    matrix, rows = node.matrix, node.shape[0]
    columns = node.array.reshape(node.array.shape[0], -1)
    given = {
        "entries": matrix.elem_values,
        "columns": matrix.elem_col_indices,
        "starts": matrix.row_starts,
        "vectors": columns,
    }
    program = lp.make_kernel(
        [f"{{[i, k]: 0 <= i < {rows} and 0 <= k < {columns.shape[1]}}}", "{[j]: lo <= j < hi}"],
        """
        for i, k
            <> lo = starts[i]
            <> hi = starts[i + 1]
            result[i, k] = sum(j, entries[j] * vectors[columns[j], k])
        end
        """,
        [
            *(lp.GlobalArg(name, array.dtype, array.shape) for name, array in given.items()),
            lp.GlobalArg("result", node.dtype, (rows, columns.shape[1])),
        ],
        name="sparse_product",
        lang_version=(2018, 2),
    )
    return call_loopy(program, given)["result"].reshape(node.shape)
