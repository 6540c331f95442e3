"""Device time, from events where the driver's can be believed."""

import time
from collections.abc import Callable
from functools import cache
from statistics import median

import pyopencl as cl

Enqueue = Callable[[], cl.Event]


def median_seconds(queue: cl.CommandQueue, enqueue: Enqueue, repeats: int = 11) -> float:
    """After one launch that warms up."""
    if not _events_are_true(queue):
        return host_seconds(lambda: enqueue().wait(), repeats)
    events = [enqueue() for _ in range(repeats + 1)]
    cl.wait_for_events(events)
    return median(map(_duration, events[1:]))


def host_seconds(run: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return median(times[1:])


def agrees_with_host(event_seconds: float, host_seconds: float) -> bool:
    """Some drivers report zero, or count in other units than nanoseconds."""
    return host_seconds / 8 < event_seconds < 1.5 * host_seconds


@cache
def _events_are_true(queue: cl.CommandQueue) -> bool:
    size = min(2**26, queue.device.max_mem_alloc_size)
    source, target = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size) for _ in range(2))
    for _ in range(5):
        start = time.perf_counter()
        events = [cl.enqueue_copy(queue, target, source) for _ in range(4)]
        queue.finish()
        if agrees_with_host(sum(map(_duration, events)), time.perf_counter() - start):
            return True
    return False


def _duration(event: cl.Event) -> float:
    return 1e-9 * (event.profile.end - event.profile.start)
