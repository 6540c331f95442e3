"""The time of a staged graph on a GPU.

A compute unit runs some work-groups at once. They can go no faster than the busiest of its parts
serves them, nor than each would go alone, waiting for its loads and its slowest warp. The time is
a smooth maximum of those limits, with weights fitted to an H100 (docs/internals.md).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

import numpy as np

from facemass.graph.phases import Region
from facemass.graph.work import Work, work_of
from facemass.strategies.unit import Unit
from facemass.transform.emit.statements import WARP
from facemass.transform.fusing.baked import Baked
from facemass.transform.fusing.multiplier import Multiplier
from facemass.transform.fusing.register_tiles import RegisterTiles
from facemass.transform.fusing.schedule import Schedule
from facemass.transform.fusing.sweeps import MAX_UNROLLED_PASSES
from facemass.transform.fusing.tensor_cores import TensorCores, batches_of

_SCHEDULERS = 4
_BASE_REGISTERS = 24
_INSTRUCTION_CACHE_BYTES = 32 * 1024


@dataclass(frozen=True)
class Weights:
    memory: float = 1.0
    local: float = 1.2
    gather: float = 3.0  # as a multiple of a plain load
    arithmetic: float = 1.2
    issue: float = 1.3
    matrix: float = 1 / 24  # cycles for each byte from the last-level cache
    fetch: float = 1.0  # cycles for each instruction that misses its cache
    latency: float = 900  # cycles of a load
    alone: float = 3.0  # cycles between two instructions of a warp
    pull: float = 1 / 40  # cycles for each byte that a lone group moves
    barrier: float = 100
    cached: float = 100  # cycles that a warp waits for a load of the matrix
    start: float = 800
    sharpness: float = 3.0


@dataclass(frozen=True)
class Effort:
    """Some equal tasks, and what one warp does for each."""

    tasks: int
    instructions: float
    arithmetic: float  # cycles of the whole unit's multipliers
    local: float  # cycles of local memory and the first-level cache
    registers: int
    gathers: float = 0  # cycles, if they were plain loads
    waits: float = 0  # for DRAM
    cached_waits: float = 0
    matrix_bytes: float = 0  # of all tasks
    code_bytes: float = 0  # of all tasks


def cycles(
    schedule: Schedule, unit: Unit, groups: int, element_bytes: int, weights: Weights = Weights()
) -> float:
    """For each element, with so many groups on a unit."""
    phases, warps = efforts(schedule, unit), -(-schedule.threads // WARP)
    every, moved = [e for phase in phases for e in phase], element_bytes * schedule.elements

    def local(effort: Effort) -> float:
        return effort.local + weights.gather * effort.gathers

    def busy(these: list[Effort]) -> list[float]:
        return [
            weights.local * sum(e.tasks * local(e) for e in these),
            weights.arithmetic * sum(e.tasks * e.arithmetic for e in these),
            weights.issue * sum(e.tasks * e.instructions for e in these) / _SCHEDULERS,
        ]

    def alone(phase: list[Effort]) -> float:
        def of_a_task(e: Effort) -> float:
            own = weights.alone * e.instructions + _SCHEDULERS * e.arithmetic
            return own + weights.cached * e.cached_waits

        shared_out = sum(e.tasks * of_a_task(e) for e in phase) / warps
        longest = max((-(-e.tasks // warps) * of_a_task(e) for e in phase), default=0)
        waiting = weights.latency * sum(e.waits for e in phase)
        return max(shared_out, longest, *busy(phase)) + waiting + weights.barrier

    matrix_bytes = sum(e.matrix_bytes for e in every)
    room = max(1, unit.cache_bytes - groups * schedule.rough_local_bytes)
    reloading = weights.matrix * matrix_bytes * min(1, (2 * matrix_bytes / room) ** 2)
    code_bytes = sum(e.code_bytes for e in every)
    fetching = weights.fetch * max(0, code_bytes - _INSTRUCTION_CACHE_BYTES) / 16
    by_itself = sum(map(alone, phases)) + weights.pull * moved + weights.start + reloading
    limits = (
        weights.memory * moved / unit.memory_bytes,
        reloading,
        fetching,
        *busy(every),
        by_itself / groups,
    )
    return float(np.linalg.norm(limits, weights.sharpness)) / schedule.elements


def registers_needed(schedule: Schedule, unit: Unit) -> int:
    """By a work-item that loads nothing early."""
    return _BASE_REGISTERS + max(e.registers for phase in efforts(schedule, unit) for e in phase)


@lru_cache(maxsize=16)
def efforts(schedule: Schedule, unit: Unit) -> list[list[Effort]]:
    """In each phase."""
    return [
        [
            *_of_sweeps(schedule, unit, sweeps),
            *(e for region in phase.regions for e in _of_region(schedule, unit, region)),
        ]
        for phase, sweeps in zip(schedule.phases.sequence, work_of(schedule.phases), strict=True)
    ]


def _of_sweeps(schedule: Schedule, unit: Unit, sweeps: list[Work]) -> Iterator[Effort]:
    words, room, waited = schedule.dtype.itemsize // 4, schedule.early, 0.0
    for work in sweeps:
        jobs = work.jobs * schedule.elements
        passes = -(-jobs // schedule.threads)
        # Early loads are all under way at once. The others wait, a pass at a time.
        late = work.depth
        for needed in (words * work.plain_loads + work.index_loads, words * work.gathers):
            if needed and passes * needed <= room and passes <= MAX_UNROLLED_PASSES:
                room, late = room - passes * needed, late - 1
        early = max(0.0, work.depth - max(0, late) - waited)
        waited += early
        moves = work.plain_loads + work.stores
        yield Effort(
            tasks=-(-jobs // WARP),
            instructions=8
            + work.arithmetic
            + work.indexing
            + work.tile_accesses
            + 3 * (work.loads + work.stores),
            arithmetic=work.arithmetic * WARP / unit.multiply_adds[words - 1],
            local=words * (work.tile_accesses + moves)
            + moves
            + work.index_loads
            + work.shared_loads,
            registers=words * min(work.widest, 8 + work.widest // 2),
            gathers=words * work.gathers,
            waits=early + max(0, late) * (1 + passes) / 2,
        )


def _of_region(schedule: Schedule, unit: Unit, region: Region) -> Iterator[Effort]:
    multiplier: Multiplier = schedule.multiplier(region.number)
    if isinstance(multiplier, TensorCores):
        yield _on_tensor_cores(schedule, unit, region, multiplier)
        return
    words, first = schedule.dtype.itemsize // 4, region.products[0]
    rate = unit.multiply_adds[words - 1] / WARP
    for matrices, count in region.kinds.items():
        columns = sum(matrix.values.shape[1] for matrix in matrices)
        if isinstance(multiplier, Baked):
            shares = -(-first.rows // multiplier.height(schedule.dtype))
            literals = sum(matrix.nonzeros for matrix in matrices) / shares
            accesses = columns + first.rows / shares
            yield Effort(
                tasks=shares * -(-count * first.lines * schedule.elements // WARP),
                instructions=12 + literals * words + accesses,
                arithmetic=literals / rate,
                local=words * accesses,
                registers=words * (2 + -(-first.rows // shares)),
                code_bytes=16 * words * literals * shares,
            )
        elif isinstance(multiplier, RegisterTiles):
            slots, down = multiplier.slots, -(-first.rows // multiplier.rows)
            rows = multiplier.vector * -(-first.rows // (down * multiplier.vector))
            jobs = down * count * first.lines * -(-schedule.elements // slots)
            yield Effort(
                tasks=-(-jobs // WARP),
                instructions=20 + columns * (slots * rows + slots + rows / multiplier.vector + 1),
                arithmetic=columns * slots * rows / rate,
                local=words * (columns * (slots + rows / 2) + slots * rows),
                registers=words * (slots * rows + slots + rows),
                cached_waits=columns / 4,
                matrix_bytes=4 * words * columns * rows * down,
            )


def _on_tensor_cores(schedule: Schedule, unit: Unit, region: Region, shape: TensorCores) -> Effort:
    words = schedule.dtype.itemsize // 4
    depth, block = 8 // words, shape.rows * shape.slots // WARP  # a lane's sums of one product
    bands, runs = shape.tasks(region, schedule.elements)
    batches = batches_of(region, shape.batch_size)

    def columns(lengths: Iterator[int]) -> int:
        return sum(depth * ceil(length / depth) for length in lengths)

    multiplied = columns(n for product in region.products for _, n in product.sources)
    operands = sum(columns(n for _, n in {s for p in b for s in p.sources}) for b in batches)
    entries = sum(
        columns(m.values.shape[1] for m in {m for p in b for m in p.matrices}) for b in batches
    )
    numbers = (operands * shape.slots + entries * shape.rows) / WARP  # that a lane loads
    terms, results = len(region.coefficients) * block, len(region.results) * block
    held = results * (shape.rounds(region, schedule.elements, schedule.threads) - 1)
    held *= region.number in schedule.holding
    sums = len(batches[0]) * block * 2
    return Effort(
        tasks=bands * runs,
        instructions=multiplied * block / 8 + numbers * (4 if words == 1 else 1) + terms + results,
        arithmetic=WARP * block * multiplied / unit.on_tensor_cores[words - 1]
        + WARP * terms / unit.multiply_adds[words - 1],
        local=words * (numbers + results) + terms / 4,
        registers=sums + words * (held + results * (len(batches) > 1) + 8),
        cached_waits=entries / depth / 8,
        matrix_bytes=4 * words * bands * shape.rows * entries,
    )
