"""Keeps timings quiet."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Gate:
    """One timing at a time and, if builds disturb it, no build meanwhile."""

    def __init__(self, builds_disturb: bool) -> None:
        self._builds_disturb = builds_disturb
        self._turn = threading.Lock()
        self._changed = threading.Condition()
        self._builds = self._timings = 0

    @contextmanager
    def building(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not (self._builds_disturb and self._timings))
            self._builds += 1
        try:
            yield
        finally:
            with self._changed:
                self._builds -= 1
                self._changed.notify_all()

    @contextmanager
    def timing(self) -> Iterator[None]:
        with self._changed:
            self._timings += 1
            self._changed.wait_for(lambda: not (self._builds_disturb and self._builds))
        try:
            with self._turn:
                yield
        finally:
            with self._changed:
                self._timings -= 1
                self._changed.notify_all()
