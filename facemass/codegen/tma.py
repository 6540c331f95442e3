"""OpenCL C for TMA, the bulk copies of compute capability 9.0, which run while warps go on.

It moves runs of whole aligned vectors, so a run must start as far into one in both memories. Stores
reach the copy rate only if that holds for sectors too. Loads are counted at an mbarrier in local
memory, which opens when all that it expects have arrived.
"""

from collections.abc import Callable
from functools import partial

from facemass.dialect import Dialect

# Before and after TMA reads runs from local memory.
PUBLISH_RUNS = '__asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");'
AWAIT_RUNS = '__asm__ volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");'


def _init_mbarrier(dialect: Dialect) -> str:
    mbarrier = dialect.address("mbarrier")
    return f"""
inline int facemass_init_mbarrier_at(int runs, __local long *mbarrier)
{{
  __asm__ volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.proxy.async.shared::cta;"
                   :: "r"((uint) {mbarrier}), "r"(runs) : "memory");
  return 0;
}}
#define facemass_init_mbarrier(runs, mbarrier) facemass_init_mbarrier_at(runs, &(mbarrier))
"""


def _await_mbarrier(dialect: Dialect) -> str:
    mbarrier = dialect.address("mbarrier")
    return f"""
inline int facemass_await_mbarrier_at(int parity, __local long *mbarrier)
{{
  for (int is_open = 0; !is_open;)
    __asm__ volatile("{{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                     " selp.s32 %0, 1, 0, p;}}"
                     : "=r"(is_open) : "r"((uint) {mbarrier}), "r"(parity) : "memory");
  return 1 - parity;
}}
#define facemass_await_mbarrier(parity, mbarrier) facemass_await_mbarrier_at(parity, &(mbarrier))
"""


def _load_run(space: str, dialect: Dialect) -> str:
    """A load to that state space of PTX. The rest of the first and the last vector comes along.

    Where the array may end with the run, the work-item loads the last vector's words itself.
    """
    mbarrier, target = map(dialect.address, ("mbarrier", "target"))
    return f"""
inline int facemass_load_run_{space}_at(
  __global const int *source, int bytes, int is_last, __local long *mbarrier, __local int *target)
{{
  const uint before = (uint) {target} % 16;
  #pragma unroll 1
  for (; is_last && bytes > 0 && (before + bytes) % 16; bytes -= 4)
    target[bytes / 4 - 1] = source[bytes / 4 - 1];
  bytes = bytes > 0 ? (before + bytes + 15) / 16 * 16 : 0;
  __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                   :: "r"((uint) {mbarrier}), "r"(bytes) : "memory");
  if (bytes)
    __asm__ volatile("cp.async.bulk.shared::{space}.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1], %2, [%3];"
                     :: "r"((uint) {target} - before), "l"((size_t) source - before),
                        "r"(bytes), "r"((uint) {mbarrier}) : "memory");
  return 0;
}}
#define facemass_load_run_{space}(source, bytes, is_last, mbarrier, target) \\
  facemass_load_run_{space}_at( \\
    (__global const int *) &(source), bytes, is_last, &(mbarrier), (__local int *) (target))
"""


def _store_run(dialect: Dialect) -> str:
    """The work-item stores the words outside of whole vectors itself."""
    source = dialect.address("source")
    return f"""
inline int facemass_store_run_at(__local const int *source, int bytes, __global int *target)
{{
  for (; bytes > 0 && (uint) {source} % 16; bytes -= 4)
    *target++ = *source++;
  for (; bytes > 0 && bytes % 16; bytes -= 4)
    target[bytes / 4 - 1] = source[bytes / 4 - 1];
  if (bytes > 0)
    __asm__ volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                     "cp.async.bulk.commit_group;"
                     :: "l"(target), "r"((uint) {source}), "r"(bytes) : "memory");
  return 0;
}}
#define facemass_store_run(source, bytes, target) \\
  facemass_store_run_at((__local const int *) &(source), bytes, (__global int *) (target))
"""


_LOADS = {f"facemass_load_run_{space}": partial(_load_run, space) for space in ("cluster", "cta")}
SOURCES: dict[str, Callable[[Dialect], str]] = {
    "facemass_init_mbarrier": _init_mbarrier,
    "facemass_await_mbarrier": _await_mbarrier,
    **_LOADS,
    "facemass_store_run": _store_run,
}
STORES = frozenset([*_LOADS, "facemass_store_run"])
