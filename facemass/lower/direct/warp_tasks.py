"""Where the lanes of a streaming warp find their task in memory.

Nothing is padded or guarded. What would lie beyond an array is moved back inside it, and so repeats
another lane's work and stores the same value.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.mma_shapes import COLUMNS, SLOTS, pack
from facemass.codegen.statements import LANE, smaller
from facemass.device import WARP
from facemass.graph.nodes import Node
from facemass.graph.single import COMPONENT, FIELD, ROW_RUN
from facemass.lower.arrays import GlobalMemory
from facemass.lower.direct.lane_mapping import LaneMapping, Piece
from facemass.lower.multiply.matrices import Index
from facemass.lower.multiply.warp_sums import WarpSums
from facemass.lower.tiling import Tiling
from facemass.lower.values import Place, Values
from facemass.schedule.schedule import Schedule
from facemass.schedule.streaming import Streaming

PART = p.Variable("part")


class Task(NamedTuple):
    run: Expression
    field: Expression


class Access(NamedTuple):
    """Neighbouring nodes of one element, which a lane reads or writes at once."""

    indices: list[Index]  # of each, among the lane's numbers
    place: Place  # of the first
    is_new: Expression | bool = True  # no other side has that node


class WarpTasks(Streaming):
    def __init__(self, schedule: Schedule, memory: GlobalMemory) -> None:
        super().__init__(schedule)
        self.memory, self.code, self.elements = memory, memory.code, schedule.elements
        self.blocks, share = self.whole.blocks, self.share
        self.tiling = Tiling(memory, self.runs * self.elements, {FIELD: share.turns[FIELD]})
        self.elements_first = self.instruction.rows == SLOTS
        wide = schedule.wide and self.sides == 1
        row_width = memory.widest([*share.factor_loads, *share.stores], share.nodes) if wide else 1
        column_width = memory.widest(share.operand_loads, share.columns) if wide else 1
        lanes, columns = self.instruction.rows // 2, COLUMNS * self.depth
        self.rows = LaneMapping(self.pipeline.nodes, self.row_nodes, lanes, row_width)
        self.columns = LaneMapping(columns, self.column_nodes, COLUMNS // 2, column_width)

    @property
    def share_nothing(self) -> bool:
        """Whether the warps of a group have neither operands nor sectors in common."""
        return self.teams == self.spread == 1 and not self.memory.by_rows

    def take_places(self) -> None:
        """Consecutive teams have the same runs, and find each other's operands in the cache."""
        code, lanes = self.code, WARP * self.team
        self.lane = code.let("warp_lane", LANE % WARP)
        self.g, self.t = code.let("g", LANE % WARP // 4), code.let("t", LANE % 4)
        self.own_team = code.let("own_team", LANE // lanes % self.teams)
        self.component = code.let("own_component", LANE // (lanes * self.teams) % self.spread)
        self.row_run = code.let("own_row_run", 0)
        first_run = LANE // (lanes * self.teams * self.spread) * self.team
        self.own_run = code.let("own_run", first_run + LANE // WARP % self.team)
        self.own_band, self.band, self.first_node = (
            code.variable(name, np.int32) for name in ("own_band", "band", "first_node")
        )
        self.take_band(0)

    def take_band(self, number: Expression) -> None:
        """Moves on to the band with this number among the warp's own."""
        code, pipeline = self.code, self.pipeline
        code.assign(self.own_band, self.own_team * (pipeline.hold or 1) + number)
        code.assign(self.band, PART * self.bands + self.own_band)
        code.assign(self.first_node, smaller(self.band * pipeline.nodes, self.rows.last_start))

    def locate(self, number: Expression) -> Task:
        tile, turns = self.tiling.split(number)
        # A run beyond the last must not overflow an index.
        run = smaller(tile * self.runs + self.own_run, self.memory.count // self.elements + 1)
        return Task(self.code.let("run", run), turns[FIELD])

    def turns_of(self, task: Task) -> dict[Node, Expression]:
        return {FIELD: task.field, COMPONENT: self.component, ROW_RUN: self.row_run}

    def values(self, place: Place, n: int = 0, given: Mapping[Node, Expression] = {}) -> Values:
        """The graph's values at one node of an access."""
        return Values(self.memory, Place(place.element, place.node + n, {**place.given, **given}))

    def fragments(self) -> np.ndarray:
        """As (part, window, band, row run, fragment in the band, in the window, lane, number)."""
        parts, rows = (
            self.pipeline.parts,
            self.rows.table.reshape(-1, self.height, 2).swapaxes(0, 1),
        )
        rows = rows if self.elements_first else rows.swapaxes(1, 2)
        nodes = _stretches(self.rows, parts * self.bands, rows.ravel())
        columns = _stretches(self.columns, self.windows, self.columns.table.T.ravel())
        is_first = np.isin(np.arange(columns.size), np.unique(columns, return_index=True)[1])

        blocks = np.where(is_first, self.blocks[:, nodes][..., columns], 0).astype(
            self.memory.dtype
        )
        shape = (len(blocks), parts, self.bands, self.height, self.instruction.rows)
        blocks = blocks.reshape(*shape, self.column_runs, self.windows, self.depth, COLUMNS)
        packed = pack(np.einsum("rpbhnqwdc->pwbrhqdnc", blocks))
        return packed.reshape(*packed.shape[:5], self.column_runs * self.depth, WARP, -1)

    def first_column(self, window: Expression) -> Expression:
        return self.code.let(
            "column", smaller(self.columns.nodes * window, self.columns.last_start)
        )

    def node_at(self, position: Expression) -> Expression:
        """The node at a position among the columns."""
        return position

    def node_of_row(self, row: Expression, side: int) -> tuple[Expression, Expression | bool]:
        """A row's node on one side, and whether no earlier side has that node."""
        return row, True

    def operand_accesses(self, task: Task, first_column: Expression) -> Iterator[Access]:
        """A lane's numbers of a window are indexed by (element, column)."""
        for e, (number, width, column), _ in self._pieces(self.elements // 8, self.columns, self.t):
            place = self._place(task, 8 * e + self.g, self.node_at(first_column + column))
            yield Access([(e, number + n) for n in range(width)], place)

    @property
    def results_shape(self) -> tuple[int, int, int]:
        """A lane's numbers of an array at the result's nodes, as (side, element, row)."""
        return self.sides, 2 * self.width, self.rows.numbers

    def result_pieces(self) -> Iterator[tuple[Expression, Expression, int, list[Index]]]:
        """The element and the row within a task, the side, and the indices of each access."""
        lane = self.t if self.elements_first else self.g
        pieces = self._pieces(2 * self.width, self.rows, lane, self.sides)
        for e, (number, width, row), side in pieces:
            yield self._element_of_sums(e), row, side, [(side, e, number + n) for n in range(width)]

    def result_accesses(self, task: Task) -> Iterator[Access]:
        for element, row, side, indices in self.result_pieces():
            node, is_new = self.node_of_row(self.first_node + row, side)
            yield Access(indices, self._place(task, element, node), is_new)

    def numbers_of_sum(self, index: int) -> tuple[int, int]:
        """Which of a lane's two elements and two rows of a fragment one of its four sums has."""
        along, across = divmod(index, 2)
        return (along, across) if self.elements_first else (across, along)

    def fold_operands(self, operands: p.Variable) -> None:
        """From the values at a window's nodes to what its columns are multiplied with."""

    def unfold_sums(self, sums: WarpSums) -> None:
        """Turns the sums into the product at each side's nodes."""

    def _place(self, task: Task, offset: Expression, node: Expression) -> Place:
        element = smaller(task.run * self.elements + offset, self.memory.count - 1)
        return Place(self.code.let("element", element), node, self.turns_of(task))

    def _pieces(
        self, elements: int, mapping: LaneMapping, lane: Expression, sides: int = 1
    ) -> Iterator[tuple[Expression, Piece, int]]:
        """In the order of memory: the cache joins accesses to a line only if they come together."""
        if self.memory.by_rows:
            for piece in mapping.pieces(self.code, lane):
                for side in range(sides):
                    with self.code.nested("e", elements) as e:
                        yield e, piece, side
        else:
            with self.code.nested("e", elements) as e:
                for piece in mapping.pieces(self.code, lane):
                    yield from ((e, piece, side) for side in range(sides))

    def _element_of_sums(self, number: Expression) -> Expression:
        """The element, within a task, of a lane's sums. It has two in each fragment."""
        if self.elements_first:
            return 8 * number + self.g
        return SLOTS * (number // 2) + number % 2 + 2 * self.t


def _stretches(mapping: LaneMapping, count: int, order: np.ndarray) -> np.ndarray:
    """The nodes of so many that follow each other."""
    starts = np.minimum(mapping.nodes * np.arange(count), mapping.last_start)
    return np.add.outer(starts, order).ravel()
