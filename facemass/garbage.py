"""Keeps Python from searching large graphs for garbage again and again while they are built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLDS = (100_000, 100, 100)  # With Python's own, collecting takes a sixth of a build.


@contextmanager
def rare_collections() -> Iterator[None]:
    """Of several that overlap, the first puts the program's own thresholds back."""
    usual = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        if usual != _THRESHOLDS:
            gc.set_threshold(*usual)
