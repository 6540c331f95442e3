"""A device's measured limits, and the roofline that they draw."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from facemass.benchmark.workload import fill_by_repeating, median_seconds, working_set
from facemass.codegen.mma_shapes import Shape
from facemass.graph.flops import flops_per_element
from facemass.kernel.problem import PRECISIONS, Problem
from facemass.runtime.compiler import compile_once
from facemass.runtime.queue import DeviceArray, Queue

_COPY = """
__kernel void copy(__global const VECTOR *__restrict__ from, __global VECTOR *__restrict__ to)
{
  to[get_global_id(0)] = from[get_global_id(0)];
}
"""

# Independent chains of one operation, enough of them to hide its latency.
_ARITHMETIC = """
__kernel void arithmetic(__global const VECTOR *noise, __global VECTOR *out, int rounds)
{
  VECTOR x = noise[get_global_id(0)], sums[CHAINS];
  #pragma unroll
  for (int n = 0; n < CHAINS; ++n) sums[n] = x + n;
  #pragma unroll 8
  for (int round = 0; round < rounds; ++round) {
    #pragma unroll
    for (int n = 0; n < CHAINS; ++n) sums[n] = OPERATION(sums[n], x);
  }
  #pragma unroll
  for (int n = 0; n < CHAINS; ++n) x = x + sums[n];
  out[get_global_id(0)] = x;
}
"""
_MMA_OPERATION = "#define OPERATION(c, x) MMA(c, x.s0, x.s1, x.s2, x.s3, x.s0, x.s1)\n"
_NOISE = 100_003
_CHAINS = 12
_ROUNDS = 2048
_FLOPS_PER_MMA_LANE = 2 * 16 * 8 * 8 // 32


@dataclass(frozen=True)
class Ceilings:
    bytes_per_second: float  # read plus written
    flops_per_second: Mapping[str, float]

    def floor(self, problem: Problem, elements: int) -> float:
        """The time below which no kernel can go."""
        return max(
            problem.bytes_moved(elements) / self.bytes_per_second,
            elements * flops_per_element(problem) / self.flops_per_second[problem.precision],
        )


def measure_ceilings(queue: Queue) -> Ceilings:
    precisions = PRECISIONS if queue.device.fp64 else ["FP32"]
    return Ceilings(_copy_rate(queue), {name: _flop_rate(queue, name) for name in precisions})


def _copy_rate(queue: Queue) -> float:
    """The better of the driver's copy and a kernel's, between two buffers of the working set."""
    device = queue.device
    nbytes = working_set(queue.device) // 2**20 * 2**20
    source, target = _noise(queue, nbytes // 4, np.dtype(np.float32))
    kernel = compile_once(queue, f"#define VECTOR float{device.vector_bytes // 4}{_COPY}", "copy")
    shapes = (nbytes // device.vector_bytes,), (min(256, device.max_group_size),)
    copies = (
        lambda: queue.copy(target, source),
        lambda: queue.run(kernel, shapes, (source, target), ()),
    )
    return 2 * nbytes / min(median_seconds(queue, copy, 7) for copy in copies)


def _flop_rate(queue: Queue, precision: str) -> float:
    device, dtype = queue.device, PRECISIONS[precision]
    real = "float" if precision == "FP32" else "double"
    if precision == "FP64" and device.has_tensor_cores:
        width, flops = 4, _FLOPS_PER_MMA_LANE
        mma = Shape("f64", quartets=2, narrow=not device.has_wide_tensor_cores)
        header = f"{mma.source(device.dialect)}#define MMA facemass_{mma.name}\n{_MMA_OPERATION}"
    else:
        width = device.vector_bytes // dtype.itemsize if device.type == "cpu" else 2
        flops, header = 2 * width, "#define OPERATION(sum, x) (sum * x + x)\n"
    defines = f"#define VECTOR {real}{width}\n#define CHAINS {_CHAINS}"
    kernel = compile_once(queue, header + defines + _ARITHMETIC, "arithmetic")

    group = min(16 if device.type == "cpu" else 256, device.max_group_size)
    items = 16 * group * device.compute_units
    arguments = (*_noise(queue, items * width, dtype), np.int32(_ROUNDS))
    seconds = median_seconds(
        queue, lambda: queue.run(kernel, ((items,), (group,)), arguments, ()), 5
    )
    return flops * _CHAINS * _ROUNDS * items / seconds


def _noise(queue: Queue, length: int, dtype: np.dtype) -> tuple[DeviceArray, DeviceArray]:
    """An array of random numbers, and an empty one like it."""
    source, target = (queue.empty((length,), dtype) for _ in range(2))
    fill_by_repeating(queue, source, np.random.default_rng(0).uniform(-1, 1, _NOISE).astype(dtype))
    return source, target
