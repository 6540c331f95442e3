"""Warps that feed tensor cores straight from global memory, with the matrix in local memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product as combinations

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
_MAX_PADDING, _MAX_PARTS = 1.22, 14
_MANY_PARTS, _SMALLEST_PART_BYTES = 6, 56 * 1024
_BASE_REGISTERS = 34
_PREFETCHES = ((0, 512), (1, 128), (1, 256), (1, 512), (2, 256), (2, 512), (2, 1024), (3, 1024))
_UNUSUAL = 0.98


def candidates(subject: Subject) -> Iterator[Candidate]:
    return (candidate for candidate, _ in choices(subject))


def choices(subject: Subject) -> Iterator[tuple[Candidate, Flow]]:
    """Each with what its promise follows from."""
    subject.product_on_tensor_cores()
    product = subject.outline.moved
    assert product
    if product.rows * product.columns < _MIN_ENTRIES or product.operand_loads.nodes < COLUMNS:
        raise NotApplicable("the matrix is small")
    for form in _forms(subject, product):
        elements_first = subject.problem.layout == "F" or form.warpgroups
        node_side, element_side = (SLOTS, ROWS) if elements_first else (ROWS, SLOTS)
        for height, width, parts, warps, spread, load_ahead in combinations(
            range(1, 16),
            (1, 2, 3, 4),
            range(1, _MAX_PARTS + 1),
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
    assert product.matrix is not None
    symmetry = find_symmetry(product.matrix.reshape(product.rows // nodes, nodes, -1, columns))
    for compact in {False, product.itemsize == 4}:
        yield _Form(nodes, windows, compact)
        if symmetry:
            quartets = -(-len(symmetry.pairs) // PAIRS)
            yield _Form(PAIRS * quartets, quartets, compact, fold=True)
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
    def operand_arrays(self) -> int:
        """That a warp reads at each node."""
        arrays = self.product.operand_loads.arrays - self.product.shared_loads
        return 1 + (arrays - 1) // self.product.slots if self.spread else arrays

    @property
    def register_share(self) -> float:
        product, form = self.product, self.form
        loaded = (2 * self.operand_arrays + product.shared_loads) * self.elements
        loaded = loaded * product.itemsize // WARP
        operands = self.column_runs * self.slots // 2
        window = loaded + operands if self.load_ahead else max(loaded, operands)
        sums = self.rows * self.slots * product.itemsize // 128
        sums *= (
            2 if form.fold or (form.warpgroups and product.columns > MAX_COLUMNS_IN_ONE_SUM) else 1
        )
        return (_BASE_REGISTERS + sums + window) / registers_of_a_thread(WARP * self.warps)

    def fits(self) -> bool:
        device, form = self.subject.device, self.form
        return (
            self.bands * self.parts * self.nodes <= _MAX_PADDING * form.nodes
            and (self.parts - 1) * self.bands * self.nodes < form.nodes
            and self.warps % (self.teams * (wgmma.WARPS if form.warpgroups else 1)) == 0
            and (not form.warpgroups or self.rows <= wgmma.MAX_ROWS)
            and WARP * self.warps <= device.max_group_size
            and self.local_bytes <= min(_MAX_LOCAL_BYTES, device.local_memory)
            and (self.parts <= _MANY_PARTS or self.local_bytes >= _SMALLEST_PART_BYTES)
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
        promise, usual = copy_share(flow, self.subject.unit), self._usual_prefetch()
        for prefetch, reach in _PREFETCHES:
            keywords = options | {"prefetch": prefetch, "reach": reach}
            step = ["stream", list(shape.values()), fixed | keywords]
            factor = 1 if (prefetch, reach) == usual else _UNUSUAL
            yield Candidate(shape | ways | keywords, [step], factor * promise), flow

    def _usual_prefetch(self) -> tuple[int, int]:
        if self.product.factor_loads.arrays and not self.subject.problem.per_element:
            return 2, 512
        return (1, 256) if self.parts * self.teams > 1 and self.product.slots > 1 else (0, 512)

    def _flow(self) -> Flow:
        product, form, problem = self.product, self.form, self.subject.problem
        bands, teams = self.bands * self.parts, self.teams * self.parts
        multiply_adds = bands * self.rows * self.columns * product.slots
        entries = 0 if form.warpgroups else multiply_adds / self.slots
        stores = product.results * product.factor_loads.nodes
        operand_arrays = product.operand_loads.arrays - product.shared_loads
        run = self.warps // self.teams * self.elements
        return Flow(
            moved_bytes=self.subject.element_bytes / (problem.fields or 1),
            stored_bytes=stores * product.itemsize,
            reread_bytes=(self.parts - 1)
            * operand_arrays
            * product.operand_loads.nodes
            * product.itemsize,
            run_bytes=run * product.itemsize * (problem.layout == "F"),
            words=product.itemsize // 4,
            fold=form.fold,
            warpgroups=form.warpgroups,
            multiply_adds=multiply_adds,
            entries=entries,
            split_entries=entries * form.compact,
            operands=bands * self.columns * product.slots,
            operand_loads=teams * self.operand_arrays * form.windows * COLUMNS,
            factor_loads=product.factor_loads.arrays
            * product.factor_loads.nodes
            * (not problem.per_element),
            stores=stores,
            tasks=teams / self.elements,
            windows=form.windows,
            load_ahead=self.load_ahead,
            warps=self.warps,
            register_share=self.register_share,
            local_bytes=self.local_bytes,
        )
