"""The matrix products of one phase that have the same shape, and what they leave in tiles."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from facemass.graph.linear import Term, is_sign, is_sum, scaling_of, terms_of
from facemass.graph.nodes import ONE, Constant, Node, Product
from facemass.graph.stacks import Stack, stacks_of


class Tile(NamedTuple):
    """A value at `length` nodes of each of a work-group's elements, in each pass of its axes.

    The length 0 is once for each element.
    """

    value: Node
    length: int


def tiles_of(product: Product) -> list[Tile]:
    """Its operands', and then its own."""
    return [*map(Tile._make, product.sources), Tile(product, product.length)]


@dataclass(eq=False)
class Region:
    number: int
    products: list[Product]  # all with the same rows, lines and axes
    results: dict[Node, list[Term]]  # the products, or fewer combinations of them
    members: Mapping[Tile, Sequence[Tile]] = field(default_factory=dict)  # that a tile stands for

    @cached_property
    def stacks(self) -> list[Stack]:
        return stacks_of(self.products)

    @property
    def sources(self) -> list[Tile]:
        return list(dict.fromkeys(Tile(*s) for product in self.products for s in product.sources))

    @property
    def coefficients(self) -> list[Node]:
        return [coefficient for terms in self.results.values() for coefficient, _ in terms]

    @property
    def tiles(self) -> list[Tile]:
        return [Tile(result, self.products[0].length) for result in self.results]

    @cached_property
    def grid(self) -> tuple[int, ...]:
        """An element's vectors for each product: by member, by pass, and by line."""
        first, height = self.products[0], max(map(len, self.members.values()), default=1)
        return height, *(axis.count for axis in first.axes), first.lines

    @cached_property
    def stacked(self) -> list["Region"]:
        """In parts, in which the first member of a stack stands for all."""
        parts = list[Region]()
        for stack in self.stacks:
            products, members = list(stack.members[0]), members_of(stack)
            for part in parts:
                agrees = all(part.members.get(tile, own) == own for tile, own in members.items())
                if part.grid[0] == len(stack.members) and agrees:
                    parts.remove(part)
                    members, products = {**part.members, **members}, part.products + products
                    break
            parts.append(Region(self.number, products, _each_alone(products), members))
        return parts

    @cached_property
    def joined(self) -> "Region":
        """Its only stack as one product, for where the tiles of a member follow each other."""
        (stack,) = self.stacks
        members, first = members_of(stack), stack.first
        whole = Product((Constant.of(stack.matrix),), first.operands[:1], 1, 1)
        pairs = zip(tiles_of(whole), (tiles_of(first)[0], tiles_of(first)[-1]), strict=True)
        return Region(self.number, [whole], _each_alone([whole]), {x: members[y] for x, y in pairs})


def members_of(stack: Stack) -> dict[Tile, Sequence[Tile]]:
    """For each tile of the first member, that tile of every member."""
    tiles = ([x for product in member for x in tiles_of(product)] for member in stack.members)
    return {alike[0]: alike for alike in zip(*tiles, strict=True)}


def combinations_of(
    products: list[Product], nodes: Sequence[Node], is_known: Callable[[Node], bool] | None
) -> dict[Node, list[Term]]:
    """The last values that are linear in the products, with coefficients that are known.

    A sum that is scaled or shared stays as it is written. They are the products themselves unless
    there are as few.
    """
    if is_known is None:
        return _each_alone(products)
    uses, axes = Counter(x for node in nodes for x in node.operands), {*products[0].axes}
    inside, sums = set[Node](products), set[Node]()
    for node in nodes:
        if scaling := scaling_of(node):
            factor, value = scaling
            is_closed = value in sums and (uses[value] > 1 or not is_sign(factor))
            if value in inside and is_known(factor) and {*factor.axes} <= axes and not is_closed:
                inside.add(node)
                sums.update([node] * (value in sums))
        elif is_sum(node) and all(
            x in inside and (x not in sums or uses[x] == 1) for x in node.operands
        ):
            inside.add(node)
            sums.add(node)
    used = (x for user in nodes if user not in inside for x in user.operands if x in inside)
    results = {x: terms_of(x, lambda part, _: part in inside) for x in dict.fromkeys(used)}
    return results if 0 < len(results) <= len(products) else _each_alone(products)


def _each_alone(products: list[Product]) -> dict[Node, list[Term]]:
    return {product: [(ONE, product)] for product in products}
