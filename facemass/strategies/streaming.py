"""Warps that feed tensor cores straight from global memory, with the matrix in local memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product as combinations
from math import prod

from facemass.errors import NotApplicable
from facemass.graph.outline import ProductSizes
from facemass.graph.symmetry import find_symmetry
from facemass.strategies.candidate import Candidate, Subject
from facemass.strategies.streaming_cost import Flow, copy_share
from facemass.strategies.unit import registers_of_a_thread
from facemass.transform.emit import wgmma
from facemass.transform.emit.statements import WARP
from facemass.transform.multiply.fragments import COLUMNS, ROWS, SLOTS
from facemass.transform.streaming.folded_tasks import PAIRS
from facemass.transform.streaming.warp_sums import MAX_COLUMNS_IN_ONE_SUM

_MIN_ENTRIES = 4096  # A smaller matrix fits in registers, where staging is faster.
_MAX_LOCAL_BYTES = 195 * 1024  # More leaves the loads too little of the first-level cache.
_MAX_PADDING, _MAX_PADDING_OF_PAIRS = 1.16, 1.22
_FEW_PARTS, _MAX_PARTS = 6, 14
_SMALLEST_OF_MANY_PARTS = 56 * 1024  # bytes
_BASE_REGISTERS = 34
_PREFETCHES = ((0, 512), (1, 128), (1, 256), (1, 512), (2, 256), (2, 512), (2, 1024), (3, 1024))
_UNUSUAL = 0.98


def candidates(subject: Subject) -> Iterator[Candidate]:
    return (candidate for candidate, _ in choices(subject))


def choices(subject: Subject) -> Iterator[tuple[Candidate, Flow]]:
    """Each with what its promise follows from."""
    product = subject.product_on_tensor_cores()
    if subject.searching:
        product = subject.outline.moved or product
    if product.rows * product.columns < _MIN_ENTRIES or product.operand_loads.nodes < COLUMNS:
        raise NotApplicable("the matrix is small")
    for form in _forms(subject, product):
        elements_first = subject.problem.layout == "F" or form.warpgroups
        node_side, element_side = (SLOTS, ROWS) if elements_first else (ROWS, SLOTS)
        for height, width, parts, warps, spread, load_ahead in combinations(
            range(1, 16),
            (1, 2, 3, 4),
            range(1, 1 + (_MAX_PARTS if subject.searching else _FEW_PARTS)),
            (8, 12, 16),
            {False, product.separable},
            (True, False),
        ):
            shape = (height * node_side, width * element_side, warps, parts)
            plan = _Plan(subject, product, form, *shape, spread, load_ahead)
            if plan.fits():
                yield from plan.choices()


@dataclass(frozen=True)
class _Form:
    """A way to hold and multiply the matrix."""

    nodes: int  # or pairs of them
    windows: int
    compact: bool = False
    fold: bool = False
    warpgroups: bool = False


def _forms(subject: Subject, product: ProductSizes) -> Iterator[_Form]:
    nodes, columns = product.factor_loads.nodes, product.operand_loads.nodes
    windows = -(-columns // COLUMNS)
    compacts = {False, product.itemsize == 4}
    yield from (_Form(nodes, windows, compact) for compact in compacts)
    if not subject.searching or product.matrix is None:
        return
    if symmetry := find_symmetry(product.matrix.reshape(product.rows // nodes, nodes, -1, columns)):
        quartets = -(-len(symmetry.pairs) // PAIRS)
        yield from (_Form(PAIRS * quartets, quartets, compact, fold=True) for compact in compacts)
    if product.itemsize == 4 and subject.device.has_warpgroups:
        yield _Form(nodes, windows, warpgroups=True)


@dataclass(frozen=True)
class _Plan:
    subject: Subject
    product: ProductSizes
    form: _Form
    nodes: int
    elements: int
    warps: int
    parts: int
    spread: bool
    load_ahead: bool

    @cached_property
    def bands(self) -> int:
        return -(-self.form.nodes // (self.nodes * self.parts))

    @property
    def rows(self) -> int:
        return self.nodes * self.product.rows // self.product.factor_loads.nodes

    @property
    def column_runs(self) -> int:
        return self.product.columns // self.product.operand_loads.nodes

    @property
    def columns(self) -> int:
        return self.column_runs * self.form.windows * COLUMNS

    @property
    def teams(self) -> int:
        """Those that share an element in a work-group."""
        return self.bands * (self.product.slots if self.spread else 1)

    @property
    def slots(self) -> int:
        return self.elements * (1 if self.spread else self.product.slots)

    @property
    def local_bytes(self) -> int:
        return self.bands * self.rows * self.columns * (4 if self.form.compact else 8)

    @property
    def register_share(self) -> float:
        product, form = self.product, self.form
        arrays = product.operand_loads.arrays
        arrays = 1 + arrays // product.slots if self.spread else arrays
        loaded = 2 * arrays * self.elements * product.itemsize // WARP
        operands = self.column_runs * self.slots // 2
        window = loaded + operands if self.load_ahead else max(loaded, operands)
        sums = self.rows * self.slots * product.itemsize // 128
        if form.fold or (form.warpgroups and product.columns > MAX_COLUMNS_IN_ONE_SUM):
            sums *= 2
        return (_BASE_REGISTERS + sums + window) / registers_of_a_thread(WARP * self.warps)

    def fits(self) -> bool:
        device, form = self.subject.device, self.form
        padding = _MAX_PADDING_OF_PAIRS if form.fold else _MAX_PADDING
        return (
            self.bands * self.parts * self.nodes <= padding * form.nodes
            and (self.parts - 1) * self.bands * self.nodes < form.nodes
            and self.warps % (self.teams * (wgmma.WARPS if form.warpgroups else 1)) == 0
            and (not form.warpgroups or self.rows <= wgmma.MAX_ROWS)
            and WARP * self.warps <= device.max_group_size
            and self.local_bytes <= min(_MAX_LOCAL_BYTES, device.local_memory)
            and (self.parts <= _FEW_PARTS or self.local_bytes >= _SMALLEST_OF_MANY_PARTS)
            and 0.35 < self.register_share <= 1.1
        )

    def choices(self) -> Iterator[tuple[Candidate, Flow]]:
        product, form, flow = self.product, self.form, self._flow()
        shape = {"nodes": self.nodes, "elements": self.elements, "threads": WARP * self.warps}
        options = {"parts": self.parts, "spread": self.spread, "load_ahead": self.load_ahead}
        options |= {"compact": form.compact}
        ways = {"fold": form.fold, "warpgroups": form.warpgroups}
        is_moved = product.slots < self.subject.product_on("gpu").slots
        fixed = {"groups_per_unit": 1} | {
            k: v for k, v in (ways | {"rewrite": is_moved}).items() if v
        }
        promise = copy_share(flow, self.subject.unit)
        usual = (2, 512) if product.factor_loads.arrays else (0, 512)
        for prefetch, reach in _PREFETCHES:
            keywords = options | {"prefetch": prefetch, "reach": reach}
            step = ["stream", list(shape.values()), fixed | keywords]
            factor = 1 if (prefetch, reach) == usual else _UNUSUAL
            yield Candidate(shape | ways | keywords, [step], factor * promise), flow

    def _flow(self) -> Flow:
        product, problem = self.product, self.subject.problem
        columns = self.columns if self.form.fold else product.columns
        multiply_adds = self.bands * self.parts * self.rows * columns * product.slots
        return Flow(
            moved_bytes=self.subject.element_bytes / (problem.fields or 1),
            words=product.itemsize // 4,
            multiply_adds=multiply_adds,
            entries=0 if self.form.warpgroups else multiply_adds / self.slots,
            operands=multiply_adds / self.rows,
            operand_loads=prod(product.operand_loads),
            bands=self.bands,
            parts=self.parts,
            compact=self.form.compact,
            scattered=self.form.fold and problem.layout == "C",
            load_ahead=self.load_ahead,
            register_share=self.register_share,
            reloading=self.subject.reloading,
        )
