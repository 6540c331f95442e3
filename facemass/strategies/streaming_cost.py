"""The time of `stream`, as a multiple of a copy's.

The busiest part of a compute unit counts most, and the others get in its way. The weights were
fitted to searches on an H100, without `fold` and `warpgroups` (benchmarks/fit_cost.py).
"""

from dataclasses import dataclass

from facemass.strategies.cost import smooth_maximum
from facemass.strategies.unit import Unit


@dataclass(frozen=True)
class Weights:
    # In multiply-adds of the plain units
    doubles: float = 0.5  # a multiply-add on tensor cores
    floats: float = 0.42
    entry_in_cache: float = 8
    operand_in_cache: float = 24
    operand_reread: float = 42
    # In FP32, each instruction that handles a number holds up so many multiply-adds on them.
    split_entry: float = 7
    load_entry: float = 2
    split_operand: float = 14
    # Multiples of a copy's time
    memory: float = 1.35
    last_level: float = 0.6
    # Shares of the time
    scattered: float = 0.2  # a guess
    without_load_ahead: float = 0.12
    nearly_spilling: float = 0.05
    sharpness: float = 4


@dataclass(frozen=True)
class Flow:
    """What all warps do for one element."""

    moved_bytes: float
    words: int  # in a real
    multiply_adds: float
    entries: float  # read from local memory into registers
    operands: float  # made ready for the tensor cores
    operand_loads: int  # by one band of one part
    bands: int
    parts: int
    compact: bool
    scattered: bool  # whether neighbouring lanes take nodes from all over an element
    load_ahead: bool
    register_share: float  # what a work-item needs of those that it has
    reloading: float


def copy_share(f: Flow, unit: Unit, w: Weights = Weights()) -> float:
    """The time of a copy of the same bytes, over its own."""
    per_copy = unit.multiply_adds[f.words - 1] * f.moved_bytes / unit.memory_bytes
    if f.words == 1:
        splitting = (w.split_entry * f.compact + w.load_entry) * f.entries
        multiplying = w.floats * (f.multiply_adds + splitting + w.split_operand * f.operands)
    else:
        multiplying = w.doubles * f.multiply_adds
    cache = w.entry_in_cache * f.entries + w.operand_in_cache * f.operand_loads * f.bands * f.parts
    rereading = w.operand_reread * f.operand_loads * (f.parts - 1)

    time = f.reloading * smooth_maximum(
        w.sharpness,
        w.memory,
        multiplying / per_copy,
        cache / f.words / per_copy,
        w.last_level * (1 + rereading / per_copy),
    )
    time *= 1 + w.scattered * f.scattered
    time *= 1 + w.without_load_ahead * (not f.load_ahead)
    return 1 / (time * (1 + w.nearly_spilling * f.register_share**8))
