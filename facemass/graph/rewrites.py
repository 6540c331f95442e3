"""Rewrites a graph so that it needs fewer and smaller products. Only rounding changes."""

from collections import Counter, defaultdict

import numpy as np

from facemass.graph.kronecker import chain, factors_of
from facemass.graph.linear import Term, is_linear, sum_of, terms_of
from facemass.graph.nodes import (
    ONE,
    Constant,
    Graph,
    Node,
    Number,
    Pointwise,
    Product,
    count_uses,
    in_order,
    number,
    pointwise,
    products_in,
    rewritten,
)  # fmt: skip

New = dict[Node, Node]


def simplify(graph: Graph, precision: np.dtype) -> Graph:
    """`graph` is as extracted: each product has one matrix."""

    def finished(graph: Graph) -> Graph:
        graph = _chain_kronecker_products(_share_products(graph), precision)
        while (joined := _join_sums(graph)) != graph:
            graph = joined
        return _share_reciprocals(graph)

    return min(map(finished, dict.fromkeys([graph, _fold_matrices(graph)])), key=_entries)


def _entries(graph: Graph) -> int:
    return sum(p.lines * matrix.values.size for p in products_in(graph) for matrix in p.matrices)


def _combines_products(node: Node) -> bool:
    reached = in_order([node], lambda x: x.operands * is_linear(x))
    return all(is_linear(x) or isinstance(x, Product) or not x.length for x in reached)


def _is_scaling(node: Node) -> bool:
    return getattr(node, "operation", "+") != "+"


def _mapped(node: Node, new: New) -> Node:
    """For a coefficient, which is made of nodes that have been rewritten already."""
    return new.get(node) or node.with_operands([_mapped(x, new) for x in node.operands])


def _fold_matrices(graph: Graph) -> Graph:
    """A (c B x + d C y) becomes c (AB) x + d (AC) y, as when the inverse mass comes last."""
    folded: dict[tuple[Constant, Constant], Constant] = {}

    def rule(node: Node, new: New) -> Node | None:
        if not isinstance(node, Product):
            return None
        (first,), terms = node.matrices, list[Term]()
        if not _combines_products(new[node.operands[0]]):
            return None
        for coefficient, inner in terms_of(new[node.operands[0]], lambda _: True):
            if not isinstance(inner, Product):
                return None
            pair = (first, inner.matrices[0])
            if pair not in folded:
                folded[pair] = Constant.of(np.matmul(*(m.values.astype(float) for m in pair)))
            terms.append((coefficient, Product((folded[pair],), inner.operands, 1, 1)))
        return sum_of(terms)

    return rewritten(graph, rule)


def _share_products(graph: Graph) -> Graph:
    """A (c x) and A (d x) become c (A x) and d (A x)."""
    unscaled = {p: terms_of(p.operands[0], _is_scaling)[0] for p in products_in(graph)}
    sharers = Counter((p.matrices, value) for p, (_, value) in unscaled.items())

    def rule(node: Node, new: New) -> Node | None:
        if not isinstance(node, Product) or sharers[node.matrices, unscaled[node][1]] < 2:
            return None
        coefficient, value = unscaled[node]
        return pointwise("*", _mapped(coefficient, new), node.with_operands([new[value]]))

    return rewritten(graph, rule)


def _chain_kronecker_products(graph: Graph, precision: np.dtype) -> Graph:
    def rule(node: Node, new: New) -> Node | None:
        if isinstance(node, Product) and (factors := factors_of(node.matrices[0], precision)):
            return chain(factors, new[node.operands[0]])
        return None

    return rewritten(graph, rule)


def _join_sums(graph: Graph) -> Graph:
    """c A x + d A y + e B z becomes one product, of [A B] with c x + d y and e z."""
    uses = count_uses(graph)
    inside = {
        x for user in in_order(graph) if is_linear(user) for x in user.operands if uses[x] == 1
    }

    def rule(node: Node, new: New) -> Node | None:
        if not is_linear(node) or node in inside:
            return None
        terms = terms_of(node, lambda part: part is node or uses[part] == 1)
        alike: dict[tuple[int, int], list[tuple[Node, Product]]] = defaultdict(list)
        for coefficient, value in terms:
            if isinstance(value, Product) and uses[value] == 1:
                alike[value.outer, value.inner].append((coefficient, value))
        groups = [
            group
            for group in (_joinable(group, uses) for group in alike.values())
            if len(group) > 1
        ]
        if not groups:
            return None
        others = [term for term in terms if not any(term in group for group in groups)]
        kept = [(_mapped(coefficient, new), new[value]) for coefficient, value in others]
        terms = [*(_joined(group, uses, new) for group in groups), *kept]
        # What is made of products alone stays together, for their region to add up.
        pure = [term for term in terms if _combines_products(term[1])]
        return pointwise("+", sum_of(pure), sum_of([term for term in terms if term not in pure]))

    return rewritten(graph, rule)


def _joinable(group: list[tuple[Node, Product]], uses: Counter[Node]) -> list[tuple[Node, Product]]:
    """Those whose coefficient can go inside without making a tile of its own for no gain."""
    if len({coefficient for coefficient, _ in group}) == 1:
        return group
    repeats = Counter(product.matrices for _, product in group)
    return [
        (coefficient, product)
        for coefficient, product in group
        if isinstance(coefficient, Number)
        or repeats[product.matrices] > 1
        or all(_takes_factor(operand, uses) for operand in product.operands)
    ]


def _takes_factor(operand: Node, uses: Counter[Node]) -> bool:
    return uses[operand] == 1 and not isinstance(operand, Product)


def _joined(group: list[tuple[Node, Product]], uses: Counter[Node], new: New) -> Term:
    common = group[0][0] if len({coefficient for coefficient, _ in group}) == 1 else None
    operands: dict[Constant, list[Term]] = defaultdict(list)
    for coefficient, product in group:
        factor = ONE if common else _mapped(coefficient, new)
        for matrix, operand in zip(product.matrices, product.operands, strict=True):
            if isinstance(factor, Number) and not _takes_factor(operand, uses):
                operands[Constant.of(factor.value * matrix.values)].append((ONE, new[operand]))
            else:
                operands[matrix].append((factor, new[operand]))
    _, first = group[0]
    joined = Product(
        tuple(operands), tuple(map(sum_of, operands.values())), first.outer, first.inner
    )
    return _mapped(common or ONE, new), joined


def _share_reciprocals(graph: Graph) -> Graph:
    """A division costs as much as twenty multiplications."""
    quotients = [x for x in in_order(graph) if isinstance(x, Pointwise) and x.operation == "/"]
    divisions = Counter(quotient.operands[1] for quotient in quotients)
    worthwhile = {
        x for x in quotients if divisions[x.operands[1]] > 1 or x.length > x.operands[1].length
    }

    def rule(node: Node, new: New) -> Node | None:
        if node not in worthwhile:
            return None
        numerator, denominator = (new[operand] for operand in node.operands)
        return pointwise("*", numerator, pointwise("/", number(1.0), denominator))

    return rewritten(graph, rule)
