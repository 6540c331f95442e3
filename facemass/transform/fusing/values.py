"""Writes the statements that compute values of the graph at one node of one element."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.graph import nodes as n
from facemass.graph.phases import Tile
from facemass.graph.rolling import PART, ByPart
from facemass.kernel.formula import COMPARISONS
from facemass.transform.emit.statements import less
from facemass.transform.fusing.group import Group

_OF_MANY = {
    "+": p.Sum,
    "*": p.Product,
    "and": p.LogicalAnd,
    "or": p.LogicalOr,
    "min": p.Min,
    "max": p.Max,
}
_IN_ORDER = {"/": p.Quotient, "**": p.Power, "//": p.FloorDiv, "%": p.Remainder, "if": p.If}
_LONGEST_EXPRESSION = 24  # operations


class Values:
    def __init__(
        self,
        group: Group,
        phase: int,
        slot: Expression,
        node: Expression,
        given: Mapping[n.Node, Expression],
        overwritten: Collection[str] = (),
    ) -> None:
        """Other work-items may be storing to the arrays `overwritten` meanwhile."""
        self.group, self.code, self.phases = group, group.code, group.phases
        self.phase, self.slot, self.node = phase, slot, node
        self.known, self.overwritten = dict(given), overwritten

    def of(self, roots: Sequence[n.Node]) -> list[Expression]:
        needed = self.phases.computed(roots, self.phase, self.known)
        # Loads come first, so that they are all under way while the first one is waited for.
        loads = [node for node in needed if isinstance(node, n.Load)]
        order = self.phases.computed([*loads, *roots], self.phase, self.known)
        new = [node for node in order if node not in self.known]
        uses = Counter(
            [*roots, *(x for node in new for x in self.phases.operands(node, self.phase))]
        )
        sizes: Counter[n.Node] = Counter()
        for node in new:
            value = self._expression(node)
            sizes[node] = 1 + sum(sizes[operand] for operand in node.operands)
            is_long = sizes[node] > _LONGEST_EXPRESSION
            if (
                isinstance(value, p.ExpressionNode)
                and not isinstance(value, p.Variable)
                and (uses[node] > 1 or is_long or node.is_integer or isinstance(node, n.Load))
            ):
                value, sizes[node] = self.named(node, value), 0
            self.known[node] = value
        return [self.known[root] for root in roots]

    def named(self, node: n.Node, value: Expression) -> Expression:
        name = f"{node.array}_value" if isinstance(node, n.Load) else "value"
        return self.code.let(name, value, np.int32 if node.is_integer else self.group.dtype)

    @cached_property
    def _element(self) -> Expression:
        return self.group.element(self.slot)

    def _expression(self, node: n.Node) -> Expression:
        group = self.group
        if tile := self.phases.tile_of(node, self.phase):
            return group.entry(tile, self.slot, self.node)
        match node:
            case n.Number():
                return node.value if node.is_integer else group.dtype.type(node.value)
            case n.Scalar():
                return p.Variable(node.name)
            case n.ElementNumber():
                return self._element
            case n.Digit():
                above = group.divided(self.node, node.stride * node.count, node.nodes)
                return group.divided(self.node, node.stride, node.nodes) - node.count * above
            case n.Load():
                read = p.Variable(node.array)[tuple(self.known[entry] for entry in node.index)]
                if node.array in self.overwritten:
                    read = p.If(less(group.first + self.slot, group.count), read, 0)
                return read if node.guard is n.ONE else p.If(self.known[node.guard], read, 0)
            case n.Lookup():
                values = node.table.values.astype(np.int32 if node.is_integer else group.dtype)
                return self.code.constant("table", values)[self.known[node.operands[0]]]
            case ByPart():
                rows = [group.layout.kept[Tile(value, 0)] for value in node.values]
                return group.kept[group.among(rows, self.known[PART]), self.slot]
            case n.Pick():
                return group.entry(Tile(*node.sources[0]), self.slot, self.known[node.operands[1]])
            case n.Reduce():
                return self._reduced(node)
            case n.Pointwise():
                return _applied(node.operation, self._operands(node))
        raise TypeError(node)

    def _operands(self, node: n.Pointwise) -> list[Expression]:
        """Where the work is on reals, integers become reals first."""
        on_reals = not all(x.is_integer for x in (node, *node.operands)) and node.operation not in (
            "and",
            "or",
        )
        values = [self.known[operand] for operand in node.operands]
        for position, operand in enumerate(node.operands):
            if on_reals and operand.is_integer and (position or node.operation != "if"):
                value, real = values[position], self.group.dtype
                is_number = isinstance(value, int)
                values[position] = (
                    real.type(value) if is_number else self.code.let("real", value, real)
                )
        return values

    def _reduced(self, node: n.Reduce) -> Expression:
        code, group, tile = self.code, self.group, Tile(*node.sources[0])
        total = code.let("total", group.entry(tile, self.slot, 0), group.dtype)
        with code.loop("node", tile.length - 1) as later:
            code.assign(
                total, _applied(node.operation, [total, group.entry(tile, self.slot, later + 1)])
            )
        return total


def _applied(operation: str, operands: list[Expression]) -> Expression:
    if operation in _OF_MANY:
        return _OF_MANY[operation](tuple(operands))
    if operation in _IN_ORDER:
        return _IN_ORDER[operation](*operands)
    if operation in COMPARISONS:
        return p.Comparison(operands[0], operation, operands[1])
    return p.Variable(operation)(*operands)
