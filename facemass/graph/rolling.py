"""Finds parts of a sweep that differ only in an index, as the faces of an element do.

Work-items can then take a part each: more of them are busy, with less code and fewer registers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from facemass.graph.nodes import Load, Node, Number, Scalar, in_order, number, pointwise

PART = Scalar("part", True)


@dataclass(frozen=True)
class Rolled:
    values: list[Node]  # in terms of PART
    parts: list[list[Node]]  # what they are in each part


class _Unlike(Exception):
    pass


def roll(values: Sequence[Node], operands_of: Callable[[Node], Sequence[Node]]) -> Rolled:
    """With one part if they are not all alike. Only `operands_of` a node are looked at."""
    parts = _independent_parts(values, operands_of)
    common: dict[tuple[Node, ...], Node] = {}

    def merged(*nodes: Node) -> Node:
        first = nodes[0]
        if len(set(nodes)) == 1:
            return first
        if all(isinstance(node, Number) and node.is_integer for node in nodes):
            return _progression([node.value for node in nodes])  # type: ignore[attr-defined]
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


def _independent_parts(
    values: Sequence[Node], operands_of: Callable[[Node], Sequence[Node]]
) -> list[list[Node]]:
    """Values are in one part if they share work that is done at each node."""
    parts: list[tuple[set[Node], list[Node]]] = []
    for value in values:
        work = {
            node
            for node in in_order([value], operands_of)
            if node.length and (isinstance(node, Load) or not node.is_integer)
        }
        sharing = [part for part in parts if not part[0].isdisjoint(work)] or [(set(), [])]
        (shared, members), *others = sharing
        parts = [part for part in parts if not any(part is other for other in others)]
        parts += [] if members else [sharing[0]]
        shared.update(work, *(other[0] for other in others))
        members += [*(member for other in others for member in other[1]), value]
    return [members for _, members in parts]
