"""A graph that is one matrix product, with pointwise work on an element's own data around it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from facemass.errors import NotApplicable
from facemass.graph.nodes import (
    ONE,
    Exchange,
    Graph,
    Load,
    Loop,
    Node,
    Number,
    Product,
    Scalar,
    Store,
    in_order,
    number,
    pointwise,
    products_in,
    rewritten,
)
from facemass.graph.stacks import Stack, stacks_of

_FEW_MULTIPLY_ADDS = 200
# A pipeline gives these their values as it runs.
FIELD, COMPONENT, ROW_RUN = (Scalar(f"the {x}", True) for x in ("field", "component", "run"))


@dataclass(frozen=True, eq=False)
class SingleProduct:
    """results = after(matrix @ before), for each of the operand's components.

    `turns` counts the values of the scalars above that the graph depends on. Where the results are
    sums over one of them, the graph stores one term, and the scalar is among the `summed`.
    """

    graph: Graph = field(repr=False)
    turns: Mapping[Node, int]
    summed: tuple[Node, ...] = ()
    given: str | None = None  # a matrix that each call brings; the graph has its entries' places

    @classmethod
    def of(cls, graph: Graph, fields: int, given: str | None) -> Self:
        single = cls(graph, {FIELD: fields}, given=given)
        if not is_one_layer(graph) or len(stacks_of(products_in(graph))) != 1:
            raise NotApplicable("it needs one matrix product, with nothing gathered")
        stack, stored = single.stack, {(x.array, x.index) for x in single.stores}
        is_plain = (
            stack.is_regular
            and all(store.length == single.nodes for store in graph)
            and all(x.length == single.columns for x in single.operands)
            and not any(x.axes or _is_pick(x) for x in in_order(graph))
            and all(load.guard is ONE for load in loads_in(graph))
        )
        if not is_plain:
            raise NotApplicable("it needs plain work at each node, before and after the product")
        overwritten = {array for array, _ in stored}
        if any(x.array in overwritten for x in single.operand_loads) or any(
            x.array in overwritten and (x.array, x.index) not in stored for x in single.factor_loads
        ):
            raise NotApplicable("it can work in place only after the product, at the same node")
        return single

    @cached_property
    def stack(self) -> Stack:
        return stacks_of(products_in(self.graph))[0]

    @property
    def stores(self) -> list[Store]:
        return [store for store in self.graph if isinstance(store, Store)]

    @property
    def components(self) -> int:
        return len(self.stack.members)

    @property
    def is_small(self) -> bool:
        """Whether a CPU does an element's multiply-adds one by one as fast as it moves the data."""
        return self.components * self.stack.nonzeros <= _FEW_MULTIPLY_ADDS

    @property
    def nodes(self) -> int:
        """The number of rows in one block of the matrix."""
        return self.stack.first.rows

    @property
    def columns(self) -> int:
        """The number of columns in one block of the matrix."""
        return self.stack.first.matrices[0].values.shape[1]

    @property
    def blocks(self) -> np.ndarray:
        """The matrix as (row run, node, column run, node)."""
        if self.given:
            raise NotApplicable("it needs a matrix that is known in advance")
        return self.stack.blocks

    @property
    def operands(self) -> list[Node]:
        """By component, and then by run of columns."""
        return [x for products in self.stack.members for x in products[0].operands]

    @cached_property
    def operand_loads(self) -> list[Load]:
        return loads_in(self.operands)

    @cached_property
    def factor_loads(self) -> list[Load]:
        """The loads after the product."""
        return loads_in(self.graph, before=products_in(self.graph))

    @property
    def is_in_place(self) -> bool:
        return any(load.array == x.array for load in self.factor_loads for x in self.stores)

    @cached_property
    def by_component(self) -> "SingleProduct":
        """Its share for the component that `COMPONENT` names."""
        if self.components == 1:
            return self
        return self._in_turn(COMPONENT, self.stack.members)

    @cached_property
    def by_run(self) -> "SingleProduct":
        """Its share for the run of rows that `ROW_RUN` names. The first run's matrix stands in."""
        runs = list(zip(*self.stack.members, strict=True))
        return self._in_turn(ROW_RUN, runs) if runs[1:] else self

    @property
    def is_separable(self) -> bool:
        """Whether it has several components, each with results of its own."""
        try:
            return self.components > 1 and not self.by_component.summed
        except NotApplicable:
            return False

    def _in_turn(self, turn: Node, parts: Sequence[Sequence[Product]]) -> "SingleProduct":
        if self.is_in_place:
            raise NotApplicable("its products cannot take turns, since it works in place")
        shares = [_share_of(self.graph, part) for part in parts]
        if turn is ROW_RUN:
            firsts = [dict[Node, Node](zip(part, parts[0], strict=True)) for part in parts]
            shares = [_replaced(*pair) for pair in zip(shares, firsts, strict=True)]
        graph = rolled(shares, turn)
        are_summed = {turn not in in_order(store.operands[:-1]) for store in graph}
        if len(are_summed) > 1 or len(self.graph) != len(graph) * (all(are_summed) or len(parts)):
            raise NotApplicable("it needs results that are all alike")
        summed = (*self.summed, *[turn] * all(are_summed))
        return replace(self, graph=graph, turns={**self.turns, turn: len(parts)}, summed=summed)


