"""What a region needs of its multiplier, and the two multipliers that any device has."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from facemass.codegen.literals import MAX_LITERALS, unfactored
from facemass.device import WARP
from facemass.errors import NotApplicable, OtherMatrix
from facemass.graph.butterflies import Factored, folded, side_by_side
from facemass.graph.nodes import Constant, passes_of
from facemass.graph.regions import Region, Tile, members_of
from facemass.graph.stacks import Stack, by_width
from facemass.schedule.layout import BankAccess, Layout

_SUM_BYTES = 112  # that one work-item accumulates of a baked matrix, unless told otherwise


@dataclass(frozen=True)
class TileShape:
    """The work-items that multiply one tile."""

    elements: int
    threads: int
    dtype: np.dtype


@dataclass(frozen=True)
class Multiplier:
    """Unless it says otherwise, neighbouring work-items take neighbouring lines."""

    @property
    def combines(self) -> bool:
        """Whether a work-item has all of the region's products at a node."""
        return False

    def check(self, region: Region, team: TileShape) -> None:
        """Raises NotApplicable if it cannot multiply there."""

    def held_numbers(self, region: Region, team: TileShape) -> int:
        """How many a work-item keeps if the results are to take the operands' place, or 0."""
        return 0

    def local_bytes(self, region: Region, team: TileShape) -> int:
        """The local memory that it takes besides the tiles."""
        return 0

    def spaced_tiles(self, region: Region, elements: int) -> list[Tile]:
        """The tiles that neighbouring lanes reach into side by side, as they do into rows."""
        return []

    def accesses(self, region: Region, layout: Layout, team: TileShape) -> Iterator[BankAccess]:
        """A warp's accesses to local memory, counted for one element."""
        product = region.products[0]
        slots, lines = np.divmod(np.arange(2 * WARP), product.lines)
        outer, inner = np.divmod(lines, product.inner)
        for tile in (*region.sources, *region.tiles):
            start, _ = layout.line(tile, product, outer, inner, lambda at, run, _: at // run)
            yield BankAccess(slots, start, passes_of(product.axes) * tile.length / len(slots))


@dataclass(frozen=True)
class RegisterTiles(Multiplier):
    """A work-item has a block of so many slots and rows, and loads the matrix as vectors."""

    slots: int = 1
    rows: int = 1
    vector: int = 1

    def blocks(self, rows: int, elements: int) -> tuple[int, int, int]:
        """How many there are across the slots and down the rows, and the vectors of each."""
        down = -(-rows // self.rows)
        return -(-elements // self.slots), down, -(-rows // (down * self.vector))


@dataclass(frozen=True)
class Baked(Multiplier):
    """The matrix entries are literals, and a work-item takes a share of one line's rows."""

    rows: int | None = None  # of a share
    in_place: bool = False
    fold: bool = False
    fills_team: bool = False  # There are as many shares as keep all work-items busy.

    def shares(self, stack: Stack, team: TileShape) -> int:
        if self.in_place:
            return 1
        if self.fills_team and not self.rows:
            return max(1, team.threads // (team.elements * len(stack.members)))
        rows = self.rows or _SUM_BYTES // team.dtype.itemsize
        return stack.runs * -(-stack.first.rows // rows)

    def factored(self, stack: Stack, dtype: np.dtype) -> Factored:
        return _factored(tuple(product.matrices for product in stack.members[0]), dtype, self.fold)

    def check(self, region: Region, team: TileShape) -> None:
        if self.in_place and self.rows:
            raise NotApplicable("with in_place, a work-item takes all rows; leave out `rows`")
        literals = sum(stack.nonzeros for stack in region.stacks)
        if self.fold:
            matrices = [self.factored(stack, team.dtype) for stack in region.stacks]
            if not any(matrix.after for matrix in matrices):
                raise OtherMatrix("fold needs a matrix with the symmetry of a simplex")
            literals = sum(matrix.literals for matrix in matrices)
        if literals > MAX_LITERALS:
            raise NotApplicable(f"the matrix has {literals} nonzeros; the limit is {MAX_LITERALS}")


def tiles_in_order(region: Region) -> list[Tile]:
    """Member by member, each with its operands and then its results."""
    rows = (zip(*members_of(stack).values(), strict=True) for stack in region.stacks)
    return [tile for members in rows for member in members for tile in member]


@lru_cache(maxsize=32)
def _factored(matrices: tuple[tuple[Constant, ...], ...], dtype: np.dtype, fold: bool) -> Factored:
    """The matrix is in blocks, by run of rows and of columns. It stays whole if it cannot fold."""
    values = [[matrix.values.astype(dtype) for matrix in run] for run in matrices]
    if fold:
        parts = [
            folded(np.array([run[part] for run in values]).swapaxes(1, 2))
            for part in by_width(matrices[0])
        ]
        if whole := side_by_side(parts):
            return whole
    return unfactored(np.block(values))
