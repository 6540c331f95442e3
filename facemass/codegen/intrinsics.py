"""The instructions that loopy lacks, as OpenCL C functions that it can call.

A load returns its vector, and any other a value of its first argument's type.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import loopy as lp
import pymbolic.primitives as p
from constantdict import constantdict
from pymbolic.typing import Expression

from facemass.codegen import branchless, emulated, tma, vectors
from facemass.codegen.mma_shapes import SHAPES
from facemass.dialect import OPENCL, Dialect

_NEAREST_TF32 = """
inline float facemass_nearest_tf32(float x)
{
  return as_float((as_uint(x) + 0x1000u) & 0xffffe000u);
}
"""

_TRUNCATED_TF32 = """
inline float facemass_truncated_tf32(float x)
{
  return as_float(as_uint(x) & 0xffffe000u);
}
"""

_BF16_PAIR = """
inline float facemass_bf16_pair(float first, float second)
{
  uint pair;
  __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(first), "f"(second));
  return as_float(pair);
}
"""

_PREFETCH = """
inline int facemass_prefetch_at(__global const char *address)
{
#ifdef __NV_CL_C_VERSION
  __asm__ volatile("prefetch.global.L2 [%0];" :: "l"(address));
#else
  prefetch(address, 1);
#endif
  return 0;
}
#define facemass_prefetch(value) facemass_prefetch_at((__global const char *) &(value))
"""

_WAIT = """
inline int facemass_wait(int cycles)
{
  uint start, now;
  __asm__ volatile("mov.u32 %0, %%clock;" : "=r"(start));
  for (now = start; now - start < cycles;)
    __asm__ volatile("nanosleep.u32 200; mov.u32 %0, %%clock;" : "=r"(now));
  return 0;
}
"""

_OF_FIRST_LANE = """
inline int facemass_of_first_lane(int x)
{
  __asm__ volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(x));
  return x;
}
"""

_SOURCES: dict[str, str | Callable[[Dialect], str]] = {
    **{f"facemass_{shape.name}": shape.source for shape in SHAPES},
    "facemass_nearest_tf32": _NEAREST_TF32,
    "facemass_truncated_tf32": _TRUNCATED_TF32,
    "facemass_bf16_pair": _BF16_PAIR,
    **branchless.SOURCES,
    **vectors.SOURCES,
    **tma.SOURCES,
    **emulated.SOURCES,
    "facemass_prefetch": _PREFETCH,
    "facemass_wait": _WAIT,
    "facemass_of_first_lane": _OF_FIRST_LANE,
}
_STORES = vectors.STORES | tma.STORES | emulated.STORES


def source_of(name: str, dialect: Dialect) -> str:
    source = _SOURCES[name]
    return source if isinstance(source, str) else source(dialect)


def intrinsic(name: str, *arguments: Expression) -> Expression:
    return p.Variable(f"facemass_{name}")(*arguments)


def define_intrinsics(program: lp.TranslationUnit) -> lp.TranslationUnit:
    """Only those that the program calls reach its source."""
    for name in _SOURCES:
        program = lp.register_callable(program, name, _Intrinsic(name))
    return program


class _Intrinsic(lp.ScalarCallable):
    def with_types(self, arg_id_to_dtype: Mapping[Any, Any], callables: Any) -> tuple[Any, Any]:
        if arg_id_to_dtype.get(0) is None:
            return self.copy(arg_id_to_dtype=constantdict(arg_id_to_dtype)), callables
        returned = lp.to_loopy_type(vectors.LOADED.get(self.name, arg_id_to_dtype[0]))
        stored = {-2: returned} if self.name in _STORES else {}
        dtypes = constantdict({**arg_id_to_dtype, -1: returned, **stored})
        return self.copy(name_in_target=self.name, arg_id_to_dtype=dtypes), callables

    def generate_preambles(self, target: lp.TargetBase) -> Iterator[tuple[str, str]]:
        yield f"50_{self.name}", source_of(self.name, getattr(target, "dialect", OPENCL))
