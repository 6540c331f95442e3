"""Multiplies at full precision with NVIDIA's `mma.sync`.

Tensor cores take doubles as they are, but only 11 bits of a float. So a float is split into those
bits and a remainder, and a product into

    a b  =  high(a) high(b)  +  high(a) rest(b) + rest(a) b.

The last two terms are 2,000 times smaller, so bfloat16 is enough for them, and one instruction on
pairs of those does both. Each number thus becomes two words, and each word has its instruction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import loopy as lp
import numpy as np
from pymbolic.typing import Expression

from facemass.codegen.intrinsics import intrinsic
from facemass.codegen.mma_shapes import Shape
from facemass.codegen.tags import HasTensorCores
from facemass.kernel.tags import find_tag, vector_type

# In FP32 a longer sum is made of several, so that its error stays near 1e-6.
MAX_COLUMNS_IN_ONE_SUM = 128


class Sides(NamedTuple):
    """One instruction's shape. The operand is its first factor, unless the rows are more."""

    rows: int
    slots: int


@dataclass(frozen=True)
class Mma:
    dtype: np.dtype
    wide: bool = True  # FP64 has instructions with a side of 16

    @property
    def words(self) -> int:
        return 2 if self.dtype == np.float32 else 1

    @property
    def sums(self) -> np.dtype:
        """A lane's share of a fragment of the product."""
        return vector_type(self.dtype, 4)

    def split_operand(self, value: Expression) -> tuple[Expression, ...]:
        if self.words == 1:
            return (value,)
        high = intrinsic("nearest_tf32", value)
        return intrinsic("bf16_pair", value - high, value), high

    def split_entry(self, value: Expression, truncate: bool = False) -> tuple[Expression, ...]:
        """With `truncate`, splitting takes one instruction less and loses half a bit."""
        if self.words == 1:
            return (value,)
        high = intrinsic("truncated_tf32" if truncate else "nearest_tf32", value)
        return intrinsic("bf16_pair", high, value - high), high

    def multiply_add(
        self, word: int, sums: Expression, a: Sequence[Expression], b: Sequence[Expression]
    ) -> Expression:
        """Tensor cores round sums towards zero, so the error grows with each one added to."""
        kind = ("bf16", "tf32")[word] if self.words == 2 else "f64"
        shape = Shape(kind, len(b), len(a) // len(b), kind == "f64" and not self.wide)
        return intrinsic(shape.name, sums, *a, *b)


def mma_for(kernel: lp.LoopKernel, dtype: np.dtype) -> Mma:
    cores = find_tag(kernel, HasTensorCores)
    return Mma(dtype, wide=not cores or cores.wide)
