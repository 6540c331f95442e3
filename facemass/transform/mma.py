"""NVIDIA's `mma.sync` instruction, as functions that loopy can call."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from loopy.types import NumpyType
from pymbolic.typing import Expression

from facemass.transform.statements import component
from facemass.transform.tags import vector_type

FP64_SOURCE = """
inline double4 facemass_mma(double4 c, double4 a, double b0, double b1)
{
  double c0 = c.s0, c1 = c.s1, c2 = c.s2, c3 = c.s3;
  __asm__ volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
                   " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                   : "+d"(c0), "+d"(c1), "+d"(c2), "+d"(c3)
                   : "d"(a.s0), "d"(a.s1), "d"(a.s2), "d"(a.s3), "d"(b0), "d"(b1));
  return (double4)(c0, c1, c2, c3);
}
"""

# TF32 keeps 11 bits of a float. With each factor split into those bits and a remainder, three
# products restore single precision. The two small ones have a sum of their own, because tensor
# cores round sums towards zero.
FP32_SOURCE = """
inline float4 facemass_mma_tf32(float4 c, float4 a, float b0, float b1)
{
  float c0 = c.s0, c1 = c.s1, c2 = c.s2, c3 = c.s3;
  __asm__ volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
                   " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                   : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
                   : "r"(as_uint(a.s0)), "r"(as_uint(a.s1)), "r"(as_uint(a.s2)), "r"(as_uint(a.s3)),
                     "r"(as_uint(b0)), "r"(as_uint(b1)));
  return (float4)(c0, c1, c2, c3);
}

inline float8 facemass_split(float4 a)
{
  float4 high = as_float4((as_uint4(a) + 0x1000u) & 0xffffe000u);
  return (float8)(high, a - high);
}

inline float8 facemass_mma(float8 c, float8 a, float b0, float b1)
{
  float2 high = as_float2(as_uint2((float2)(b0, b1)) & 0xffffe000u);
  c.hi = facemass_mma_tf32(c.hi, a.hi, high.s0, high.s1);
  c.lo = facemass_mma_tf32(c.lo, a.lo, high.s0, high.s1);
  c.hi = facemass_mma_tf32(c.hi, a.lo, b0 - high.s0, b1 - high.s1);
  return c;
}
"""


@dataclass(frozen=True)
class Mma:
    """The instruction for one precision. `registers` holds a matrix fragment, or the sums."""

    dtype: np.dtype

    @property
    def splits(self) -> bool:
        return self.dtype == np.float32

    @property
    def registers(self) -> np.dtype:
        return vector_type(self.dtype, 8 if self.splits else 4)

    def prepare(self, fragment: Expression) -> Expression:
        return p.Variable("facemass_split")(fragment) if self.splits else fragment

    def multiply_add(
        self, sums: Expression, fragment: Expression, *operands: Expression
    ) -> Expression:
        return p.Variable("facemass_mma")(sums, fragment, *operands)

    def entry(self, sums: Expression, index: int) -> Expression:
        value = component(sums, index, 4)
        return value + component(sums, index + 4, 8) if self.splits else value

    def define_in(self, program: lp.TranslationUnit) -> lp.TranslationUnit:
        for name in ("facemass_mma", "facemass_split"):
            function = (_SingleFunction if self.splits else _DoubleFunction)(name)
            program = lp.register_callable(program, name, function)
        return program


class _DoubleFunction(lp.ScalarCallable):
    mma, source = Mma(np.dtype(np.float64)), FP64_SOURCE

    def with_types(self, arg_id_to_dtype: Mapping[Any, Any], callables: Any) -> tuple[Any, Any]:
        dtypes = constantdict({**arg_id_to_dtype, -1: NumpyType(self.mma.registers)})
        return self.copy(name_in_target=self.name, arg_id_to_dtype=dtypes), callables

    def generate_preambles(self, target: lp.TargetBase) -> Iterator[tuple[str, str]]:
        yield "50_facemass_mma", self.source


class _SingleFunction(_DoubleFunction):
    mma, source = Mma(np.dtype(np.float32)), FP32_SOURCE
