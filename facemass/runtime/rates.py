"""Measures a GPU's copy rate once, for the cost model. No driver reports it."""

from dataclasses import replace
from timeit import repeat

import numpy as np

from facemass.cache import alone, remember
from facemass.device import Device
from facemass.runtime.queue import Queue

_MOST_BYTES = 2**28  # of each of two arrays; several times the last-level cache
_COPIES, _ROUNDS = 6, 32  # The rate is kept, so the rounds must outlast a burst of other work.


def with_copy_rate(queue: Queue, device: Device | None = None) -> Device:
    """The queue's device, or one with lower limits that stands for it, with its copy rate."""
    device = device or queue.device
    return replace(device, copy_rate=_copy_rate(queue)) if device.type == "gpu" else device


def _copy_rate(queue: Queue) -> float:
    """It is kept on disk alone, so that a process and its workers choose the same defaults."""

    def measure() -> float:
        size = min(_MOST_BYTES, queue.device.memory // 32, queue.device.largest_array)
        source, target = (queue.empty((size // 4,), np.dtype(np.int32)) for _ in range(2))

        def copies() -> None:
            for _ in range(_COPIES):
                queue.copy(target, source)
            queue.finish()

        # Other work on the device only ever slows them down.
        return 2 * size * _COPIES / min(repeat(copies, number=1, repeat=_ROUNDS))

    def measure_alone() -> float:
        # Workers and ranks start together, and each would get a part of the rate.
        with alone("copy rates", queue.device):
            return remember("copy rates", queue.device, measure)

    return remember("copy rates", queue.device, measure_alone)
