"""Reads the graph from a loopy program.

It starts at what is stored and asks for values. To ask for an entry of a temporary is to evaluate
the statement that wrote it, with that statement's loops standing for the entry's indices.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import Reduction, TypeCast
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.graph.hazards import steps_over_phases
from facemass.graph.independence import check_independent_passes
from facemass.graph.indices import (
    all_values_of,
    entries_of,
    lies_in,
    looked_up,
    tabulated,
    values_of,
)
from facemass.graph.loops import Loops, Scope, Split, all_of, split_where_it_changes, write_out
from facemass.graph.nodes import (
    ELEMENT,
    ONE,
    ZERO,
    Axis,
    Carried,
    Graph,
    Load,
    Loop,
    Node,
    Number,
    Role,
    Scalar,
    Store,
    axes_of,
    in_order,
    node_number,
    number,
    passes_of,
    pointwise,
)
from facemass.graph.recurrences import passes_in_turn, recurrence_of
from facemass.graph.reductions import Reductions
from facemass.graph.substitution import substituted
from facemass.graph.writers import pass_writing
from facemass.kernel.expressions import name_of, operands_of
from facemass.kernel.tags import Contents, find_tag
from facemass.kernel.target import SUBTRACT
from facemass.recursion import deep

_OPERATIONS = {
    p.Sum: "+", p.Product: "*", p.Quotient: "/", p.Power: "**", p.FloorDiv: "//",
    p.Remainder: "%", p.Min: "min", p.Max: "max", p.LogicalAnd: "and", p.LogicalOr: "or",
    p.LeftShift: "<<", p.RightShift: ">>", p.BitwiseAnd: "&", p.BitwiseOr: "|", p.BitwiseXor: "^",
}  # fmt: skip
_MAX_EVALUATIONS, _MAX_TABLE_ENTRIES = 500_000, 2**18

Entry = tuple[object, ...]  # an array's name, and an index within the element


def extract(kernel: lp.LoopKernel, keeps_loops: bool = True) -> Graph:
    """Without `keeps_loops`, only the fields of `vec` and very long loops become axes."""
    kernel, written_out = lp.expand_subst(kernel), set[str]()
    while True:
        extractor = _Extractor(Loops(kernel, keeps_loops), written_out)
        try:
            graph = extractor.graph()
            # Tiles hold reals.
            integers = {x.axis for x in in_order(graph) if isinstance(x, Carried) and x.is_integer}
            for axis in integers & steps_over_phases(graph):
                write_out(axis)
            return graph
        except Split as split:
            written_out.add(next(x.loop for x in extractor.passes if x.axis is split.axis))


class _Extractor:
    def __init__(self, loops: Loops, written_out: set[str]) -> None:
        """`written_out` has the sequential loops that cannot stay loops."""
        self.kernel, self.loops = loops.kernel, loops
        check_independent_passes(self.kernel, self.loops.element)
        self.passes = passes_in_turn(self.loops, written_out)
        self.writers: dict[str, list[int]] = defaultdict(list)
        for position, own in enumerate(self.passes):
            self.writers[own.statement.assignee_name].append(position)
        self.reductions = Reductions(self.loops, self._value)
        self.known: dict[tuple[object, ...], Node] = {}
        self.evaluations = 0

    def graph(self) -> Graph:
        places = [
            (position, *self.loops.of_store(own.statement, own.steps))
            for position, own in enumerate(self.passes)
            if own.statement.assignee_name in self.kernel.arg_dict
        ]
        # Each store has the final value, so where two overlap, the shorter one gives way.
        stores, claimed = {}, set[Entry]()
        for position, shared, others in sorted(places, key=lambda place: -_nodes_of(place[1])):
            scope = Scope(len(self.passes), {**self.passes[position].steps, **shared})
            found = self._stores(self.passes[position].statement, claimed, others, scope)
            stores[position] = [store for store, _ in found]
            claimed.update(*(entries for _, entries in found))
        return tuple(chain.from_iterable(stores[position] for position in sorted(stores)))

    def _stores(
        self, statement: lp.Assignment, claimed: set[Entry], loops: Sequence[str], scope: Scope
    ) -> list[tuple[Store, list[Entry]]]:
        if loops:
            rest = partial(self._stores, statement, claimed, loops[1:])
            stretches = self.loops.over(loops[0], Role.FIELD, scope, rest, 1, loops[1:])
            return [store for _, stores in stretches for store in stores]

        name, index = statement.assignee_name, self._index(statement.assignee, scope)
        axes, nodes = axes_of(index), _nodes_of(scope.loops)
        shape = (*(axis.count for axis in axes), nodes)
        known = (x for entry in index if (x := values_of(entry, axes)) is not None)
        columns = [np.broadcast_to(x, shape).ravel().tolist() for x in known]
        entries = list(zip([name] * passes_of(axes) * nodes, *columns, strict=True))
        is_new = np.reshape([entry not in claimed for entry in entries], shape)
        split_where_it_changes(is_new, axes)
        if not is_new.any():
            return []
        if not is_new.all():
            scope = scope.with_loops(_at_nodes(scope.loops, is_new.reshape(-1, nodes)[0]))
            index = self._index(statement.assignee, scope)
        return [(Store(name, index, self._entry(name, index, scope)), entries)]

    def _index(self, access: Expression, scope: Scope) -> tuple[Node, ...]:
        return tuple(self._value(entry, scope) for entry in getattr(access, "index_tuple", ()))

    @deep
    def _value(self, expr: Expression, scope: Scope) -> Node:
        self.evaluations += 1
        if self.evaluations > _MAX_EVALUATIONS:
            raise NotApplicable("it needs its temporaries at too many places")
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
                    return self._value(
                        expr.then if condition.value else expr.else_, scope.where(ONE)
                    )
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
                return pointwise(
                    "-" if expr.function == SUBTRACT else expr.function.name, *operands
                )
            case TypeCast() if (
                expr.type.numpy_dtype in (np.int32, np.int64) and operands[0].is_integer
            ):
                return pointwise(expr.type.numpy_dtype.name, *operands)
            case p.ExpressionNode() if type(expr) not in _OPERATIONS:
                raise NotApplicable(f"{expr} cannot be staged")
            case p.ExpressionNode():
                return pointwise(_OPERATIONS[type(expr)], *operands)
        return number(expr)

    @deep
    def _entry(self, name: str, index: tuple[Node, ...], scope: Scope) -> Node:
        """What an array or a temporary holds before the scope's statement."""
        writers, inside = self.writers[name], scope.step
        for position in reversed(writers[: bisect_left(writers, scope.position)]):
            own = self.passes[position]
            if own.axis is not inside and inside and self._is_carried(name, inside):
                break
            loops, covers = pass_writing(self.loops, own.statement, index, scope, own.steps)
            if covers is ZERO:
                continue
            if own.axis and own.axis is not inside:
                return self._after_loop(own.axis, name, index, scope)
            if (table := all_values_of(covers)) is not None:
                split_where_it_changes(table, [*covers.steps, *covers.axes])
            conditions = tuple(x for x in scope.where(covers).conditions if x is not ONE)
            value = self._written(Scope(position, loops, conditions, own.axis))
            if covers is ONE:
                return value
            earlier = self._entry(name, index, replace(scope, position=position))
            return pointwise("if", covers, value, earlier)
        if inside and self._is_carried(name, inside):
            return self._carried(inside, name, index, scope)
        return self._given(name, index, scope)

    def _written(self, scope: Scope) -> Node:
        """The value of the scope's statement.

        Read in a reduction's loop, it is found for all of that loop's passes, so that its own
        loops and products are done once and read from their tiles.
        """
        # What holds outside a branch holds in it. Else a chain of choices takes exponential time.
        for depth in range(len(scope.conditions) + 1):
            key = (scope.position, all_of(scope.conditions[:depth]), *sorted(scope.loops.items()))
            if key in self.known:
                break
        else:
            expression, passes, whole = self.passes[scope.position].statement.expression, {}, scope
            for loop, value in scope.loops.items():
                if any(axis.role == Role.TERM for axis in value.axes) and not scope.conditions:
                    whole, axis, start = self._in_all_passes(whole, loop)
                    passes[axis] = pointwise("+", value, number(-start))
            try:
                value = self._written(whole) if passes else self._value(expression, scope)
                self.known[key] = substituted(value, passes, (Loop, Carried))
            except Split as split:
                if split.axis not in passes:
                    raise
                self.known[key] = self._value(expression, scope)
        return self.known[key]

    def _in_all_passes(self, scope: Scope, loop: str) -> tuple[Scope, Axis, int]:
        """The scope in which an axis takes the place of a loop's value, and where that starts."""
        values, passes = all_values_of(scope.loops[loop]), self.loops.range_of(loop)
        if values is not None:
            passes = range(values.min(), values.max() + 1)
        axis = scope.new_axis(Role.FIELD, len(passes))
        return (
            scope.with_loops({loop: pointwise("+", axis, number(passes.start))}),
            axis,
            passes.start,
        )

    def _span(self, axis: Axis) -> range:
        return next(own.span for own in self.passes if own.axis is axis)

    def _is_carried(self, name: str, axis: Axis) -> bool:
        return any(position in self._span(axis) for position in self.writers[name])

    def _carried(self, axis: Axis, name: str, index: tuple[Node, ...], scope: Scope) -> Node:
        variable = self.kernel.get_var_descriptor(name)
        guard = ONE if self._is_inside(index, variable.shape) else scope.guard
        if any(x.steps for x in (*index, guard)):
            write_out(axis)
        # Within a reduction's loop, all of its passes are carried together.
        passes, used = dict[Axis, Node](), Scope(0, {}, (*index, guard))
        for term in (x for x in axes_of([*index, guard]) if x.role == Role.TERM):
            passes[term] = used.new_axis(Role.FIELD, term.count)
            used = used.where(passes[term])
        operands = tuple(substituted(x, passes) for x in (*index, guard))
        carried = Carried(axis, name, operands, variable.dtype.numpy_dtype)
        return substituted(carried, {new: old for old, new in passes.items()}, (Carried,))  # type: ignore[misc]

    def _after_loop(self, axis: Axis, name: str, index: tuple[Node, ...], scope: Scope) -> Node:
        span = self._span(axis)

        def ends(carried: Carried) -> tuple[Node, Node]:
            *index, guard = carried.operands
            where = Scope(span.start, {}, (guard,) * (guard is not ONE))
            at = partial(self._entry, carried.array, tuple(index))
            return at(where), at(replace(where, position=span.stop, step=axis))

        return recurrence_of(self._carried(axis, name, index, scope), axis, ends)

    def _given(self, name: str, index: tuple[Node, ...], scope: Scope) -> Node:
        if name in self.kernel.all_inames():
            raise NotApplicable(f"a value is used after its loop {name} has ended")
        argument = self.kernel.arg_dict.get(name)
        if argument is None or (argument.is_output and not argument.is_input):
            return ZERO  # No branch that is taken leads here.
        if contents := find_tag(argument, Contents):
            # As a table, a matrix has the entries of neighbouring nodes side by side.
            axes, nodes = axes_of(index), max(x.length for x in index)
            is_small = passes_of(axes) * nodes <= _MAX_TABLE_ENTRIES
            if is_small and (entries := entries_of(contents.value, index, axes)) is not None:
                return tabulated(entries, [*axes, node_number(nodes)])
        guard = ONE if self._is_inside(index, argument.shape) else scope.guard
        return Load(name, index, guard, argument.dtype.is_integral())

    def _is_inside(self, index: Sequence[Node], shape: Sequence[Expression]) -> bool:
        return all(
            length == self.loops.count
            if entry is ELEMENT
            else isinstance(length, int) and lies_in(entry, range(length)) is ONE
            for entry, length in zip(index, shape, strict=True)
        )


def _nodes_of(loops: Mapping[str, Node]) -> int:
    return max(1, *(value.length for value in loops.values()))


def _at_nodes(loops: Mapping[str, Node], nodes: np.ndarray) -> dict[str, Node]:
    """The same passes at the nodes of a mask only, which are numbered anew."""
    tables = {loop: values_of(value) for loop, value in loops.items() if value.length}
    node = node_number(int(nodes.sum()))
    return {loop: looked_up(x[nodes], node) for loop, x in tables.items() if x is not None}
