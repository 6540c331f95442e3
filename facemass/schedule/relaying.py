"""What a team of a relay has in local memory."""

from dataclasses import replace

from facemass.codegen.vectors import LINE_BYTES, VECTOR_BYTES
from facemass.device import Device
from facemass.errors import NotApplicable
from facemass.graph.nodes import Load, Scalar
from facemass.graph.single import COMPONENT, loads_in, rolled
from facemass.schedule.pipelines import Relay
from facemass.schedule.schedule import Schedule
from facemass.schedule.tensor_cores import TensorCores
from facemass.schedule.tile_layout import TileLayout

FACE = Scalar("the face", True)
_ALIGNMENT_BYTES = 8 * LINE_BYTES  # at most, between the arrays in local memory


class Relaying:
    """`inputs` and `factors` are the loads at each node, before the product and after it.

    `element_inputs` and `element_factors` are those of a whole element or face. Where the device
    has no room for them they are `uncopied`, and read from global memory.
    """

    def __init__(self, schedule: Schedule, device: Device) -> None:
        single, pipeline, shape = schedule.single, schedule.pipeline, schedule.multiplier(0)
        assert single and isinstance(pipeline, Relay) and isinstance(shape, TensorCores)
        self.schedule, self.single, self.pipeline, self.shape = schedule, single, pipeline, shape
        batches = shape.batches(schedule.phases.regions[0])
        if batches[1:] or not all(batches[0].in_signed_sums):
            raise NotApplicable("it needs a matrix that folds as a whole")
        # Unless the matrices are square, an orbit has nodes in several runs of columns.
        self.operands, self.faces = tuple(single.operands), 1
        if single.nodes != single.columns:
            self.operands, self.faces = (
                rolled([(x,) for x in single.operands], FACE),
                len(self.operands),
            )
        before, after = loads_in(self.operands), single.factor_loads
        self.inputs, self.factors = (
            [x for x in loads if x.length and x.varies_by_element] for loads in (before, after)
        )
        self.element_inputs, self.element_factors = (
            [x for x in loads if not x.length and x.varies_by_element] for loads in (before, after)
        )
        self.adds_up = COMPONENT in single.summed
        self.results_at_once = 1 if pipeline.queue else len(single.graph)
        size = schedule.dtype.itemsize
        self._layout = TileLayout.of_operands(
            schedule.elements, single.columns, size, schedule.by_rows
        )
        has_lanes = self._layout.most_runs <= schedule.threads
        self.may_be_in_bulk = schedule.wide and has_lanes and not schedule.by_rows
        self.uncopied: list[Load] = []
        if self.local_bytes(self.may_be_in_bulk) + _ALIGNMENT_BYTES > device.local_memory:
            self.uncopied = self.element_inputs + self.element_factors
            self.element_inputs = self.element_factors = []

    def layouts(self, in_bulk: bool) -> list[tuple[TileLayout, int]]:
        """Each side's, with its number of arrays. The results take the place of the factors."""
        in_sectors = in_bulk and len(self.factors) <= len(self.single.graph)
        after = replace(self._layout, nodes=self.single.nodes, in_sectors=in_sectors)
        most = max(len(self.factors), self.results_at_once)
        return [(self._layout, self.faces * len(self.inputs)), (after, most)]

    def local_bytes(self, in_bulk: bool) -> int:
        """Of a work-group."""
        of_elements = self.faces * len(self.element_inputs) + len(self.element_factors)
        arrays = [*self.layouts(in_bulk), (self._layout.of_one_node, of_elements)]
        reals = sum(layout.size * count for layout, count in arrays)
        tile_bytes = reals * self.schedule.dtype.itemsize + 2 * VECTOR_BYTES
        return self.schedule.multiplier_bytes + self.pipeline.teams * tile_bytes
