"""The loopy target: PyOpenCL's, with unroll hints and vector components that compilers take."""

import re

import loopy as lp
from cgen import Pragma
from loopy.target.c.codegen.expression import CExpressionToCodeMapper
from loopy.target.pyopencl import PyOpenCLCASTBuilder
from pymbolic.primitives import Lookup


class _Printer(CExpressionToCodeMapper):
    def map_lookup(self, expr: Lookup, enclosing_prec: int) -> str:
        # PyOpenCL's vector types number their components in decimal, and OpenCL C in hexadecimal.
        name = re.sub(r"^s(1[0-5])$", lambda match: f"s{int(match[1]):x}", expr.name)
        return super().map_lookup(Lookup(expr.aggregate, name), enclosing_prec)


class _Builder(PyOpenCLCASTBuilder):
    def get_c_expression_to_code_mapper(self) -> CExpressionToCodeMapper:
        return _Printer()

    def emit_unroll_hint(self, value: int | None) -> Pragma:
        # loopy's own attribute needs OpenCL C 2.0.
        return Pragma(f"unroll {value}" if value else "unroll")


class Target(lp.PyOpenCLTarget):
    def get_device_ast_builder(self) -> PyOpenCLCASTBuilder:
        return _Builder(self)
