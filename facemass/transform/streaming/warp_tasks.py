"""What each warp of a streaming kernel computes, and what it reads and writes for that.

A warp's task is a band of the result's nodes for a run of elements, with all the rows and slots
that these need. Fragments are turned so that their long side follows memory: the matrix is the
instruction's first factor in layout C, and its second in layout F. It is the second too for
`wgmma`, and where the long side does not divide a band.

Nothing is padded or guarded. What would lie beyond an array is moved back inside it, and so repeats
another lane's work and stores the same value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p
from pymbolic import evaluate
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.graph.contraction import Contraction, reads, replace_product
from facemass.transform.emit.arrays import GlobalMemory
from facemass.transform.emit.statements import LANE, WARP, Statements, component, smaller
from facemass.transform.multiply.fragments import COLUMNS, ROWS, SLOTS

PART, _OWN_COMPONENT = p.Variable("part"), p.Variable("own_component")


class Division(NamedTuple):
    """Of the work, as `stream` is told it."""

    nodes: int
    elements: int
    threads: int
    parts: int
    spread: bool
    team: int  # the warps that multiply together


@dataclass(frozen=True)
class Task:
    run: Expression
    field: Expression


class WarpTasks:
    """`height` and `width` count a task's fragments along its nodes and its elements.

    `blocks` is the matrix as (row run, node, column run, node).
    """

    sides = 1  # the nodes that each row of `blocks` stands for

    def __init__(
        self, code: Statements, contraction: Contraction, blocks: np.ndarray, division: Division
    ) -> None:
        nodes, elements, threads, parts, spread, team = division
        self.code, self.nodes, self.elements, self.parts = code, nodes, elements, parts
        self.blocks, self.threads, self.team = blocks, threads, team
        self.spread = contraction.count(contraction.batch) if spread else 1
        self.contraction = contraction.of_component(_OWN_COMPONENT) if spread else contraction
        self.arrays = GlobalMemory(code, self.contraction)

        self.row, self.column = contraction.rows[-1], contraction.columns[-1]
        self.row_runs, self.row_nodes, self.column_runs, self.column_nodes = blocks.shape
        self.components = self.contraction.count(self.contraction.batch)
        self.windows = -(-self.column_nodes // COLUMNS)
        self.operands = [
            (slot, first_column // contraction.extents[self.column], value)
            for slot, first_column, value in self.contraction.operands()
        ]
        self.operand_reads = reads(*(value for *_, value in self.operands))
        self.outputs = list(self.contraction.outputs())
        self.factor_reads = reads(*(value for _, value in self.outputs))
        if self.column_nodes < COLUMNS:
            raise NotApplicable(f"it needs operands with at least {COLUMNS} nodes")

        self.elements_first = self.arrays.by_rows or team > 1 or nodes % ROWS > 0
        # In layout C, neighbouring lanes should store neighbouring nodes.
        self.trades_sums = team > 1 and not self.arrays.by_rows
        self.interleaves = self.elements_first and team == 1 and not self.arrays.by_rows
        self.node_side, self.element_side = (SLOTS, ROWS) if self.elements_first else (ROWS, SLOTS)
        if nodes % self.node_side or elements % self.element_side:
            raise NotApplicable(
                f"here, nodes must be a multiple of {self.node_side} and elements of "
                f"{self.element_side}"
            )
        self.height, self.width = nodes // self.node_side, elements // self.element_side
        self.bands = -(-self.row_nodes // (nodes * parts))  # of one work-group
        self.last_start = max(0, self.row_nodes - nodes)  # of a band that stays inside the result
        if (parts - 1) * self.bands * nodes >= self.row_nodes:
            raise NotApplicable(f"{parts} parts are too many for {self.row_nodes} nodes")
        self.runs, idle = divmod(threads, WARP * self.bands * self.spread)
        if idle or self.runs % team:
            multiple = WARP * team * self.bands * self.spread
            raise NotApplicable(f"threads must be a multiple of {multiple}")

    @property
    def share_nothing(self) -> bool:
        """Whether the warps of a group have neither operands nor sectors in common."""
        return self.bands == self.spread == 1 and not self.arrays.by_rows

    def take_places(self) -> None:
        """Consecutive teams have the same runs, and find each other's operands in the cache."""
        code, lanes = self.code, WARP * self.team
        self.lane = code.let("warp_lane", LANE % WARP)
        self.g, self.t = code.let("g", LANE % WARP // 4), code.let("t", LANE % 4)
        self.own_band = code.let("own_band", LANE // lanes % self.bands)
        code.let(_OWN_COMPONENT.name, LANE // (lanes * self.bands) % self.spread)
        first_run = LANE // (lanes * self.bands * self.spread) * self.team
        self.own_run = code.let("own_run", first_run + LANE // WARP % self.team)
        self.band = code.let("band", PART * self.bands + self.own_band)
        self.first_node = code.let("first_node", smaller(self.band * self.nodes, self.last_start))

    def total(self) -> Expression:
        tiles = (self.arrays.count - 1) // (self.runs * self.elements) + 1
        return self.arrays.fields * self.code.let("ntiles", tiles)

    def locate(self, number: Expression) -> Task:
        tile, field = self.arrays.tile_and_field(number)
        # A run beyond the last must not overflow an index.
        beyond = self.arrays.count // self.elements + 1
        return Task(self.code.let("run", smaller(tile * self.runs + self.own_run, beyond)), field)

    def fragments(self) -> np.ndarray:
        """As (part, window, band, row run, fragment in the band, column run, lane, number)."""
        first_nodes = np.minimum(self.nodes * np.arange(self.parts * self.bands), self.last_start)
        rows = np.arange(self.nodes)
        rows = rows.reshape(-1, 2, 4).swapaxes(1, 2).ravel() if self.interleaves else rows
        nodes = np.minimum(first_nodes[:, None] + rows, self.row_nodes - 1)
        due = COLUMNS * np.arange(self.windows)[:, None]
        columns = np.minimum(due, self.column_nodes - COLUMNS) + np.arange(COLUMNS)

        blocks = np.where(
            columns >= due, self.blocks[:, nodes][..., columns], 0
        )  # each column once
        shape = (self.row_runs, self.parts, self.bands, self.height, self.node_side // 8, 8)
        blocks = blocks.reshape(*shape, self.column_runs, self.windows, 2, 4)
        row_run, part, band, h, octet, g, column_run, window, quartet, t = range(10)
        blocks = blocks.transpose(part, window, band, row_run, h, column_run, g, t, quartet, octet)
        return blocks.reshape(*blocks.shape[:6], WARP, -1)

    def element(self, task: Task, fragment: Expression, offset: Expression) -> Expression:
        element = task.run * self.elements + fragment * self.element_side + offset
        return self.code.let("element", smaller(element, self.arrays.count - 1))

    def first_column(self, window: Expression) -> Expression:
        return self.code.let("column", smaller(COLUMNS * window, self.column_nodes - COLUMNS))

    def node_at(self, position: Expression) -> Expression:
        """Among the columns."""
        return position

    def node_of_row(self, row: Expression, side: int) -> tuple[Expression, Expression | bool]:
        """And whether no earlier side has that node."""
        return row, True

    def at_column(
        self, expr: Expression, task: Task, element: Expression, column: Expression
    ) -> Expression:
        return self.arrays.at(expr, task.field, element, self.column, self.node_at(column))

    def operands_at(
        self, task: Task, element: Expression, first_column: Expression, k: Expression
    ) -> dict[tuple[int, int], Expression]:
        """By slot and run, what a window's column `k` is multiplied with."""
        return {
            (slot, run): self.at_column(value, task, element, first_column + k)
            for slot, run, value in self.operands
        }

    def fold_operands(self, operands: p.Variable) -> None:
        """From the values at a window's nodes to what its columns are multiplied with."""

    def unfold_sums(self, sums: p.Variable) -> None:
        """To the product at each side's nodes."""

    def place_of_sum(self, index: int) -> tuple[Expression, Expression]:
        """The (element, row) in its fragment of one of this lane's four sums."""
        along, across = self.g + 8 * (index // 2), 2 * self.t + index % 2
        if self.trades_sums:
            return along - self.g % 2 + index % 2, 2 * self.t + self.g % 2
        return (along, across) if self.elements_first else (across, along)

    def store(
        self, task: Task, sums: p.Variable, stashed: Callable[..., Expression] | None
    ) -> None:
        """All results come before any store, so that the loads of their factors overlap."""
        code, shape = self.code, (self.sides, len(self.outputs), self.height, self.width, 4)
        results = code.variable("results", self.contraction.dtype, shape)
        for storing in (False, True):
            with code.unrolled("h", self.height) as h, code.unrolled("w", self.width) as w:
                for side, index in product(range(self.sides), range(4)):
                    element, row = self.place_of_result(task, h, w, index)
                    node, is_new = self.node_of_row(row, side)
                    place = task.field, element, self.row, node
                    for number, (target, value) in enumerate(self.outputs):
                        result = results[side, number, h, w, index]
                        if storing:
                            with code.when(is_new):
                                code.assign(self.arrays.at(target, *place), result)
                        else:
                            value = stashed(value, side, h, w, index) if stashed else value
                            value = self._from_sums(value, sums, side, h, w, index)
                            code.assign(result, self.arrays.at(value, *place))

    def place_of_result(
        self, task: Task, h: Expression, w: Expression, index: int
    ) -> tuple[Expression, Expression]:
        element, row = self.place_of_sum(index)
        node = self.t + 4 * (index % 2) if self.interleaves else row
        node += self.first_node + h * self.node_side
        if self.nodes > self.row_nodes:
            node = self.code.let("node", smaller(node, self.row_nodes - 1))
        return self.element(task, w, element), node

    def _from_sums(
        self,
        value: Expression,
        sums: p.Variable,
        side: int,
        h: Expression,
        w: Expression,
        index: int,
    ) -> Expression:
        def read(slot: Expression, row: Expression) -> Expression:
            run = evaluate(row, {self.row: 0}) // self.contraction.extents[self.row]
            return component(sums[side * self.row_runs + run, h, slot, w], index, 4)

        return replace_product(value, read)
