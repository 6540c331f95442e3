"""Reads a reduction as matrix products if it can, and otherwise writes it out."""

from collections.abc import Callable, Mapping

import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import Reduction
from pymbolic.typing import Expression

from facemass.graph.indices import as_digit, lies_in, looked_up, simplified, values_of
from facemass.graph.loops import SHORT, Loops, Scope
from facemass.graph.nodes import (
    ONE,
    ZERO,
    Constant,
    Digit,
    Lookup,
    Node,
    Pick,
    Product,
    Reduce,
    Scalar,
    number,
    pointwise,
)
from facemass.kernel.expressions import free_names, name_of, walk
from facemass.kernel.tags import Contents, IsMatrix, find_tag

_REDUCTIONS = {"sum": "+", "product": "*", "max": "fmax", "min": "fmin"}
_COLUMN = Scalar("the column", True)


class Reductions:
    def __init__(self, loops: Loops, value: Callable[[Expression, Scope], Node]) -> None:
        self.loops, self._value = loops, value

    def read(self, expr: Reduction, scope: Scope) -> Node:
        operation, loops, term = _REDUCTIONS[str(expr.operation)], [*expr.inames], expr.expr
        while isinstance(term, Reduction) and term.operation == expr.operation:
            loops, term = [*loops, *term.inames], term.expr
        if operation == "+" and any(self._matrix(part) is not None for part in walk(term)):
            if isinstance(term, p.Sum):
                parts = (Reduction(expr.operation, tuple(loops), part) for part in term.children)
                return pointwise("+", *(self.read(part, scope) for part in parts))
            if found := self._multiplied_out(loops, _factors(term), scope):
                return found
            if found := self._over_nonzeros(loops, _factors(term), scope):
                return found

        longest = max(loops, key=lambda loop: len(self.loops.range_of(loop)))
        nodes = len(self.loops.range_of(longest))
        if self._runs_over_nodes(nodes) and not self.loops.by_node(expr, scope):
            across = scope.along({longest: self.loops.nodes(longest)})
            value = self._written_out(operation, [n for n in loops if n != longest], term, across)
            if not value.is_integer:
                return Reduce(operation, (value,), nodes)
        return self._written_out(operation, loops, term, scope)

    def _runs_over_nodes(self, passes: int) -> bool:
        """A short loop does if a matrix has as many columns, as for the edge of a triangle."""
        columns = {a.shape[-1] for a in self.loops.kernel.args if find_tag(a, IsMatrix)}
        return passes > (SHORT // 2 if passes in columns else SHORT)

    def _written_out(
        self, operation: str, loops: list[str], term: Expression, scope: Scope
    ) -> Node:
        terms = [self._value(term, scope.with_loops(point)) for point in self.loops.points(loops)]
        return _combined(operation, terms)

    def _matrix(self, expr: Expression) -> Contents | None:
        arguments = self.loops.kernel.arg_dict
        argument = isinstance(expr, p.Subscript) and arguments.get(name_of(expr))
        return find_tag(argument, Contents) if argument and find_tag(argument, IsMatrix) else None

    def _multiplied_out(
        self, loops: list[str], factors: list[Expression], scope: Scope
    ) -> Node | None:
        """The sum as matrix products, after opening the brackets that tie rows to columns."""
        if found := self._products(loops, factors, scope):
            return found
        for position, factor in enumerate(factors):
            is_summed = not self.loops.named_in(factor).isdisjoint(loops)
            if not (is_summed and self.loops.by_node(factor, scope)):
                continue
            if isinstance(factor, Reduction) and str(factor.operation) == "sum":
                loops, terms = [*loops, *factor.inames], [factor.expr]
            elif isinstance(factor, p.Sum):
                terms = list(factor.children)
            else:
                continue
            others, parts = [*factors[:position], *factors[position + 1 :]], []
            for term in terms:
                if not (part := self._multiplied_out(loops, [*others, *_factors(term)], scope)):
                    return None
                parts.append(part)
            return pointwise("+", *parts)
        return None

    def _split_off_matrix(
        self, loops: list[str], factors: list[Expression], scope: Scope
    ) -> tuple[p.Subscript, str, list[Expression]] | None:
        """A matrix with rows along the nodes, the loop over its columns, and the other factors."""
        for position, read in enumerate(factors):
            if not self._matrix(read) or not self.loops.by_node(read, scope):
                continue
            if summed := [x.name for e in read.index_tuple for x in walk(e) if str(x) in loops]:
                column = max(reversed(summed), key=lambda n: len(self.loops.range_of(n)) > SHORT)
                return read, column, [*factors[:position], *factors[position + 1 :]]
        return None

    def _over_nonzeros(
        self, loops: list[str], factors: list[Expression], scope: Scope
    ) -> Node | None:
        """For a term that ties rows to columns, as a two-point flux does, and a sparse matrix.

        Each node goes through the entries of its own row. On a hexahedron, that is one line.
        """
        if not (split := self._split_off_matrix(loops, factors, scope)):
            return None
        read, column, others = split
        first, terms = self.loops.range_of(column).start, []
        for at in map(scope.with_loops, self.loops.points([n for n in loops if n != column])):
            if not (found := self._block(read, column, at)):
                return None
            block, row = found
            width = np.count_nonzero(block, axis=1).max()
            if 2 * width > block.shape[1] or lies_in(row, range(len(block))) is not ONE:
                return None
            for columns in np.argsort(block == 0, axis=1, kind="stable").T[:width]:
                entries = Constant.of(block[range(len(block)), columns])
                there = at.with_loops({column: looked_up(first + columns, row)})
                values = (self._value(factor, there) for factor in others)
                terms.append(pointwise("*", Lookup(entries, (row,)), *values))
        return pointwise("+", *terms)

    def _products(self, loops: list[str], factors: list[Expression], scope: Scope) -> Node | None:
        """The sum as matrix products, if nothing else in it ties rows to columns."""
        if not (split := self._split_off_matrix(loops, factors, scope)):
            return None
        read, column, others = split
        # The loops of a second matrix are summed first, as the columns of a product of its own.
        chained = [free_names(x) for x in others if self._matrix(x) and column in free_names(x)]
        inner = {column} | set().union(*chained) & set(loops) - free_names(read)
        before = [factor for factor in others if inner & free_names(factor)]
        after = p.Product((1, *(factor for factor in others if not inner & free_names(factor))))
        outside = [n for n in loops if n != column and n in free_names(read) | free_names(after)]
        inside = tuple(loop for loop in loops if loop not in (column, *outside))
        operand = p.Product((1, *before))
        operand = Reduction("sum", inside, operand) if inside else operand

        terms = []
        for at in map(scope.with_loops, self.loops.points(outside)):
            found = self._block(read, column, at)
            if not (applied := found and self._applied(*found, operand, column, at)):
                return None
            terms.append(pointwise("*", self._value(after, at), applied))
        return pointwise("+", *terms)

    def _block(self, read: p.Subscript, column: str, at: Scope) -> tuple[np.ndarray, Node] | None:
        """The rows and columns that a read of a matrix runs over, and the row of each node."""
        contents, at = self._matrix(read), at.with_loops({column: _COLUMN})
        rows = [n for n, entry in enumerate(read.index_tuple) if self._value(entry, at).length]
        if not contents or len(rows) != 1 or column in free_names(read.index_tuple[rows[0]]):
            return None
        by_column = np.moveaxis(contents.value, rows[0], -1)
        across = at.along({column: self.loops.nodes(column)})
        index = [
            values_of(self._value(entry, across))
            for n, entry in enumerate(read.index_tuple)
            if n not in rows
        ]
        known = [x for x in index if x is not None]
        lengths = zip(known, by_column.shape, strict=False)
        if len(known) < len(index) or not all(0 <= x.min() <= x.max() < n for x, n in lengths):
            return None
        shape = (len(self.loops.range_of(column)), by_column.shape[-1])
        block = np.broadcast_to(by_column[tuple(known)], shape).T
        return block, simplified(self._value(read.index_tuple[rows[0]], at))

    def _applied(
        self, block: np.ndarray, row: Node, operand: Expression, column: str, at: Scope
    ) -> Node | None:
        lines, used = self.loops.by_node(operand, at), values_of(row)
        is_inside = lies_in(row, range(len(block))) is ONE
        if used is not None and is_inside:
            distinct, ranks = np.unique(used, return_inverse=True)
            if isinstance(digit := row if isinstance(row, Digit) else as_digit(ranks), Digit):
                block, row = block[distinct], digit

        if isinstance(row, Digit) and is_inside and (lines or row.count == row.nodes):
            return self._along_axis(block, row, operand, column, lines, at)
        if lines:
            return None
        source = self._value(operand, at.along({column: self.loops.nodes(column)}))
        row = row if is_inside else pointwise("if", at.guard, row, ZERO)
        return Pick((Product((Constant.of(block),), (source,), 1, 1), row), len(block))

    def _along_axis(
        self,
        block: np.ndarray,
        row: Digit,
        operand: Expression,
        column: str,
        lines: Mapping[str, Node],
        at: Scope,
    ) -> Node | None:
        """The product along the row's digit, if the operand varies only with the other digits."""
        columns, span = block.shape[1], row.stride * row.count
        nodes, start = row.nodes // row.count * columns, number(self.loops.range_of(column).start)
        loops = {column: pointwise("+", Digit(nodes, row.stride, columns), start)}
        for loop, digit in lines.items():
            if not isinstance(digit, Digit):
                return None
            if digit.stride % span == 0:
                loops[loop] = Digit(nodes, digit.stride // row.count * columns, digit.count)
            elif row.stride % (digit.stride * digit.count) == 0:
                loops[loop] = Digit(nodes, digit.stride, digit.count)
            else:
                return None
        source = self._value(operand, at.along(loops))
        return Product((Constant.of(block),), (source,), row.nodes // span, row.stride)


def _factors(expr: Expression) -> list[Expression]:
    if isinstance(expr, p.Quotient):
        return [*_factors(expr.numerator), p.Quotient(1.0, expr.denominator)]
    if isinstance(expr, p.Product):
        return [factor for child in expr.children for factor in _factors(child)]
    return [expr]


def _combined(operation: str, terms: list[Node]) -> Node:
    if operation in ("+", "*"):
        return pointwise(operation, *terms)
    if all(term.is_integer for term in terms):
        operation = operation.removeprefix("f")
    while len(terms) > 1:
        terms = [*terms[2:], pointwise(operation, *terms[:2])]
    return terms[0]
