"""Where a team's tile has each value, and which slots a lane takes, so that banks do not clash.

The eight quads of a warp each have their own slots, and a quad's nodes differ modulo 4. So the
quads' slots should lie an odd multiple of 4 apart, modulo the banks.
"""

from dataclasses import dataclass, replace
from typing import Self

from pymbolic.typing import Expression

from facemass.codegen.vectors import SECTOR_BYTES

QUADS = 8
_SPREAD = 4


def spread_slot(lane: Expression, slots: int) -> Expression:
    """A lane's first of a warp's `slots`, where each quad starts four after the one before."""
    start = (lane >> 2) * _SPREAD
    return start % slots + start // slots * (slots // QUADS)


@dataclass(frozen=True)
class TileLayout:
    elements: int
    nodes: int
    itemsize: int
    by_rows: bool
    spreads: bool  # The quads' slots are four apart, not one.
    in_sectors: bool = False  # Each run starts as far into one as the first, even if banks clash.

    @classmethod
    def of_operands(cls, elements: int, nodes: int, itemsize: int, by_rows: bool) -> Self:
        """These are read most often, so they decide which slots a lane takes."""
        return cls(elements, nodes, itemsize, by_rows, spreads=not by_rows and nodes % 8 != 4)

    @property
    def of_one_node(self) -> Self:
        """For values of whole elements. A lane has the same slots."""
        return replace(self, nodes=1)

    @property
    def strides(self) -> tuple[int, int]:
        """The strides of slots and of nodes."""
        row = self.elements + SECTOR_BYTES // self.itemsize
        return (1, row) if self.by_rows else (self.nodes, 1)

    @property
    def size(self) -> int:
        """In layout C, whole sectors, with room to start anywhere in one."""
        if self.by_rows:
            return self.nodes * self.strides[1]
        sector = SECTOR_BYTES // self.itemsize
        spare = self.runs * self._gap + sector * bool(self.nodes % sector)
        return self.elements * self.nodes + -(-spare // sector) * sector

    @property
    def run_slots(self) -> int:
        """That lie side by side in layout C, as they do in global memory."""
        return _SPREAD if self._gap else self.elements

    @property
    def runs(self) -> int:
        return self.elements // self.run_slots

    @property
    def most_runs(self) -> int:
        """The most runs that a tile has, whatever its number of nodes."""
        return self.elements // _SPREAD

    def padding(self, slot: Expression) -> Expression:
        """The entries that are left empty before a slot."""
        return slot // _SPREAD * self._gap if self._gap else 0

    def first_slot(self, lane: Expression, slots: int) -> Expression:
        """A lane's first slot among the warp's `slots`."""
        return spread_slot(lane, slots) if self.spreads else lane // 4

    @property
    def own_step(self) -> int:
        """The distance from one of a lane's slots to the next."""
        return 1 if self.spreads else QUADS

    @property
    def _gap(self) -> int:
        gap = SECTOR_BYTES // self.itemsize if self.in_sectors else _SPREAD
        return gap if self.spreads and self.nodes % 2 == 0 else 0
