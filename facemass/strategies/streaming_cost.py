"""The time of `stream` for one element, in cycles of a compute unit.

As in cost.py, it is a smooth maximum of what each part of the unit needs, and of what the warps
would take if they only waited for their own loads and multiplications.
"""

from dataclasses import dataclass

from facemass.strategies.cost import smooth_maximum
from facemass.strategies.unit import SCHEDULERS, Unit
from facemass.transform.emit.statements import WARP


@dataclass(frozen=True)
class Weights:
    # Multiples of the time at the peak rate
    memory: float = 1.05
    doubles: float = 1.0
    floats: float = 0.65
    warpgroups: float = 0.33
    quartets: float = 1.3  # times that of floats, by the instructions of half the depth
    last_level: float = 0.5
    # Bytes that are wasted for each
    stored: float = 0.3
    stored_by_rows: float = 0.5
    by_rows: float = 0.08
    scattered: float = 0.3
    scattered_store: float = 0.6
    short_run: float = 15
    # The cycles of the first-level cache for a word of each lane
    entry: float = 1.0
    load: float = 2.5
    store: float = 5
    # The cycles of the multipliers that splitting a float of each lane costs
    split_entry: float = 0.5
    split_operand: float = 1.0
    # The cycles that a warp waits for each
    window: float = 300
    late_window: float = 500
    load_wait: float = 6
    factor_wait: float = 15
    task: float = 500
    # Others
    alone: float = 0.5  # the share of its multiplications' time for which a warp loads nothing
    spilling: float = 0.03
    cramped: float = 0.05  # lost if local memory took all of the first-level cache
    sharpness: float = 3.5


@dataclass(frozen=True)
class Flow:
    """What all warps do for one element."""

    moved_bytes: float
    stored_bytes: int
    reread_bytes: int  # by other compute units
    run_bytes: int  # that a group has side by side in layout F, and otherwise 0
    words: int  # in a real
    fold: bool
    warpgroups: bool
    multiply_adds: float
    entries: float  # read from local memory into registers
    split_entries: float
    operands: int
    operand_loads: int
    factor_loads: int
    stores: int
    tasks: float
    windows: int  # of each task
    load_ahead: bool
    warps: int
    register_share: float  # what a work-item needs of those that it has
    local_bytes: float


def copy_share(f: Flow, unit: Unit, w: Weights = Weights()) -> float:
    """The time of a copy of the same bytes, over its own."""
    wasted = w.stored * f.stored_bytes
    if f.run_bytes:
        wasted += w.stored_by_rows * f.stored_bytes
        wasted += (w.by_rows + w.short_run / f.run_bytes) * f.moved_bytes
    elif f.fold:  # Partners lie all over an element.
        wasted += (w.scattered * f.moved_bytes + w.scattered_store * f.stored_bytes) / f.words
    copying = w.memory * (f.moved_bytes + wasted) / unit.memory_bytes
    last_level = w.last_level * (f.moved_bytes + f.reread_bytes + wasted) / unit.memory_bytes
    loads = f.operand_loads + f.factor_loads
    cache = f.words * (w.entry * f.entries + w.store * f.stores) / WARP + w.load * loads / WARP

    kind = w.warpgroups if f.warpgroups else w.floats if f.words == 1 else w.doubles
    multiplying = kind * f.multiply_adds / unit.on_tensor_cores[f.words - 1]
    if f.words == 1 and not f.warpgroups:
        multiplying *= w.quartets if f.fold else 1
        multiplying += (w.split_entry * f.split_entries + w.split_operand * f.operands) / WARP

    waiting = f.tasks * (w.task + f.windows * (w.window + w.late_window * (not f.load_ahead)))
    waiting += (w.load_wait * f.operand_loads + w.factor_wait * f.factor_loads) / WARP
    waiting = (waiting + w.alone * SCHEDULERS * multiplying) / f.warps

    cycles = smooth_maximum(w.sharpness, copying, last_level, cache, multiplying, waiting)
    cycles *= 1 + w.spilling * f.register_share**8
    cycles *= 1 + w.cramped * (f.local_bytes / unit.cache_bytes) ** 2
    return f.moved_bytes / unit.memory_bytes / cycles
