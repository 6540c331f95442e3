"""A quarter of a tetrahedron's matrix on tensor cores, for staged tiles or for teams in relay."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product as combinations

from facemass.errors import NotApplicable
from facemass.graph.half_turns import Quarters, find_quarters
from facemass.graph.outline import ProductSizes
from facemass.strategies.candidate import Candidate, Subject
from facemass.strategies.folding_cost import Task, Turn, copy_share
from facemass.strategies.staging import DOUBLE_BUFFERED, alignments, tile_choices
from facemass.strategies.unit import registers_of_a_thread
from facemass.transform.emit.statements import WARP
from facemass.transform.emit.vectors import VECTOR_BYTES
from facemass.transform.folding.orbit_fragments import BAND, SLOTS, window_quartets
from facemass.transform.folding.team_tiles import pitch_of

_FEWEST_NODES = 35
_WARPS = (2, 3, 4, 6, 7, 8, 9, 12, 14, 16)
_TEAM_ELEMENTS, _TEAMS, _MOST_WARPS = (16, 32, 64), range(1, 9), 16
_BASE_REGISTERS, _SPILLING = 44, 1.15
_ORBIT_BYTES = 16  # in the table of nodes


@dataclass(frozen=True)
class _Form:
    """What a warp does with its share of the product."""

    product: ProductSizes
    quarters: Quarters
    slots: int
    compact: bool

    @property
    def keywords(self) -> dict[str, int]:
        return {"slots": self.slots, "compact": self.compact}

    @property
    def words(self) -> int:
        return self.product.itemsize // 4

    @property
    def bands(self) -> int:
        return -(-len(self.quarters.row_orbits) // (4 * BAND))

    @property
    def windows(self) -> int:
        return -(-len(self.quarters.column_orbits) // self._window)

    @property
    def _window(self) -> int:
        return 4 * window_quartets(self.product.itemsize)

    @property
    def _matrix_reads(self) -> int:
        is_split = self.words == 1 and not self.compact
        return self.windows * len(self.quarters.axes) * (4 if is_split else 2)

    @property
    def matrix_bytes(self) -> int:
        orbits = 4 * BAND * self.bands + self._window * self.windows
        return self.bands * self._matrix_reads * WARP * VECTOR_BYTES + orbits * _ORBIT_BYTES

    @property
    def own_values(self) -> int:
        """Of a lane, in one run of rows."""
        return 4 * BAND * self.slots // 8

    @property
    def registers(self) -> int:
        inputs, results = self.quarters.operands, self.quarters.results
        operands = self.slots * (3 - self.words) * (inputs + 1) // 2
        return _BASE_REGISTERS + self.words * results * self.own_values + operands

    def task(self, operand_arrays: int, row_arrays: int) -> Task:
        """With so many arrays to read at the columns, and to read or write at the rows."""
        inputs, results = self.quarters.operands, self.quarters.results
        operands = self.windows * self._window * self.slots // 8
        products = 4 * self.windows * len(self.quarters.axes)
        additions = 2 * (operands * inputs + self.own_values * results)
        return Task(
            products=products * self.slots // SLOTS,
            additions=additions
            + operands * (operand_arrays - 1)
            + self.own_values * (row_arrays - 1),
            splits=(operands * inputs + 2 * products * self.compact) * (self.words == 1),
            tile_accesses=operands * operand_arrays + self.own_values * row_arrays,
            matrix_reads=self._matrix_reads,
        )


def candidates(subject: Subject) -> Iterator[Candidate]:
    return (candidate for candidate, _ in choices(subject))


def choices(subject: Subject) -> Iterator[tuple[Candidate, Turn]]:
    """Each with what its promise follows from."""
    product = subject.product_on_tensor_cores()
    nodes, columns = product.factor_loads.nodes, product.operand_loads.nodes
    if nodes < _FEWEST_NODES or not (quarters := find_quarters(product.blocks)):
        raise NotApplicable("the matrix is small, or lacks the symmetry of a tetrahedron")
    moved = subject.outline.moved
    for slots, compact in combinations((SLOTS, 2 * SLOTS), {False, product.itemsize == 4}):
        yield from _staged(subject, _Form(product, quarters, slots, compact))
        if moved and nodes == columns:
            yield from _in_relay(subject, _Form(moved, quarters, slots, compact))


def _staged(subject: Subject, form: _Form) -> Iterator[tuple[Candidate, Turn]]:
    product, quarters = form.product, form.quarters
    task = form.task(quarters.column_mix.shape[1], len(quarters.row_mix))
    for tile in tile_choices(subject, (WARP * n for n in _WARPS), True, form.matrix_bytes):
        warps, (runs, rest) = tile.threads // WARP, divmod(tile.slots, form.slots)
        tasks, loaded = form.bands * runs, product.loaded_words(tile.elements, tile.threads)
        registers = form.registers + loaded
        groups = subject.unit.groups(tile.threads, tile.local_bytes, registers)
        if rest or (tasks % warps and warps != 2 * tasks) or not tile.suits(groups, registers):
            continue
        results = tile.elements * product.results * product.factor_loads.nodes
        turn = Turn(
            task,
            tasks,
            warps,
            groups,
            form.words,
            moved_bytes=tile.elements * subject.field_bytes,
            stored_bytes=results * product.itemsize,
            loads=warps * loaded / form.words,
            stores=results / WARP,
            register_share=registers / registers_of_a_thread(tile.threads, groups),
            run_bytes=tile.elements * product.itemsize * (subject.problem.layout == "F"),
            double_buffered=tile.schedule == DOUBLE_BUFFERED,
            aligned=tile.align,
            prefetches=tile.prefetch,
        )
        promise = copy_share(turn, subject.unit) / subject.reloading
        steps = [tile.step(groups), ["fold_matrix", form.keywords]]
        yield Candidate(tile.parameters | form.keywords | {"teams": 0}, steps, promise), turn


def _in_relay(subject: Subject, form: _Form) -> Iterator[tuple[Candidate, Turn]]:
    product, by_rows = form.product, subject.problem.layout == "F"
    if not (share := product.turn):
        return
    nodes, components = product.factor_loads.nodes, product.slots
    # The arrays that a team has in local memory, for one component.
    operands, factors = share.operand_arrays, len(form.quarters.row_mix) * share.factor_arrays
    results = product.results // (1 if share.sums_components else components)
    registers = form.registers + form.words * form.own_values * results * share.sums_components
    wide = not by_rows and nodes * product.itemsize % VECTOR_BYTES == 0
    in_bulk = wide and subject.device.has_wide_tensor_cores
    keywords = form.keywords | {"wide": wide, "tickets": True}
    keywords |= {"rewrite": True} if components < subject.product_on("gpu").slots else {}

    tiles = [(n, align) for n in _TEAM_ELEMENTS for align in alignments(subject, n)]
    for (elements, align), teams in combinations(tiles, _TEAMS):
        warps, values = form.bands * elements // form.slots, elements * nodes
        if elements % form.slots or teams * warps > _MOST_WARPS:
            continue
        threads, pitch = WARP * teams * warps, pitch_of(elements, nodes, product.itemsize, by_rows)
        tile_bytes = pitch * (nodes if by_rows else elements) * product.itemsize
        team_bytes = (operands + max(factors, results)) * tile_bytes + VECTOR_BYTES
        local_bytes = form.matrix_bytes + teams * team_bytes
        if not (groups := _groups(subject, threads, local_bytes, registers)):
            continue
        stored = values * product.results / components
        turn = Turn(
            form.task(operands, factors + results),
            tasks=warps,
            warps=warps,
            parties=groups * teams,
            words=form.words,
            moved_bytes=elements * subject.field_bytes / components,
            stored_bytes=stored * product.itemsize,
            loads=values * (operands + factors) / WARP / (4 // form.words if wide else 1),
            stores=stored / WARP * (not in_bulk),
            register_share=registers / registers_of_a_thread(threads, groups),
            run_bytes=elements * product.itemsize * by_rows,
            is_relay=True,
            local_bytes=groups * local_bytes,
            aligned=align,
            in_bulk=in_bulk,
            waits_for_factors=bool(subject.problem.per_element),
        )
        reloading = 1 if turn.waits_for_factors else subject.reloading
        parameters = {"elements": elements, "threads": threads, "teams": teams} | form.keywords
        parameters |= {"schedule": 0, "align": align, "prefetch": 0}
        options = {"groups_per_unit": groups} | keywords | ({"align": True} if align else {})
        steps = [["relay", [elements, teams], options]]
        yield Candidate(parameters, steps, copy_share(turn, subject.unit) / reloading), turn


def _groups(subject: Subject, threads: int, local_bytes: int, registers: int) -> int:
    """On a unit. A few spilled registers cost less than a team does."""
    available = registers_of_a_thread(threads)
    if local_bytes > subject.device.local_memory or registers > _SPILLING * available:
        return 0
    return subject.unit.groups(threads, local_bytes, min(registers, available))
