"""The sums that a warp has on tensor cores. Every multiplication by them is written here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, product
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen import wgmma
from facemass.codegen.mma import Mma, Sides
from facemass.codegen.statements import Statements, component
from facemass.dialect import Dialect
from facemass.lower.multiply.matrices import LocalMatrix, Words

# Given a matrix's number, and an instruction's places down the rows and along the window.
Fragment = Callable[[int, Expression, Expression], Words]


class Term(NamedTuple):
    """total += (a piece of a matrix's fragments) @ operand, each by its number."""

    matrix: int
    piece: int
    operand: int
    total: int


@dataclass(frozen=True)
class Operands:
    """A lane's numbers of some operands, in a window that is `depth` instructions deep."""

    sums: "WarpSums"
    registers: p.Variable
    depth: int
    quartets: int  # of columns, in one instruction

    def set(self, index: Sequence[Expression], value: Expression) -> None:
        """The index is (operand, place along the window, place along the slots, quartet, octet)."""
        *leading, quartet, octet = index
        number = quartet * self.sums.octets + octet
        for word, part in enumerate(self.sums.mma.split_operand(value)):
            self.sums.code.assign(self.registers[*leading, word, number], part)

    def numbers(self, *index: Expression) -> list[Expression]:
        return [self.registers[*index, n] for n in range(self.quartets * self.sums.octets)]


class WarpSums:
    """Each of its totals is `height` instructions down the rows, and `width` along the slots.

    With two `parts`, the small terms of floats have sums of their own.
    """

    def __init__(
        self,
        code: Statements,
        mma: Mma,
        sides: Sides,
        shape: tuple[int, int, int],
        parts: int = 1,
    ) -> None:
        self.code, self.mma, self.sides, self.parts = code, mma, sides, parts
        self.totals, self.height, self.width = shape
        self.octets = sides.slots // 8
        self.sums = code.variable("sums", mma.sums, (parts, *shape))

    def clear(self) -> None:
        with self.code.each(self.parts, self.totals, self.height, self.width) as index:
            self.code.assign(self.sums[index], 0)

    def operands(self, count: int, depth: int, quartets: int) -> Operands:
        shape = (count, depth, self.width, self.mma.words, quartets * self.octets)
        return Operands(
            self, self.code.variable("operands", self.mma.dtype, shape), depth, quartets
        )

    def multiply(
        self, operands: Operands, terms: Sequence[Term], fragment: Fragment, afresh: bool = False
    ) -> None:
        """With `afresh`, the window is summed by itself, as each addition rounds towards zero."""
        code, count, by_matrix = (
            self.code,
            operands.quartets * self.sides.rows // 8,
            attrgetter("matrix"),
        )
        short = code.variable("short_sums", self.mma.sums, (self.totals, self.width))
        for matrix, alike in groupby(sorted(terms, key=by_matrix), by_matrix):
            own = list(alike)
            with code.each(self.height) as (h,):
                if afresh:
                    with code.each(self.totals, self.width) as index:
                        code.assign(short[index], 0)
                with code.each(operands.depth) as (q,):
                    words = fragment(matrix, h, q)
                    with code.each(self.width) as (w,):
                        for (word, numbers), term in product(enumerate(words), own):
                            entries = numbers[term.piece * count :][:count]
                            operand = operands.numbers(term.operand, q, w, word)
                            a, b = (
                                (operand, entries) if self.sides.rows == 8 else (entries, operand)
                            )
                            total = self.sums[word % self.parts, term.total, h, w]
                            total = short[term.total, w] if afresh else total
                            code.assign(total, self.mma.multiply_add(word, total, a, b))
                if afresh:
                    with code.each(self.totals, self.width) as (number, w):
                        total = self.sums[0, number, h, w]
                        code.assign(total, p.Sum((total, short[number, w])))

    def multiply_in_warpgroup(
        self,
        operands: Operands,
        matrix: LocalMatrix,
        start: p.Variable,
        afresh: bool,
        dialect: Dialect,
    ) -> None:
        """One matrix by one operand, with Hopper's `wgmma`, for which four warps have its rows."""
        words, depth, size = self.mma.words, operands.depth, matrix.fragment_bytes
        sums = np.arange(self.height * self.width).reshape(-1, self.width)
        numbers = np.arange(depth * self.width * words * 4).reshape(depth, self.width, words, 4)
        instructions = [
            wgmma.Instruction(
                sums=[f"{self.sums}[{n}].s{k}" for n in sums[:, w] for k in range(4)],
                operand=[f"{operands.registers}[{n}]" for n in numbers[q, w, word]],
                word=word,
                offset=(q * words + word) * size // words,
            )
            # The small terms come first, before the sums are large enough to round them.
            for word, q, w in np.ndindex(words, depth, self.width)
        ]
        lines = wgmma.multiply(
            instructions, f"{matrix.local} + {start}", depth * size, afresh, dialect
        )
        reads = [matrix.local, start, self.sums, operands.registers]
        self.code.c_instruction(lines, reads, self.sums[0, 0, 0, 0])

    def entry(self, total: Expression, h: Expression, w: Expression, n: Expression) -> Expression:
        """One of those. The compiler makes the choice, once it has unrolled the loop over n."""

        def of(vector: Expression) -> Expression:
            if isinstance(n, int):
                return component(vector, n, 4)
            choice = component(vector, 0, 4)
            for other in (1, 2, 3):
                choice = p.If(p.Comparison(n, "==", other), component(vector, other, 4), choice)
            return choice

        return p.Sum(tuple(of(self.sums[part, total, h, w]) for part in range(self.parts)))
