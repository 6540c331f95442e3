"""Warps that feed tensor cores straight from global memory, with the matrix in local memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product as combinations

from facemass.errors import NotApplicable
from facemass.graph.outline import ProductSizes
from facemass.strategies.candidate import Candidate, Subject
from facemass.strategies.cost import smooth_maximum
from facemass.strategies.unit import registers_of_a_thread
from facemass.transform.multiply.fragments import COLUMNS, ROWS, SLOTS

_MIN_ENTRIES = 4096  # A smaller matrix fits in registers, where staging is faster.
_MAX_LOCAL_BYTES = 195 * 1024  # More leaves the loads too little of the first-level cache.
_MAX_PADDING, _MAX_PARTS = 1.17, 14
_SMALLEST_PART_BYTES = 56 * 1024
_BASE_REGISTERS = 34

# These were fitted to searches on an H100. Costs are in multiply-adds of the plain units.
_ON_TENSOR_CORES = {8: 0.5, 4: 0.42}  # of a multiply-add, by the bytes of a real
_SPLIT_ENTRY, _LOAD_ENTRY, _SPLIT_OPERAND = 7, 2, 14  # in FP32, of those on tensor cores
_ENTRY_IN_CACHE, _OPERAND_IN_CACHE, _OPERAND_REREAD = 8, 24, 42
_MEMORY, _LAST_LEVEL = 1.35, 0.6  # multiples of a copy's time
_WITHOUT_LOAD_AHEAD, _NEARLY_SPILLING = 0.12, 0.05  # shares of the time
_SHARPNESS = 4

_PREFETCHES = ((0, 512), (1, 128), (1, 256), (1, 512), (2, 256), (2, 512), (2, 1024), (3, 1024))


def candidates(subject: Subject) -> Iterator[Candidate]:
    subject.product_on_tensor_cores()
    product = subject.outline.moved
    assert product
    if product.rows * product.columns < _MIN_ENTRIES or product.operand_loads.nodes < COLUMNS:
        raise NotApplicable("the matrix is small")
    by_rows = subject.problem.layout == "F"
    node_side, element_side = (SLOTS, ROWS) if by_rows else (ROWS, SLOTS)
    for height, width, parts, warps, spread, compact, load_ahead in combinations(
        range(1, 16),
        (1, 2, 3, 4),
        range(1, _MAX_PARTS + 1),
        (8, 12, 16),
        {False, product.separable},
        {False, product.itemsize == 4},
        (True, False),
    ):
        nodes, elements = height * node_side, width * element_side
        plan = _Plan(subject, product, nodes, elements, warps, parts, spread, compact, load_ahead)
        if plan.fits():
            yield from plan.candidates()


@dataclass(frozen=True)
class _Plan:
    subject: Subject
    product: ProductSizes
    nodes: int
    elements: int
    warps: int
    parts: int
    spread: bool
    compact: bool
    load_ahead: bool

    @property
    def bands(self) -> int:
        return -(-self.product.factor_loads.nodes // (self.nodes * self.parts))

    @property
    def padding(self) -> float:
        return self.bands * self.parts * self.nodes / self.product.factor_loads.nodes

    @property
    def rows(self) -> int:
        return self.nodes * self.product.rows // self.product.factor_loads.nodes

    @property
    def slots(self) -> int:
        return self.elements * (1 if self.spread else self.product.slots)

    @property
    def matrix_bytes(self) -> float:
        """Of all parts."""
        nodes = self.product.operand_loads.nodes
        columns = self.product.columns // nodes * COLUMNS * -(-nodes // COLUMNS)
        return self.padding * self.product.rows * columns * (4 if self.compact else 8)

    @property
    def register_share(self) -> float:
        product = self.product
        arrays, nodes = product.operand_loads
        arrays = 1 + arrays // product.slots if self.spread else arrays
        loaded = arrays * self.elements * product.itemsize // 16
        operands = product.columns // nodes * self.slots // 2
        window = loaded + operands if self.load_ahead else max(loaded, operands)
        sums = self.rows * self.slots * product.itemsize // 128
        return (_BASE_REGISTERS + sums + window) / registers_of_a_thread(32 * self.warps)

    def fits(self) -> bool:
        device, team = self.subject.device, self.bands * (self.product.slots if self.spread else 1)
        return (
            self.padding <= _MAX_PADDING
            and self.warps % team == 0
            and 32 * self.warps <= device.max_group_size
            and self.matrix_bytes / self.parts <= min(_MAX_LOCAL_BYTES, device.local_memory)
            and (self.parts <= 6 or self.matrix_bytes / self.parts >= _SMALLEST_PART_BYTES)
            and 0.35 < self.register_share <= 1.1
        )

    def candidates(self) -> Iterator[Candidate]:
        shape = {"nodes": self.nodes, "elements": self.elements, "threads": 32 * self.warps}
        options = {key: getattr(self, key) for key in ("parts", "spread", "compact", "load_ahead")}
        time, has_factors = self._time(), bool(self.product.factor_loads.arrays)
        is_moved = self.product.slots < self.subject.product_on("gpu").slots
        fixed = {"groups_per_unit": 1} | ({"rewrite": True} if is_moved else {})
        for prefetch, reach in _PREFETCHES:
            memory = {"prefetch": prefetch, "reach": reach}
            step = ["stream", list(shape.values()), fixed | options | memory]
            usual = (prefetch, reach) == ((2, 512) if has_factors else (0, 512))
            yield Candidate(shape | options | memory, [step], (1 if usual else 0.98) / time)

    def _time(self) -> float:
        """As a multiple of a copy's. The busiest unit counts most; the others get in its way."""
        product, load = self.product, self.subject.load
        multiply_adds = self.padding * product.rows * product.columns * product.slots
        operands = (
            product.operand_loads.arrays - product.shared_loads
        ) * product.operand_loads.nodes
        # In FP32, each instruction that splits a number holds up the tensor cores.
        splitting = (
            _SPLIT_ENTRY * self.compact + _LOAD_ENTRY
        ) / self.slots + _SPLIT_OPERAND / self.rows
        tensor_cores = load(multiply_adds) * _ON_TENSOR_CORES[product.itemsize]
        tensor_cores *= 1 + splitting * (product.itemsize == 4)
        first_level = load(_ENTRY_IN_CACHE * multiply_adds / self.slots)
        first_level += load(_OPERAND_IN_CACHE * operands * self.bands * self.parts)
        last_level = _LAST_LEVEL * (1 + (self.parts - 1) * load(_OPERAND_REREAD * operands))
        limits = (_MEMORY, tensor_cores, first_level * 4 / product.itemsize, last_level)
        time = smooth_maximum(_SHARPNESS, *limits) * self.subject.reloading
        time *= 1 + _WITHOUT_LOAD_AHEAD * (not self.load_ahead)
        return time * (1 + _NEARLY_SPILLING * self.register_share**8)
