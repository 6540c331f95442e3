"""Has the faces take an element's own values from tiles, and not load and compute them again."""

from collections.abc import Mapping

from facemass.graph.nodes import (
    ONE,
    ZERO,
    Digit,
    Fold,
    Graph,
    Load,
    Node,
    Pointwise,
    in_order,
    node_number,
    pick,
    pointwise,
    rewritten,
)  # fmt: skip


def with_traces(graph: Graph, lengths: Mapping[str, object]) -> Graph:
    """For each value at other nodes of its element that is computed at all nodes in any case.

    `lengths` are those of the arrays' last axes. A shorter loop omits nodes that may be picked.
    """
    nodes = in_order(graph)
    whole = {
        (x.array, x.index[:-1]): x
        for x in nodes
        if isinstance(x, Load) and not x.is_integer and x.guard is ONE and x.length
        if x.length == lengths[x.array]
        if x.index[-1] is node_number(x.length) and not any(entry.length for entry in x.index[:-1])
    }
    present, twins = set(nodes), dict[Node, tuple[Node, Node]]()  # with the nodes that it is at
    for node in nodes:
        if isinstance(node, Load) and not isinstance(node.index[-1], Digit):
            if node.length and (twin := whole.get((node.array, node.index[:-1]))):
                twins[node] = twin, pointwise("if", node.guard, node.index[-1], ZERO)
        elif isinstance(node, Pointwise | Fold) and node.length:
            places = {twins[x][1] if x in twins else None for x in node.operands if x.length}
            if len(places) == 1 and (place := places.pop()):
                same = node.with_operands([twins[x][0] if x.length else x for x in node.operands])
                twins |= {node: (same, place)} if same in present else {}

    def rule(node: Node, new: dict[Node, Node]) -> Node | None:
        if node not in twins or node.is_integer:
            return None
        twin, place = twins[node]
        return pick(twin, twin.length, new.get(place, place))

    return rewritten(graph, rule)
