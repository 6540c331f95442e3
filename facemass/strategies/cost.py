"""The time of a staged graph on a GPU, in cycles of a compute unit.

A unit runs some work-groups at once. They can go no faster than the busiest of its parts serves
them, nor than each would go alone, waiting for its loads and its slowest warp. The time is a smooth
maximum of those limits, with weights that benchmarks/fit_cost.py fits (docs/internals.md).
"""

from collections.abc import Sequence
from dataclasses import dataclass

from facemass.strategies.effort import Effort
from facemass.strategies.unit import Unit
from facemass.transform.emit.statements import WARP

_SCHEDULERS = 4
_BYTES_OF_A_CALL = 4e6  # that a unit moves in a call of the usual size


@dataclass(frozen=True)
class Weights:
    # The cycles that a word of each lane takes in local memory and the first-level cache
    local: float = 0.44
    shared: float = 2.6
    pick: float = 2.0
    gather: float = 7.5
    store: float = 2.1
    entry: float = 1.3
    # Multiples of the time at the peak rate
    memory: float = 0.87
    arithmetic: float = 1.8
    tensor_cores: float = 0.95
    # The cycles that a lone warp takes
    task: float = 20
    instruction: float = 0.8
    access: float = 23  # of global memory, without the wait for it
    entry_wait: float = 24
    window: float = 74
    cache_wait: float = 86
    memory_wait: float = 500
    prefetched: float = 0.5  # as a share of that
    early_wait: float = 400
    split: float = 4
    start: float = 100
    # Others
    issue: float = 0.3  # the share of a lone warp's instructions that keep a scheduler busy
    warp: float = 4  # cycles of the unit for each warp in each phase, even an idle one
    launch: float = 100  # and for each group
    reload: float = 0.006  # cycles for each byte of a matrix that the first-level cache lost
    cached_words: float = 1600  # of literals, beyond which code misses its cache
    fetch: float = 2.7  # cycles for each further one
    seam: float = 128  # bytes that each run of a store wastes in layout F
    tail: float = 1.9  # lifetimes of a group, during which a call starts or ends
    sharpness: float = 2.1  # of the maximum over a unit's limits
    phase_sharpness: float = 3.4


@dataclass(frozen=True)
class Load:
    """What a unit is given."""

    phases: Sequence[Sequence[Effort]]  # of one work-group
    groups: int  # at once
    warps: int
    words: int  # in a real
    moved_bytes: int  # by one work-group
    local_bytes: int
    prefetches: bool
    run_bytes: int  # that lie side by side in a store, or 0 if its runs are long


def copy_share(load: Load, unit: Unit, weights: Weights = Weights()) -> float:
    """The time of a copy of the same bytes, over its own."""
    w, words = weights, load.words
    rate, tensor_rate = unit.multiply_adds[words - 1], unit.on_tensor_cores[words - 1] or 1
    local_total = arithmetic_total = literals = matrix_entries = stores = 0.0
    alone, issuing = w.start, w.warp * load.warps * len(load.phases)
    for phase in load.phases:
        local = arithmetic = shared_out = longest = 0.0
        waiting = w.early_wait * max((e.early_waits for e in phase), default=0)
        for e in phase:
            multiplying = WARP * (
                w.arithmetic * e.multiply_adds / rate
                + w.tensor_cores * e.on_tensor_cores / tensor_rate
            )
            instructions = _cycles_of_instructions(e, w)
            task = _SCHEDULERS * multiplying + instructions + _cycles_waiting_for_cache(e, w)
            issuing += w.issue * e.tasks * instructions / _SCHEDULERS
            local += e.tasks * _cycles_in_cache(e, words, w)
            arithmetic += e.tasks * multiplying
            shared_out += e.tasks * task / load.warps
            longest = max(longest, -(-e.tasks // load.warps) * task)
            waiting += w.memory_wait * e.memory_waits
            literals, matrix_entries = literals + e.literals, matrix_entries + e.matrix_entries
            stores += e.tasks * e.stores * WARP
        alone += _smooth_maximum(w.phase_sharpness, max(shared_out, longest), local, arithmetic)
        alone += waiting * (w.prefetched if load.prefetches else 1)
        local_total, arithmetic_total = local_total + local, arithmetic_total + arithmetic

    matrix_bytes, room = (
        4 * words * matrix_entries,
        unit.cache_bytes - load.groups * load.local_bytes,
    )
    reloading = w.reload * matrix_bytes * min(1, matrix_bytes / max(1, room)) ** 2
    fetching = w.fetch * max(0, words * literals - w.cached_words)
    wasted = w.seam * 4 * words * stores / load.run_bytes if load.run_bytes else 0
    copying = w.memory * (load.moved_bytes + wasted) / unit.memory_bytes
    limits = (copying, reloading, fetching, local_total, arithmetic_total, issuing, w.launch)
    cycles = _smooth_maximum(w.sharpness, *limits, (alone + fetching) / load.groups)
    cycles *= 1 + w.tail * load.groups * load.moved_bytes / _BYTES_OF_A_CALL
    return load.moved_bytes / unit.memory_bytes / cycles


def _cycles_in_cache(e: Effort, words: int, w: Weights) -> float:
    plain = w.local * (e.tile_accesses + e.plain) + w.store * e.stores + w.entry * e.entries
    return words * (plain + w.pick * e.picks + w.gather * e.gathers) + w.shared * e.shared


def _cycles_of_instructions(e: Effort, w: Weights) -> float:
    accesses = e.plain + e.shared + e.picks + e.gathers + e.stores
    instructions = e.multiply_adds + e.tile_accesses + e.indexing
    return w.task + w.instruction * instructions + w.access * accesses + w.split * e.splits


def _cycles_waiting_for_cache(e: Effort, w: Weights) -> float:
    return w.entry_wait * e.entries + w.window * e.windows + w.cache_wait * e.cache_waits


def _smooth_maximum(sharpness: float, *times: float) -> float:
    return sum(time**sharpness for time in times) ** (1 / sharpness)
