"""The loopy target: PyOpenCL's, with unroll hints that every OpenCL compiler takes."""

import loopy as lp
from cgen import Pragma
from loopy.target.pyopencl import PyOpenCLCASTBuilder


class _Builder(PyOpenCLCASTBuilder):
    def emit_unroll_hint(self, value: int | None) -> Pragma:
        # loopy's own attribute needs OpenCL C 2.0.
        return Pragma(f"unroll {value}" if value else "unroll")


class Target(lp.PyOpenCLTarget):
    def get_device_ast_builder(self) -> PyOpenCLCASTBuilder:
        return _Builder(self)
