"""What a sweep does at one node: its loads by kind, and counts for the cost model."""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from facemass.graph.nodes import Digit, Exchange, Load, Lookup, Node, Pointwise, Reduce, in_order
from facemass.graph.phases import Phases, Sweep
from facemass.graph.rolling import ByPart, Rolled, roll

# In multiplications. Any other function counts as a division.
_CHEAP = {"+": 0.5, "*": 1, "abs": 0, "fabs": 0, "if": 1, "min": 2, "max": 2, "fmin": 2, "fmax": 2}
_DIVISION = 12


class Kind(Enum):
    INDEX = auto()
    PLAIN = auto()  # of reals that lie side by side
    GATHER = auto()
    PICK = auto()  # a gather from the element's own entries, which the cache has
    SHARED = auto()  # the same for many work-items


@dataclass(frozen=True)
class Work:
    """That of one job: a node of an element, or of one of its like parts, such as its faces."""

    sweep: Sweep
    rolled: Rolled
    loads: dict[Kind, list[Node]]
    movable: dict[Kind, list[Load]]  # those that can start before their phase
    regular: list[Load]  # those whose place follows from the element's number
    arithmetic: float
    indexing: int
    tile_accesses: int

    @property
    def jobs(self) -> int:
        """For each element."""
        return len(self.rolled.parts) * max(1, self.sweep.length)

    def count(self, *kinds: Kind) -> int:
        return sum(len(self.loads.get(kind, ())) for kind in kinds)


@lru_cache(maxsize=64)
def work_of(phases: Phases, rolling: bool) -> list[list[Work]]:
    """Of each sweep in each phase, the shortest sweep first."""
    return [
        [_work(phases, number, sweep, rolling) for _, sweep in sorted(phase.sweeps.items())]
        for number, phase in enumerate(phases.sequence)
    ]


def _work(phases: Phases, phase: int, sweep: Sweep, rolling: bool) -> Work:
    rolled = Rolled(sweep.fills, [sweep.fills])
    if rolling and sweep.length and not sweep.stores:
        rolled = roll(sweep.fills, phases, phase)
    loads, movable = defaultdict[Kind, list[Node]](list), defaultdict[Kind, list[Load]](list)
    regular: list[Load] = []
    arithmetic, indexing, tile_accesses = 0.0, 0, len(rolled.values)
    for node in phases.computed([*rolled.values, *sweep.stores], phase):
        if phases.tile_of(node, phase) or isinstance(node, Exchange | ByPart):
            tile_accesses += node.nodes if isinstance(node, Reduce) else 1
        elif isinstance(node, Load | Lookup):
            loads[kind := _kind_of(node, sweep.length)].append(node)
            if isinstance(node, Load) and _needs_no_tile(node, phases, phase):
                movable[kind] += [node] * bool(sweep.length)
                regular += [node] * (kind in (Kind.INDEX, Kind.PLAIN))
        elif isinstance(node, Digit | Pointwise) and node.is_integer:
            indexing += 1 + isinstance(node, Digit)
        elif isinstance(node, Pointwise) and (node.length or node.varies_by_element):
            each = _CHEAP.get(node.operation, _DIVISION if node.operation[0].isalpha() else 1)
            arithmetic += (
                _DIVISION if node.operation == "/" else each * (len(node.operands) - 1 or 1)
            )
    return Work(
        sweep, rolled, dict(loads), dict(movable), regular, arithmetic, indexing, tile_accesses
    )


def _kind_of(load: Node, nodes: int) -> Kind:
    if not load.varies_by_element or (nodes and not load.length and not load.is_integer):
        return Kind.SHARED
    indices = [x for x in in_order(load.operands) if isinstance(x, Load | Lookup)]
    if any(index.varies_by_element for index in indices):
        return Kind.GATHER
    return Kind.PICK if indices else Kind.INDEX if load.is_integer else Kind.PLAIN


def _needs_no_tile(load: Load, phases: Phases, phase: int) -> bool:
    needs = in_order(load.operands)
    return not any(isinstance(x, Exchange | ByPart) or phases.tile_of(x, phase) for x in needs)
