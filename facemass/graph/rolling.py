"""Finds parts of a sweep that differ only in an index, as the faces of an element do.

Work-items can then take a part each: more of them are busy, with less code and fewer registers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from facemass.graph.nodes import Load, Node, Number, Scalar, in_order, number, pointwise
from facemass.graph.phases import Phases

T = TypeVar("T")
PART = Scalar("part", True)


@dataclass(frozen=True, eq=False, repr=False)
class ByPart(Node):
    """For each part, a value that is kept for its element."""

    values: tuple[Node, ...]
    operands, is_integer, varies_by_element = (PART,), False, True


@dataclass(frozen=True)
class Rolled:
    values: list[Node]  # in terms of PART
    parts: list[list[Node]]  # what they are in each part


class _Unlike(Exception):
    pass


def roll(values: Sequence[Node], phases: Phases, phase: int) -> Rolled:
    """With one part if they are not all alike."""

    def operands_of(node: Node) -> Sequence[Node]:
        return phases.operands(node, phase)

    def work(value: Node) -> set[Node]:
        needed = (node for node in in_order([value], operands_of) if node.length)
        return {node for node in needed if isinstance(node, Load) or not node.is_integer}

    parts = connected(values, work)
    common: dict[tuple[Node, ...], Node] = {}

    def merged(*nodes: Node) -> Node:
        first = nodes[0]
        if len(set(nodes)) == 1:
            return first
        if all(isinstance(node, Number) and node.is_integer for node in nodes):
            return _progression([node.value for node in nodes])  # type: ignore[attr-defined]
        if not any(node.length or not phases.tile_of(node, phase) for node in nodes):
            return ByPart(nodes)
        if nodes not in common:
            for node in nodes:
                whole = node.operands and len(operands_of(node)) == len(first.operands)
                if not whole or node.with_operands(first.operands) is not first:
                    raise _Unlike
            operands = zip(*(node.operands for node in nodes), strict=True)
            common[nodes] = first.with_operands([merged(*alike) for alike in operands])
        return common[nodes]

    try:
        if len(parts) > 1 and len(set(map(len, parts))) == 1:
            return Rolled([merged(*alike) for alike in zip(*parts, strict=True)], parts)
    except _Unlike:
        pass
    return Rolled(list(values), [list(values)])


def _progression(values: list[int]) -> Node:
    first, step = values[0], values[1] - values[0]
    if values != [first + step * n for n in range(len(values))]:
        raise _Unlike
    return pointwise("+", pointwise("*", PART, number(step)), number(first))


def connected(items: Sequence[T], needs_of: Callable[[T], set[Any]]) -> list[list[T]]:
    """The items in groups that need nothing in common."""
    groups: list[tuple[set[Any], list[T]]] = []
    for item in items:
        needs = needs_of(item)
        sharing = [group for group in groups if not needs.isdisjoint(group[0])]
        position = groups.index(sharing[0]) if sharing else len(groups)
        groups = [group for group in groups if needs.isdisjoint(group[0])]
        members = [member for _, earlier in sharing for member in earlier]
        groups.insert(position, (needs.union(*(shared for shared, _ in sharing)), [*members, item]))
    return [members for _, members in groups]
