"""Multiplies with a block of the product in each work-item's registers.

Each value that is loaded then serves many multiplications. A known matrix is repacked so that a
block's rows load and multiply as vectors.
"""

from collections.abc import Callable

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.statements import component, less, smaller
from facemass.graph.regions import Region, Tile
from facemass.graph.stacks import Stack
from facemass.kernel.tags import vector_type
from facemass.lower.multiply.lines import alike_stacks, lines_of, vectors_of
from facemass.lower.tiled.group import Group
from facemass.schedule.multipliers import RegisterTiles


def tile_registers(group: Group, shape: RegisterTiles, region: Region) -> None:
    for stack in alike_stacks(group, region):
        # Runs of rows whose tiles follow each other are one tall matrix.
        results = ([Tile(x, x.length) for x in member] for member in stack.members)
        if stack.first.lines == 1 and all(map(group.layout.are_adjacent, results)):
            _multiply(group, shape, stack)
            continue
        for run in zip(*stack.members, strict=True):
            _multiply(group, shape, Stack(tuple((product,) for product in run)))


def _multiply(group: Group, shape: RegisterTiles, stack: Stack) -> None:
    code, first, width, rows = group.code, stack.first, shape.vector, len(stack.matrix)
    slots = min(shape.slots, group.elements)
    across, down, vectors = shape.blocks(rows, group.elements)
    dtype = vector_type(group.dtype, width)
    sums = code.variable("sums", dtype, (slots, vectors))
    entries = code.variable("entries", dtype, (vectors,))
    padded = np.pad(stack.matrix, ((0, down * vectors * width - rows), (0, 0)), "edge")
    widths = np.cumsum([matrix.values.shape[1] for matrix in first.matrices])
    runs = np.split(padded.reshape(down, vectors, width, -1), widths[:-1], axis=-1)

    passes = group.crew.passes(down, vectors_of(stack), across, first.outer, first.inner)
    with passes.jobs() as job:
        block, member, slot, *line = job.place
        operands, (result, *_) = lines_of(group, stack, member, slot, *line)

        def beyond(s: Expression) -> Expression:
            """How far a block's slot is from its first. Spare slots repeat the last."""
            distance = across * s
            if group.elements % slots:
                distance = smaller(distance, group.elements - 1 - slot)
            return group.slot_stride * distance

        with code.unrolled("s", slots) as s, code.unrolled("v", vectors) as v:
            code.assign(sums[s, v], 0)
        for run, operand in zip(runs, operands, strict=True):
            entry_at, tag = (
                _reader(group, run, block),
                "unr_hint.4" if group.crew.threads > 1 else None,
            )
            with code.loop("column", run.shape[-1], tag) as k:
                with code.unrolled("v", vectors) as v:
                    code.assign(entries[v], entry_at(v, k))
                with code.unrolled("s", slots) as s:
                    x = group.tiles[operand.start + beyond(s) + operand.stride * k]
                    x = code.let("x", x, group.dtype)
                    with code.unrolled("v", vectors) as v:
                        code.assign(sums[s, v], sums[s, v] + entries[v] * x)

        with code.unrolled("s", slots) as s, code.unrolled("v", vectors) as v:
            for n in range(width):
                row = (block * vectors + v) * width + n
                with code.when(len(padded) == rows or less(row, rows)):
                    entry = group.tiles[result.start + beyond(s) + result.stride * row]
                    code.assign(entry, component(sums[s, v], n, width))


def _reader(
    group: Group, run: np.ndarray, block: Expression
) -> Callable[[Expression, Expression], Expression]:
    """For a run of columns as (block, vector, row of the vector, column)."""
    code, single, (_, vectors, width, _) = group.code, group.schedule.single, run.shape
    if not (single and single.given):
        blocks = run.transpose(0, 3, 1, 2).astype(group.dtype)
        packed = code.constant("packed", blocks if width > 1 else blocks[..., 0], width)
        return lambda v, k: packed[block, k, v]

    places, array = run[:, :, 0].astype(np.int32), single.given
    starts, table = (
        code.variable("row_starts", np.int32, (vectors,)),
        code.constant("rows", places[..., 0]),
    )
    with code.unrolled("v", vectors) as v:
        code.assign(starts[v], table[block, v])
    step, strides = int(np.diff(places[0, 0, :2]).sum()), group.memory.strides(array)
    axis = len(strides) - 1 - strides[::-1].index(1)
    return lambda v, k: p.Variable(array)[
        tuple(starts[v] + step * k if n == axis else 0 for n in range(len(strides)))
    ]
