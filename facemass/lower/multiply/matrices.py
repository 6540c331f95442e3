"""Where a warp finds the fragments of a matrix: in the cache, in registers or in local memory.

What the lanes have of a fragment is cut into planes of vectors, each of which a warp reads at once.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from math import prod

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.mma import Mma
from facemass.codegen.statements import LANE, Statements, component, less, smaller
from facemass.codegen.vectors import VECTOR_BYTES
from facemass.device import WARP
from facemass.kernel.tags import vector_type

Index = tuple[Expression, ...]
Words = Sequence[Sequence[Expression]]  # a lane's numbers of a fragment, for each word of a real
# Inside a loop over windows: its number, and the fragment of a matrix at a place down the band.
Window = tuple[Expression, Callable[[int, Expression], Words]]


class CachedMatrix:
    """`fragments` is (band, window, matrix, place down the band, lane, number)."""

    def __init__(
        self, code: Statements, mma: Mma, fragments: np.ndarray, lane: Expression, lead: int
    ):
        self.code, self.mma, self.lane, self.lead = code, mma, lane, lead
        _, self.count, matrices, height, _, numbers = fragments.shape
        self.length = min(numbers, VECTOR_BYTES // mma.dtype.itemsize)
        planes = fragments.reshape(-1, matrices, height, WARP, numbers // self.length, self.length)
        planes = np.pad(planes.swapaxes(-2, -3), [(0, lead), *[(0, 0)] * 5])
        values = planes if self.length > 1 else planes[..., 0]
        self.planes = code.constant("fragments", values, self.length)
        self.shape: tuple[int, ...] = planes.shape[1:4]
        self.vector = vector_type(mma.dtype, self.length)

    def windows(self, band: Expression, first: int = 0) -> Iterator[Window]:
        """Fragments are loaded some windows before their use. Unrolled whole, the loop spills."""
        code, lead, shape = self.code, self.lead, self.shape
        queue = code.variable("queue", self.vector, (lead + 1, *shape))
        start = code.let("first_window", code.anew_each_turn(band * self.count + first))

        def fragment(matrix: int, h: Expression) -> Words:
            return self.words([queue[0, matrix, h, n] for n in range(shape[-1])], truncate=True)

        with code.each(lead, *shape) as (n, *rest):
            code.assign(queue[n, *rest], self.planes[start + n, *rest, self.lane])
        with code.loop("window", self.count - first, f"unr_hint.{lead}") as window:
            with code.each(*shape) as which:
                later = self.planes[start + window + lead, *which, self.lane]
                code.assign(queue[lead, *which], later)
            yield first + window, fragment
            with code.each(lead) as (n,):
                code.let("place", n)  # A statement between two loops tells loopy their order.
                with code.each(*shape) as which:
                    code.assign(queue[n, *which], queue[n + 1, *which])

    def resident_windows(
        self, band: Expression, count: int, ends: Sequence[int], own_end: Expression
    ) -> Iterator[Window]:
        """The first windows, which a warp loads once. Each band stops at one of the `ends`."""
        code, (matrices, height, planes) = self.code, self.shape
        shape = (count, matrices, height, self.mma.words, planes * self.length)
        held = code.variable("held", self.mma.dtype, shape)
        with code.at_start(), code.each(*shape[:3]) as (window, *which):
            first = band * self.count + window
            vectors = [self.planes[first, *which, n, self.lane] for n in range(planes)]
            for word, numbers in enumerate(self.words(vectors, truncate=False)):
                for n, number in enumerate(numbers):
                    code.assign(held[window, *which, word, n], number)

        def fragment(matrix: int, h: Expression) -> Words:
            words, numbers = map(range, shape[3:])
            return [[held[window, matrix, h, word, n] for n in numbers] for word in words]

        # Between two bands' ends no branch is needed, so loads and multiplications overlap.
        for begin, end in pairwise(sorted({0, *(min(end, count) for end in ends)})):
            is_needed = begin < min(ends) or less(begin, own_end)
            with code.when(is_needed), code.unrolled("window", end - begin) as later:
                yield (window := begin + later), fragment

    def words(self, planes: Sequence[Expression], truncate: bool) -> Words:
        return _split(self.mma, _numbers(self.code, planes, self.mma.dtype, self.length), truncate)


class LocalMatrix:
    """`fragments` is (part, ..., lane, number). Floats are split on the way in, unless `compact`.

    With `in_words`, the planes are of single words, and so are the blocks that `wgmma` reads.
    """

    def __init__(
        self,
        code: Statements,
        mma: Mma,
        fragments: np.ndarray,
        compact: bool,
        in_words: bool = False,
    ) -> None:
        self.code, self.mma, self.dtype, self.compact = code, mma, fragments.dtype, compact
        parts, *self.shape, _, self.numbers = fragments.shape
        stored = self.numbers * (1 if compact else mma.words)
        self.length = 1 if in_words else min(stored, VECTOR_BYTES // self.dtype.itemsize)
        self.planes, self.vector = stored // self.length, vector_type(self.dtype, self.length)
        self.fragment_bytes = stored * WARP * self.dtype.itemsize
        size = prod(self.shape) * self.planes * WARP
        self.local = code.variable("matrix", self.vector, (size,), local=True)
        if in_words:
            code.align(self.local, WARP * self.dtype.itemsize)
        self.piece = min(self.numbers, 4)
        packed = fragments.reshape(parts, -1, self.numbers // self.piece, self.piece)
        self.packed = code.constant(
            "fragments", packed if self.piece > 1 else packed[..., 0], self.piece
        )

    def copy(self, part: Expression, threads: int) -> None:
        """All of the group's work-items take part. A barrier must follow."""
        code, count = self.code, prod(self.shape)
        lane, is_whole = code.let("own_lane", LANE % WARP), threads % WARP == 0
        with (
            code.when(is_whole or less(LANE, threads // WARP * WARP)),
            code.loop("pass", count, "unr_hint.8", step=threads // WARP) as number,
        ):
            fragment = code.let(
                "fragment", smaller(LANE // WARP + threads // WARP * number, count - 1)
            )
            pieces = range(self.numbers // self.piece)
            raw = [self.packed[part, fragment * WARP + lane, n] for n in pieces]
            values = _numbers(code, raw, self.dtype, self.piece)
            values = values if self.compact else list(chain(*_split(self.mma, values, False)))
            gathered = code.variable("gathered", self.vector)
            for plane in range(self.planes):
                for n in range(self.length):
                    code.assign(component(gathered, n, self.length), values.pop(0))
                code.assign(self.local[(fragment * self.planes + plane) * WARP + lane], gathered)

    def windows(self, band: Expression, lane: Expression) -> Iterator[Window]:
        """For fragments as a CachedMatrix has them."""
        start = self.start((band,), lane)
        with self.code.unrolled("window", self.shape[1]) as window:
            yield window, lambda matrix, h: self.words(start, (window, matrix, h))

    def start(self, leading: Index, lane: Expression) -> p.Variable:
        """Where a lane finds the fragments whose index begins so.

        Given 64 bits, the compiler adds offsets within the loads. FP32 is short of instructions,
        and FP64 of the registers that this takes.
        """
        index = (*leading, *(0 for _ in self.shape[len(leading) :]))
        wide = np.int64 if self.dtype == np.float32 else np.int32
        return self.code.let("start", self._offset(index) + lane, wide)

    def words(self, start: Expression, index: Index) -> Words:
        first = start + self._offset(index)
        planes = [self.local[first + plane * WARP] for plane in range(self.planes)]
        values = _numbers(self.code, planes, self.dtype, self.length)
        if not self.compact:
            return [values[n : n + self.numbers] for n in range(0, len(values), self.numbers)]
        words = _split(self.mma, values, truncate=True)
        return [[self.code.let("word", part, self.dtype) for part in word] for word in words]

    def _offset(self, trailing: Index) -> Expression:
        flat: Expression = 0
        for position, length in zip(trailing, self.shape[-len(trailing) :], strict=True):
            flat = flat * length + position
        return flat * self.planes * WARP


def _numbers(
    code: Statements, vectors: Sequence[Expression], dtype: np.dtype, length: int
) -> list[Expression]:
    named = [code.let("plane", vector, vector_type(dtype, length)) for vector in vectors]
    return [component(vector, n, length) for vector in named for n in range(length)]


def _split(mma: Mma, numbers: Sequence[Expression], truncate: bool) -> Words:
    return list(zip(*(mma.split_entry(number, truncate) for number in numbers), strict=True))
