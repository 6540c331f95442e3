"""Which of a warp's lanes has which nodes.

The tensor cores do not care, so long as the matrix is in the same order. Memory does: an access of
a warp costs about the same whether each lane takes one number or four.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from pymbolic.typing import Expression

from facemass.codegen.statements import Statements, smaller


class Piece(NamedTuple):
    """Neighbouring nodes that a lane reads or writes at once."""

    number: Expression  # of the first, among the lane's own
    width: int
    node: Expression  # the first, counted from the start of the stretch


@dataclass(frozen=True)
class LaneMapping:
    """A stretch of `nodes` nodes, out of `length`, goes round `lanes` lanes `width` at a time."""

    nodes: int
    length: int
    lanes: int
    width: int

    @property
    def numbers(self) -> int:
        """How many of the nodes each lane has."""
        return self.nodes // self.lanes

    @property
    def last_start(self) -> int:
        return max(0, self.length - self.nodes)

    @property
    def table(self) -> np.ndarray:
        """The nodes, as (lane, number)."""
        lane = np.arange(self.lanes)[:, None]
        firsts = ((self.lanes * number + w * lane, w) for number, w in self._rounds())
        return np.hstack([np.minimum(first, self.length - w) + np.arange(w) for first, w in firsts])

    def pieces(self, code: Statements, lane: Expression) -> Iterator[Piece]:
        """Each comes inside a loop that is to be unrolled, and stands for all its passes."""
        for (width, overruns), alike in groupby(self._rounds(), self._kind):
            numbers = [number for number, _ in alike]
            with code.nested("piece", len(numbers)) as piece:
                number = numbers[0] + width * piece
                node = self.lanes * number + width * lane
                yield Piece(number, width, smaller(node, self.length - width) if overruns else node)

    def _rounds(self) -> Iterator[tuple[int, int]]:
        """The first number and the width of each."""
        for number in range(0, self.numbers, self.width):
            yield number, min(self.width, self.numbers - number)

    def _kind(self, of_round: tuple[int, int]) -> tuple[int, bool]:
        number, width = of_round
        return width, self.lanes * (number + width) > self.length
