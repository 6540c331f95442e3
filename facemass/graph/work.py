"""Counts what a sweep does at one node, for the cost model."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from facemass.graph.nodes import Digit, Exchange, Load, Lookup, Node, Pointwise, Reduce, in_order
from facemass.graph.phases import Phases, Sweep
from facemass.graph.rolling import Rolled, roll

# In multiplications. Any other function counts as a division.
_CHEAP = {"+": 0.5, "*": 1, "abs": 0, "fabs": 0, "if": 1, "min": 2, "max": 2, "fmin": 2, "fmax": 2}
_DIVISION = 12


@dataclass(frozen=True)
class Work:
    """That of one job: a node of an element, or of one of its like parts, such as its faces."""

    jobs: int  # for each element
    arithmetic: float
    indexing: int
    tile_accesses: int
    plain_loads: int  # of reals that lie side by side
    gathers: int
    index_loads: int
    shared_loads: int  # of what is the same at all of an element's nodes
    stores: int
    depth: int  # of loads that wait for each other
    widest: int  # the most reals that are needed at once

    @property
    def loads(self) -> int:
        return self.plain_loads + self.gathers + self.index_loads + self.shared_loads


@lru_cache(maxsize=64)
def work_of(phases: Phases) -> list[list[Work]]:
    """Of each sweep in each phase."""
    return [
        [_work(phases, number, sweep) for sweep in phase.sweeps.values()]
        for number, phase in enumerate(phases.sequence)
    ]


def _work(phases: Phases, phase: int, sweep: Sweep) -> Work:
    rolled = Rolled(sweep.fills, [sweep.fills])
    if sweep.length and not sweep.stores:
        rolled = roll(sweep.fills, lambda node: phases.operands(node, phase))
    nodes = phases.computed([*rolled.values, *sweep.stores], phase)
    count, depths = Counter[str](), dict[Node, int]()
    arithmetic = 0.0
    for node in nodes:
        depths[node] = max((depths[x] for x in phases.operands(node, phase)), default=0)
        if phases.tile_of(node, phase) or isinstance(node, Exchange):
            count["tile"] += node.nodes if isinstance(node, Reduce) else 1
        elif isinstance(node, Load | Lookup):
            depths[node] += node.varies_by_element
            count[_kind_of_load(node, sweep.length)] += 1
        elif isinstance(node, Digit | Pointwise) and node.is_integer:
            count["indexing"] += 1 + isinstance(node, Digit)
        elif isinstance(node, Pointwise) and (node.length or node.varies_by_element):
            each = _CHEAP.get(node.operation, _DIVISION if node.operation.isalpha() else 1)
            arithmetic += (
                _DIVISION if node.operation == "/" else each * max(1, len(node.operands) - 1)
            )
    return Work(
        jobs=len(rolled.parts) * max(1, sweep.length),
        arithmetic=arithmetic,
        indexing=count["indexing"],
        tile_accesses=count["tile"] + len(rolled.values),
        plain_loads=count["plain"],
        gathers=count["gather"],
        index_loads=count["index"],
        shared_loads=count["shared"],
        stores=len(sweep.stores),
        depth=max(depths.values(), default=0),
        widest=count["plain"] + count["gather"] + count["shared"] + len(sweep.stores),
    )


def _kind_of_load(load: Node, nodes: int) -> str:
    if load.is_integer:
        return "index"
    if not load.varies_by_element or (nodes and not load.length):
        return "shared"
    return "gather" if any(isinstance(x, Load) for x in in_order(load.operands)) else "plain"
