"""A team's copies of a tile's arrays in local memory."""

from collections.abc import Sequence

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.transform.emit.vectors import VECTOR_BYTES
from facemass.transform.folding.orbit_sums import Orbit, places_of
from facemass.transform.folding.team import Team
from facemass.transform.staging.tile_sweep import TileSpot, TileSweep

OCTET = 8  # A lane's slots are so far apart.


def pitch_of(elements: int, nodes: int, itemsize: int, by_rows: bool) -> int:
    """With this padding, the lanes of a fragment all meet other banks."""
    return elements + 32 // itemsize if by_rows else nodes + (4 - nodes) % 8


class TeamTiles:
    """Room for `count` arrays at the nodes of one side of the product."""

    def __init__(self, team: Team, sweep: TileSweep, node_iname: str, count: int) -> None:
        self.team, self.sweep, self.node_iname = team, sweep, node_iname
        self.code, self.arrays, elements = team.code, sweep.arrays, sweep.elements
        self.nodes = nodes = self.arrays.contraction.extents[node_iname]
        pitch = pitch_of(elements, nodes, self.arrays.dtype.itemsize, self.arrays.by_rows)
        self.strides = (1, pitch) if self.arrays.by_rows else (pitch, 1)
        self.size = pitch * (nodes if self.arrays.by_rows else elements)
        shape = (team.teams * count * self.size,)
        self.local = self.code.variable("tiles", self.arrays.dtype, shape, local=True)
        self.code.align(self.local, VECTOR_BYTES)
        self.start = self.code.let("own_tiles", team.number * count * self.size)

    def fill(self, reads: Sequence[p.Subscript], tile: TileSpot, wide: bool) -> None:
        """Starts the copies. Slots beyond the last element stay stale, and are never stored."""
        if not reads:
            return
        arrays, sweep, node_iname = self.arrays, self.sweep, self.node_iname
        width = arrays.widest(reads, node_iname) if wide else 1
        move = arrays.copy if self.team.by_itself else arrays.load
        with sweep.over(tile, node_iname, width=width) as point, self.code.when(*point.in_mesh):
            (place,) = self.places(point.slot, [point.node])
            for number, read in enumerate(reads):
                targets = [self.entry(number, place + n) for n in range(width)]
                move(targets, read, sweep.place(read, node_iname, tile, point))

    def drain(self, targets: Sequence[p.Subscript], tile: TileSpot) -> None:
        code, sweep, node_iname = self.code, self.sweep, self.node_iname
        with sweep.over(tile, node_iname) as unaligned:
            for number, target in enumerate(targets):
                point = sweep.aligned(unaligned, tile, target, node_iname)
                (place,) = self.places(point.slot, [point.node])
                value = code.let("value", self.entry(number, place), self.arrays.dtype)
                with code.when(sweep.in_run(unaligned), *point.in_mesh):
                    code.assign(sweep.access(target, node_iname, tile, point), value)

    def places(self, slot: Expression, nodes: Orbit, packed: bool = False) -> Orbit:
        strides = (self.nodes, 1) if packed else self.strides
        return places_of(self.code, slot, nodes, strides, self.start)

    def entry(
        self, number: int, place: Expression, slot: Expression = 0, packed: bool = False
    ) -> Expression:
        """Of an array, so many of a lane's slots after a place."""
        stride = self.nodes if packed else self.strides[0]
        return self.local[place + number * self.size + OCTET * stride * slot]
