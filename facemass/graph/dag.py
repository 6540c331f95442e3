"""Graphs in which equal nodes are one object, so that whatever can be shared is."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


class Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        found = _instances.get((cls, *fields))
        return found or _instances.setdefault((cls, *fields), super().__call__(*fields))


def in_order(
    roots: Iterable[T], operands_of: Callable[[T], Iterable[T]] = attrgetter("operands")
) -> list[T]:
    """The roots and all that they need, each after its operands."""
    done: dict[T, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            done[node] = None
        elif node not in done:
            pending.append((node, True))
            pending += [(operand, False) for operand in reversed(list(operands_of(node)))]
    return list(done)
