"""Reads the graph from a loopy program.

It starts at what is stored and asks for values. To ask for an entry of a temporary is to evaluate
the statement that wrote it, with that statement's loops standing for the entry's indices.
"""

from collections.abc import Mapping
from dataclasses import replace

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import Reduction
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.graph.independence import check_independent_passes
from facemass.graph.indices import lies_in, looked_up, values_of
from facemass.graph.loops import Loops, Scope
from facemass.graph.nodes import (
    ELEMENT,
    ONE,
    ZERO,
    Graph,
    Load,
    Node,
    Number,
    Scalar,
    Store,
    node_number,
    number,
    pointwise,
)
from facemass.graph.reductions import Reductions
from facemass.graph.writers import pass_writing
from facemass.kernel.expressions import name_of, operands_of

_OPERATIONS = {
    p.Sum: "+", p.Product: "*", p.Quotient: "/", p.Power: "**", p.FloorDiv: "//",
    p.Remainder: "%", p.Min: "min", p.Max: "max", p.LogicalAnd: "and", p.LogicalOr: "or",
}  # fmt: skip
_MAX_EVALUATIONS = 200_000


def extract(kernel: lp.LoopKernel) -> Graph:
    return _Extractor(lp.expand_subst(kernel)).graph()


class _Extractor:
    def __init__(self, kernel: lp.LoopKernel) -> None:
        self.kernel, self.statements, self.loops = kernel, kernel.instructions, Loops(kernel)
        check_independent_passes(kernel, self.loops.element)
        self.reductions = Reductions(self.loops, self._value)
        self.entries: dict[tuple[object, ...], Node] = {}
        self.evaluations = 0

    def graph(self) -> Graph:
        places = [
            (position, loops)
            for position, statement in enumerate(self.statements)
            if statement.assignee_name in self.kernel.arg_dict
            for loops in self.loops.places(statement)
        ]
        # Each store has the final value, so where two overlap, the shorter one gives way.
        stores, claimed = {}, set[tuple[object, ...]]()
        for n in sorted(range(len(places)), key=lambda n: -_nodes_of(places[n][1])):
            position, loops = places[n]
            entries = self._entries_written(position, loops)
            if new := [k for k, entry in enumerate(entries) if entry not in claimed]:
                claimed.update(entries)
                own = loops if len(new) == len(entries) else _at_nodes(loops, new)
                stores[n] = self._store(position, own)
        return tuple(stores[n] for n in sorted(stores))

    def _store(self, position: int, loops: Mapping[str, Node]) -> Store:
        statement, end = self.statements[position], Scope(len(self.statements), loops)
        name, index = statement.assignee_name, self._index(statement.assignee, end)
        return Store(name, index, self._entry(name, index, end))

    def _entries_written(
        self, position: int, loops: Mapping[str, Node]
    ) -> list[tuple[object, ...]]:
        """For each node, the array and the index within the element."""
        statement = self.statements[position]
        index = self._index(statement.assignee, Scope(position, loops))
        known = [
            np.broadcast_to(x, _nodes_of(loops)) for x in map(values_of, index) if x is not None
        ]
        return list(zip([statement.assignee_name] * _nodes_of(loops), *known, strict=True))

    def _index(self, access: Expression, scope: Scope) -> tuple[Node, ...]:
        return tuple(self._value(entry, scope) for entry in getattr(access, "index_tuple", ()))

    def _value(self, expr: Expression, scope: Scope) -> Node:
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
                return self.reductions.read(expr, scope)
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

    def _entry(self, name: str, index: tuple[Node, ...], scope: Scope) -> Node:
        """What an array or a temporary holds before the scope's statement."""
        writers = [
            n for n, s in enumerate(self.statements[: scope.position]) if s.assignee_name == name
        ]
        for position in reversed(writers):
            loops, covers = pass_writing(self.loops, self.statements[position], index, scope)
            if covers is ZERO:
                continue
            inside = Scope(position, loops, scope.conditions).where(covers)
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
            return length == self.loops.count
        return isinstance(length, int) and lies_in(index, range(length)) is ONE


def _nodes_of(loops: Mapping[str, Node]) -> int:
    return max(1, *(value.length for value in loops.values()))


def _at_nodes(loops: Mapping[str, Node], nodes: list[int]) -> dict[str, Node]:
    """The same passes at these nodes only, which are numbered anew."""
    tables = {loop: values_of(value) for loop, value in loops.items() if value.length}
    node = node_number(len(nodes))
    return {**loops, **{n: looked_up(x[nodes], node) for n, x in tables.items() if x is not None}}
