"""The cost model: the time of a schedule on a GPU, from its counts.

The teams on a compute unit can go no faster than device memory serves them, nor than the unit
does all their work, nor than each would go alone, waiting for its loads and its slowest warp. The
time is a smooth maximum of those three. The weights are in weights.json, and
benchmarks/fit_cost.py fits them. All of this works on arrays of counts too.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from facemass.device import WARP
from facemass.search.counts import Activity, Counts, Instructions
from facemass.search.unit import SCHEDULERS, Unit

WEIGHTS_FILE = Path(__file__).with_name("weights.json")


class Weights(NamedTuple):
    # Device memory: the time of a byte, over that in a copy, and the bytes that a run wastes
    reading: float
    writing: float
    read_seam: float
    written_seam: float
    aligned_seam: float
    prefetching: float  # more time, if prefetches fill the last-level cache
    uneven: float  # more time, since some units get more of it, if tiles are assigned statically
    # The last-level cache
    last_level_rate: float  # the bytes that it gives a unit in a cycle
    gathered: float  # bytes that it passes for one that is gathered
    reread: float  # and for one that is read again
    lone_sector: float  # more bytes for such a request
    kept_matrix: float  # the size, over the first-level cache's room, at which half of it is lost
    # The first-level cache and local memory: the cycles that a word adds
    local_word: float
    global_word: float
    scattered_word: float
    entry_word: float
    crowded_word: float  # more for one from global memory, if local memory took the whole cache
    # Arithmetic: the share of its time at the peak rate that other work does not hide
    arithmetic: float
    doubles_on_cores: float
    floats_on_cores: float
    warpgroups: float
    # A scheduler: the same in cycles, for an instruction
    issue: float
    issue_index: float
    issue_split: float
    issue_load: float
    issue_store: float
    cached_code: float  # the words of literals at which half of them miss the instruction cache
    fetch: float  # more cycles for each that does
    # A lone warp: cycles for each
    stall: float  # cycle in which it keeps a scheduler or a multiplier busy
    local_access: float
    step: float
    cache_wait: float
    matrix_wait: float
    lost_matrix_wait: float  # more, if the first-level cache has lost the matrix
    memory_wait: float
    covered_wait: float
    barrier: float  # and each warp of the team
    start: float  # of a work-group
    aligned_run: float  # whose shift a new work-group works out
    bulk_run: float
    own_byte: float  # that its team waits for
    cramped: float  # more, if the loads under way would fill the first-level cache
    # Others
    spilling: float  # more time, if a lane needs all of its registers
    crowded_spilling: float  # and more, if local memory took the whole cache
    lone_warp: float  # more time, if a team has one warp to both move and multiply
    straggler: float  # and for each warp of a group that only waits for the last to end
    launch: float  # cycles
    tail: float  # lifetimes of a team, in which a call starts or ends
    setup_byte: float  # cycles
    sharpness: float  # of the maximum over the three limits
    team_sharpness: float  # and over those of one team


@cache
def weights() -> Weights:
    return Weights(**json.loads(WEIGHTS_FILE.read_text()))


def copy_share(c: Counts, unit: Unit, call_bytes: float, w: Weights) -> float:
    """The time of a copy of the same bytes, over its own. A unit moves so many in the call."""
    room = unit.cache_bytes - c.local_bytes + 1
    lost = c.matrix_size**2 / (c.matrix_size**2 + (w.kept_matrix * room) ** 2)
    memory = _bytes_of_memory(c, unit, w) / unit.memory_bytes
    extra = w.gathered * c.gathered_bytes + w.reread * c.reread_bytes + lost * c.matrix_bytes
    last_level = (c.useful_bytes + extra + w.lone_sector * c.lone_sectors) / w.last_level_rate

    def limits(activity: Activity) -> tuple[float, float]:
        """The cycles for which it keeps the unit busy, and those that it would take alone."""
        cached, multipliers, issuing = _cycles(activity.all, c, unit, w)
        own = activity.longest
        _, own_multipliers, own_issuing = _cycles(own, c, unit, w)
        alone = w.stall * SCHEDULERS * (own_multipliers + own_issuing) + w.local_access * own.local
        alone += w.step * own.steps + w.cache_wait * own.cache_waits
        alone += (w.matrix_wait + w.lost_matrix_wait * lost) * own.matrix_waits
        busy = cached + multipliers + issuing
        return busy, _maximum(w.team_sharpness, alone, cached, multipliers, issuing)

    moving, moving_alone = limits(c.moving)
    multiplying, multiplying_alone = limits(c.multiplying)
    fetching = w.fetch * c.code_words**3 / (c.code_words**2 + w.cached_code**2)
    cramping = 1 + w.cramped * c.teams * c.pending_bytes / room
    waits = (w.memory_wait * c.memory_waits + w.covered_wait * c.covered_waits) * cramping
    waits += w.own_byte * c.useful_bytes * (c.memory_waits > 0)
    moving_alone += waits + w.bulk_run * c.bulk_runs
    multiplying_alone += fetching
    at_once = _maximum(w.team_sharpness, moving_alone, multiplying_alone)
    alone = c.overlaps * at_once + (1 - c.overlaps) * (moving_alone + multiplying_alone)
    start = w.start + w.setup_byte * c.setup_bytes + w.aligned_run * c.runs.aligned
    alone += w.barrier * c.barriers * c.warps + start * c.starts

    busy = last_level + fetching + moving + multiplying
    cycles = _maximum(w.sharpness, memory, busy, alone / c.teams)
    spilling = w.spilling + w.crowded_spilling * (c.local_bytes / unit.cache_bytes) ** 4
    cycles *= 1 + spilling * c.register_share**4
    is_free = c.barriers == 0
    cycles *= 1 + w.straggler * c.warps * is_free + w.lone_warp / c.warps * (1 - is_free)
    ends = w.launch + w.tail * alone + w.setup_byte * c.setup_bytes
    return 1 / unit.memory_bytes / (cycles / c.useful_bytes + ends / call_bytes)


def _bytes_of_memory(c: Counts, unit: Unit, w: Weights) -> float:
    """The size of a copy that would take device memory as long."""
    total = w.reading * (c.useful_bytes - c.written_bytes) + w.writing * c.written_bytes
    total += w.read_seam * c.runs.read + w.written_seam * c.runs.written
    total += w.aligned_seam * c.runs.aligned
    crowded = c.teams * c.prefetched_bytes / unit.prefetch_bytes
    return total * (1 + w.prefetching * crowded**2 + w.uneven * c.is_static)


def _cycles(i: Instructions, c: Counts, unit: Unit, w: Weights) -> tuple[float, float, float]:
    """The cycles that they take in a unit's first-level cache, multipliers and schedulers."""
    cached = w.local_word * i.local_words + w.global_word * i.words
    cached += w.scattered_word * i.scattered + w.entry_word * i.entries
    cached += w.crowded_word * (i.words + i.scattered) * (c.local_bytes / unit.cache_bytes) ** 4
    floats, doubles = 2 - c.words, c.words - 1
    rate = floats * unit.float_rate + doubles * unit.double_rate
    on_cores = floats * w.floats_on_cores / unit.float_core_rate
    on_cores += doubles * w.doubles_on_cores / unit.double_core_rate
    multipliers = w.arithmetic * i.arithmetic / rate + on_cores * i.products
    multipliers += w.warpgroups * i.warpgroup_products / unit.float_core_rate
    issuing = w.issue * (i.arithmetic + i.local) + w.issue_index * i.indexing
    issuing += w.issue_split * i.splits + w.issue_load * i.loads + w.issue_store * i.stores
    return cached, WARP * multipliers, issuing / SCHEDULERS


def _maximum(sharpness: float, *times: float) -> float:
    return sum(time**sharpness for time in times) ** (1 / sharpness)
