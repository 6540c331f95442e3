"""What a schedule asks of a GPU, in numbers that hold on any. The cost model reads only these."""

from collections.abc import Iterable
from math import inf
from operator import mul
from typing import NamedTuple, Self

from facemass.codegen.vectors import SECTOR_BYTES
from facemass.device import WARP
from facemass.schedule.schedule import Schedule


class Instructions(NamedTuple):
    """Counts the instructions of warps. A word is 32 bits in each lane."""

    arithmetic: float = 0  # on reals
    products: float = 0  # a lane's multiply-adds on tensor cores, as if at their full rate
    warpgroup_products: float = 0  # the same by `wgmma`
    splits: float = 0  # of floats, for those
    indexing: float = 0
    local: float = 0  # accesses to local memory
    local_words: float = 0
    loads: float = 0  # of data from global memory
    stores: float = 0
    words: float = 0  # of those loads and stores
    scattered: float = 0  # words of loads whose lanes reach into many lines
    entries: float = 0  # words of matrices that come through the cache
    steps: float = 0  # that each wait for the one before, such as windows of columns
    cache_waits: float = 0  # for data that the last-level cache can serve
    matrix_waits: float = 0  # for entries

    @classmethod
    def total(cls, parts: Iterable[tuple[float, "Instructions"]]) -> Self:
        """The sum of so many times each."""
        times, each = zip(*parts, strict=True)
        return cls._make([sum(map(mul, times, counts)) for counts in zip(*each, strict=True)])


class TaskCounts(NamedTuple):
    """So many equal tasks, of a warp each."""

    number: float
    each: Instructions
    registers: int = 0  # that a lane needs for them


class Activity(NamedTuple):
    """The instructions with which a team moves data, or those with which it multiplies."""

    all: Instructions
    longest: Instructions  # those of its slowest warp

    @classmethod
    def of(cls, phases: Iterable[tuple[int, Iterable[TaskCounts]]], threads: int) -> Self:
        """Each phase comes with its repeats. Its tasks go to the warps round robin."""
        warps = max(1, threads // WARP)
        every, longest = [(0.0, Instructions())], [(0.0, Instructions())]
        for repeats, kinds in phases:
            count = sum(tasks.number for tasks in kinds)
            for tasks in kinds:
                every.append((repeats * tasks.number, tasks.each))
                longest.append((repeats * tasks.number * -(-count // warps) / count, tasks.each))
        return cls(Instructions.total(every), Instructions.total(longest))


class Runs(NamedTuple):
    """Counts the stretches of global memory that lie side by side, where those are short."""

    read: float = 0
    written: float = 0  # that start and end inside a sector
    aligned: float = 0


class Counts(NamedTuple):
    """For one tile of a team, which is the warps that wait for each other, or else one warp."""

    moving: Activity
    multiplying: Activity
    words: int  # in a real
    teams: float  # on a compute unit at once
    warps: int  # of a team
    useful_bytes: float  # that the roofline counts
    written_bytes: float
    local_bytes: int  # of all teams on the unit
    register_share: float  # what a lane needs, over what it has
    memory_waits: float  # in which the slowest warp has nothing else to do
    covered_waits: float = 0  # for loads that started a turn before, or that were prefetched
    barriers: float = 0
    overlaps: float = 0  # how far some warps move while others multiply
    starts: float = 0  # of work-groups
    is_static: bool = False  # Each team has many tiles, which are assigned statically.
    runs: Runs = Runs()
    gathered_bytes: float = 0  # from other elements, which are mostly cached
    reread_bytes: float = 0  # that another team has just loaded
    lone_sectors: float = 0  # that are asked for without the rest of their line
    matrix_bytes: float = 0  # that pass through the first-level cache
    matrix_size: float = 0  # in bytes
    prefetched_bytes: float = 0  # that wait in the last-level cache
    pending_bytes: float = 0  # of loads under way, for which the first-level cache needs room
    bulk_runs: float = 0  # that TMA moves
    code_words: float = 0  # of a baked matrix
    setup_bytes: float = 0  # that a work-group copies before its first tile


def useful_share(schedule: Schedule) -> float:
    """The share of a tile's slots that the next tile does not repeat."""
    overlap = SECTOR_BYTES // schedule.dtype.itemsize * (schedule.align and schedule.by_rows)
    return 1 - overlap / schedule.elements


def runs_of(schedule: Schedule, useful_bytes: float, written_bytes: float, elements: int) -> Runs:
    """The runs in layout F, where each has so many elements. Layout C has no short ones."""
    size = elements * schedule.dtype.itemsize if schedule.by_rows else inf
    read, written = (useful_bytes - written_bytes) / size, written_bytes / size
    return Runs(read, aligned=written) if schedule.align else Runs(read, written)
