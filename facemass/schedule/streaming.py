"""How the warps of a `stream` share out one product.

A warp's task is a band of the result's nodes for a run of elements, with all the rows and slots
that these need. Fragments are turned so that their long side follows memory: the matrix is the
instruction's first factor in layout C, and its second in layout F. It is the second too for
`wgmma`, where the long side does not divide a band, and where the run is held.
"""

from functools import lru_cache

import numpy as np

from facemass.codegen import wgmma
from facemass.codegen.mma import MAX_COLUMNS_IN_ONE_SUM, Sides
from facemass.codegen.mma_shapes import COLUMNS, QUARTET, ROWS, SLOTS
from facemass.device import WARP
from facemass.errors import NotApplicable, OtherMatrix
from facemass.graph.single import COMPONENT, ROW_RUN, SingleProduct
from facemass.graph.symmetry import Symmetry, find_symmetry
from facemass.schedule.pipelines import Stream
from facemass.schedule.schedule import Schedule


class Streaming:
    """`height`, `width` and `depth` count fragments along nodes, elements and a window.

    `share` is what a warp does at a time. With folding, a row is a pair of nodes, and eight columns
    are four pairs: their sums are one quartet, and their differences the other.
    """

    def __init__(self, schedule: Schedule) -> None:
        whole, pipeline = schedule.single, schedule.pipeline
        assert whole and isinstance(pipeline, Stream)
        self.schedule, self.whole, self.pipeline = schedule, whole, pipeline
        nodes, hold, parts = pipeline.nodes, pipeline.hold, pipeline.parts
        self.all_row_runs, self.row_nodes, self.column_runs, self.column_nodes = whole.blocks.shape
        self.symmetry = symmetry_of(whole) if pipeline.fold else None
        if pipeline.fold:
            if not self.symmetry:
                raise OtherMatrix("fold needs a square matrix with the symmetry of a simplex")
            self.row_nodes = QUARTET * -(-len(self.symmetry.pairs) // QUARTET)
            self.column_nodes = 2 * self.row_nodes
        if pipeline.spread and whole.components > 1 and not whole.is_separable:
            raise NotApplicable("it needs a result with one component for each of the operand's")
        self.share = whole.by_component if pipeline.spread or hold else whole
        self.share = self.share.by_run if hold else self.share
        self.spread = whole.components if pipeline.spread else 1
        self.turns = whole.components // self.spread if hold else 1  # that the components take
        self.row_runs, self.components = self.share.stack.runs, self.share.components
        self.sides = 1 + pipeline.fold  # the nodes that each row stands for
        self.team = wgmma.WARPS if pipeline.warpgroups else 1  # the warps that multiply together

        is_turned = schedule.by_rows or self.team > 1 or nodes % ROWS > 0 or hold > 0
        self.instruction = Sides(SLOTS, ROWS) if is_turned else Sides(ROWS, SLOTS)
        self.height = nodes // self.instruction.rows
        self.width = schedule.elements // self.instruction.slots
        self.depth = -(-self.column_nodes // COLUMNS) if hold else pipeline.window // COLUMNS
        self.windows = -(-self.column_nodes // (COLUMNS * self.depth))
        self.teams = -(-self.row_nodes // (nodes * parts * (hold or 1)))  # that share an element
        self.bands = self.teams * (hold or 1)  # of one work-group
        self.runs = schedule.threads // (WARP * self.teams * self.spread)
        is_long = self.column_runs * self.column_nodes > MAX_COLUMNS_IN_ONE_SUM
        self.afresh = schedule.dtype == np.float32 and is_long and self.windows > 1
        self._check()

    def _check(self) -> None:
        schedule, pipeline, sides = self.schedule, self.pipeline, self.instruction
        if self.whole.is_in_place:
            raise NotApplicable("it cannot work in place")
        if self.column_nodes < COLUMNS:
            raise NotApplicable(f"it needs operands with at least {COLUMNS} nodes")
        if pipeline.window % COLUMNS:
            raise NotApplicable(f"window must be a multiple of {COLUMNS}")
        if pipeline.nodes % sides.rows or schedule.elements % sides.slots:
            raise NotApplicable(
                f"here, nodes must be a multiple of {sides.rows} and elements of {sides.slots}"
            )
        if (pipeline.parts - 1) * self.bands * pipeline.nodes >= self.row_nodes:
            raise NotApplicable(f"{pipeline.parts} parts are too many for {self.row_nodes} nodes")
        if schedule.threads % (multiple := WARP * self.team * self.teams * self.spread):
            raise NotApplicable(f"threads must be a multiple of {multiple}")
        if pipeline.warpgroups:
            if schedule.dtype != np.float32 or pipeline.compact or pipeline.fold:
                raise NotApplicable("warpgroups needs FP32, and neither compact nor fold")
            if self.row_runs * pipeline.nodes > wgmma.MAX_ROWS:
                raise NotApplicable(f"a warpgroup can have {wgmma.MAX_ROWS} rows at most")
        if pipeline.hold:
            results = 1 if ROW_RUN in self.share.summed else self.all_row_runs
            if pipeline.stash:
                raise NotApplicable("with hold, factors go straight to registers; leave out stash")
            if pipeline.fold and self.all_row_runs > 1:
                raise NotApplicable("with hold, fold needs a single matrix")
            if COMPONENT in self.share.summed and pipeline.hold * results > 1:
                raise NotApplicable(
                    "a sum over components can be held for one band of one result only"
                )


@lru_cache(maxsize=8)
def symmetry_of(single: SingleProduct) -> Symmetry | None:
    return find_symmetry(single.blocks)
