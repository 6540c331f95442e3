"""A warning filter for one thread.

`warnings.catch_warnings` acts on all threads, and two that overlap restore each other's filters.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import get_ident
from typing import Any, Literal


@contextmanager
def thread_filter(
    action: Literal["ignore", "error"], category: type[Warning] = Warning
) -> Iterator[None]:
    thread: int | None = get_ident()

    class InThisThread(type):
        def __subclasscheck__(cls, raised: type) -> bool:
            return get_ident() == thread and issubclass(raised, category)

    matcher: Any = InThisThread("InThisThread", (Warning,), {})
    warnings.simplefilter(action, matcher)
    filters: Any = warnings.filters
    try:
        yield
    finally:
        thread = None  # Another thread may have taken a copy of the filters.
        with suppress(ValueError):
            filters.remove((action, None, matcher, None, 0))
