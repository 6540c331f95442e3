"""Orders a graph into phases with barriers between them, and finds what must outlive its phase.

A sweep visits each node of a tile of elements, and does pointwise work there. A region does matrix
products. Only what they hand to each other is kept; all else is computed again where it is needed.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from facemass.graph.linear import Term, is_linear, terms_of
from facemass.graph.nodes import (
    ONE,
    Constant,
    Exchange,
    Graph,
    Load,
    Node,
    Number,
    Pick,
    Pointwise,
    Product,
    Reduce,
    Store,
    count_uses,
    in_order,
    node_number,
    rewritten,
)  # fmt: skip


class Tile(NamedTuple):
    """A value at `length` nodes of each of a work-group's elements. 0 is once for each element."""

    value: Node
    length: int


@dataclass
class Sweep:
    length: int
    fills: list[Node] = field(default_factory=list)
    stores: list[Node] = field(default_factory=list)


@dataclass(eq=False)
class Region:
    number: int
    products: list[Product]  # all with the same rows and lines
    results: dict[Node, list[Term]]  # the products, or fewer combinations of them

    @cached_property
    def kinds(self) -> Counter[tuple[Constant, ...]]:
        """How many products apply the same matrices."""
        return Counter(product.matrices for product in self.products)

    @property
    def sources(self) -> list[Tile]:
        return list(dict.fromkeys(Tile(*s) for product in self.products for s in product.sources))

    @property
    def coefficients(self) -> list[Node]:
        return [coefficient for terms in self.results.values() for coefficient, _ in terms]

    @property
    def tiles(self) -> list[Tile]:
        return [Tile(result, self.products[0].length) for result in self.results]


@dataclass
class Phase:
    sweeps: dict[int, Sweep] = field(default_factory=dict)
    regions: list[Region] = field(default_factory=list)


