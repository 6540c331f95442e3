"""A walk that holds the sums, and in each turn adds some nodes' operands to them."""

from collections.abc import Sequence

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.literals import Arithmetic
from facemass.codegen.statements import less
from facemass.lower.direct.walker import Walker
from facemass.schedule.route import Route


def along_columns(walker: Walker, route: Route) -> None:
    code, dtype, turns = walker.code, walker.dtype, len(route.cases)
    table, rows = code.constant("nodes", route.cases), len(route.matrix.core)
    sums = code.variable("sums", dtype, (rows,))
    with code.unrolled("row", rows) as row:
        code.assign(sums[row], 0)

    def nodes_of(turn: Expression) -> list[Expression]:
        return [code.let("node", table[turn, n]) for n in range(route.width)]

    loaded = [walker.load(walker.share.operand_loads, node) for node in nodes_of(0)]
    operands = code.variable("operands", dtype, (route.runs * route.width,))
    with code.loop("turn", turns, "unr_hint.1") as turn:
        for n, node in enumerate(nodes_of(turn)):
            for run, value in enumerate(walker.at(node, loaded[n]).of(walker.share.operands)):
                code.assign(operands[run * route.width + n], value)
        with code.when(less(turn, turns - 1)):
            for registers, node in zip(loaded, nodes_of(turn + 1), strict=True):
                for load, value in walker.load(walker.share.operand_loads, node).items():
                    code.assign(registers[load], value)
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
    nodes, rows = share.nodes, len(share.stack.matrix)
    products = code.variable("products", walker.dtype, (rows,))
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
