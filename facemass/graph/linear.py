"""Values as sums of terms, with coefficients that are the same at all nodes of an element."""

from collections.abc import Callable

from facemass.graph.nodes import ONE, Node, Pointwise, number, pointwise

Term = tuple[Node, Node]  # a coefficient, and what it multiplies


def is_linear(node: Node) -> bool:
    """Whether it adds values, or scales one by factors that are the same at all nodes."""
    if not isinstance(node, Pointwise) or not node.length or node.is_integer:
        return False
    varying = [bool(operand.length) for operand in node.operands]
    scales = (node.operation == "*" and sum(varying) == 1) or (node.operation, varying) == (
        "/",
        [True, False],
    )
    return scales or node.operation == "+"


def terms_of(node: Node, opens: Callable[[Node], bool], coefficient: Node = ONE) -> list[Term]:
    """It looks inside the sums and scalings that `opens` allows."""
    if not is_linear(node) or not opens(node):
        return [(coefficient, node)]
    assert isinstance(node, Pointwise)
    if node.operation == "+":
        return [term for part in node.operands for term in terms_of(part, opens, coefficient)]
    scaled, *factors = sorted(node.operands, key=lambda operand: not operand.length)
    if node.operation == "/":
        factors = [pointwise("/", number(1.0), *factors)]
    return terms_of(scaled, opens, pointwise("*", coefficient, *factors))


def sum_of(terms: list[Term]) -> Node:
    return pointwise("+", *(pointwise("*", coefficient, value) for coefficient, value in terms))