class Phases:
    """`combining` numbers the regions whose multiplier has all products of a node at hand.

    With `sharing`, what is the same at all nodes of an element is loaded once, a phase earlier.
    """

    def __init__(
        self, graph: Graph, combining: Collection[int] = (), sharing: bool = False
    ) -> None:
        self._sharing = sharing
        self.graph = graph = _read_before_overwriting(graph)
        self.written: dict[Tile, int] = {}  # the phase that writes it
        self.last_read: dict[Tile, int] = {}
        self._ready: dict[Node, int] = {}  # the first phase that can use it
        nodes = in_order(graph)
        for node in nodes:
            self._ready[node] = self._first_chance(node)
        overwritten = {store.array for store in graph if isinstance(store, Store)}
        must_wait = any(
            isinstance(x, Load) and x.array in overwritten and not x.length for x in nodes
        )
        last = max(must_wait, *(self._ready[store] for store in graph))
        self.sequence = [Phase() for _ in range(last + 1)]

        self.regions = list(self._regions(nodes, combining))
        self._results = {result for region in self.regions for result in region.results}
        for store in graph:
            self._sweep(last, store.length).stores.append(store)
        for number in reversed(range(last + 1)):
            self._supply(number)

    def spent_operands(self, region: int) -> dict[Tile, Tile]:
        """For the result of each square product, its one operand if nothing else needs that."""
        uses = count_uses(self.graph)
        return {
            Tile(product, product.length): Tile(*product.sources[0])
            for product in self.regions[region].products
            if product.sources == [(product.operands[0], product.length)]
            and uses[product.operands[0]] == 1
        }

    def tile_of(self, node: Node, phase: int) -> Tile | None:
        """Where a phase finds a value that it does not compute."""
        if node in self._results and self._ready[node] <= phase:
            return Tile(node, node.length)
        if node.length or not node.varies_by_element or node not in self._ready:
            return None
        if isinstance(node, Store):
            return None
        is_kept = not node.is_integer or self._ready[node]
        return Tile(node, 0) if is_kept and self._filled(node, 0) < phase else None

    def computed(
        self, roots: Iterable[Node], phase: int, given: Collection[Node] = ()
    ) -> list[Node]:
        """What a phase goes through to get the roots, down to loads and reads of tiles."""
        return in_order(roots, lambda node: () if node in given else self.operands(node, phase))

    def operands(self, node: Node, phase: int) -> tuple[Node, ...]:
        if self.tile_of(node, phase):
            return ()
        return node.operands[len(node.sources) :] if isinstance(node, Exchange) else node.operands

    def _first_chance(self, node: Node) -> int:
        operands = node.operands
        if not isinstance(node, Exchange):
            shared = (x for x in operands if x.varies_by_element and not (x.length or x.is_integer))
            waits = bool(self._sharing and node.length and any(shared))
            return max([waits, *(self._ready[operand] for operand in operands)])
        filled = [self._filled(*source) + (not _is_own_tile(*source)) for source in node.sources]
        if isinstance(node, Pick):
            return max(*filled, self._ready[operands[1]])
        return max(filled) + 1

    def _filled(self, value: Node, length: int) -> int:
        """The phase that writes a tile."""
        if not length:
            return self._ready[value] - isinstance(value, Reduce)
        return max(self._ready[value], self._sharing)

    def _regions(self, nodes: list[Node], combining: Collection[int]) -> Iterator[Region]:
        alike: dict[tuple[int, ...], list[Product]] = defaultdict(list)
        for node in nodes:
            if isinstance(node, Product):
                alike[self._ready[node] - 1, node.rows, node.outer, node.inner].append(node)
        for number, ((phase, *_), products) in enumerate(sorted(alike.items(), key=lambda x: x[0])):
            results = self._combined(products, nodes) if number in combining else {}
            if not 0 < len(results) <= len(products):
                results = {product: [(ONE, product)] for product in products}
            region = Region(number, products, results)
            for node in in_order(region.coefficients):
                self._ready.setdefault(node, 0)
            self.sequence[phase].regions.append(region)
            self.written |= dict.fromkeys(region.tiles, phase)
            yield region

    def _combined(self, products: list[Product], nodes: list[Node]) -> dict[Node, list[Term]]:
        """The last values that are linear in these products, with coefficients known at first."""
        inside: set[Node] = set(products)
        for node in filter(is_linear, nodes):
            factors = [x for x in node.operands if x not in inside]
            scales = isinstance(node, Pointwise) and node.operation != "+"
            if not factors or (scales and not any(x.length or self._ready[x] for x in factors)):
                inside.add(node)
        used = (x for user in nodes if user not in inside for x in user.operands if x in inside)
        return {result: terms_of(result, inside.__contains__) for result in dict.fromkeys(used)}

    def _sweep(self, phase: int, length: int) -> Sweep:
        return self.sequence[phase].sweeps.setdefault(length, Sweep(length))

    def _supply(self, number: int) -> None:
        """Has earlier phases fill the tiles that this one reads."""
        phase = self.sequence[number]
        roots = [root for sweep in phase.sweeps.values() for root in (*sweep.fills, *sweep.stores)]
        roots += [x for region in phase.regions for x in (*region.products, *region.coefficients)]
        for node in self.computed(roots, number):
            own = self.tile_of(node, number)
            for tile in [own] if own else map(Tile._make, getattr(node, "sources", ())):
                self.last_read.setdefault(tile, number)
                if tile not in self.written:
                    self.written[tile] = self._filled(*tile)
                    self._sweep(self.written[tile], tile.length).fills.append(tile.value)


def _is_own_tile(node: Node, length: int) -> bool:
    return isinstance(node, Product) and node.length == length


def _read_before_overwriting(graph: Graph) -> Graph:
    """An entry that another work-item overwrites is read a phase earlier, into a tile."""

    def pattern(index: tuple[Node, ...]) -> tuple[Node | None, ...]:
        return tuple(None if isinstance(entry, Number) else entry for entry in index)

    patterns = defaultdict(set)
    for store in graph:
        assert isinstance(store, Store)
        patterns[store.array].add(pattern(store.index))

    def rule(node: Node, new: dict[Node, Node]) -> Node | None:
        if isinstance(node, Load) and node.length and patterns[node.array] - {pattern(node.index)}:
            load = node.with_operands([new[operand] for operand in node.operands])
            return Pick((load, node_number(node.length)), node.length)
        return None

    return rewritten(graph, rule)
