"""Runs loopy without its warnings and its disk cache."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import loopy as lp


@contextmanager
def quiet_loopy() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), lp.CacheMode(False):
        yield
