"""`fold_matrix`: tensor cores do a quarter of the work, by the symmetry of a tetrahedron."""

from collections.abc import Iterable, Sequence

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.errors import NotApplicable, OtherMatrix
from facemass.graph.half_turns import Quarters, find_quarters
from facemass.kernel.tags import vector_type
from facemass.transform.emit.local_matrix import LocalMatrix
from facemass.transform.emit.mma import Mma, find_mma, note_portable_form
from facemass.transform.emit.statements import LANE, WARP, component, less, smaller
from facemass.transform.multiply.orbit_fragments import BAND, cut_into_fragments
from facemass.transform.staging.tiles import OPERAND_TILE, PRODUCT_TILE, Multiplication, first_slot

SLOTS = 16


def fold_matrix(
    program: lp.TranslationUnit, slots: int = SLOTS, compact: bool = False
) -> lp.TranslationUnit:
    """A warp computes a band of eight orbits for `slots` slots, with the matrix in local memory.

    With `compact`, floats take half of that memory, and are split at each use.
    """
    work = Multiplication.open(program)
    staging = work.staging
    if not staging.threads or staging.threads % WARP:
        raise NotApplicable(f"it needs `stage` with a multiple of {WARP} threads before it")
    if slots % SLOTS or staging.slots % slots:
        raise NotApplicable(
            f"slots must be a multiple of {SLOTS} that divides the tile's {staging.slots}"
        )
    if not (quarters := find_quarters(work.known_blocks())):
        raise OtherMatrix("it needs a matrix with the symmetry of a tetrahedron")
    mma = find_mma(program.default_entrypoint, work.dtype)
    _Folding(work, quarters, slots, mma, compact).multiply()
    return work.finish() if mma else note_portable_form(work.finish(), "fold_matrix")


