"""Writes the statements that compute values of the graph at one node of one element."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import chain
from math import frexp
from typing import NamedTuple, Self

import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import TypeCast
from pymbolic.typing import Expression

from facemass.codegen.intrinsics import intrinsic
from facemass.codegen.statements import divided
from facemass.graph import nodes as n
from facemass.graph.work import unrolling
from facemass.kernel.formula import COMPARISONS
from facemass.kernel.target import SUBTRACT
from facemass.lower.arrays import Access, GlobalMemory

_OF_MANY = {
    "+": p.Sum, "*": p.Product, "and": p.LogicalAnd, "or": p.LogicalOr,
    "&": p.BitwiseAnd, "|": p.BitwiseOr, "^": p.BitwiseXor,
}  # fmt: skip
_IN_ORDER = {
    "-": SUBTRACT, "**": p.Power, "//": p.FloorDiv, "%": p.Remainder, "if": p.If,
    "<<": p.LeftShift, ">>": p.RightShift,
}  # fmt: skip
_LONGEST_EXPRESSION = 24  # operations


class Place(NamedTuple):
    element: Expression
    node: Expression
    given: Mapping[n.Node, Expression] = {}  # such as the passes of axes, or what was loaded
    flat: Expression | None = (
        None  # the node's number among those of all elements, if that is known
    )


class Values:
    """It loads all that it is not given from global memory."""

    def __init__(self, memory: GlobalMemory, place: Place) -> None:
        self.memory, self.code, self.place = memory, memory.code, place
        self.known = dict(place.given)
        self._sizes = Counter[n.Node]()
        self._invariants: dict[n.Node, list[n.Node]] = {}

    @property
    def open(self) -> set[n.Axis]:
        return {axis for axis in self.known if isinstance(axis, n.Axis)}

    def entry(self, access: Access) -> p.Subscript:
        """Where it lies. Given a flat number, accesses to an array differ by constants alone."""
        index = access.index
        if self.place.flat is not None and access.length and self.memory.is_packed(access):
            return p.Variable(access.array)[*self.of(index[:-2]), 0, self.place.flat]
        return p.Variable(access.array)[tuple(self.of(index))]

    def needs(self, node: n.Node) -> Sequence[n.Node]:
        """What it is computed from."""
        return node.operands

    def is_at_hand(self, node: n.Node) -> bool:
        return node in self.known

    def _on_the_way(self, roots: Sequence[n.Node]) -> list[n.Node]:
        return n.in_order(roots, lambda node: () if node in self.known else self.needs(node))

    def of(self, roots: Sequence[n.Node], named: bool = False) -> list[Expression]:
        """Loops come first, each with no more before it than it needs."""
        while loops := self._next_loops(roots):
            self._run(loops)
        needed = self._on_the_way(roots)
        # Loads come first, so that they are all under way while the first one is waited for.
        loads = [node for node in needed if isinstance(node, n.Load)]
        order = self._on_the_way([*loads, *roots])
        new = [node for node in order if node not in self.known]
        operands = (x for node in new for x in self.needs(node))
        uses = Counter([*roots, *operands, *(roots if named else ())])
        for node in new:
            value = self._expression(node)
            self._sizes[node] = 1 + sum(self._sizes[operand] for operand in node.operands)
            is_long = self._sizes[node] > _LONGEST_EXPRESSION
            is_read = isinstance(node, n.Load | n.Carried)  # It may be overwritten next.
            is_formula = isinstance(value, p.ExpressionNode) and not isinstance(value, p.Variable)
            if is_formula and (uses[node] > 1 or is_long or node.is_integer or is_read):
                value, self._sizes[node] = self._named(node, value), 0
            self.known[node] = value
        return [self.known[root] for root in roots]

    @contextmanager
    def looping(self, axis: n.Axis, roots: Sequence[n.Node]) -> Iterator[Self]:
        """A loop in which the roots will be asked for. What no pass changes is computed first."""
        self.of(self._outside(axis, roots), named=True)
        given = {x: value for x, value in self.known.items() if not _follows(x, axis)}
        passes = self.unrolling(axis, roots)
        hint = "unr_hint" if passes == axis.count else f"unr_hint.{passes}"
        with self.code.loop(axis.role.name.lower(), axis.count, hint) as counter:
            inner = copy(self)
            inner.known, inner._sizes, inner._invariants = {**given, axis: counter}, Counter(), {}
            yield inner

    def unrolling(self, axis: n.Axis, roots: Sequence[n.Node]) -> int:
        return unrolling(axis, n.in_order(roots, self.needs))

    def _outside(self, axis: n.Axis, roots: Sequence[n.Node]) -> list[n.Node]:
        """The last values on the way to the roots that can be had before a loop begins."""
        open_ = self.open

        def is_outside(node: n.Node) -> bool:
            return not _follows(node, axis) and open_.issuperset((*node.axes, *node.steps))

        def operands_of(node: n.Node) -> Sequence[n.Node]:
            return () if is_outside(node) else self.needs(node)

        return list(filter(is_outside, n.in_order(roots, operands_of)))

    def _next_loops(self, roots: Sequence[n.Node]) -> list[n.Loop]:
        """Some that the roots need, which have one axis and wait for no other loop."""

        def is_to_run(node: n.Node) -> bool:
            return isinstance(node, n.Loop) and not self.is_at_hand(node)

        def operands_of(node: n.Node) -> Sequence[n.Node]:
            if not isinstance(node, n.Loop) or not is_to_run(node):
                return () if node in self.known else self.needs(node)
            if node not in self._invariants:
                self._invariants[node] = self._outside(node.axis, node.operands)
            return self._invariants[node]

        ready, waiting = list[n.Loop](), set[n.Node]()
        for node in n.in_order(roots, operands_of):
            if not waiting.isdisjoint(operands_of(node)):
                waiting.add(node)
            elif isinstance(node, n.Loop) and is_to_run(node):
                ready.append(node)
                waiting.add(node)
        return [loop for loop in ready if loop.axis is ready[0].axis]

    def _run(self, loops: Sequence[n.Loop]) -> None:
        if folds := [loop for loop in loops if isinstance(loop, n.Fold)]:
            self._fold(folds)
        else:
            self._recur([loop for loop in loops if isinstance(loop, n.Recurrence)])

    def _fold(self, folds: Sequence[n.Fold]) -> None:
        totals = [self._named(fold, self._neutral(fold), "total") for fold in folds]
        terms = list(map(_terms_of, folds))
        with self.looping(folds[0].axis, [*chain(*terms)]) as inner:
            inner.of([*chain(*terms)])
            for fold, total, own in zip(folds, totals, terms, strict=True):
                operands = [total, *map(inner.known.__getitem__, own)]
                self.code.assign(total, _applied(fold.operation, operands, fold.is_integer))
        self.known |= zip(folds, totals, strict=True)

    def _recur(self, loops: Sequence[n.Recurrence]) -> None:
        entries = {carried: ends for loop in loops for carried, ends in loop.entries.items()}
        first, following = zip(*entries.values(), strict=True)
        held = [self._named(*pair, "carried") for pair in zip(entries, self.of(first), strict=True)]
        with self.looping(loops[0].axis, following) as inner:
            inner.known |= zip(entries, held, strict=True)
            new = map(inner._named, entries, inner.of(following))
            for variable, value in zip(held, list(new), strict=True):
                self.code.assign(variable, value)
        self.known |= {loop: inner.known[loop.operands[0]] for loop in loops}

    def _neutral(self, fold: n.Fold) -> Expression:
        dtype = self._dtype(fold)
        ends = np.iinfo(dtype) if fold.is_integer else None
        lowest, highest = (-ends.max, ends.max) if ends else (-np.inf, np.inf)
        return dtype.type({"+": 0, "*": 1, "max": lowest, "min": highest}[fold.operation])

    def _dtype(self, node: n.Node) -> np.dtype:
        return (
            np.dtype(np.int64 if node.is_wide else np.int32)
            if node.is_integer
            else self.memory.dtype
        )

    def _named(self, node: n.Node, value: Expression, name: str = "value") -> Expression:
        name = f"{node.array}_value" if isinstance(node, n.Load) else name
        is_narrow = node.is_integer and not node.is_wide and not isinstance(value, TypeCast)
        return self.code.let(name, value, np.int32 if is_narrow else self._dtype(node))

    def _expression(self, node: n.Node) -> Expression:
        dtype, at = self.memory.dtype, self.place.node
        match node:
            case n.Number():
                is_narrow = node.is_integer and not node.is_wide
                return node.value if is_narrow else self._dtype(node).type(node.value)
            case n.Scalar():
                return p.Variable(node.name)
            case n.ElementNumber():
                return self.place.element
            case n.Digit():
                above = divided(at, node.stride * node.count, node.nodes)
                return divided(at, node.stride, node.nodes) - node.count * above
            case n.Load():
                read = self._read(node)
                return read if node.guard is n.ONE else p.If(self.known[node.guard], read, 0)
            case n.Lookup():
                values = node.table.values.astype(np.int32 if node.is_integer else dtype)
                return self.code.constant("table", values)[self.known[node.operands[0]]]
            case n.Pointwise(operation="int32" | "int64"):
                return TypeCast(self._dtype(node), self.known[node.operands[0]])
            case n.Pointwise("/", (_, n.Number(divisor))) if abs(frexp(divisor)[0]) == 0.5:
                return p.Quotient(*self._operands(node))  # The compiler multiplies.
            case n.Pointwise("/"):
                return intrinsic(f"divide{8 * dtype.itemsize}", *self._operands(node))
            case n.Pointwise():
                return _applied(node.operation, self._operands(node), node.is_integer)
        raise TypeError(node)

    def _read(self, load: n.Load) -> Expression:
        return p.Variable(load.array)[tuple(self.known[entry] for entry in load.index)]

    def _operands(self, node: n.Pointwise) -> list[Expression]:
        """Where the work is on reals or on 64 bits, integers become such first."""
        is_logic = node.operation in ("and", "or")
        on_reals = not is_logic and not all(x.is_integer for x in (node, *node.operands))
        dtype = self.memory.dtype if on_reals else np.dtype(np.int64)
        values = [self.known[operand] for operand in node.operands]
        for position, operand in enumerate(node.operands):
            is_short = operand.is_integer and (on_reals or (node.is_wide and not operand.is_wide))
            if is_short and (position or node.operation != "if"):
                value, is_number = values[position], isinstance(operand, n.Number)
                values[position] = (
                    dtype.type(value) if is_number else self.code.let("cast", value, dtype)
                )
        return values


def _terms_of(fold: n.Fold) -> list[n.Node]:
    """Products that are added up in a pass go to the total one by one, as multiply-adds."""
    terms = [fold.operands[0]]
    while fold.operation == getattr(terms[0], "operation", "") == "+" and terms[0].operands[1:]:
        terms[:1] = terms[0].operands
    return terms if all(getattr(x, "operation", "") == "*" for x in terms) else [*fold.operands]


def _follows(node: n.Node, axis: n.Axis) -> bool:
    return axis in node.axes or axis in node.steps


def _applied(operation: str, operands: list[Expression], on_integers: bool) -> Expression:
    if operation in _OF_MANY:
        return _OF_MANY[operation](tuple(operands))
    if operation in _IN_ORDER:
        return _IN_ORDER[operation](*operands)
    if operation in COMPARISONS:
        return p.Comparison(operands[0], operation, operands[1])
    if operation in ("max", "min") and on_integers:
        return (p.Max if operation == "max" else p.Min)(tuple(operands))
    return p.Variable(operation)(*operands)
