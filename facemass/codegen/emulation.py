"""Stands in for `mma.sync` on a device that lacks it, so that any device can check such a recipe.

The code that feeds the instruction stays as it is, but one work-item plays a whole warp:

    for each lane:   the statements up to the instruction;  post the lane's numbers of A and B
    for each lane:   its sums, from all posts;  the statements up to the next instruction

An exchange through local memory would need a barrier at each instruction, which PoCL miscompiles.
"""

from collections import Counter
from collections.abc import Iterator, Set
from contextlib import nullcontext
from functools import partial
from itertools import cycle, groupby

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.emulated import POSTED_A, POSTED_NUMBERS
from facemass.codegen.intrinsics import intrinsic
from facemass.codegen.mma_shapes import SHAPES, Shape
from facemass.codegen.statements import LANE, Statements, smaller
from facemass.codegen.tags import Note
from facemass.device import WARP
from facemass.kernel.expressions import Rewriter, name_of, substitute

_SHAPES = {intrinsic(shape.name).function: shape for shape in SHAPES}
_CONVERSION = {"facemass_bf16_pair": p.Variable("facemass_emulated_bf16_pair")}

Run = list[lp.InstructionBase]  # statements that one lane can finish before the next begins


def emulate_mma(program: lp.TranslationUnit) -> lp.TranslationUnit:
    kernel = program.default_entrypoint
    if not (shapes := set(filter(None, map(_shape_of, kernel.instructions)))):
        return program
    code, threads = Statements(kernel), kernel.get_constant_iname_length(LANE.name)
    meetings = (s for s in kernel.instructions if _shape_of(s) or _is_barrier(s))
    together = frozenset().union(*(statement.within_inames for statement in meetings))
    runs = list(_runs(code, shapes.pop().dtype, together))

    uses = Counter(name for run in runs for name in {n for s in run for n in s.dependency_names()})
    kept = {
        name: temporary
        for name, temporary in kernel.temporary_variables.items()
        if temporary.address_space == lp.AddressSpace.PRIVATE
        and uses[name] > 1
        and name not in kernel.all_params()
    }
    for name, temporary in kept.items():
        code.reshape(p.Variable(name), (WARP, *temporary.shape), "C")

    code.within = kernel.instructions[0].within_inames & together - {LANE.name}
    with code.loop("warp", threads, "l.0", step=WARP) as warp:
        # PoCL would put barriers into loops that it sees to be equally long for all work-items.
        lanes = code.let("lanes", smaller(WARP, threads - WARP * warp))
        for run in runs:
            code.within = run[0].within_inames & together - {LANE.name} | {warp.name}
            is_common = _is_common(kernel, run[0])
            with nullcontext(0) if is_common else code.loop("warp_lane", lanes.name) as own:
                lane = 0 if is_common else code.let("lane", WARP * warp + own)
                of_lane = partial(_of_lane, names=kept.keys(), own=own, lane=lane)
                code.statements += (
                    s.with_transformed_expressions(of_lane).copy(
                        within_inames=s.within_inames - {LANE.name} | code.within,
                        predicates=frozenset(map(of_lane, s.predicates)),
                    )
                    for s in run
                )
    note = Note("tensor cores are emulated, as this device has none")
    return program.with_kernel(code.build(code.take()).tagged(note))


def _runs(code: Statements, dtype: np.dtype, together: Set[str]) -> Iterator[Run]:
    """`together` are the loops that the lanes go through in step."""
    # While some lanes still read one board, others post to the next.
    boards = cycle([code.variable("board", dtype, (WARP, POSTED_NUMBERS)) for _ in range(2)])
    unused, own = code.variable("unused", dtype), p.BitwiseAnd((LANE, WARP - 1))
    stretches: list[Run] = [[]]
    for statement in code.kernel.instructions:
        if not (shape := _shape_of(statement)):
            stretches[-1].append(statement)
            continue
        sums, *numbers = statement.expression.parameters
        a, b, board = numbers[: -shape.quartets], numbers[-shape.quartets :], next(boards)
        a = a if shape.octets == 2 else [x for number in a for x in (number, 0)]
        code.within, posted = statement.within_inames, [*[*a, 0, 0][:POSTED_A], *b, 0]
        with code.when(*statement.predicates):
            code.call((unused, board[own, 0]), intrinsic("post", *posted[:POSTED_NUMBERS]))
        stretches[-1] += code.take()
        added = intrinsic(f"emulated_{shape.word}", sums, board[0, 0], own)
        stretches.append([statement.copy(expression=added)])

    def place(statement: lp.InstructionBase) -> tuple[Set[str], bool]:
        return statement.within_inames & together, _is_common(code.kernel, statement)

    return (list(run) for stretch in stretches for _, run in groupby(stretch, place))


def _of_lane(expr: Expression, names: Set[str], own: Expression, lane: Expression) -> Expression:
    """Each of the named variables has gained an axis of lanes."""

    def entry(read: p.Subscript) -> Expression:
        index = tuple(map(rewriter, read.index_tuple))
        return read.aggregate[(own, *index) if name_of(read) in names else index]

    rewriter = Rewriter(subscript=entry)
    rewriter.map_variable = lambda x: x[own,] if x.name in names else x
    return substitute(rewriter(expr), _CONVERSION | {LANE.name: lane})


def _shape_of(statement: lp.InstructionBase) -> Shape | None:
    return _SHAPES.get(getattr(getattr(statement, "expression", None), "function", None))


def _is_barrier(statement: lp.InstructionBase) -> bool:
    return isinstance(statement, lp.BarrierInstruction)


def _is_common(kernel: lp.LoopKernel, statement: lp.InstructionBase) -> bool:
    """Whether it runs once for the warp: it is a barrier, or it gives a loop its length."""
    return _is_barrier(statement) or not kernel.all_params().isdisjoint(
        statement.assignee_var_names()
    )
