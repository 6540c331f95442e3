"""A loopy kernel's loops, and what they stand for while its graph is read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.graph.nodes import ELEMENT, ONE, ZERO, Digit, Node, node_number, number, pointwise
from facemass.kernel.expressions import free_names, walk

SHORT = 8  # A longer loop is shared by work-items if it can be.
_MAX_WRITTEN_OUT = 512


@dataclass(frozen=True)
class Scope:
    """Where an expression is evaluated."""

    position: int  # of its statement
    loops: Mapping[str, Node]
    conditions: tuple[Node, ...] = ()  # of the branch that it is in

    @property
    def guard(self) -> Node:
        return all_of(self.conditions)

    def with_loops(self, loops: Mapping[str, Node]) -> "Scope":
        return replace(self, loops={**self.loops, **loops})

    def where(self, condition: Node) -> "Scope":
        parts = condition.operands if getattr(condition, "operation", "") == "and" else [condition]
        return replace(self, conditions=(*self.conditions, *(x for x in parts if x is not ONE)))

    def along(self, loops: Mapping[str, Node]) -> "Scope":
        """For other nodes, whatever the node at hand."""
        conditions = tuple(condition for condition in self.conditions if not condition.length)
        return Scope(self.position, {**self.loops, **loops}, conditions)


class Loops:
    def __init__(self, kernel: lp.LoopKernel) -> None:
        self.kernel = kernel
        self.element, self.count = element_loop_of(kernel)
        # A temporary without indices varies along the loops of the statements that write it.
        self.implied: dict[str, set[str]] = {}
        for statement in kernel.instructions:
            temporary = kernel.temporary_variables.get(statement.assignee_name)
            if temporary and not temporary.shape:
                self.implied.setdefault(temporary.name, set()).update(statement.within_inames)
        self.ranges: dict[str, range] = {}

    def range_of(self, loop: str) -> range:
        if loop not in self.ranges:
            start, stop = _bounds(self.kernel, loop)
            if not isinstance(start, int) or not isinstance(stop, int):
                raise NotApplicable(f"the loop {loop} has no fixed length")
            self.ranges[loop] = range(start, stop)
        return self.ranges[loop]

    def points(self, loops: Sequence[str]) -> Iterator[dict[str, Node]]:
        if prod(len(self.range_of(loop)) for loop in loops) > _MAX_WRITTEN_OUT:
            raise NotApplicable(f"the loops {', '.join(loops)} are too long to write out")
        for values in product(*map(self.range_of, loops)):
            yield dict(zip(loops, map(number, values), strict=True))

    def nodes(self, loop: str) -> Node:
        passes = self.range_of(loop)
        return pointwise("+", node_number(len(passes)), number(passes.start))

    def named_in(self, expr: Expression) -> set[str]:
        return {loop for name in free_names(expr) for loop in self.implied.get(name, [name])}

    def by_node(self, expr: Expression, scope: Scope) -> dict[str, Node]:
        """The loops through which it varies from node to node."""
        loops = sorted(self.named_in(expr) & scope.loops.keys())
        return {loop: scope.loops[loop] for loop in loops if scope.loops[loop].length}

    def places(self, statement: lp.Assignment) -> Iterator[dict[str, Node]]:
        """The passes of a store, with those along its nodes taken together."""
        index = statement.assignee.index_tuple
        names = dict.fromkeys(x.name for e in index for x in walk(e) if isinstance(x, p.Variable))
        loops = [name for name in names if name in statement.within_inames]
        before, after = loops[: loops.index(self.element)], loops[loops.index(self.element) + 1 :]
        shared = {self.element: ELEMENT, **self._node_loops(before, after)}
        for point in self.points([loop for loop in loops if loop not in shared]):
            yield point | shared

    def _node_loops(self, before: list[str], after: list[str]) -> dict[str, Node]:
        """Those that follow the element and form a square or cube, else a long one or the last."""
        if len(after) > 1 and len(sides := set(map(self.range_of, after))) == 1:
            side = len(passes := sides.pop())
            strides = {loop: side**n for n, loop in enumerate(reversed(after))}
            return {
                loop: pointwise("+", Digit(side ** len(after), stride, side), number(passes.start))
                for loop, stride in strides.items()
            }
        long = [loop for loop in (*before, *after) if len(self.range_of(loop)) > SHORT]
        return {loop: self.nodes(loop) for loop in (long or after)[-1:]}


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
