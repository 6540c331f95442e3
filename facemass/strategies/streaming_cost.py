"""The time of `stream` for one element, in cycles of a compute unit.

As in cost.py, it is a smooth maximum of what each part of the unit needs, and of what the warps
would take if they only waited for their own loads and multiplications.
"""

from dataclasses import dataclass

from facemass.strategies.cost import BYTES_OF_A_CALL, smooth_maximum
from facemass.strategies.unit import SCHEDULERS, Unit
from facemass.transform.emit.statements import WARP

_SURELY_KEPT_BYTES = 32 * 1024  # for a unit, by a last-level cache whose size is not known


@dataclass(frozen=True)
class Weights:
    # Multiples of the time at the peak rate
    memory: float = 0.806
    doubles: float = 0.456
    floats: float = 0.46
    warpgroups: float = 0.277
    quartets: float = 2.53  # times that of floats, by the instructions of half the depth
    last_level: float = 0.368
    # Bytes that are wasted for each
    stored: float = 0.578
    stored_by_rows: float = 1.2
    scattered: float = 0.274
    scattered_store: float = 0.904
    seam: float = 45.4  # where the stores of two parts meet, in layout C
    ragged_store: float = 0.837  # where an element's nodes end inside a sector, in layout C
    ragged_load: float = 0.0714
    short_run: float = 1.36
    unstashed_by_rows: float = 0.214
    spread: float = 0.17  # in layout C
    evicted: float = 0.0676  # if prefetches fill the last-level cache
    # The cycles of the first-level cache for a word of each lane
    entry: float = 0.403
    load: float = 3.42
    stashed: float = 1.5
    store: float = 0.92
    # The cycles of the multipliers that splitting a float of each lane costs
    split_entry: float = 0.766
    split_operand: float = 0.741
    # The cycles that a warp waits for each
    window: float = 342
    miss: float = 278
    miss_by_rows: float = 494
    late_window: float = 242
    load_wait: float = 32.7
    factor_wait: float = 49.1
    task: float = 514
    prefetch: float = 78.6
    # Others
    prefetched: float = 0.148  # the share of a miss that each window of lead leaves
    prefetched_factors: float = 0.865
    stashed_factors: float = 0.186
    alone: float = 0.247  # the share of its multiplications' time for which a warp loads nothing
    spilling: float = 0.065
    cramped: float = 0.109  # lost if local memory took all of the first-level cache
    crowded: float = 0.0562  # lost if a window's lines took all of the rest
    tail: float = 0.804  # turns, during which a call starts or ends
    sharpness: float = 2.34


@dataclass(frozen=True)
class Flow:
    """What all warps do for one element."""

    moved_bytes: float
    turn_bytes: float  # that a group moves in a turn
    operand_bytes: int
    parts: int  # each of which reads all operands
    run_bytes: int  # that a group has side by side in layout F, and otherwise 0
    band_bytes: int  # that a task has of one element, in an array at the result's nodes
    words: int  # in a real
    fold: bool
    warpgroups: bool
    elements_first: bool
    multiply_adds: float
    entries: float  # read from local memory into registers
    split_entries: float
    operands: int
    operand_loads: int
    factor_loads: int
    widths: tuple[int, int]  # of an access, before the product and after it
    results: int
    ragged_results: bool
    ragged_operands: bool
    spread: bool
    stores: int
    tasks: float
    windows: int  # of each task
    steps: int  # of each task, if it holds its operands
    bands_in_turn: int
    load_ahead: bool
    warps: int
    register_share: float  # what a work-item needs of those that it has
    local_bytes: float
    window_bytes: float  # of the lines that a group's windows touch
    prefetch: int = 0
    stash: bool = False
    early_bytes: float = 0  # that wait in the last-level cache for one group

    @property
    def stored_bytes(self) -> int:
        return 4 * self.words * self.stores


def copy_share(f: Flow, unit: Unit, w: Weights = Weights()) -> float:
    """The time of a copy of the same bytes, over its own."""
    traffic = f.moved_bytes + _wasted_bytes(f, unit, w)
    copying = w.memory * traffic / unit.memory_bytes
    last_level = w.last_level * (traffic + (f.parts - 1) * f.operand_bytes) / unit.memory_bytes
    loads = f.operand_loads / f.widths[0] ** 0.7 + f.factor_loads / f.widths[1] ** 0.7
    words = w.entry * f.entries + w.store * f.stores + w.stashed * f.stash * f.factor_loads
    cache = (f.words * words + w.load * loads) / WARP

    kind = w.warpgroups if f.warpgroups else w.floats if f.words == 1 else w.doubles
    multiplying = kind * f.multiply_adds / unit.on_tensor_cores[f.words - 1]
    if f.words == 1 and not f.warpgroups:
        multiplying *= w.quartets if f.fold else 1
        multiplying += (w.split_entry * f.split_entries + w.split_operand * f.operands) / WARP
    waiting = (_cycles_waiting(f, w) + w.alone * SCHEDULERS * multiplying) / f.warps

    cycles = smooth_maximum(w.sharpness, copying, last_level, cache, multiplying, waiting)
    cycles *= 1 + w.spilling * f.register_share**8
    cycles *= 1 + w.cramped * (f.local_bytes / unit.cache_bytes) ** 2
    cycles *= 1 + w.crowded * f.window_bytes / max(1, unit.cache_bytes - f.local_bytes)
    cycles *= 1 + w.tail * f.turn_bytes / BYTES_OF_A_CALL
    return f.moved_bytes / unit.memory_bytes / cycles


def _wasted_bytes(f: Flow, unit: Unit, w: Weights) -> float:
    wasted, kept_bytes = w.stored * f.stored_bytes, unit.prefetch_bytes or _SURELY_KEPT_BYTES
    wasted += w.evicted * f.moved_bytes * (f.early_bytes / kept_bytes) ** 2
    if f.run_bytes:
        wasted += w.stored_by_rows * f.stored_bytes + w.short_run / f.run_bytes * f.moved_bytes
        wasted += w.unstashed_by_rows * 4 * f.words * f.factor_loads * (not f.stash)
        return wasted
    wasted += w.ragged_store * f.ragged_results * f.stored_bytes / f.words
    wasted += w.ragged_load * f.ragged_operands * f.operand_bytes
    wasted += w.spread * f.spread * f.moved_bytes
    if f.fold:  # Partners lie all over an element.
        wasted += (w.scattered * f.moved_bytes + w.scattered_store * f.stored_bytes) / f.words
    elif f.parts > 1:
        wasted += w.seam * f.parts * f.results
    return wasted


def _cycles_waiting(f: Flow, w: Weights) -> float:
    miss = w.miss_by_rows if f.run_bytes else w.miss * f.words
    window = w.window + w.late_window * (not f.load_ahead) + miss * w.prefetched**f.prefetch
    factors = w.factor_wait * f.factor_loads / WARP
    if f.steps:
        factors = f.tasks * f.steps * (150 + 600 * bool(f.factor_loads))
    elif f.prefetch:
        window += w.prefetch
        factors *= w.stashed_factors if f.stash else w.prefetched_factors
    return (
        f.tasks * (w.task + f.windows * window)
        + w.load_wait * f.operand_loads / f.widths[0] / WARP
        + factors
    )
