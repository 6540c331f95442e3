"""A loopy kernel's loops, and what they stand for while its graph is read.

A loop becomes a digit of the node, an axis, or one number after another. It is cut where the
formulas of its passes differ, and each stretch is written out only if it is short.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import prod
from typing import NoReturn, TypeVar

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.graph.nodes import (
    ELEMENT,
    ONE,
    ZERO,
    Axis,
    Digit,
    Node,
    Number,
    Role,
    axes_of,
    node_number,
    number,
    pointwise,
)
from facemass.kernel.definition import FIELD
from facemass.kernel.expressions import Memo, free_names, walk
from facemass.kernel.tags import IsMatrix, find_tag

T = TypeVar("T")

SHORT = 8  # passes
_MOST_WRITTEN_OUT = 64  # passes, where loops are not kept
_MOST_COPIES = 128  # of an expression, by all the short loops around it


class Split(Exception):
    """The passes of an axis from `at` on need another formula than those before."""

    def __init__(self, axis: Axis, at: int) -> None:
        self.axis, self.at = axis, at


def split_where_it_changes(table: np.ndarray, axes: Sequence[Axis]) -> None:
    """`table` broadcasts to (*axes, nodes)."""
    table = np.broadcast_to(table, (*(axis.count for axis in axes), table.shape[-1]))
    for n, axis in enumerate(axes):
        changes = np.moveaxis(np.diff(table, axis=n) != 0, n, 0).reshape(axis.count - 1, -1)
        if axis.role != Role.NODE and changes.any():
            raise Split(axis, 1 + int(changes.any(axis=1).argmax()))


def write_out(axis: Axis) -> NoReturn:
    raise Split(axis, axis.count // 2)


@dataclass(frozen=True)
class Scope:
    """Where an expression is evaluated."""

    position: int  # of its statement
    loops: Mapping[str, Node]
    conditions: tuple[Node, ...] = ()  # of the branch that it is in
    step: Axis | None = None  # the sequential loop that it is in

    @property
    def guard(self) -> Node:
        return all_of(self.conditions)

    def with_loops(self, loops: Mapping[str, Node]) -> "Scope":
        return replace(self, loops={**self.loops, **loops})

    def where(self, condition: Node) -> "Scope":
        parts = condition.operands if getattr(condition, "operation", "") == "and" else [condition]
        return replace(self, conditions=(*self.conditions, *parts))

    def along(self, loops: Mapping[str, Node]) -> "Scope":
        """For other nodes, whatever the node at hand."""
        conditions = tuple(condition for condition in self.conditions if not condition.length)
        return replace(self, loops={**self.loops, **loops}, conditions=conditions)

    def new_axis(self, role: Role, passes: int) -> Axis:
        """The first that is not in use, so that loops which are alike get the same one."""
        used = axes_of([*self.loops.values(), *self.conditions])
        names = {axis.name for axis in used if axis.role == role}
        return Axis(role, next(str(n) for n in count() if str(n) not in names), passes)


class Loops:
    def __init__(self, kernel: lp.LoopKernel, are_kept: bool = True) -> None:
        self.kernel, self.are_kept = kernel, are_kept
        self.element, self.count = element_loop_of(kernel)
        # A temporary without indices varies along the loops of the statements that write it.
        self.implied: dict[str, set[str]] = {}
        for statement in kernel.instructions:
            temporary = kernel.temporary_variables.get(statement.assignee_name)
            if temporary and not temporary.shape:
                self.implied.setdefault(temporary.name, set()).update(statement.within_inames)
        self.ranges: dict[str, range] = {}
        self.matrix_shapes = [a.shape for a in kernel.args if find_tag(a, IsMatrix)]
        self._names = Memo[frozenset[str]]()

    def range_of(self, loop: str) -> range:
        if loop not in self.ranges:
            start, stop = _bounds(self.kernel, loop)
            if not isinstance(start, int) or not isinstance(stop, int):
                raise NotApplicable(f"the loop {loop} has no fixed length")
            self.ranges[loop] = range(start, stop)
        return self.ranges[loop]

    def over(
        self,
        loop: str,
        role: Role,
        scope: Scope,
        body: Callable[[Scope], T],
        copies: int,
        inner: Sequence[str],
    ) -> Iterator[tuple[Axis | None, T]]:
        """What `body` makes of each stretch of passes, with the axis if that stays a loop.

        Loops further out have made so many `copies` of it, and it holds the loops `inner`.
        """
        copies *= prod(n for x in inner if (n := len(self.range_of(x))) <= SHORT)
        short = max(1, min(SHORT, _MOST_COPIES // copies))
        if not self.are_kept:
            short = 1 if loop.startswith(FIELD) else _MOST_WRITTEN_OUT
        pending = [self.range_of(loop)]
        while pending:
            passes = pending.pop()
            if len(passes) <= short:
                yield from ((None, body(scope.with_loops({loop: number(n)}))) for n in passes)
                continue
            axis = scope.new_axis(role, len(passes))
            try:
                result = body(scope.with_loops({loop: pointwise("+", axis, number(passes.start))}))
            except Split as split:
                if split.axis is not axis:
                    raise
                pending += [passes[split.at :], passes[: split.at]]
            else:
                yield axis, result

    def copies_of(self, expr: Expression, scope: Scope) -> int:
        written_out = (x for x in self.named_in(expr) if isinstance(scope.loops.get(x), Number))
        return prod(min(SHORT, len(self.range_of(loop))) for loop in written_out)

    def nodes(self, loop: str) -> Node:
        passes = self.range_of(loop)
        return pointwise("+", node_number(len(passes)), number(passes.start))

    def named_in(self, expr: Expression) -> set[str]:
        names = free_names(expr, self._names)
        return {loop for name in names for loop in self.implied.get(name, [name])}

    def by_node(self, expr: Expression, scope: Scope) -> dict[str, Node]:
        """The loops through which it varies from node to node."""
        loops = sorted(self.named_in(expr) & scope.loops.keys())
        return {loop: scope.loops[loop] for loop in loops if _runs_over_nodes(scope.loops[loop])}

    def of_store(
        self, statement: lp.Assignment, steps: Collection[str]
    ) -> tuple[dict[str, Node], list[str]]:
        """What its loops over the element and the nodes stand for, and its other loops."""
        index = statement.assignee.index_tuple
        names = dict.fromkeys(x.name for e in index for x in walk(e) if isinstance(x, p.Variable))
        loops = [name for name in names if name in statement.within_inames and name not in steps]
        before, after = loops[: loops.index(self.element)], loops[loops.index(self.element) + 1 :]
        shared = {self.element: ELEMENT, **self._node_loops(before, after)}
        return shared, [loop for loop in loops if loop not in shared]

    def _node_loops(self, before: list[str], after: list[str]) -> dict[str, Node]:
        """The loops after the element that form a square or cube, else a long one or the last."""
        if len(after) > 1 and len(sides := set(map(self.range_of, after))) == 1:
            side = len(passes := sides.pop())
            strides = {loop: side**n for n, loop in enumerate(reversed(after))}
            return {
                loop: pointwise("+", Digit(side ** len(after), stride, side), number(passes.start))
                for loop, stride in strides.items()
            }
        rows = {n for shape in self.matrix_shapes for n in shape if shape.count(n) > 1}
        lengths = {loop: len(self.range_of(loop)) for loop in (*before, *after)}
        long = [x for x, n in lengths.items() if n > SHORT or (after == [x] and n in rows)]
        return {loop: self.nodes(loop) for loop in (long or after)[-1:]}


def _runs_over_nodes(value: Node) -> bool:
    return bool(value.length) or any(axis.role == Role.NODE for axis in value.axes)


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


def all_of(conditions: Sequence[Node]) -> Node:
    open_ = [condition for condition in dict.fromkeys(conditions) if condition is not ONE] or [ONE]
    return ZERO if ZERO in open_ else open_[0] if len(open_) == 1 else pointwise("and", *open_)
