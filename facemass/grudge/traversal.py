"""Walks arraycontext's containers and pytato's graphs."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from arraycontext import rec_map_container

_RECURSION_LIMIT = 12_000  # about 2000 operations in a row, which a stack of 8 MB holds


@contextmanager
def traversing() -> Iterator[None]:
    """pytato recurses once for each term of a sum, and arraycontext leaves reference cycles."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        gc.collect(1)  # Or else the cycles would keep a dozen old states on the device.


def map_together(function: Callable[[list[Any]], Iterable[Any]], container: Any) -> Any:
    """The function takes all of the container's arrays at once."""
    leaves: list[Any] = []

    def note(leaf: Any) -> Any:
        leaves.append(leaf)
        return leaf

    rec_map_container(note, container)
    results = iter(function(leaves))
    return rec_map_container(lambda _: next(results), container)
