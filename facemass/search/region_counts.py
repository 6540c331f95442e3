"""What the warps do in a region, by its multiplier."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, Self

from facemass.device import WARP
from facemass.graph.nodes import passes_of
from facemass.graph.regions import Region
from facemass.schedule.batches import ColumnLoop
from facemass.schedule.multipliers import Baked, Multiplier, RegisterTiles, TileShape
from facemass.schedule.tensor_cores import ORBIT, TensorCores
from facemass.search.counts import Instructions, TaskCounts

_SHARERS_OF_A_LOAD = 16  # With fewer lanes in each block, a warp's load takes several turns.
_LOCAL_FRAGMENTS, _FEWEST_TENSOR_REGISTERS = 16, 40  # registers
_WORDS_OF_A_PLANE = 4


class Multiplication(NamedTuple):
    tasks: list[TaskCounts]
    resident: int = 0  # registers that stay taken from tile to tile
    matrix_bytes: float = 0  # as in Counts
    matrix_size: float = 0
    code_words: float = 0

    @classmethod
    def total(cls, parts: Iterable["Multiplication"]) -> Self:
        tasks, *others = zip(cls([]), *parts, strict=True)
        return cls([*chain(*tasks)], *map(sum, others))


@lru_cache(maxsize=4096)
def multiplication_of(
    multiplier: Multiplier, region: Region, team: TileShape, holds: bool, has_wide_cores: bool
) -> Multiplication:
    if isinstance(multiplier, TensorCores):
        parts = [
            _on_tensor_cores(*x, team, holds, has_wide_cores) for x in multiplier.each_part(region)
        ]
    elif isinstance(multiplier, Baked):
        parts = list(_baked(multiplier, region, team))
    else:
        assert isinstance(multiplier, RegisterTiles)
        parts = list(_in_register_tiles(multiplier, region, team))
    return Multiplication.total(parts)


def _baked(baked: Baked, region: Region, team: TileShape) -> Iterator[Multiplication]:
    words = team.dtype.itemsize // 4
    for stack in region.stacks:
        rows, columns = stack.matrix.shape
        shares, operations, held = baked.shares(stack, team), float(stack.nonzeros), float(rows)
        if baked.fold:
            matrix = baked.factored(stack, team.dtype)
            shares = min(shares, len(matrix.bundles))
            operations, held = matrix.operations(shares), matrix.held(shares) * shares
            # The largest share has a whole number of orbits.
            operations *= -(-len(matrix.bundles) // shares) * shares / len(matrix.bundles)
        lines = len(stack.members) * passes_of(stack.first.axes) * stack.first.lines * team.elements
        accesses = columns + rows / shares
        each = Instructions(
            operations / shares, indexing=8, local=accesses, local_words=words * accesses
        )
        tasks = TaskCounts(shares * -(-lines // WARP), each, round(words * (4 + held / shares)))
        yield Multiplication([tasks], code_words=words * operations)


def _in_register_tiles(
    shape: RegisterTiles, region: Region, team: TileShape
) -> Iterator[Multiplication]:
    words, slots = team.dtype.itemsize // 4, min(shape.slots, team.elements)
    for stack in region.stacks:
        across, down, vectors = shape.blocks(len(stack.matrix), team.elements)
        rows, columns = vectors * shape.vector, stack.matrix.shape[1]
        jobs = across * down * len(stack.members) * passes_of(stack.first.axes) * stack.first.lines
        accesses, spread = (columns + rows) * slots, max(1, _SHARERS_OF_A_LOAD * down / jobs)
        each = Instructions(
            arithmetic=columns * slots * rows,
            indexing=columns,
            local=accesses,
            local_words=words * accesses,
            entries=columns * rows * words * spread,
            steps=columns,
            matrix_waits=columns / 4,
        )
        size = columns * rows * down * team.dtype.itemsize
        registers = words * (slots * rows + 2 * (slots + rows))
        yield Multiplication([TaskCounts(-(-jobs // WARP), each, registers)], 0, size, size)


def _on_tensor_cores(
    shape: TensorCores, part: Region, team: TileShape, holds: bool, has_wide_cores: bool
) -> Multiplication:
    words, batches = team.dtype.itemsize // 4, shape.batches(part)
    bands, runs = shape.tasks(part, team.elements)
    loops = [_loop(shape, loop, team, has_wide_cores) for batch in batches for loop in batch.loops]
    results = len(part.results) * shape.sums
    unfolding = 2 * shape.sums * sum(sum(batch.in_signed_sums) for batch in batches)
    mixing = shape.sums * sum(len(mix) - 1 for batch in batches for mix in batch.mixes.values())
    ends = Instructions(
        arithmetic=(len(part.coefficients) - len(part.results)) * shape.sums + unfolding + mixing,
        indexing=16 + results * shape.fold,
        local=results,
        local_words=words * results,
    )
    each = Instructions.total([(1, ends), *((1, loop.each) for loop in loops)])

    # The compiler needs about twice the registers that the results of earlier rounds fill.
    earlier = 2 * (shape.rounds(part, team) - 1) * holds
    is_combined = len(part.coefficients) > len(part.results) or holds
    first, *later = (max(words, shape.parts_of_a_float(x)) * x.totals * shape.sums for x in batches)
    sums = max(first, words * results * is_combined + max(later)) if later else first
    registers = sums + words * (results * earlier + 4) + max(loop.registers for loop in loops)
    size = 0 if shape.local else bands * each.entries * 4 * WARP
    tasks = TaskCounts(bands * runs, each, max(_FEWEST_TENSOR_REGISTERS, round(registers)))
    return Multiplication([tasks], sum(loop.resident for loop in loops), size * runs**0.5, size)


class _Loop(NamedTuple):
    each: Instructions
    registers: float
    resident: int


@lru_cache(maxsize=1024)
def _loop(shape: TensorCores, loop: ColumnLoop, team: TileShape, has_wide_cores: bool) -> _Loop:
    words, depth = team.dtype.itemsize // 4, shape.depth(team.dtype)
    counts, fragment = (
        shape.windows(loop, team.dtype).counts,
        shape.fragment_words(loop, team.dtype),
    )
    windows = (counts.mean() + counts.max()) / 2
    resident = min(int(counts.max()), shape.resident // depth)
    passing = max(0, windows - resident)
    numbers = depth * shape.slots // WARP * (1 if loop.orbits is None else ORBIT)  # of an operand
    runs = len({run for operand in loop.operands for _, run in operand})
    additions = sum(len(operand) - 1 + 2 * (loop.orbits is not None) for operand in loop.operands)
    is_split, is_slow = words == 1 and shape.local and not shape.compact, shape.sides == (8, 8)
    stored = fragment * (1 + is_split) * shape.local
    lead = 1 if shape.local else shape.lead(fragment, max(1, round(passing)))
    tables = loop.orbits is not None
    in_a_window = Instructions(
        arithmetic=numbers * additions,
        products=len(loop.uses) * shape.sums * depth * (1 + (is_slow and has_wide_cores)),
        splits=numbers * len(loop.operands) * (words == 1),
        indexing=1 + tables * numbers / 2,
        local=numbers * runs + stored / _WORDS_OF_A_PLANE + tables,
        local_words=words * numbers * runs + stored + tables,
        steps=1,
    )
    from_cache = Instructions(
        splits=fragment * (words == 1 and not is_split),
        entries=fragment * (not shape.local),
        matrix_waits=(not shape.local) / lead,
    )
    fragments = (
        _LOCAL_FRAGMENTS if shape.local else (lead + 1 / shape.nodes) * fragment * bool(passing)
    )
    fragments = fragments if shape.early or shape.fold or shape.joined else _LOCAL_FRAGMENTS + 4
    operands = numbers * len(loop.operands) * (tables or words == 1)
    each = Instructions.total([(windows, in_a_window), (passing, from_cache)])
    return _Loop(each, fragments + operands, resident * fragment * (3 - words))
