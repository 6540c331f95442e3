"""Graphs in which equal nodes are one object, so that whatever can be shared is."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


class Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        key = cls, *fields
        return _instances.get(key) or _instances.setdefault(key, super().__call__(*fields))


def in_order(
    roots: Iterable[T], operands_of: Callable[[T], Iterable[T]] = attrgetter("operands")
) -> list[T]:
    """The roots and all that they need, each after its operands."""
    done: dict[T, None] = {}
    path, pending = list[T](), [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node not in done:
                path.append(node)
                pending.append(iter(operands_of(node)))
                break
        else:
            pending.pop()
            if path:
                done[path.pop()] = None
    return list(done)