class _Folding:
    def __init__(
        self, work: Multiplication, quarters: Quarters, slots: int, mma: Mma | None, compact: bool
    ) -> None:
        self.work, self.code, self.quarters, self.mma = work, work.code, quarters, mma
        self.slots, self.width, self.threads = slots, slots // SLOTS, work.staging.threads or 0
        self.terms, self.results = len(quarters.axes), quarters.row_mix.shape[1]
        fragments = cut_into_fragments(quarters, work.dtype)
        self.bands = len(fragments.rows)
        self.windows, self.quartets = fragments.columns.shape[:2]
        code = self.code
        self.matrix = LocalMatrix(code, fragments.values[None], mma, compact, in_words=False)
        self.matrix.copy(0, self.threads)
        self.operands = _Tile(work, OPERAND_TILE, work.staging.columns, fragments.columns, slots)
        self.products = _Tile(work, PRODUCT_TILE, work.staging.rows, fragments.rows, slots)
        self.lane, self.t = code.let("warp_lane", LANE % WARP), code.let("t", LANE % 4)
        self.own_slot = code.let("own_slot", _first_own_slot(self.lane, slots))
        self.sums = code.variable("sums", vector_type(work.dtype, 4), (self.results, 4, self.width))
        work.hoist()

    def multiply(self) -> None:
        code, staging, warps = self.code, self.work.staging, self.threads // WARP
        tasks = self.bands * staging.slots // self.slots
        with code.loop("task", tasks, "unr_hint.1", step=warps) as turn:
            task = code.let("task", LANE // WARP + warps * turn)
            band = code.let("band", task % self.bands)
            first = first_slot(staging) + self.slots * (task // self.bands) + self.own_slot
            first = code.let("first_slot", first)
            with code.when(tasks % warps == 0 or less(task, tasks)):
                with code.unrolled("n", self.results) as n, code.unrolled("s", 4) as s:
                    with code.unrolled("w", self.width) as w:
                        code.assign(self.sums[n, s, w], 0)
                if self.mma:
                    self._accumulate(self.mma, band, first)
                else:
                    self._accumulate_portably(band, first)
                self._store(band, first)

    def _accumulate(self, mma: Mma, band: Expression, first: Expression) -> None:
        code, inputs = self.code, len(self.quarters.column_mix)
        shape = (inputs, 4, self.width, mma.words, self.quartets, 2)
        operands = code.variable("operands", self.work.dtype, shape)
        start = self.matrix.start((band,), self.lane)
        with code.unrolled("window", self.windows) as window:
            with code.unrolled("quartet", self.quartets) as quartet:
                orbit = self.operands.orbit(first, window, quartet, self.t)
                with code.unrolled("w", self.width) as w, code.unrolled("octet", 2) as octet:
                    folded = self._folded(orbit, 2 * w + octet)
                    for n, s in np.ndindex(inputs, 4):
                        for word, part in enumerate(mma.split_operand(folded[n][s])):
                            code.assign(operands[n, s, w, word, quartet, octet], part)
            for term, axis in enumerate(self.quarters.axes):
                entries = self.matrix.words(start, (window, term), mma)
                with code.unrolled("w", self.width) as w:
                    for word, s in np.ndindex(mma.words, 4):
                        operand = (term % inputs, s ^ axis, w, word)
                        a = [operands[*operand, *at] for at in np.ndindex(self.quartets, 2)]
                        b = entries[word][s * self.quartets : (s + 1) * self.quartets]
                        sums = self.sums[term % self.results, s, w]
                        code.assign(sums, mma.multiply_add(word, sums, a, b))

    def _accumulate_portably(self, band: Expression, first: Expression) -> None:
        """Each lane computes the sums that the instruction would leave it, from all lanes' data."""
        code = self.code
        with (
            code.loop("window", self.windows) as window,
            code.loop("quartet", self.quartets) as quartet,
            code.loop("k", 4) as k,
            code.loop("w", self.width) as w,
        ):
            starts = [self.matrix.start((band,), 8 * self.t + 4 * q + k) for q in range(BAND)]
            orbit = self.operands.orbit(first, window, quartet, k)
            for octet in range(2):
                folded = self._folded(orbit, 2 * w + octet)
                for term, s, q in np.ndindex(self.terms, 4, BAND):
                    entry = self.matrix.entry(starts[q], (window, term), s * self.quartets + quartet)
                    operand = folded[term % len(folded)][s ^ self.quarters.axes[term]]
                    total = component(self.sums[term % self.results, s, w], 2 * octet + q, 4)
                    code.assign(total, total + entry * operand)

    def _folded(self, orbit: Sequence[Expression], slot: Expression) -> list[list[Expression]]:
        """The signed sums of each operand."""
        mix = self.quarters.column_mix
        runs = [self._lets(run) for run in self.operands.runs(orbit, slot, mix.shape[1])]
        return [self._signed_sums(self._lets(_mixed(row, runs))) for row in mix]

    def _store(self, band: Expression, first: Expression) -> None:
        code, mix = self.code, self.quarters.row_mix
        for quartet in range(BAND):
            orbit = self.products.orbit(first, band, quartet, self.t)
            with code.unrolled("w", self.width) as w, code.unrolled("octet", 2) as octet:
                sums = [[self.sums[n, s, w] for s in range(4)] for n in range(self.results)]
                results = [self._signed_sums([_of_octet(x, octet, quartet) for x in four]) for four in sums]
                runs = self.products.runs(orbit, 2 * w + octet, len(mix))
                for targets, row in zip(runs, mix, strict=True):
                    for target, value in zip(targets, _mixed(row, results), strict=True):
                        code.assign(target, value)

    def _signed_sums(self, values: Sequence[Expression]) -> list[Expression]:
        a, b, c, d = values
        a, b, c, d = self._lets((a + b, a - b, c + d, c - d))
        return self._lets((a + c, b + d, a - c, b - d))

    def _lets(self, values: Iterable[Expression]) -> list[Expression]:
        return [self.code.let("x", value, self.work.dtype) for value in values]


class _Tile:
    """A tile, read or written by orbits."""

    def __init__(
        self, work: Multiplication, tile: p.Variable, nodes: int, orbits: np.ndarray, slots: int
    ) -> None:
        self.code, self.tile, self.nodes, self.quartets = work.code, tile, nodes, orbits.shape[1]
        self.strides = work.lay_out(tile, nodes, lambda n: (_first_own_slot(n, slots), n % 4))
        # From local memory, the compiler cannot move the table into registers for good.
        code = work.code
        given = code.constant("orbits", orbits.reshape(-1) * self.strides[1])
        self.offsets = code.variable("offsets", np.int32, (orbits.size,), local=True)
        code.align(self.offsets, 16)
        with code.shared_out(orbits.size, work.staging.threads) as number:
            code.assign(self.offsets[number], given[number])

    def orbit(
        self, slot: Expression, block: Expression, quartet: Expression, t: Expression
    ) -> list[Expression]:
        """Where its nodes lie. Given 64 bits, the compiler adds constants within the accesses."""
        entry = self.code.let("entry", 4 * t, np.int64) + 16 * (block * self.quartets + quartet)
        places = (slot * self.strides[0] + self.offsets[entry + h] for h in range(4))
        return [self.code.let("place", place, np.int64) for place in places]

    def runs(self, orbit: Sequence[Expression], slot: Expression, count: int) -> list[list[Expression]]:
        """The orbit in each of so many runs of nodes, so many slots further on."""
        starts = range(0, self.nodes, self.nodes // count)
        if self.strides[0] == 1:
            return [[self.tile[place + slot, start] for place in orbit] for start in starts]
        return [[self.tile[slot, place + start] for place in orbit] for start in starts]


def _first_own_slot(lane: Expression, slots: int) -> Expression:
    """Each four lanes share some neighbouring slots, and start four after the four before."""
    start = lane // 4 * 4
    return start % slots + start // slots * (slots // 8)


def _mixed(weights: np.ndarray, runs: Sequence[Sequence[Expression]]) -> list[Expression]:
    terms = [(int(weight), run) for weight, run in zip(weights, runs, strict=True) if weight]
    return [p.Sum(tuple(weight * run[h] for weight, run in terms)) for h in range(4)]


def _of_octet(sums: Expression, octet: Expression, quartet: int) -> Expression:
    return p.If(less(0, octet), component(sums, 2 + quartet, 4), component(sums, quartet, 4))
