"""The shapes of `mma.sync`, and how a warp holds their matrices.

An instruction adds A B' to a block of 16 by 8 sums. A has 16 rows, or 8, and B has 8, both with one
or two quartets of words in a row. In every shape, lane 4 g + t holds

    of A and B:    the words (g + 8 m, t + 4 n), as its numbers in the order of n, then m
    of the sums:   (g + 8 m, 2 t + n), as its component 2 m + n.
"""

from dataclasses import dataclass

import numpy as np

from facemass.codegen.vectors import type_name
from facemass.device import WARP
from facemass.dialect import Dialect

ROWS, SLOTS, COLUMNS = 16, 8, 8  # of A, of B, and of both in the shapes with two quartets
QUARTET = 4
_SUMS = ("c0", "c1", "c2", "c3")


@dataclass(frozen=True)
class Shape:
    word: str  # PTX's name for the type of A and B
    quartets: int
    octets: int = 2  # of rows in A. With one, the last two sums stay as they are.
    narrow: bool = False  # as m8n8k4, the only shape that the A100 has for doubles

    @property
    def name(self) -> str:
        form = "_half" if self.octets == 1 else "_m8" * self.narrow
        return f"mma_{self.word}" + "_k4" * (self.quartets == 1) + form

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.word == "f64" else np.float32)

    @property
    def real(self) -> str:
        return type_name(self.dtype)

    def source(self, dialect: Dialect) -> str:
        """A function of a lane's sums and its numbers of A and B, which returns the new sums."""
        real, count = self.real, self.quartets
        names = [*(f"a{n}" for n in range(self.octets * count)), *(f"b{n}" for n in range(count))]
        return f"""
inline {real}4 facemass_{self.name}({real}4 c, {", ".join(f"{real} {n}" for n in names)})
{{
  {real} c0 = c.s0, c1 = c.s1, c2 = c.s2, c3 = c.s3;{self._instructions(names)}
  return {dialect.vector(f"{real}4", _SUMS)};
}}
"""

    def _instructions(self, names: list[str]) -> str:
        if self.narrow or self.octets == 1:
            return "".join(
                f"""
  __asm__ volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"
                   " {{%0,%1}}, {{%2}}, {{%3}}, {{%0,%1}};"
                   : "+d"(c{2 * m}), "+d"(c{2 * m + 1})
                   : "d"(a{self.octets * n + m}), "d"(b{n}));"""
                for n, m in np.ndindex(self.quartets, self.octets)
            )
        total, factor = ("f64", '"d"({})') if self.word == "f64" else ("f32", '"r"(as_uint({}))')
        columns = QUARTET * self.quartets * (2 if self.word == "bf16" else 1)
        types = f"{total}.{self.word}.{self.word}.{total}"
        factors = "{%4,%5,%6,%7}, {%8,%9}" if self.quartets == 2 else "{%4,%5}, {%6}"
        return f"""
  __asm__ volatile("mma.sync.aligned.m16n8k{columns}.row.col.{types}"
                   " {{%0,%1,%2,%3}}, {factors}, {{%0,%1,%2,%3}};"
                   : {", ".join(f'"+{self.real[0]}"({name})' for name in _SUMS)}
                   : {", ".join(map(factor.format, names))});"""


SHAPES = (
    *(Shape(word, quartets) for word in ("f64", "tf32", "bf16") for quartets in (1, 2)),
    *(Shape("f64", quartets, octets, narrow=True) for quartets in (1, 2) for octets in (1, 2)),
)


def pack(blocks: np.ndarray) -> np.ndarray:
    """Blocks of A or B, from (..., row, column) to (..., lane, number)."""
    *leading, rows, columns = blocks.shape
    split = blocks.reshape(*leading, rows // SLOTS, SLOTS, columns // QUARTET, QUARTET)
    return np.einsum("...mgnt->...gtnm", split).reshape(*leading, WARP, -1)