def is_one_layer(graph: Graph) -> bool:
    """Whether it has products, of which none waits for another, and neither gathers nor steps."""
    products = products_in(graph)
    is_nested = products_in(tuple(x for product in products for x in product.operands))
    return bool(products) and not (
        is_nested
        or any(product.lines > 1 for product in products)
        or any(x.steps or (isinstance(x, Load) and x.is_integer) for x in in_order(graph))
    )


def loads_in(roots: Sequence[Node], before: Collection[Node] = ()) -> list[Load]:
    """The loads that the roots need, unless only by way of the nodes `before`."""
    needed = in_order(roots, lambda node: () if node in before else node.operands)
    return [node for node in needed if isinstance(node, Load)]


def _is_pick(node: Node) -> bool:
    return isinstance(node, Exchange | Loop) and not isinstance(node, Product)


def _replaced(graph: Graph, new: Mapping[Node, Node]) -> Graph:
    return rewritten(graph, lambda node, _: new.get(node))


def _share_of(graph: Graph, own: Collection[Product]) -> Graph:
    """The stores that need these products, without the terms that have other products."""
    needs: dict[Node, set[bool]] = {}  # whether each of its products is among them
    shares: dict[Node, Node] = {}
    for node in in_order(graph):
        below = [needs[x] for x in node.operands]
        needs[node] = {node in own} if isinstance(node, Product) else set().union(*below)
        if needs[node] == {True}:
            shares[node] = node
        elif True in needs[node]:
            operation = "*" if isinstance(node, Store) else getattr(node, "operation", "")
            if operation == "+" and all(below):
                shares[node] = pointwise("+", *(shares[x] for x in node.operands if x in shares))
            elif operation == "*" and sum(map(bool, below)) == 1:
                shares[node] = node.with_operands([shares.get(x, x) for x in node.operands])
            else:
                raise NotApplicable("it needs results that are plain sums of terms")
    return tuple(shares[store] for store in graph if store in shares)


def rolled(shares: Sequence[Graph], turn: Node) -> Graph:
    """One graph for several that differ only in indices, which rise evenly with the turn."""
    known: dict[tuple[Node, ...], Node] = {}

    def operands_of(alike: tuple[Node, ...]) -> list[tuple[Node, ...]]:
        return [] if len({*alike}) == 1 else list(zip(*(x.operands for x in alike), strict=False))

    roots = list(zip(*shares, strict=False))
    for alike in in_order(roots, operands_of):
        first = alike[0]
        steps = np.diff([x.value for x in alike if isinstance(x, Number) and x.is_integer])
        if len({*alike}) == 1:
            known[alike] = first
        elif len(steps) == len(alike) - 1 and len({*steps}) == 1:
            known[alike] = pointwise("+", pointwise("*", turn, number(steps[0])), first)
        elif all(_is_like(node, first) for node in alike):
            known[alike] = first.with_operands([known[x] for x in operands_of(alike)])
        else:
            raise NotApplicable("it needs the same formula for each component and each matrix")
    return tuple(known[root] for root in roots)


def _is_like(node: Node, other: Node) -> bool:
    is_as_long = len(node.operands) == len(other.operands)
    return is_as_long and node.with_operands(other.operands) is other
