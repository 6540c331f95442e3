"""What a sweep does at one node: its loads by kind, and counts for the cost model."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import lru_cache

from facemass.graph.nodes import (
    Axis,
    Digit,
    Exchange,
    Load,
    Lookup,
    Loop,
    Node,
    Pointwise,
    in_order,
    passes_of,
)  # fmt: skip
from facemass.graph.phases import Phases, Sweep

# In multiplications. Another operator counts as one, and another function as a division.
_COSTS = {"+": 0.5, "-": 1, "abs": 0, "fabs": 0, "if": 1, "min": 2, "max": 2, "fmin": 2, "fmax": 2}
_DIVISION = 12
_MOST_UNROLLED, _MOST_UNROLLED_WITH_CALLS = 1200, 100  # operations
_PARTIAL_UNROLLING = 4


class Kind(IntEnum):
    INDEX = auto()
    PLAIN = auto()  # of reals that lie side by side
    GATHER = auto()
    PICK = auto()  # a gather from the element's own entries, which the cache has
    SHARED = auto()  # the same for many work-items


@dataclass(frozen=True, eq=False)
class Work:
    """That of one job: a node of an element, in one pass of the sweep's axes."""

    sweep: Sweep
    loads: dict[Kind, list[Node]]
    counts: Counter[Kind]  # of loads, in all passes of the job's loops
    movable: dict[Kind, list[Load]]  # those that can start before their phase
    regular: list[Load]  # those whose place follows from the element's number
    arithmetic: float
    indexing: int
    tile_accesses: int
    stores: int
    held: int  # the reals that its loops carry from pass to pass
    chain: float  # its divisions and functions, each of which is a long chain of instructions

    @property
    def jobs(self) -> int:
        """For each element."""
        return passes_of(self.sweep.axes) * max(1, self.sweep.length)

    def count(self, *kinds: Kind) -> int:
        return sum(self.counts[kind] for kind in kinds)


def cost_of(node: Node) -> float:
    """The cost of a pointwise operation on reals, in multiplications."""
    if not isinstance(node, Pointwise) or node.is_integer:
        return 0
    is_dear = node.operation in ("/", "**") or node.operation[0].isalpha()
    return _COSTS.get(node.operation, _DIVISION if is_dear else 1)


def unrolling(axis: Axis, body: Iterable[Node]) -> int:
    """How many passes of a loop the compiler is to write out at a time."""
    inside = [node for node in body if axis in node.axes or axis in node.steps]
    size = sum(passes_of(x.axes[x.axes.index(axis) + 1 if axis in x.axes else 0 :]) for x in inside)
    has_calls = any(cost_of(node) == _DIVISION for node in inside)
    most = _MOST_UNROLLED_WITH_CALLS if has_calls else _MOST_UNROLLED
    if size * axis.count <= most:
        return axis.count
    return _PARTIAL_UNROLLING if size * _PARTIAL_UNROLLING <= most / 2 else 1


@lru_cache(maxsize=64)
def work_of(phases: Phases) -> list[list[Work]]:
    """The work of each sweep in each phase."""
    return [
        [_work(phases, number, sweep) for sweep in phase.sweeps]
        for number, phase in enumerate(phases.sequence)
    ]


def _work(phases: Phases, phase: int, sweep: Sweep) -> Work:
    nodes = phases.computed([task.value for task in sweep.tasks], phase)
    open_ = {*sweep.axes, phases.sequence[phase].step}

    def passes(axes: Iterable[Axis]) -> int:
        return passes_of(axis for axis in axes if axis not in open_)

    loops = [x for x in nodes if isinstance(x, Loop) and not phases.tile_of(x, phase)]
    looped = {loop.axis for loop in loops} | {x for task in sweep.tasks for x in task.axes} - open_
    # Loads that started early would take the registers that a long loop needs.
    is_brief = all(unrolling(axis, nodes) == axis.count for axis in looped)
    loads, movable = defaultdict[Kind, list[Node]](list), defaultdict[Kind, list[Load]](list)
    counts, regular = Counter[Kind](), list[Load]()
    arithmetic, indexing, chain = 0.0, 0, 0
    tile_accesses = sum(passes(task.axes) for task in sweep.tasks if task.tile)
    for node in nodes:
        repeats = passes((*node.axes, *node.steps))
        if phases.tile_of(node, phase) or isinstance(node, Exchange):
            tile_accesses += repeats
        elif isinstance(node, Load | Lookup):
            loads[kind := _kind_of(node, sweep.length)].append(node)
            counts[kind] += repeats
            if isinstance(node, Load) and _can_start_early(node, phases, phase, sweep):
                movable[kind] += [node] * bool(sweep.length and is_brief)
                regular += [node] * (kind in (Kind.INDEX, Kind.PLAIN))
        elif isinstance(node, Digit | Pointwise) and node.is_integer:
            indexing += repeats * (1 + isinstance(node, Digit))
        elif isinstance(node, Loop):
            arithmetic += repeats * node.axis.count * _COSTS["+"]
        elif node.length or node.varies_by_element:
            arithmetic += repeats * cost_of(node)
            chain += repeats * (cost_of(node) == _DIVISION)
    stores = sum(passes(store.axes) for store in sweep.stores)
    amounts = (arithmetic, indexing, tile_accesses, stores, len(loops), chain)
    return Work(
        sweep, dict(loads), counts, {k: movable[k] for k in Kind if movable[k]}, regular, *amounts
    )


def _kind_of(load: Node, nodes: int) -> Kind:
    if not load.varies_by_element or (nodes and not load.length and not load.is_integer):
        return Kind.SHARED
    indices = [x for x in in_order(load.operands) if isinstance(x, Load | Lookup)]
    if any(index.varies_by_element for index in indices):
        return Kind.GATHER
    return Kind.PICK if indices else Kind.INDEX if load.is_integer else Kind.PLAIN


def _can_start_early(load: Load, phases: Phases, phase: int, sweep: Sweep) -> bool:
    needs = in_order(load.operands)
    if load.steps or not {*load.axes} <= {*sweep.axes}:
        return False
    return not any(isinstance(x, Exchange | Loop) or phases.tile_of(x, phase) for x in needs)
