"""A walk that holds the sums, and in each turn adds some nodes' operands to them."""

from collections.abc import Sequence

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.graph.contraction import reads
from facemass.kernel.expressions import with_loaded
from facemass.transform.emit.literals import Arithmetic
from facemass.transform.emit.statements import less
from facemass.transform.walking.route import Route
from facemass.transform.walking.walker import Walker


def along_columns(walker: Walker, route: Route) -> None:
    code, dtype, turns = walker.code, walker.arrays.dtype, len(route.cases)
    table, rows = code.constant("nodes", route.cases), len(route.matrix.core)
    sums = code.variable("sums", dtype, (rows,))
    with code.unrolled("row", rows) as row:
        code.assign(sums[row], 0)

    def operands_of(turn: Expression) -> list[Expression]:
        return walker.operands([code.let("node", table[turn, n]) for n in range(route.width)])

    values = operands_of(0)
    loaded, operands = walker.load(values), code.variable("operands", dtype, (len(values),))
    with code.loop("turn", turns, "unr_hint.1") as turn:
        for n, value in enumerate(values):
            code.assign(operands[n], with_loaded(value, loaded))
        with code.when(less(turn, turns - 1)):
            for register, read in zip(loaded.values(), reads(*operands_of(turn + 1)), strict=True):
                code.assign(register, read)
        cases = (_multiply(route, route.places(own), operands, sums) for own in route.cases)
        walker.choose(code.let("own_turn", turn), cases, [operands, sums], sums[0])
    _store(walker, route, sums)


def _multiply(
    route: Route, columns: Sequence[int], operands: p.Variable, sums: p.Variable
) -> list[str]:
    matrix = route.matrix
    block = _with_sums(Arithmetic(matrix, lambda n: f"{operands}[{columns.index(n)}]"), sums)
    for column in matrix.core_columns(sorted(set(columns))):
        if matrix.core[:, column].any() and (operand := block.operand(column)):
            block.add(range(len(matrix.core)), column, operand)
    return block.lines


def _store(walker: Walker, route: Route, sums: p.Variable) -> None:
    code, share = walker.code, walker.share
    nodes, rows = share.extents[walker.row], share.count(share.rows)
    products = code.variable("products", walker.arrays.dtype, (rows,))
    block = _with_sums(Arithmetic(route.matrix), sums)
    for row in range(rows):
        block.lines.append(f"{products}[{row}] = {block.result(row) or 0};")
    code.c_instruction(["{", *block.lines, "}"], [sums], products[0])
    with code.unrolled("node", nodes) as node:
        own = [products[first + node] for first in range(0, rows, nodes)]
        walker.store(walker.results(node, own))


def _with_sums(block: Arithmetic, sums: p.Variable) -> Arithmetic:
    used = np.flatnonzero(block.matrix.core.any(axis=1)).tolist()
    block.sums |= {row: f"{sums}[{row}]" for row in used}
    return block
