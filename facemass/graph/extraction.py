"""Reads the graph from a loopy program.

It starts at what is stored and asks for values. To ask for an entry of a temporary is to evaluate
the statement that wrote it, with that statement's loops standing for the entry's indices.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import Reduction
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.graph.independence import check_independent_passes
from facemass.graph.indices import as_digit, lies_in, looked_up, simplified, values_of
from facemass.graph.nodes import (
    ELEMENT,
    ONE,
    ZERO,
    Constant,
    Digit,
    Graph,
    Load,
    Node,
    Number,
    Pick,
    Product,
    Reduce,
    Scalar,
    Store,
    node_number,
    number,
    pointwise,
)  # fmt: skip
from facemass.kernel.expressions import free_names, name_of, operands_of, to_formula, walk
from facemass.kernel.formula import evaluate
from facemass.kernel.tags import Contents, IsMatrix, find_tag

_OPERATIONS = {
    p.Sum: "+", p.Product: "*", p.Quotient: "/", p.Power: "**", p.FloorDiv: "//",
    p.Remainder: "%", p.Min: "min", p.Max: "max", p.LogicalAnd: "and", p.LogicalOr: "or",
}  # fmt: skip
_REDUCTIONS = {"sum": "+", "product": "*", "max": "fmax", "min": "fmin"}
_SHORT = 8  # A longer loop is shared by work-items if it can be.
_MAX_WRITTEN_OUT, _MAX_EVALUATIONS = 512, 200_000


@dataclass(frozen=True)
class _Scope:
    """Where an expression is evaluated."""

    position: int  # of its statement
    loops: Mapping[str, Node]
    conditions: tuple[Node, ...] = ()  # of the branch that it is in

    @property
    def guard(self) -> Node:
        return _all(self.conditions)

    def with_loops(self, loops: Mapping[str, Node]) -> "_Scope":
        return replace(self, loops={**self.loops, **loops})

    def where(self, condition: Node) -> "_Scope":
        parts = condition.operands if getattr(condition, "operation", "") == "and" else [condition]
        return replace(self, conditions=(*self.conditions, *(x for x in parts if x is not ONE)))

    def along(self, loops: Mapping[str, Node]) -> "_Scope":
        """For other nodes, whatever the node at hand."""
        conditions = tuple(condition for condition in self.conditions if not condition.length)
        return _Scope(self.position, {**self.loops, **loops}, conditions)


def extract(kernel: lp.LoopKernel) -> Graph:
    return _Extractor(lp.expand_subst(kernel)).graph()


def element_loop_of(kernel: lp.LoopKernel) -> tuple[str, Expression]:
    """The loop that all statements are in, and its run-time length."""
    common = frozenset.intersection(*(s.within_inames for s in kernel.instructions))
    for iname in sorted(common):
        start, stop = _bounds(kernel, iname)
        if start == 0 and isinstance(stop, p.Variable):
            return iname, stop
    raise NotApplicable("it needs all statements in one loop over all elements, before any split")


def _bounds(kernel: lp.LoopKernel, iname: str) -> tuple[Expression, Expression]:
    bounds = kernel.get_iname_bounds(iname, constants_only=False)
    ends = (bounds.lower_bound_pw_aff, bounds.upper_bound_pw_aff + 1)
    start, stop = (lp.symbolic.pw_aff_to_expr(end) for end in ends)
    return start, stop


class _Extractor:
    def __init__(self, kernel: lp.LoopKernel) -> None:
        self.kernel, self.statements = kernel, kernel.instructions
        self.element, self.count = element_loop_of(kernel)
        check_independent_passes(kernel, self.element)
        # A temporary without indices varies along the loops of the statements that write it.
        self.implied = {
            name: {
                loop for s in self.statements if s.assignee_name == name for loop in s.within_inames
            }
            for name, temporary in kernel.temporary_variables.items()
            if not temporary.shape
        }
        self.ranges: dict[str, range] = {}
        self.entries: dict[tuple[object, ...], Node] = {}
        self.evaluations = 0

    def graph(self) -> Graph:
        stores, end = {}, len(self.statements)
        for position, statement in enumerate(self.statements):
            if (name := statement.assignee_name) in self.kernel.arg_dict:
                for loops in self._places(statement):
                    index = self._index(statement.assignee, _Scope(position, loops))
                    stores[Store(name, index, self._entry(name, index, _Scope(end, loops)))] = None
        return tuple(stores)

    def _range(self, loop: str) -> range:
        if loop not in self.ranges:
            start, stop = _bounds(self.kernel, loop)
            if not isinstance(start, int) or not isinstance(stop, int):
                raise NotApplicable(f"the loop {loop} has no fixed length")
            self.ranges[loop] = range(start, stop)
        return self.ranges[loop]

    def _points(self, loops: Sequence[str]) -> Iterator[dict[str, Node]]:
        if prod(len(self._range(loop)) for loop in loops) > _MAX_WRITTEN_OUT:
            raise NotApplicable(f"the loops {', '.join(loops)} are too long to write out")
        for values in product(*map(self._range, loops)):
            yield dict(zip(loops, map(number, values), strict=True))

    def _nodes(self, loop: str) -> Node:
        passes = self._range(loop)
        return pointwise("+", node_number(len(passes)), number(passes.start))

    def _loops_in(self, expr: Expression) -> set[str]:
        return {loop for name in free_names(expr) for loop in self.implied.get(name, [name])}

    def _by_node(self, expr: Expression, scope: _Scope) -> dict[str, Node]:
        """The loops through which it varies from node to node."""
        loops = sorted(self._loops_in(expr) & scope.loops.keys())
        return {loop: scope.loops[loop] for loop in loops if scope.loops[loop].length}

    def _places(self, statement: lp.Assignment) -> Iterator[dict[str, Node]]:
        index = statement.assignee.index_tuple
        names = dict.fromkeys(x.name for e in index for x in walk(e) if isinstance(x, p.Variable))
        loops = [name for name in names if name in statement.within_inames]
        before, after = loops[: loops.index(self.element)], loops[loops.index(self.element) + 1 :]
        shared = {self.element: ELEMENT, **self._node_loops(before, after)}
        for point in self._points([loop for loop in loops if loop not in shared]):
            yield point | shared

    def _node_loops(self, before: list[str], after: list[str]) -> dict[str, Node]:
        """Those that follow the element and form a square or cube, else a long one or the last."""
        if len(after) > 1 and len(sides := set(map(self._range, after))) == 1:
            side = len(passes := sides.pop())
            strides = {loop: side**n for n, loop in enumerate(reversed(after))}
            return {
                loop: pointwise("+", Digit(side ** len(after), stride, side), number(passes.start))
                for loop, stride in strides.items()
            }
        long = [loop for loop in (*before, *after) if len(self._range(loop)) > _SHORT]
        return {loop: self._nodes(loop) for loop in (long or after)[-1:]}

    def _index(self, access: Expression, scope: _Scope) -> tuple[Node, ...]:
        return tuple(self._value(entry, scope) for entry in getattr(access, "index_tuple", ()))

    def _value(self, expr: Expression, scope: _Scope) -> Node:
        self.evaluations += 1
        if self.evaluations > _MAX_EVALUATIONS:
            raise NotApplicable("its loops are too long to write out")
        match expr:
            case p.Variable(name=name) if name in scope.loops:
                return scope.loops[name]
            case p.Variable(name=name) if name in self.kernel.arg_dict:
                return Scalar(name, self.kernel.arg_dict[name].dtype.is_integral())
            case p.Variable(name=name):
                return self._entry(name, (), scope)
            case p.Subscript():
                return self._entry(name_of(expr), self._index(expr, scope), scope)
            case Reduction():
                return self._reduction(expr, scope)
            case p.If():
                condition = self._value(expr.condition, scope)
                if isinstance(condition, Number):
                    return self._value(expr.then if condition.value else expr.else_, scope)
                then = self._value(expr.then, scope.where(condition))
                otherwise = self._value(expr.else_, scope.where(pointwise("==", condition, ZERO)))
                return pointwise("if", condition, then, otherwise)
        operands = [self._value(operand, scope) for operand in operands_of(expr)]
        match expr:
            case p.Comparison():
                return pointwise(expr.operator, *operands)
            case p.LogicalNot():
                return pointwise("==", *operands, ZERO)
            case p.Call():
                return pointwise(expr.function.name, *operands)
            case p.ExpressionNode() if type(expr) not in _OPERATIONS:
                raise NotApplicable(f"{expr} cannot be staged")
            case p.ExpressionNode():
                return pointwise(_OPERATIONS[type(expr)], *operands)
        return number(expr)

    def _entry(self, name: str, index: tuple[Node, ...], scope: _Scope) -> Node:
        """What an array or a temporary holds before the scope's statement."""
        writers = [
            n for n, s in enumerate(self.statements[: scope.position]) if s.assignee_name == name
        ]
        for position in reversed(writers):
            loops, covers = self._solve(position, index, scope)
            if covers is ZERO:
                continue
            inside = _Scope(position, loops, scope.conditions).where(covers)
            key = (position, inside.guard, *sorted(loops.items()))
            if key not in self.entries:
                self.entries[key] = self._value(self.statements[position].expression, inside)
            if covers is ONE:
                return self.entries[key]
            earlier = self._entry(name, index, replace(scope, position=position))
            return pointwise("if", covers, self.entries[key], earlier)

        if name in self.kernel.all_inames():
            raise NotApplicable(f"a value is used after its loop {name} has ended")
        argument = self.kernel.arg_dict.get(name)
        if argument is None or (argument.is_output and not argument.is_input):
            return ZERO  # No branch that is taken leads here.
        lengths = zip(index, argument.shape, strict=True)
        is_inside = all(self._is_below(entry, length) for entry, length in lengths)
        return Load(name, index, ONE if is_inside else scope.guard, argument.dtype.is_integral())

    def _is_below(self, index: Node, length: Expression) -> bool:
        if index is ELEMENT:
            return length == self.count
        return isinstance(length, int) and lies_in(index, range(length)) is ONE

    def _solve(
        self, position: int, index: tuple[Node, ...], scope: _Scope
    ) -> tuple[dict[str, Node], Node]:
        """The pass in which a statement writes an entry, and the condition that there is one."""
        statement = self.statements[position]
        target = getattr(statement.assignee, "index_tuple", ())
        variable = self.kernel.get_var_descriptor(statement.assignee_name)
        named = {name for entry in target for name in free_names(entry)}
        # In the loops that its target does not name, it runs beside the statement that asks.
        loops = {n: scope.loops[n] for n in (statement.within_inames - named) & scope.loops.keys()}
        loops[self.element], conditions = ELEMENT, []
        for written, wanted, length in zip(target, index, variable.shape, strict=True):
            if written == p.Variable(self.element) and wanted is ELEMENT:
                continue
            if not isinstance(length, int) or self.element in free_names(written):
                raise NotApplicable(f"{statement.assignee} is not written at its own element")
            passes, covers = self._solve_axis(written, wanted, length)
            conditions.append(covers)
            for loop, value in passes.items():
                if loops.setdefault(loop, value) is not value:
                    conditions.append(pointwise("==", loops[loop], value))
        return loops, _all(conditions)

    def _solve_axis(
        self, written: Expression, wanted: Node, length: int
    ) -> tuple[dict[str, Node], Node]:
        loops = sorted(free_names(written))
        points = np.array(list(product(*map(self._range, loops))), int)
        passes = dict(zip(loops, points.T, strict=True))
        entries = np.atleast_1d(evaluate(to_formula(written), passes))

        first, last = int(entries.min()), int(entries.max())
        covers = ONE if len(entries) == length else lies_in(wanted, range(first, last + 1))
        if len(loops) == 1 and (np.diff(entries) == 1).all():
            shift = number(self._range(loops[0]).start - first)
            return {loops[0]: simplified(pointwise("+", wanted, shift))}, covers

        writer = np.full(length, -1)
        writer[entries] = range(len(entries))
        if len(entries) <= last - first:
            covers = looked_up(writer >= 0, wanted)
        return {loop: looked_up(values[writer], wanted) for loop, values in passes.items()}, covers

    def _reduction(self, expr: Reduction, scope: _Scope) -> Node:
        operation, loops, term = _REDUCTIONS[str(expr.operation)], [*expr.inames], expr.expr
        while isinstance(term, Reduction) and term.operation == expr.operation:
            loops, term = [*loops, *term.inames], term.expr
        if operation == "+" and any(self._matrix(part) is not None for part in walk(term)):
            if isinstance(term, p.Sum):
                parts = (Reduction(expr.operation, tuple(loops), part) for part in term.children)
                return pointwise("+", *(self._reduction(part, scope) for part in parts))
            if found := self._multiplied_out(loops, _factors(term), scope):
                return found

        longest = max(loops, key=lambda loop: len(self._range(loop)))
        nodes = len(self._range(longest))
        if nodes > _SHORT and not self._by_node(expr, scope):
            across = scope.along({longest: self._nodes(longest)})
            value = self._written_out(operation, [n for n in loops if n != longest], term, across)
            if not value.is_integer:
                return Reduce(operation, (value,), nodes)
        return self._written_out(operation, loops, term, scope)

    def _written_out(
        self, operation: str, loops: list[str], term: Expression, scope: _Scope
    ) -> Node:
        terms = [self._value(term, scope.with_loops(point)) for point in self._points(loops)]
        return _combined(operation, terms)

    def _matrix(self, expr: Expression) -> Contents | None:
        argument = (
            self.kernel.arg_dict.get(name_of(expr)) if isinstance(expr, p.Subscript) else None
        )
        return find_tag(argument, Contents) if argument and find_tag(argument, IsMatrix) else None

    def _multiplied_out(
        self, loops: list[str], factors: list[Expression], scope: _Scope
    ) -> Node | None:
        """The sum as matrix products, after opening the brackets that tie rows to columns."""
        if found := self._products(loops, factors, scope):
            return found
        for position, factor in enumerate(factors):
            if not self._by_node(factor, scope) or self._loops_in(factor).isdisjoint(loops):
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

    def _products(self, loops: list[str], factors: list[Expression], scope: _Scope) -> Node | None:
        """The sum as matrix products, if one factor is a matrix with rows along the nodes."""
        for position, read in enumerate(factors):
            index = read.index_tuple if self._matrix(read) and self._by_node(read, scope) else ()
            if summed := [x.name for e in index for x in walk(e) if str(x) in loops]:
                others = [*factors[:position], *factors[position + 1 :]]
                break
        else:
            return None
        column = max(reversed(summed), key=lambda loop: len(self._range(loop)) > _SHORT)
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
        for at in map(scope.with_loops, self._points(outside)):
            found = self._block(read, column, at)
            if not (applied := found and self._applied(*found, operand, column, at)):
                return None
            terms.append(pointwise("*", self._value(after, at), applied))
        return pointwise("+", *terms)

    def _block(self, read: p.Subscript, column: str, at: _Scope) -> tuple[np.ndarray, Node] | None:
        """The rows and columns that a read of a matrix runs over, and the row of each node."""
        contents, at = self._matrix(read), at.with_loops({column: _COLUMN})
        rows = [n for n, entry in enumerate(self._index(read, at)) if entry.length]
        if not contents or len(rows) != 1 or column in free_names(read.index_tuple[rows[0]]):
            return None
        values, across = (
            np.moveaxis(contents.value, rows[0], 0),
            at.along({column: self._nodes(column)}),
        )
        index = [
            values_of(self._value(entry, across))
            for n, entry in enumerate(read.index_tuple)
            if n not in rows
        ]
        known = [x for x in index if x is not None]
        if len(known) < len(index) or not all(
            0 <= x.min() <= x.max() < n for x, n in zip(known, values.shape[1:], strict=True)
        ):
            return None
        block = np.broadcast_to(values[:, *known], (len(values), len(self._range(column))))
        return block, simplified(self._value(read.index_tuple[rows[0]], at))

    def _applied(
        self, block: np.ndarray, row: Node, operand: Expression, column: str, at: _Scope
    ) -> Node | None:
        lines, used = self._by_node(operand, at), values_of(row)
        is_inside = lies_in(row, range(len(block))) is ONE
        if used is not None and is_inside:
            distinct, ranks = np.unique(used, return_inverse=True)
            if isinstance(digit := row if isinstance(row, Digit) else as_digit(ranks), Digit):
                block, row = block[distinct], digit

        if isinstance(row, Digit) and is_inside and (lines or row.count == row.nodes):
            return self._along_axis(block, row, operand, column, lines, at)
        if lines:
            return None
        source = self._value(operand, at.along({column: self._nodes(column)}))
        row = row if is_inside else pointwise("if", at.guard, row, ZERO)
        return Pick((Product((Constant.of(block),), (source,), 1, 1), row), len(block))

    def _along_axis(
        self,
        block: np.ndarray,
        row: Digit,
        operand: Expression,
        column: str,
        lines: Mapping[str, Node],
        at: _Scope,
    ) -> Node | None:
        """The product along the row's digit, if the operand varies only with the other digits."""
        columns, span = block.shape[1], row.stride * row.count
        nodes, start = row.nodes // row.count * columns, number(self._range(column).start)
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


_COLUMN = Scalar("the column", True)


def _all(conditions: Sequence[Node]) -> Node:
    open_ = [condition for condition in dict.fromkeys(conditions) if condition is not ONE] or [ONE]
    return ZERO if ZERO in open_ else open_[0] if len(open_) == 1 else pointwise("and", *open_)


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
