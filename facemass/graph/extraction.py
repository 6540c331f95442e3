"""Reads the graph from a loopy program.

It starts at what is stored and asks for values. To ask for an entry of a temporary is to evaluate
the statement that wrote it, with that statement's loops standing for the entry's indices.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import loopy as lp
import pymbolic.primitives as p
from loopy.symbolic import Reduction
from pymbolic import evaluate
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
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
from facemass.kernel.expressions import free_names, name_of, operands_of, walk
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
    guard: Node = ONE  # the condition of the branch that it is in

    def with_loops(self, loops: Mapping[str, Node]) -> "_Scope":
        return replace(self, loops={**self.loops, **loops})

    def where(self, condition: Node) -> "_Scope":
        guard = condition if self.guard is ONE else pointwise("and", self.guard, condition)
        return replace(self, guard=guard)

    def along(self, loop: str, nodes: int) -> "_Scope":
        """For all nodes of another loop, whatever the node at hand."""
        guard = ONE if self.guard.length else self.guard
        return _Scope(self.position, {**self.loops, loop: node_number(nodes)}, guard)

    def varies_by_node(self, expr: Expression) -> bool:
        return any(self.loops.get(name, ONE).length for name in free_names(expr))


def extract(kernel: lp.LoopKernel) -> Graph:
    return _Extractor(kernel).graph()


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
        if not all(isinstance(s, lp.Assignment) and not s.predicates for s in self.statements):
            raise NotApplicable("it needs plain assignments")
        self.element, self.count = element_loop_of(kernel)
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

    def _places(self, statement: lp.Assignment) -> Iterator[dict[str, Node]]:
        """The loop along the last axis, or else a long one, runs over nodes."""
        index = statement.assignee.index_tuple
        loops = [n for entry in index for n in sorted(free_names(entry)) if n != self.element]
        ranked = sorted(loops, key=lambda loop: len(self._range(loop)) > _SHORT)
        shared: dict[str, Node] = {self.element: ELEMENT}
        if loops and (
            self.element not in free_names(index[-1]) or len(self._range(ranked[-1])) > _SHORT
        ):
            nodes = self._range(ranked[-1])
            shared[ranked[-1]] = pointwise("+", node_number(len(nodes)), number(nodes.start))
        for point in self._points([loop for loop in loops if loop not in shared]):
            yield point | shared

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
            inside = _Scope(position, loops, scope.guard)
            inside = inside if covers is ONE else inside.where(covers)
            key = (position, inside.guard, *sorted(loops.items()))
            if key not in self.entries:
                self.entries[key] = self._value(self.statements[position].expression, inside)
            if covers is ONE:
                return self.entries[key]
            earlier = self._entry(name, index, replace(scope, position=position))
            return pointwise("if", covers, self.entries[key], earlier)

        argument = self.kernel.arg_dict.get(name)
        if argument is None or (argument.is_output and not argument.is_input):
            return ZERO  # No branch that is taken leads here.
        lengths = zip(index, argument.shape, strict=True)
        is_inside = all(self._is_below(entry, length) for entry, length in lengths)
        return Load(name, index, ONE if is_inside else scope.guard, argument.dtype.is_integral())

    def _is_below(self, index: Node, length: Expression) -> bool:
        if index is ELEMENT:
            return length == self.count
        return isinstance(length, int) and _lies_in(index, range(length)) is ONE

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
            if not (names := free_names(written)):
                conditions.append(_lies_in(wanted, range(evaluate(written), evaluate(written) + 1)))
                continue
            loop, *others = names
            shift, *later = (evaluate(written, dict.fromkeys(names, n)) for n in range(3))
            own_element = loop == self.element and wanted is ELEMENT and not shift
            if others or later != [shift + 1, shift + 2] or (loop in loops and not own_element):
                raise NotApplicable(
                    f"{statement.assignee} is not a loop plus a number on each axis"
                )
            if not own_element:
                loops[loop], passes = pointwise("+", wanted, number(-shift)), self._range(loop)
                covered = range(passes.start + shift, passes.stop + shift)
                conditions.append(ONE if covered == range(length) else _lies_in(wanted, covered))
        open_ = [condition for condition in conditions if condition is not ONE] or [ONE]
        return loops, ZERO if ZERO in open_ else open_[0] if len(open_) == 1 else pointwise(
            "and", *open_
        )

    def _reduction(self, expr: Reduction, scope: _Scope) -> Node:
        operation, loops, term = _REDUCTIONS[str(expr.operation)], [*expr.inames], expr.expr
        while isinstance(term, Reduction) and term.operation == expr.operation:
            loops, term = [*loops, *term.inames], term.expr
        if operation == "+" and any(self._matrix(part) is not None for part in walk(term)):
            if isinstance(term, p.Sum):
                parts = (Reduction(expr.operation, tuple(loops), part) for part in term.children)
                return pointwise("+", *(self._reduction(part, scope) for part in parts))
            if found := self._products(loops, _factors(term), scope):
                return found

        longest = max(loops, key=lambda loop: len(self._range(loop)))
        nodes = self._range(longest)
        shared = len(nodes) > _SHORT and not nodes.start and not scope.varies_by_node(expr)
        if shared:
            scope, loops = scope.along(longest, len(nodes)), [n for n in loops if n != longest]
        terms = [self._value(term, scope.with_loops(point)) for point in self._points(loops)]
        value = _combined(operation, terms)
        return Reduce(operation, (value,), len(nodes)) if shared else value

    def _matrix(self, expr: Expression) -> Contents | None:
        argument = (
            self.kernel.arg_dict.get(name_of(expr)) if isinstance(expr, p.Subscript) else None
        )
        return find_tag(argument, Contents) if argument and find_tag(argument, IsMatrix) else None

    def _products(self, loops: list[str], factors: list[Expression], scope: _Scope) -> Node | None:
        """The sum as matrix products, if one factor is a matrix with rows along the nodes."""
        read = next((f for f in factors if self._matrix(f) and scope.varies_by_node(f)), None)
        summed = [str(entry) for entry in getattr(read, "index_tuple", ()) if str(entry) in loops]
        if read is None or not summed or not (contents := self._matrix(read)):
            return None
        others = [factor for factor in factors if factor is not read]
        column = max(reversed(summed), key=lambda loop: len(self._range(loop)) > _SHORT)
        before = [factor for factor in others if column in free_names(factor)]
        after = p.Product((1, *(factor for factor in others if column not in free_names(factor))))
        outside = [n for n in loops if n != column and n in free_names(read) | free_names(after)]
        inside = tuple(loop for loop in loops if loop not in (column, *outside))
        operand = p.Product((1, *before))
        operand = Reduction("sum", inside, operand) if inside else operand
        columns, values = self._range(column), contents.value
        uses = sum(column in free_names(entry) for entry in read.index_tuple)
        if scope.varies_by_node(operand) or columns.start or uses > 1:
            return None

        terms = []
        for at in map(scope.with_loops, self._points(outside)):
            index = self._index(read, at.with_loops({column: _COLUMN}))
            moving = [entry for entry in index if not isinstance(entry, Number)]
            if len(moving) != 2 or moving.count(_COLUMN) != 1:
                return None
            block = values[tuple(slice(None) if x in moving else x.value for x in index)]
            row, block = (moving[0], block) if moving[1] is _COLUMN else (moving[1], block.T)
            source = self._value(operand, at.along(column, len(columns)))
            applied: Node = Product((Constant.of(block[:, : len(columns)]),), (source,), 1, 1)
            if row is not node_number(len(block)):
                row = row if isinstance(row, Digit) else pointwise("if", at.guard, row, ZERO)
                applied = Pick((applied, row), len(block))
            terms.append(pointwise("*", self._value(after, at), applied))
        return pointwise("+", *terms)


_COLUMN = Scalar("the column", True)


def _lies_in(index: Node, allowed: range) -> Node:
    if isinstance(index, Number):
        return number(index.value in allowed)
    if isinstance(index, Digit) and allowed.start <= 0 and index.count <= allowed.stop:
        return ONE
    ends = (
        pointwise(">=", index, number(allowed.start)),
        pointwise("<", index, number(allowed.stop)),
    )
    return pointwise("and", *ends)


def _factors(expr: Expression) -> list[Expression]:
    if isinstance(expr, p.Quotient):
        return [*_factors(expr.numerator), p.Quotient(1.0, expr.denominator)]
    if isinstance(expr, p.Product):
        return [factor for child in expr.children for factor in _factors(child)]
    return [expr]


def _combined(operation: str, terms: list[Node]) -> Node:
    if operation in ("+", "*"):
        return pointwise(operation, *terms)
    while len(terms) > 1:
        terms = [*terms[2:], pointwise(operation, *terms[:2])]
    return terms[0]
