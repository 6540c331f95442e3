"""OpenCL C that moves neighbouring reals of global memory at once, given the first of them."""

from functools import partial

import numpy as np

from facemass.dialect import Dialect
from facemass.kernel.tags import vector_type

VECTOR_BYTES, SECTOR_BYTES, LINE_BYTES = 16, 32, 128
AWAIT_COPIES = '__asm__ volatile("cp.async.wait_all;" ::: "memory");'


def type_name(dtype: np.dtype, width: int = 1) -> str:
    return ("float" if dtype.itemsize == 4 else "double") + str(width) * (width > 1)


def _load(dtype: np.dtype, width: int, dialect: Dialect) -> str:
    vector = type_name(dtype, width)
    return f"#define facemass_load_{vector}(x) (*(__global const {vector} *) &(x))"


def _load_lines(dtype: np.dtype, width: int, dialect: Dialect) -> str:
    """The last-level cache fetches the 256 bytes around them."""
    real, vector = type_name(dtype), type_name(dtype, width)
    names = [f"x{n}" for n in range(width)]
    registers = ",".join(f"%{n}" for n in range(width))
    shape, registers = (f".v{width}", f"{{{registers}}}") if width > 1 else ("", registers)
    return f"""
inline {vector} facemass_{vector}_at(__global const {real} *address)
{{
  {real} {", ".join(names)};
  __asm__("ld.global.nc.L2::256B{shape}.f{8 * dtype.itemsize} {registers}, [%{width}];"
          : {", ".join(f'"={real[0]}"({name})' for name in names)} : "l"(address));
  return {dialect.vector(vector, names)};
}}
#define facemass_load_lines_{vector}(x) facemass_{vector}_at(&(x))
"""


def _copy(dtype: np.dtype, width: int, dialect: Dialect) -> str:
    """`cp.async`, which copies to local memory past the registers. `AWAIT_COPIES` waits for it."""
    real, vector = type_name(dtype), type_name(dtype, width)
    size = width * dtype.itemsize
    caching = "cg" if size == VECTOR_BYTES else "ca"  # Only these can pass the first level by.
    return f"""
inline {real} facemass_copy_{vector}_at(__global const {real} *source, __local {real} *target)
{{
  __asm__ volatile("cp.async.{caching}.shared.global.L2::256B [%0], [%1], {size};"
                   :: "r"((uint) {dialect.address("target")}), "l"(source) : "memory");
  return 0;
}}
#define facemass_copy_{vector}(source, target) facemass_copy_{vector}_at(&(source), target)
"""


def _store(dtype: np.dtype, width: int, dialect: Dialect) -> str:
    real, vector = type_name(dtype), type_name(dtype, width)
    names = [f"x{n}" for n in range(width)]
    return f"""
inline {real} facemass_store_{vector}({"".join(f"{real} {x}, " for x in names)}__global {real} *to)
{{
  *(__global {vector} *) to = {dialect.vector(vector, names)};
  return 0;
}}
"""


def _named(action: str) -> dict[str, tuple[np.dtype, int]]:
    return {
        f"facemass_{action}_{type_name(dtype, width)}": (dtype, width)
        for dtype in map(np.dtype, ("f4", "f8"))
        for width in (1, 2, 4)
        if width * dtype.itemsize <= VECTOR_BYTES
    }


_ACTIONS = {"load": _load, "load_lines": _load_lines, "copy": _copy, "store": _store}
SOURCES = {
    name: partial(source, *vector)
    for action, source in _ACTIONS.items()
    for name, vector in _named(action).items()
}
LOADED = {name: vector_type(*v) for name, v in (_named("load") | _named("load_lines")).items()}
STORES = frozenset([*_named("store"), *_named("copy")])
