"""The loopy target: PyOpenCL's, with the hints, barriers and vectors that staged code needs."""

import re
from typing import Any

import loopy as lp
from cgen import Pragma, Statement
from loopy.target.c.codegen.expression import CExpressionToCodeMapper
from loopy.target.opencl import OpenCLCallable
from loopy.target.pyopencl import ExpressionToPyOpenCLCExpressionMapper, PyOpenCLCASTBuilder
from pymbolic.primitives import Lookup, Max, Min
from pymbolic.typing import Expression


class _Printer(CExpressionToCodeMapper):
    def map_lookup(self, expr: Lookup, enclosing_prec: int) -> str:
        # PyOpenCL's vector types number their components in decimal, and OpenCL C in hexadecimal.
        name = re.sub(r"^s(1[0-5])$", lambda match: f"s{int(match[1]):x}", expr.name)
        return super().map_lookup(Lookup(expr.aggregate, name), enclosing_prec)


class _Typist(ExpressionToPyOpenCLCExpressionMapper):
    """Beside reals, loopy writes max(i, 2) as max(i, 2.0), which OpenCL C does not have."""

    def map_max(self, expr: Max, type_context: str) -> Expression:
        return super().map_max(expr, self._context_of(expr, type_context))

    def map_min(self, expr: Min, type_context: str) -> Expression:
        return super().map_min(expr, self._context_of(expr, type_context))

    def _context_of(self, expr: Expression, outside: str) -> str:
        return "i" if outside in ("f", "d") and self.infer_type(expr).is_integral() else outside


class _LikeSine(OpenCLCallable):
    """For the functions that loopy knows by name, but cannot give a type."""

    def with_types(self, types: Any, context: Any) -> Any:
        typed, context = OpenCLCallable("sin").with_types(types, context)
        return self.copy(name_in_target=self.name, arg_id_to_dtype=typed.arg_id_to_dtype), context


class _Builder(PyOpenCLCASTBuilder):
    @property
    def known_callables(self) -> dict[str, Any]:
        untyped = {name: _LikeSine(name) for name in ("asinh", "acosh", "atanh")}
        return {**super().known_callables, **untyped}

    def get_expression_to_c_expression_mapper(self, codegen_state: Any) -> _Typist:
        return _Typist(codegen_state)

    def get_c_expression_to_code_mapper(self) -> CExpressionToCodeMapper:
        return _Printer()

    def emit_barrier(self, synchronization_kind: str, mem_kind: str, comment: str) -> Statement:
        # loopy would need two barriers to order both memories.
        if (synchronization_kind, mem_kind) == ("local", "global"):
            return Statement("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)")
        return super().emit_barrier(synchronization_kind, mem_kind, comment)

    def emit_unroll_hint(self, value: int | None) -> Pragma:
        # loopy's own attribute needs OpenCL C 2.0.
        return Pragma(f"unroll {value}" if value else "unroll")


class Target(lp.PyOpenCLTarget):
    def get_device_ast_builder(self) -> PyOpenCLCASTBuilder:
        return _Builder(self)
