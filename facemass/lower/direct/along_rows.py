"""A walk that holds the operands, and in each turn computes and stores some nodes' results."""

from collections.abc import Sequence

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.literals import Arithmetic
from facemass.codegen.statements import LANE, less, optimisation_barrier, smaller
from facemass.graph.single import COMPONENT
from facemass.lower.direct.walker import Result, Walker
from facemass.schedule.route import Route


def along_rows(walker: Walker, route: Route, part: Expression) -> None:
    code, dtype, lengths = walker.code, walker.dtype, list(map(len, route.parts))
    held, table = _hold_operands(walker, route, part), code.constant("turns", route.table)
    turns = code.let("nturns", code.constant("lengths", np.array(lengths, np.int32))[part])
    products = code.variable("products", dtype, (route.runs, route.width))
    upcoming = [code.let("upcoming", table[part, 0, n]) for n in range(1 + route.width)]

    with code.loop("turn", turns.name, "unr_hint.1") as turn:
        case, *nodes = (code.let("current", entry) for entry in upcoming)
        following = code.let("following", smaller(turn + 1, max(lengths) - 1))
        for n, entry in enumerate(upcoming):
            code.assign(entry, table[part, following, n])
        loaded = [walker.load(walker.share.factor_loads, node) for node in nodes]

        # Sums that started from a literal would all be moved out of the loop.
        zero = code.let("zero", code.let("zero", optimisation_barrier(nodes[0])), dtype)
        cases = (_multiply(route, route.places(own), held, zero, products) for own in route.cases)
        walker.choose(case, cases, [held, zero], products[0, 0])
        if route.rotations is not None:
            _rotate_runs(walker, route, products, part)
        results = [
            result
            for n, node in enumerate(nodes)
            for result in walker.results(
                node, [products[run, n] for run in range(route.runs)], loaded[n]
            )
        ]
        is_complete = _add_up(walker, results, turn, max(lengths))
        if walker.tiling.overlap:
            earlier = turns * walker.spot.turns.get(COMPONENT, 0)
            _store_aligned(walker, results, earlier + turn, is_complete)
        else:
            with code.when(is_complete):
                walker.store(results)


def _hold_operands(walker: Walker, route: Route, part: Expression) -> p.Variable:
    """Loads the operands, in the form that the core of the matrix takes."""
    code, dtype, core = walker.code, walker.dtype, route.matrix.core
    nodes = walker.share.columns
    operands = code.variable("operands", dtype, (len(walker.share.operands) * nodes,))
    with code.unrolled("node", nodes) as node:
        source = node
        if route.rotations is not None:
            source = code.let("source", code.constant("rotations", route.rotations)[part, node])
        for run, value in enumerate(walker.at(source).of(walker.share.operands)):
            code.assign(operands[run * nodes + node], value)
    held = code.variable("held", dtype, (core.shape[1],))
    block = Arithmetic(route.matrix, lambda column: f"{operands}[{column}]")
    for column in np.flatnonzero(core.any(axis=0)).tolist():
        block.lines.append(f"{held}[{column}] = {block.operand(column) or 0};")
    code.c_instruction(["{", *block.lines, "}"], [operands], held[0])
    return held


def _multiply(
    route: Route, rows: Sequence[int], held: p.Variable, zero: p.Variable, products: p.Variable
) -> list[str]:
    block, core = Arithmetic(route.matrix), route.matrix.core
    own = [row for row in route.matrix.core_rows(sorted(set(rows))) if core[row].any()]
    for row in own:
        block.sums[row] = f"_sum{row}"
        block.lines.append(f"{block.real} _sum{row} = {zero};")
    for column in range(core.shape[1]):
        block.add(own, column, f"{held}[{column}]")
    for n, row in enumerate(rows):
        block.lines.append(f"{products}[{n}] = {block.result(row) or 0};")
    return block.lines


def _rotate_runs(walker: Walker, route: Route, products: p.Variable, part: Expression) -> None:
    code = walker.code
    with code.unrolled("n", route.width) as n:
        old = [code.let("product", products[run, n], walker.dtype) for run in range(3)]
        for run in range(3):
            turned = p.If(less(part, 2), old[run - 1], old[run - 2])
            code.assign(products[run, n], p.If(less(part, 1), old[run], turned))


def _add_up(
    walker: Walker, results: Sequence[Result], turn: Expression, turns: int
) -> Expression | bool:
    """The terms of earlier components wait in local memory. Returns whether this is the last."""
    if not walker.share.summed:
        return True
    code, term, last = walker.code, walker.spot.turns[COMPONENT], walker.share.turns[COMPONENT] - 1
    shape = (turns, len(results), walker.tiling.elements)
    totals = code.variable("totals", walker.dtype, shape, local=True)
    with code.when(less(0, term)):
        for n, result in enumerate(results):
            code.assign(result.value, result.value + totals[turn, n, LANE])
    with code.when(less(term, last)):
        for n, result in enumerate(results):
            code.assign(totals[turn, n, LANE], result.value)
    return p.Comparison(term, "==", last)


def _store_aligned(
    walker: Walker, results: Sequence[Result], turn: Expression, is_complete: Expression | bool
) -> None:
    """Through two buffers in local memory, so that a turn needs one barrier."""
    code, shape = walker.code, (2, len(results), walker.tiling.elements)
    passed = code.variable("passed", walker.dtype, shape, local=True)
    buffer = code.let("buffer", turn % 2)
    for n, result in enumerate(results):
        code.assign(passed[buffer, n, LANE], result.value)
    code.barrier()
    with code.when(is_complete):
        for n, result in enumerate(results):
            walker.store_aligned(result, passed, buffer, n)
