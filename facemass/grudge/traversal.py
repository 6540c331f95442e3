"""Walks arraycontext's containers and pytato's graphs."""

import gc
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, TypeVar

from arraycontext import rec_map_container
from pytato.analysis import ListOfDirectPredecessorsGetter

from facemass.errors import FacemassError
from facemass.graph.dag import in_order

T = TypeVar("T")

MAX_CHAIN = 20_000  # operations, each of which needs the one before
_SHORT_CHAIN = 1000  # for which a stack of 8 MB is ample
_FRAMES, _STACK_BYTES = 12, 8192  # that pytato may take for each operation of a chain


class _Operands(ListOfDirectPredecessorsGetter):
    def map_distributed_send_ref_holder(self, node: Any) -> list[Any]:
        return [node.send.data, node.passthrough_data]  # MIRGE-Com's pytato leaves out the first.


operands_of = _Operands()


@contextmanager
def traversing() -> Iterator[None]:
    """Around a call or a freeze. arraycontext leaves reference cycles as it walks containers."""
    try:
        with _frames_for(_SHORT_CHAIN):
            yield
    finally:
        gc.collect(1)  # Or else the cycles would keep a dozen old states on the device.


@contextmanager
def _frames_for(chain: int) -> Iterator[None]:
    """pytato recurses once for each term of a sum."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES * chain))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def nodes_of(roots: Iterable[Any]) -> tuple[list[Any], int]:
    """Each node after its operands, and the longest chain. It neither hashes nor recurses."""
    nodes, operands = {id(root): root for root in roots}, dict[int, list[int]]()

    def expanded(key: int) -> list[int]:
        found = {id(operand): operand for operand in operands_of(nodes[key])}
        nodes.update(found)
        return operands.setdefault(key, [*found])

    chains: dict[int, int] = {}
    for key in in_order([*nodes], expanded):
        chains[key] = max((chains[operand] + 1 for operand in operands[key]), default=0)
    if (longest := max(chains.values(), default=0)) > MAX_CHAIN:
        raise FacemassError(
            f"an expression has {longest:,} operations in a row, and the limit is {MAX_CHAIN:,}; "
            "evaluate it on the way with freeze_thaw, or compile fewer steps at once"
        )
    return [nodes[key] for key in chains], longest


def with_stack_for(roots: Iterable[Any], function: Callable[[], T]) -> T:
    """Calls a function that has pytato walk the graph, in a thread if that needs a larger stack."""
    nodes, chain = nodes_of(roots)
    if chain <= _SHORT_CHAIN:
        with _frames_for(_SHORT_CHAIN):
            return function()
    for node in nodes:
        hash(node)  # It is kept. From Python 3.12, no stack is enough for a recursion in C.
    with _frames_for(chain), ThreadPoolExecutor(1) as pool:
        usual = threading.stack_size(_STACK_BYTES * chain)
        try:
            result = pool.submit(copy_context().run, function)
        finally:
            threading.stack_size(usual)
        return result.result()


def map_together(function: Callable[[list[Any]], Iterable[Any]], container: Any) -> Any:
    """The function takes all of the container's arrays at once."""
    leaves: list[Any] = []

    def note(leaf: Any) -> Any:
        leaves.append(leaf)
        return leaf

    rec_map_container(note, container)
    results = iter(function(leaves))
    return rec_map_container(lambda _: next(results), container)
