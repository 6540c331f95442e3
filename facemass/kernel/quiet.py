"""Runs loopy without its warnings, its printing and its disk cache."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import NoReturn

import loopy as lp
import loopy.check
import loopy.schedule

from facemass.silence import thread_filter

# loopy's settings are the process's, and its work holds the interpreter's lock in any case.
_turn = threading.RLock()


def _refuse_prompt(_: str) -> NoReturn:
    raise lp.LoopyError("it finds no order for the statements and their loops")


# On a failure these modules print the whole kernel, and one then waits for a key. Their names are
# shadowed, since redirecting `sys.stdout` would swallow what the user's other threads print.
_TALKERS = (loopy.check, loopy.schedule)
_SHADOWS = {"print": lambda *_, **__: None, "input": _refuse_prompt}


@contextmanager
def quiet_loopy() -> Iterator[None]:
    with _turn, thread_filter("ignore"), lp.CacheMode(False), _without_terminal():
        yield


@contextmanager
def _without_terminal() -> Iterator[None]:
    talking = [vars(module) for module in _TALKERS if "print" not in vars(module)]
    for names in talking:
        names.update(_SHADOWS)
    try:
        yield
    finally:
        for names, shadow in product(talking, _SHADOWS):
            del names[shadow]
