"""Orders a graph into phases with barriers between them, and finds what must outlive its phase.

A sweep visits each node of a tile of elements, and does pointwise work there. A region does matrix
products. What they hand to each other is kept, and so is what took a loop to compute; all else is
computed again where it is needed. A sequential loop with products in it repeats a run of phases.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from facemass.errors import NotApplicable
from facemass.graph.hazards import steps_over_phases, without_hazards
from facemass.graph.nodes import (
    Axis,
    Carried,
    Exchange,
    Fold,
    Graph,
    Load,
    Loop,
    Node,
    Pick,
    Product,
    Recurrence,
    Role,
    Store,
    axes_of,
    count_uses,
    in_order,
    passes_of,
)  # fmt: skip
from facemass.graph.regions import Region, Tile, combinations_of

_MOST_KEPT = 1024  # passes of a value for each element; more are loaded where they are needed


class Task(NamedTuple):
    """What a sweep writes: a value into a tile, or else a store."""

    value: Node
    tile: Tile | None = None

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (self.tile or self).value.axes


@dataclass
class Sweep:
    length: int
    axes: tuple[Axis, ...]  # that work-items share out like the nodes; a task's others are loops
    tasks: list[Task]

    @property
    def stores(self) -> list[Store]:
        return [task.value for task in self.tasks if isinstance(task.value, Store)]


@dataclass
class Phase:
    sweeps: list[Sweep] = field(default_factory=list)  # the shortest first
    regions: list[Region] = field(default_factory=list)
    step: Axis | None = None  # the sequential loop that repeats it


class Phases:
    """`combining` numbers the regions whose multiplier has all products of a node at hand.

    With `sharing`, what is the same at all nodes of an element is loaded once, a phase earlier.
    Without `keeping`, each phase loads that anew if it can. With `apart`, each store has a sweep.
    """

    def __init__(
        self,
        graph: Graph,
        combining: Collection[int] = (),
        sharing: bool = False,
        keeping: bool = True,
        apart: bool = False,
    ) -> None:
        self._sharing, self._keeping, self._apart = sharing, keeping or sharing, apart
        self.graph = graph = without_hazards(graph)
        self.written: dict[Tile, int] = {}  # the phase that writes it
        self.last_read: dict[Tile, int] = {}
        self._overwritten = {store.array for store in graph if isinstance(store, Store)}
        self._spans: dict[Axis, range] = dict.fromkeys(steps_over_phases(graph), range(0))
        self._ready: dict[Node, int] = {}  # the first phase that can use it
        nodes = in_order(graph)
        self._find_first_chances(nodes)
        must_wait = any(
            isinstance(x, Load) and x.array in self._overwritten and not x.length for x in nodes
        )
        last = max(must_wait, *(self._ready[store] for store in graph))
        self.sequence = [Phase() for _ in range(last + 1)]

        self.regions = self._regions(nodes, combining)
        self._results = {result for region in self.regions for result in region.results}
        self._results.update(filter(self._is_carried, nodes))
        self._reused = self._worth_reusing(nodes)
        self._tasks: dict[int, dict[int, list[Task]]] = defaultdict(lambda: defaultdict(list))
        for store in graph:
            self._tasks[last][store.length].append(Task(store))
        self._carry(nodes)
        for number in reversed(range(last + 1)):
            self._supply(number)

    def storage(self, tile: Tile) -> tuple[Tile, dict[Axis, Node]]:
        """The tile that holds it, and the pass of each axis there: a number, or an axis."""
        value, passes = tile.value, dict[Axis, Node]({axis: axis for axis in tile.value.axes})
        if isinstance(value, Pick) and value.is_slice and value.nodes == tile.length:
            passes, value = value.passes, value.operands[0]
        if isinstance(value, Recurrence) and self._is_own_tile(value, tile.length):
            value = value.operands[0]
        return Tile(value, tile.length), passes

    def spent_operands(self, region: int) -> dict[Tile, Tile]:
        """For the result of each square product, its one operand if nothing else needs that."""
        uses = count_uses(self.graph)
        return {
            Tile(product, product.length): source
            for product in self.regions[region].products
            for source in [Tile(product.operands[0], product.length)]
            if product.sources == [source] and uses[source.value] == 1
            if self.storage(source)[0] == source
        }

    def tile_of(self, node: Node, phase: int) -> Tile | None:
        """Where a phase finds a value that it does not compute."""
        if node in self._results:
            return Tile(node, node.length) if self._ready[node] <= phase else None
        is_kept = node in self._reused if node.length else self._is_kept_for_element(node)
        return (
            Tile(node, node.length) if is_kept and self._filled(node, node.length) < phase else None
        )

    def computed(
        self, roots: Iterable[Node], phase: int, given: Collection[Node] = ()
    ) -> list[Node]:
        """What a phase goes through to get the roots, down to loads and reads of tiles."""
        return in_order(roots, lambda node: () if node in given else self.operands(node, phase))

    def operands(self, node: Node, phase: int) -> tuple[Node, ...]:
        if self.tile_of(node, phase) or isinstance(node, Carried):
            return ()
        return node.operands[len(node.sources) :] if isinstance(node, Exchange) else node.operands

    def _is_carried(self, node: Node) -> bool:
        """In a tile, from one pass of a loop over phases to the next."""
        return isinstance(node, Carried | Recurrence) and node.axis in self._spans

    def _is_own_tile(self, node: Node, length: int) -> bool:
        return (isinstance(node, Product) or self._is_carried(node)) and node.length == length

    def _is_kept_for_element(self, node: Node) -> bool:
        if node.is_integer or not node.varies_by_element or node not in self._ready:
            return False
        if isinstance(node, Store | Pick) or not node.steps <= self._spans.keys():
            return False
        must_be = getattr(node, "array", "") in self._overwritten
        is_few = passes_of(node.axes) <= _MOST_KEPT and (self._keeping or _is_over_nodes(node))
        return (must_be or is_few) and all(axis.role != Role.NODE for axis in node.axes)

    def _worth_reusing(self, nodes: Sequence[Node]) -> set[Node]:
        """The nodes that have a tile anyway, and are picked from it or took a loop to compute."""
        looped, found = set[Node](), set[Node]()
        for node in nodes:
            if isinstance(node, Exchange):
                for value, length in node.sources:
                    is_picked = isinstance(node, Pick) and not node.is_slice
                    if value.length == length and not value.is_integer:
                        found.update([value] * (is_picked or value in looped))
            elif isinstance(node, Loop) or not looped.isdisjoint(node.operands):
                looped.update([node] * (node not in self._results))
        return found - {x for x in found if isinstance(x, Pick) and x.is_slice}

    def _find_first_chances(self, nodes: Sequence[Node]) -> None:
        """A loop over phases begins when all that does not depend on it is ready."""
        epochs: dict[Node, tuple[str, bool]] = {}  # the latest loop, and whether it has ended
        for node in nodes:
            inside = [(step.name, False) for step in node.steps & self._spans.keys()]
            after = [(node.axis.name, True)] if isinstance(node, Recurrence) else []
            earlier = (epochs[operand] for operand in node.operands)
            epochs[node] = max([("", True), *inside, *after * self._is_carried(node), *earlier])
        epoch_of = epochs.__getitem__
        for (name, has_ended), group in groupby(sorted(nodes, key=epoch_of), epoch_of):
            start = 0 if has_ended else 1 + max([self._sharing, *self._ready.values()])
            for node in (members := list(group)):
                self._ready[node] = max(start, self._first_chance(node))
            if not has_ended:
                step = next(axis for axis in self._spans if axis.name == name)
                self._spans[step] = range(start, 1 + max(map(self._ready.__getitem__, members)))

    def _first_chance(self, node: Node) -> int:
        operands = node.operands
        if isinstance(node, Recurrence) and self._is_carried(node):
            return self._spans[node.axis].stop
        if not isinstance(node, Exchange):
            shared = (x for x in operands if not x.length and self._is_kept_for_element(x))
            waits = bool(self._sharing and node.length and any(shared))
            return max([waits, *(self._ready[x] for x in operands)]) + _is_over_nodes(node)
        sources = (self.storage(Tile(*source))[0] for source in node.sources)
        readable = max(
            self._ready[x.value] if self._is_own_tile(*x) else self._filled(*x) + 1 for x in sources
        )
        if isinstance(node, Pick):
            return max(readable, *(self._ready[index] for index in operands[1:]))
        return readable + 1

    def _filled(self, value: Node, length: int) -> int:
        """The phase that writes a tile."""
        if not length:
            return self._ready[value] - _is_over_nodes(value)
        return max(self._ready[value], self._sharing)

    def _regions(self, nodes: Sequence[Node], combining: Collection[int]) -> list[Region]:
        alike: dict[tuple[object, ...], list[Product]] = defaultdict(list)
        for node in nodes:
            if isinstance(node, Product):
                alike[self._ready[node] - 1, node.rows, node.outer, node.inner, node.axes].append(
                    node
                )
        regions = list[Region]()
        for products in map(alike.__getitem__, sorted(alike, key=lambda key: key[:-1])):
            phase, number = self._ready[products[0]] - 1, len(regions)
            known = self._is_known_at_first if number in combining else None
            regions.append(
                region := Region(number, products, combinations_of(products, nodes, known))
            )
            for node in in_order(region.coefficients):
                self._ready.setdefault(node, 0)
            self.sequence[phase].regions.append(region)
            self.written |= dict.fromkeys(region.tiles, phase)
        return regions

    def _is_known_at_first(self, node: Node) -> bool:
        return not self._ready[node] and not node.steps

    def _carry(self, nodes: Sequence[Node]) -> None:
        """Has the phase before each loop fill what it carries, and its last phase renew that."""
        for step, span in self._spans.items():
            for phase in self.sequence[span.start : span.stop]:
                phase.step = step
            loops = (x for x in nodes if isinstance(x, Recurrence) and x.axis is step)
            entries = {carried: ends for loop in loops for carried, ends in loop.entries.items()}
            for carried, (first, following) in entries.items():
                if carried.is_integer:
                    raise NotApplicable("a tile cannot carry integers")
                tile = Tile(carried, carried.length)
                self.written[tile] = span.start - 1
                self._tasks[span.start - 1][tile.length].append(Task(first, tile))
                self._tasks[span[-1]][tile.length].append(Task(following, tile))

    def _supply(self, number: int) -> None:
        """Sorts a phase's tasks into sweeps, and has earlier phases fill the tiles it reads."""
        phase, roots = self.sequence[number], list[Node]()
        for length, tasks in sorted(self._tasks[number].items()):
            if self._apart and length:
                phase.sweeps += [
                    Sweep(length, task.axes, [task]) for task in tasks if not task.tile
                ]
                tasks = [task for task in tasks if task.tile]
            axes = axes_of((task.tile or task).value for task in tasks)
            shared_out = [x for x in axes if not length or self._stands_alone(x, tasks, number)]
            alike: dict[tuple[Axis, ...], list[Task]] = defaultdict(list)
            for task in tasks:
                alike[tuple(axis for axis in shared_out if axis in task.axes)].append(task)
            phase.sweeps += [Sweep(length, *pair) for pair in alike.items()]
        roots += [task.value for tasks in self._tasks[number].values() for task in tasks]
        roots += [x for region in phase.regions for x in (*region.products, *region.coefficients)]

        tiles = [task.tile for tasks in self._tasks[number].values() for task in tasks if task.tile]
        tiles = [tile for tile in tiles if isinstance(tile.value, Carried) and tile in self.written]
        for node in self.computed(roots, number):
            own = self.tile_of(node, number)
            tiles += [own] if own else map(Tile._make, getattr(node, "sources", ()))
        for tile, _ in map(self.storage, tiles):
            if tile not in self.written:
                self.written[tile] = self._filled(*tile)
                self._tasks[self.written[tile]][tile.length].append(Task(tile.value, tile))
            span = self._spans[phase.step] if phase.step else range(number, number + 1)
            last = span[-1] if self.written[tile] < span.start else number
            self.last_read[tile] = max(last, self.last_read.get(tile, 0))

    def _stands_alone(self, axis: Axis, tasks: Sequence[Task], phase: int) -> bool:
        """Whether its passes have so little in common that each may go to another work-item."""
        along = [task for task in tasks if axis in task.axes]
        outside, work = set(axes_of((t.tile or t).value for t in along)), {False: 0, True: 0}
        for node in self.computed([task.value for task in along], phase):
            if node.length and not node.is_integer:
                work[axis in node.axes] += passes_of({*node.axes} - outside)
        return work[False] <= max(2, work[True] / 4)


def _is_over_nodes(node: Node) -> bool:
    """Whether it reduces an element's nodes to a number. One work-item does, for all the others."""
    return isinstance(node, Fold) and node.axis.role == Role.NODE and not node.length
