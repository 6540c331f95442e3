"""Makes one product of those that are added up: c A x + d A y + e B z is [A B] (c x + d y, e z)."""

from collections import Counter, defaultdict

from facemass.graph.linear import Term, is_sign, is_sum, scaling_of, sum_of, terms_of
from facemass.graph.nodes import (
    ONE,
    Constant,
    Graph,
    Node,
    Number,
    Pick,
    Product,
    count_uses,
    in_order,
    pick,
    rewritten,
)  # fmt: skip

New = dict[Node, Node]
Scaled = tuple[Node, Product]


def join_products(graph: Graph, moving: bool = True) -> Graph:
    """One round. What it joins inside a bracket, the next can join with the terms around that.

    Without `moving`, no factor goes to the other side of a product.
    """
    return _Joiner(graph, moving).joined()


class _Joiner:
    def __init__(self, graph: Graph, moving: bool) -> None:
        self.graph, self.uses, self.moving = graph, count_uses(graph), moving
        self.pure: set[Node] = set()  # made of products alone
        self.opened: set[Node] = set()  # their terms count as those of the sum around them
        for node in in_order(graph):
            parts = node.operands if is_sum(node) else (scaling_of(node) or ())[1:]
            if isinstance(node, Product) or (parts and self.pure.issuperset(parts)):
                self.pure.add(node)
            if is_sum(node):
                self._open(*node.operands)

    def _open(self, left: Node, right: Node) -> None:
        """Sums that are added from left to right, scaled products, and sums of products alone."""
        if is_sum(left) and self.uses[left] == 1:
            self.opened.add(left)
        for node in (left, right):
            is_signed = True
            while node in self.pure and self.uses[node] == 1 and (scaling := scaling_of(node)):
                self.opened.add(node)
                is_signed, node = is_signed and is_sign(scaling[0]), scaling[1]
            if is_sum(node) and node in self.pure and self.uses[node] == 1 and is_signed:
                self.opened.add(node)

    def joined(self) -> Graph:
        return rewritten(self.graph, self._rule)

    def _rule(self, root: Node, new: New) -> Node | None:
        if not is_sum(root) or root in self.opened:
            return None
        terms = terms_of(root, lambda node, _: node is root or node in self.opened)
        alike: dict[tuple[object, ...], list[Scaled]] = defaultdict(list)
        for coefficient, value in terms:
            if isinstance(value, Product) and self.uses[value] == 1:
                alike[value.outer, value.inner, value.axes].append((coefficient, value))
        if not (groups := [x for x in map(self._joinable, alike.values()) if len(x) > 1]):
            return None

        # The products stay together, for their region to add up, and go where the last one was.
        joined = {product for group in groups for _, product in group}
        last = max(n for n, (_, value) in enumerate(terms) if value in self.pure)
        products = [self._product(group, new) for group in groups]
        others = list[Term]()
        for n, (coefficient, value) in enumerate(terms):
            if value not in joined:
                term = _mapped(coefficient, new), new[value]
                (products if value in self.pure else others).append(term)
            if n == last:
                others.append((ONE, sum_of(products)))
        return sum_of(others)

    def _joinable(self, group: list[Scaled]) -> list[Scaled]:
        """The terms whose coefficient can go inside without needing a tile for no gain."""
        if len({coefficient for coefficient, _ in group}) == 1:
            return group
        repeats = Counter(product.matrices for _, product in group)
        return [
            (coefficient, product)
            for coefficient, product in group
            if self.moving
            and {*coefficient.axes} <= {*product.axes}
            and (
                isinstance(coefficient, Number)
                or (repeats[product.matrices] > 1 and not any(map(_is_slice, product.operands)))
                or all(self._takes_factor(operand, product) for operand in product.operands)
            )
        ]

    def _takes_factor(self, operand: Node, product: Product) -> bool:
        """A face's slice does only together with the other faces, which share its code."""
        if self.uses[operand] > 1 or isinstance(operand, Product):
            return False
        sources = [x.operands[0] for x in product.operands if _is_slice(x)]
        return not _is_slice(operand) or sources.count(operand.operands[0]) > 1

    def _product(self, group: list[Scaled], new: New) -> Term:
        common = group[0][0] if len({coefficient for coefficient, _ in group}) == 1 else None
        operands: dict[Constant, list[Term]] = defaultdict(list)
        for coefficient, product in group:
            factor = ONE if common else _mapped(coefficient, new)
            for matrix, operand in zip(product.matrices, product.operands, strict=True):
                if isinstance(factor, Number) and not self._takes_factor(operand, product):
                    operands[Constant.of(factor.value * matrix.values)].append((ONE, new[operand]))
                else:
                    operands[matrix].append((factor, new[operand]))
        _, first = group[0]
        sums = tuple(map(_operand_of, operands.values()))
        return _mapped(common or ONE, new), Product(tuple(operands), sums, first.outer, first.inner)


def _is_slice(node: Node) -> bool:
    return isinstance(node, Pick) and node.is_slice


def _operand_of(terms: list[Term]) -> Node:
    """A sum of like slices is a slice of the sum."""
    _, first = terms[0]
    if isinstance(first, Pick) and all(
        _is_slice(x) and getattr(x, "passes", None) == first.passes and not c.axes for c, x in terms
    ):
        whole = sum_of((coefficient, x.operands[0]) for coefficient, x in terms)
        return pick(whole, first.nodes, first.operands[1], first.passes)
    return sum_of(terms)


def _mapped(node: Node, new: New) -> Node:
    """For a coefficient, which is made of nodes that have been rewritten already."""
    return new.get(node) or node.with_operands([_mapped(x, new) for x in node.operands])
