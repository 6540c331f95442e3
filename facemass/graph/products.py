"""Finds the matrix products in a sum."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import Reduction
from pymbolic.typing import Expression

from facemass.graph.indices import as_digit, entries_of, lies_in, simplified, values_of
from facemass.graph.loops import SHORT, Loops, Scope, Split, write_out
from facemass.graph.nodes import (
    ONE,
    ZERO,
    Constant,
    Digit,
    Exchange,
    Node,
    Number,
    Product,
    Role,
    Scalar,
    in_order,
    node_number,
    number,
    pick,
    pointwise,
)  # fmt: skip
from facemass.kernel.expressions import factors_of, free_names, name_of, walk
from facemass.kernel.tags import Contents, IsMatrix, find_tag
from facemass.kernel.target import SUBTRACT

_COLUMN = Scalar("the column", True)

Body = Callable[[Scope], Node]


class NoProduct(Exception):
    """The sum is not of the form that was tried."""


def signed_terms(expr: Expression) -> list[tuple[str, Expression]]:
    """The terms that are added from left to right, each with "+" or "-"."""
    if isinstance(expr, p.Call) and expr.function == SUBTRACT:
        return [*signed_terms(expr.parameters[0]), ("-", expr.parameters[1])]
    if isinstance(expr, p.Sum):
        return [*signed_terms(expr.children[0]), *(("+", term) for term in expr.children[1:])]
    return [("+", expr)]


class Products:
    def __init__(
        self,
        loops: Loops,
        value: Callable[[Expression, Scope], Node],
        summed: Callable[[Sequence[str], Scope, Body], Node],
    ) -> None:
        self.loops, self._value, self._summed = loops, value, summed

    def matrix(self, expr: Expression) -> Contents | None:
        arguments = self.loops.kernel.arg_dict
        argument = isinstance(expr, p.Subscript) and arguments.get(name_of(expr))
        return find_tag(argument, Contents) if argument and find_tag(argument, IsMatrix) else None

    def read(self, loops: list[str], factors: list[Expression], scope: Scope) -> Node:
        """Raises NoProduct if something but the matrix ties its rows to its columns."""
        if not any(self.matrix(part) for factor in factors for part in walk(factor)):
            raise NoProduct
        with suppress(NoProduct):
            return self._as_written(loops, factors, scope)
        for position, factor in enumerate(factors):
            is_summed = not self.loops.named_in(factor).isdisjoint(loops)
            if not (is_summed and self.loops.by_node(factor, scope)):
                continue
            others = [*factors[:position], *factors[position + 1 :]]
            if isinstance(factor, Reduction) and str(factor.operation) == "sum":
                if isinstance(factor.expr, p.Product):
                    inner = [*others, *factors_of(factor.expr)]
                    return self.read([*loops, *factor.inames], inner, scope)
            elif len(terms := signed_terms(factor)) > 1 and all(map(self._is_product, terms)):
                total: Node = ZERO
                for sign, term in terms:
                    part = self.read(loops, [*others, *factors_of(term)], scope)
                    total = pointwise(sign, total, part)
                return total
        raise NoProduct

    def _is_product(self, signed: tuple[str, Expression]) -> bool:
        """Opening a bracket moves factors across products, if its terms are rounded in any case.

        That of u[j] - u[i] stays, for its terms may cancel to the last bit.
        """
        sign, term = signed
        factors = [x for x in factors_of(term) if isinstance(x, p.ExpressionNode)]
        return len(factors) > 1 and (sign == "+" or any(map(self.matrix, factors)))

    def split_off_matrix(
        self, loops: list[str], factors: list[Expression], scope: Scope
    ) -> tuple[p.Subscript, str, list[Expression]] | None:
        """A matrix with rows along the nodes, the loop over its columns, and the other factors."""
        for position, read in enumerate(factors):
            if not self.matrix(read) or not self.loops.by_node(read, scope):
                continue
            names = (x.name for e in read.index_tuple for x in walk(e) if isinstance(x, p.Variable))
            if summed := [name for name in names if name in loops]:
                column = max(reversed(summed), key=lambda n: len(self.loops.range_of(n)) > SHORT)
                return read, column, [*factors[:position], *factors[position + 1 :]]
        return None

    def _as_written(self, loops: list[str], factors: list[Expression], scope: Scope) -> Node:
        if not (split := self.split_off_matrix(loops, factors, scope)):
            raise NoProduct
        read, column, others = split
        # The loops of a second matrix are summed first, as the columns of a product of its own.
        chained = [free_names(x) for x in others if self.matrix(x) and column in free_names(x)]
        inner = {column} | set().union(*chained) & set(loops) - free_names(read)
        faces = {*loops} & free_names(read) if self._is_for_faces(read, column, scope) else set()

        def comes_before(factor: Expression) -> bool:
            named = self.loops.named_in(factor)
            values = (scope.loops[loop] for loop in named & scope.loops.keys())
            is_of_face = faces & named and not any(x.length or x.axes for x in values)
            return bool(inner & named or is_of_face)

        before = [factor for factor in others if comes_before(factor)]
        after = p.Product((1, *(factor for factor in others if not comes_before(factor))))
        outside = [n for n in loops if n != column and n in free_names(read) | free_names(after)]
        inside = tuple(loop for loop in loops if loop not in (column, *outside))
        operand = p.Product((1, *before))
        operand = Reduction("sum", inside, operand) if inside else operand

        def term(at: Scope) -> Node:
            applied = self._applied(read, operand, column, at)
            return pointwise("*", self._value(after, at), applied)

        return self._summed(outside, scope, term)

    def _is_for_faces(self, read: p.Subscript, column: str, scope: Scope) -> bool:
        """Whether its blocks are not square, as those of directions are."""
        rows = (row.length for row in self.loops.by_node(read, scope).values())
        return len(self.loops.range_of(column)) not in rows

    def _block(self, read: p.Subscript, column: str, at: Scope) -> tuple[np.ndarray, Node]:
        """The rows and columns that a read of a matrix runs over, and the row of each node."""
        contents, at = self.matrix(read), at.with_loops({column: _COLUMN})
        rows = [n for n, entry in enumerate(read.index_tuple) if self.loops.by_node(entry, at)]
        if not contents or len(rows) != 1 or column in free_names(read.index_tuple[rows[0]]):
            raise NoProduct
        across = at.along({column: self.loops.nodes(column)})
        index = [self._value(x, across) for n, x in enumerate(read.index_tuple) if n not in rows]
        for axis in {axis for entry in index for axis in (*entry.axes, *entry.steps)}:
            write_out(axis)
        by_column = np.moveaxis(contents.value, rows[0], -1)
        if (entries := entries_of(by_column, index, ())) is None:
            raise NoProduct
        shape = (len(self.loops.range_of(column)), by_column.shape[-1])
        return np.broadcast_to(entries, shape).T, simplified(
            self._value(read.index_tuple[rows[0]], at)
        )

    def _applied(self, read: p.Subscript, operand: Expression, column: str, at: Scope) -> Node:
        block, row = self._block(read, column, at)
        lines, used = self.loops.by_node(operand, at), values_of(row)
        is_inside = lies_in(row, range(len(block))) is ONE
        if used is not None and is_inside:
            distinct, ranks = np.unique(used, return_inverse=True)
            if isinstance(digit := row if isinstance(row, Digit) else as_digit(ranks), Digit):
                block, row = block[distinct], digit

        matrix, columns = Constant.of(block), block.shape[1]
        if isinstance(row, Digit) and is_inside and (lines or row.count == row.nodes):
            loops = self._along_axis(row, column, lines)
            source = self._operand(
                read, operand, column, at, loops, row.nodes // row.count * columns
            )
            return Product((matrix,), (source,), row.nodes // (row.stride * row.count), row.stride)
        if lines:
            raise NoProduct
        source = self._operand(
            read, operand, column, at, {column: self.loops.nodes(column)}, columns
        )
        row = row if is_inside else pointwise("if", at.guard, row, ZERO)
        return pick(Product((matrix,), (source,), 1, 1), len(block), row)

    def _along_axis(self, row: Digit, column: str, lines: Mapping[str, Node]) -> dict[str, Node]:
        """The operand's loops for a product along the row's digit, if it has only other digits."""
        passes, span = self.loops.range_of(column), row.stride * row.count
        nodes = row.nodes // row.count * len(passes)
        loops = {
            column: pointwise("+", Digit(nodes, row.stride, len(passes)), number(passes.start))
        }
        for loop, digit in lines.items():
            if isinstance(digit, Digit) and digit.stride % span == 0:
                loops[loop] = Digit(nodes, digit.stride // row.count * len(passes), digit.count)
            elif isinstance(digit, Digit) and row.stride % (digit.stride * digit.count) == 0:
                loops[loop] = Digit(nodes, digit.stride, digit.count)
            else:
                raise NoProduct
        return loops

    def _operand(
        self,
        read: p.Subscript,
        operand: Expression,
        column: str,
        at: Scope,
        loops: Mapping[str, Node],
        nodes: int,
    ) -> Node:
        """For a face: a slice of the operands of all faces, if those have no work in common."""
        scope, named = at.along(loops), free_names(read) & self.loops.named_in(operand)
        faces = [x for x in named - loops.keys() if isinstance(at.loops.get(x), Number)]
        may_loop = self.loops.are_kept and len(faces) == 1 and not scope.conditions
        if may_loop and self._is_for_faces(read, column, at):
            passes = self.loops.range_of(faces[0])
            axis, start = scope.new_axis(Role.FACE, len(passes)), number(passes.start)
            try:
                whole = self._value(
                    operand, scope.with_loops({faces[0]: pointwise("+", axis, start)})
                )
            except Split as split:
                if split.axis is not axis:
                    raise
            else:
                work = in_order([whole], lambda x: x.operands[isinstance(x, Exchange) :])
                if all(axis in x.axes for x in work if x.length and not x.is_integer):
                    face = pointwise("+", at.loops[faces[0]], number(-passes.start))
                    return pick(whole, nodes, node_number(nodes), {axis: face})
        return self._value(operand, scope)
