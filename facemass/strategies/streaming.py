"""Warps that feed tensor cores straight from global memory, with the matrix in local memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product as combinations

from facemass.errors import NotApplicable
from facemass.graph.outline import ProductSizes
from facemass.graph.symmetry import find_symmetry
from facemass.strategies.candidate import Candidate, Subject
from facemass.strategies.streaming_cost import Flow, copy_share
from facemass.strategies.unit import registers_of_a_thread
from facemass.transform.emit import wgmma
from facemass.transform.emit.arrays import LINE_BYTES, SECTOR_BYTES
from facemass.transform.emit.mma import MAX_COLUMNS_IN_ONE_SUM
from facemass.transform.emit.statements import WARP
from facemass.transform.multiply.fragments import COLUMNS, ROWS, SLOTS
from facemass.transform.streaming.folded_tasks import PAIRS

_MIN_ENTRIES = 4096  # A smaller matrix fits in registers, where staging is faster.
_MAX_NODES, _MAX_PADDING, _MAX_PARTS = 176, 1.22, 14
_MANY_PARTS, _SMALLEST_PART_BYTES = 6, 56 * 1024
_BASE_REGISTERS, _NODE_NUMBERS_BYTES = 34, 2048
_PREFETCHES = ((0, 512), (1, 256), (2, 256), (2, 512))
_STAGGERED_TURNS = 0.5
_STASHING, _FEWEST_STASHED = (2, 256), 3  # its prefetch, and the factors from which it pays
_WIDE_LOAD_BYTES, _FACTORS_STAY = 256, 2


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
        tasks = _tasks(subject.problem.layout == "F" or form.warpgroups, product.itemsize)
        for (nodes, elements), parts, warps, spread, load_ahead in combinations(
            tasks,
            range(1, _MAX_PARTS + 1),
            (8, 12, 16),
            {False, product.separable},
            (True, False),
        ):
            plan = _Plan(subject, product, form, nodes, elements, warps, parts, spread, load_ahead)
            if plan.fits():
                yield from plan.choices()


def _tasks(elements_first: bool, itemsize: int) -> Iterator[tuple[int, int]]:
    """The nodes and the elements of a warp. Turned in layout C, floats would store half sectors."""
    step = SLOTS if elements_first or itemsize == 8 else ROWS
    for nodes in range(step, _MAX_NODES + 1, step):
        side = ROWS if elements_first or nodes % ROWS else SLOTS
        yield from ((nodes, width * side) for width in (1, 2, 3, 4))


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
    def group_elements(self) -> int:
        return self.warps // self.teams * self.elements

    @property
    def slots(self) -> int:
        return self.elements * (1 if self.spread else self.product.slots)

    @property
    def local_bytes(self) -> int:
        return self.bands * self.rows * self.columns * (4 if self.form.compact else 8)

    @property
    def stash_bytes(self) -> int:
        results = self.warps * self.elements * self.nodes * (1 + self.form.fold)
        return self.product.factor_loads.arrays * results * self.product.itemsize

    @property
    def room(self) -> int:
        """In local memory, beside the matrix."""
        taken = self.local_bytes + self.form.fold * _NODE_NUMBERS_BYTES
        return self.subject.device.local_memory - taken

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
            and self.room >= 0
            and (self.parts <= _MANY_PARTS or self.local_bytes >= _SMALLEST_PART_BYTES)
            and 0.35 < self.register_share <= 1.1
        )

    def choices(self) -> Iterator[tuple[Candidate, Flow]]:
        product, form, flow = self.product, self.form, self._flow()
        shape = {"nodes": self.nodes, "elements": self.elements, "threads": WARP * self.warps}
        options = {"parts": self.parts, "spread": self.spread, "load_ahead": self.load_ahead}
        options |= {"compact": form.compact}
        is_moved = product.slots < self.subject.product_on("gpu").slots
        groups = self.subject.device.compute_units // self.parts
        staggered_bytes = _STAGGERED_TURNS * self.parts * flow.turn_bytes
        for prefetch, reach, stash in self._fetchings(flow):
            variant = self._fetching(flow, prefetch, reach, stash)
            promise = copy_share(variant, self.subject.unit)
            usual = options | {"prefetch": prefetch, "reach": reach}
            ways = {"fold": form.fold, "warpgroups": form.warpgroups, "stash": stash}
            unusual = {way: True for way, used in (ways | {"rewrite": is_moved}).items() if used}
            keywords = {"groups_per_unit": 1} | unusual | usual
            keywords |= self.subject.stagger(groups, staggered_bytes, promise)
            step = ["stream", list(shape.values()), keywords]
            yield Candidate(shape | ways | usual, [step], promise), variant

    def _fetchings(self, flow: Flow) -> Iterator[tuple[int, int, bool]]:
        yield from ((*prefetch, False) for prefetch in _PREFETCHES)
        factors = flow.factor_loads // self.product.factor_loads.nodes
        if factors >= _FEWEST_STASHED and self.stash_bytes <= self.room:
            yield *_STASHING, True

    def _fetching(self, flow: Flow, prefetch: int, reach: int, stash: bool) -> Flow:
        """Without a prefetch, each load still has a wide line fetched."""
        own, row = self.group_elements / self.parts, self.product.operand_loads.nodes
        window, row = COLUMNS * self.product.itemsize, row * self.product.itemsize
        if flow.run_bytes:
            ahead = window * (prefetch + 1)
        else:
            read = _WIDE_LOAD_BYTES if not prefetch else row if self.form.fold else reach
            ahead = min(read, row) + window * prefetch
        early = own * flow.operand_bytes * min(1, ahead / row)
        if stash:
            local_bytes = flow.local_bytes + self.stash_bytes
            return replace(
                flow, prefetch=prefetch, early_bytes=early, local_bytes=local_bytes, stash=True
            )
        factor_bytes = flow.factor_loads * self.product.itemsize
        early += own * factor_bytes * min(1, _FACTORS_STAY * prefetch / flow.windows)
        return replace(flow, prefetch=prefetch, early_bytes=early)

    def _flow(self) -> Flow:
        product, form, problem = self.product, self.form, self.subject.problem
        bands, teams = self.bands * self.parts, self.teams * self.parts
        multiply_adds = bands * self.rows * self.columns * product.slots
        entries = 0 if form.warpgroups else multiply_adds / self.slots
        operand_arrays = product.operand_loads.arrays - product.shared_loads
        line = COLUMNS * product.itemsize if problem.layout == "F" else LINE_BYTES
        if form.fold and problem.layout == "C":
            line = product.operand_loads.nodes * product.itemsize
        moved_bytes = self.subject.element_bytes / (problem.fields or 1)
        return Flow(
            moved_bytes=moved_bytes,
            turn_bytes=self.group_elements * moved_bytes / self.parts,
            operand_bytes=operand_arrays * product.operand_loads.nodes * product.itemsize,
            parts=self.parts,
            run_bytes=self.group_elements * product.itemsize * (problem.layout == "F"),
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
            results=product.results,
            ragged_results=product.factor_loads.nodes * product.itemsize % SECTOR_BYTES > 0,
            ragged_operands=product.operand_loads.nodes * product.itemsize % SECTOR_BYTES > 0,
            spread=self.spread,
            stores=product.results * product.factor_loads.nodes,
            tasks=teams / self.elements,
            windows=form.windows,
            load_ahead=self.load_ahead,
            warps=self.warps,
            register_share=self.register_share,
            local_bytes=self.local_bytes,
            window_bytes=self.group_elements * operand_arrays * line,
        )
