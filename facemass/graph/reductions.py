"""Reads a reduction: as matrix products if it can, and otherwise as a loop or written out."""

from collections.abc import Callable, Sequence
from functools import partial

import pymbolic.primitives as p
from loopy.symbolic import Reduction
from pymbolic.typing import Expression

from facemass.graph.indices import entries_of
from facemass.graph.loops import SHORT, Loops, Scope
from facemass.graph.nodes import Fold, Node, Role, axes_of, number, pointwise
from facemass.graph.pairs import from_tiles, over_nonzeros, row_width
from facemass.graph.products import NoProduct, Products, signed_terms
from facemass.kernel.expressions import factors_of, walk

_OPERATIONS = {"sum": "+", "product": "*", "max": "max", "min": "min"}


class Reductions:
    def __init__(self, loops: Loops, value: Callable[[Expression, Scope], Node]) -> None:
        self.loops, self._value = loops, value
        self.products = Products(loops, value, partial(self._over, "+"))

    def read(self, expr: Reduction, scope: Scope) -> Node:
        operation, loops, term = _OPERATIONS[str(expr.operation)], [*expr.inames], expr.expr
        while isinstance(term, Reduction) and term.operation == expr.operation:
            loops, term = [*loops, *term.inames], term.expr
        if operation == "+" and (found := self._with_matrix(loops, term, scope)):
            return found

        body, copies = partial(self._value, term), self.loops.copies_of(expr, scope)
        longest = max(loops, key=lambda loop: len(self.loops.range_of(loop)))
        if not self._runs_over_nodes(longest, expr, scope):
            return self._over(operation, loops, scope, body, copies)
        passes = self.loops.range_of(longest)
        node = scope.new_axis(Role.NODE, len(passes))
        at = scope.with_loops({longest: pointwise("+", node, number(passes.start))})
        value = self._over(operation, [n for n in loops if n != longest], at, body, copies)
        return Fold(operation, node, (from_tiles(value, node, node),))

    def _runs_over_nodes(self, loop: str, expr: Reduction, scope: Scope) -> bool:
        """A short loop does if a matrix has as many columns, as for the edge of a triangle."""
        if any(self._is_of_field(loop, x, scope) for x in walk(expr) if isinstance(x, p.Subscript)):
            return False
        passes, rows = len(self.loops.range_of(loop)), self.loops.by_node(expr, scope).values()
        is_columns = passes in {shape[-1] for shape in self.loops.matrix_shapes}
        if rows and not is_columns and all(row.length != passes for row in rows):
            return False
        return passes > (SHORT // 2 if is_columns else SHORT)

    def _is_of_field(self, loop: str, read: p.Subscript, scope: Scope) -> bool:
        """Whether the read is u[loop, element, node]: twenty fields are not twenty nodes."""
        *before, node = read.index_tuple
        is_temporary = read.aggregate.name in self.loops.kernel.temporary_variables
        wanted = [p.Variable(loop), *[p.Variable(self.loops.element)] * (not is_temporary)]
        return before[-len(wanted) :] == wanted and bool(self.loops.by_node(node, scope))

    def _over(
        self,
        operation: str,
        loops: Sequence[str],
        scope: Scope,
        body: Callable[[Scope], Node],
        copies: int = 1,
    ) -> Node:
        """Long loops go outside, so that what they hold is written out once."""
        if not loops:
            return body(scope)
        loop, *inner = sorted(loops, key=lambda loop: len(self.loops.range_of(loop)) <= SHORT)
        rest = partial(self._over, operation, inner, body=body, copies=copies)
        stretches = self.loops.over(loop, Role.TERM, scope, rest, copies, inner)
        terms = [Fold(operation, axis, (term,)) if axis else term for axis, term in stretches]
        return _combined(operation, terms)

    def _with_matrix(self, loops: list[str], term: Expression, scope: Scope) -> Node | None:
        parts = signed_terms(term)
        if not all(any(map(self.products.matrix, factors_of(part))) for _, part in parts):
            return self._products(loops, term, scope) if len(parts) == 1 else None
        if len(parts) == 1:
            return self._products(loops, term, scope) or self._two_point(loops, term, scope)
        total = self.read(Reduction("sum", tuple(loops), parts[0][1]), scope)
        for sign, part in parts[1:]:
            total = pointwise(sign, total, self.read(Reduction("sum", tuple(loops), part), scope))
        return total

    def _products(self, loops: list[str], term: Expression, scope: Scope) -> Node | None:
        try:
            return self.products.read(loops, factors_of(term), scope)
        except NoProduct:
            return None

    def _two_point(self, loops: list[str], term: Expression, scope: Scope) -> Node | None:
        """For a term that ties rows to columns, and a sparse matrix."""
        if not (split := self.products.split_off_matrix(loops, factors_of(term), scope)):
            return None
        read, column, others = split
        passes, contents = self.loops.range_of(column), self.products.matrix(read)

        def row_sum(at: Scope) -> Node:
            node = at.new_axis(Role.NODE, len(passes))
            at = at.with_loops({column: pointwise("+", node, number(passes.start))})
            index = [self._value(entry, at) for entry in read.index_tuple]
            blocks = [axis for axis in axes_of(index) if axis is not node]
            entries = entries_of(contents.value, index, [*blocks, node]) if contents else None
            if entries is None or 2 * row_width(entries) > entries.shape[-2]:
                raise NoProduct
            return over_nonzeros(entries, blocks, node, self._value(p.Product((*others,)), at))

        try:
            # The term is dear, so that no loop around it is short enough to write out.
            return self._over("+", [n for n in loops if n != column], scope, row_sum, copies=2**16)
        except NoProduct:
            return None


def _combined(operation: str, terms: list[Node]) -> Node:
    if operation in ("+", "*"):
        return pointwise(operation, *terms)
    while len(terms) > 1:
        terms = [*terms[2:], pointwise(operation, *terms[:2])]
    return terms[0]
