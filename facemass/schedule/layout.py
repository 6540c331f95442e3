"""Where tiles lie in local memory. Each element has a row, and tiles share it by liveness."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product as pairs_of
from typing import Any

import numpy as np

from facemass.graph.nodes import Axis, Number, Product, passes_of
from facemass.graph.phases import Phases
from facemass.graph.regions import Tile


@dataclass(frozen=True)
class BankAccess:
    """The slots and the places in their rows that a warp touches at once, and how often."""

    slots: np.ndarray
    places: np.ndarray
    count: float


class Layout:
    """The regions numbered in `holding` keep their results until all have read their operands.
    Those in `overwriting` put each result in its operand's place, where nothing else needs that.

    With `padded`, tiles leave a gap after each run of the fastest axis if that has an even length.
    Tiles that are alike follow each other in the `order` given. The `spaced` ones do so at an odd
    number of quartets, and so start in other banks.
    """

    def __init__(
        self,
        phases: Phases,
        holding: Collection[int],
        overwriting: Collection[int],
        order: Sequence[Tile],
        spaced: Sequence[Tile],
        padded: bool,
    ) -> None:
        self.phases, self.runs = phases, _runs(phases) if padded else {}
        ranks = {phases.storage(tile)[0]: n for n, tile in enumerate([*order, *spaced])}
        self.spaced = {phases.storage(tile)[0] for tile in spaced}
        self._spaced_passes = {phases.storage(tile)[0] for tile in spaced if tile.value.axes}
        self.offsets: dict[Tile, int] = {}  # in a row; for the length 0, among the numbers kept
        self.kept = 0  # numbers for each element, which lie apart from the rows
        for tile in (tile for tile in phases.written if not tile.length):
            self.offsets[tile], self.kept = self.kept, self.kept + self._size(tile)
        held = {tile for r in phases.regions if r.number in holding for tile in r.tiles}
        born = {t: phase + 0.5 * (t in held) for t, phase in phases.written.items() if t.length}
        spent = {t: x for n in overwriting for t, x in phases.spent_operands(n).items()}

        self.length = 0  # of a row
        for tile in sorted(born, key=lambda x: (born[x], -x.length, ranks.get(x, -1))):
            if tile in spent and self.runs.get(tile) == self.runs.get(spent[tile]):
                self.offsets[tile] = self.offsets[spent[tile]]
                continue
            alive = [x for x in self.offsets if x.length and phases.last_read[x] >= born[tile]]
            offset = 0
            for other in sorted(alive, key=self.offsets.__getitem__):
                if offset + self._size(tile) > self.offsets[other]:
                    offset = max(offset, self.offsets[other] + self._size(other))
            self.offsets[tile] = offset
            self.length = max(self.length, offset + self._size(tile))

    def place(self, tile: Tile) -> tuple[int, dict[Axis, int]]:
        """Where it starts, and its stride along each of its axes."""
        whole, passes = self.phases.storage(tile)
        offset, strides = self.offsets[whole], dict[Axis, int]()
        stride = passes_of(whole.value.axes) * self._pass_size(whole)
        for axis in whole.value.axes:
            stride //= axis.count
            if isinstance(at := passes[axis], Number):
                offset += stride * int(at.value)
            elif isinstance(at, Axis):
                strides[at] = strides.get(at, 0) + stride
        return offset, strides

    def run(self, tile: Tile) -> int | None:
        """The entries between its gaps, if it has any."""
        return self.runs.get(self.phases.storage(tile)[0])

    def line(
        self, tile: Tile, product: Product, outer: Any, inner: Any, run_of: Any
    ) -> tuple[Any, int]:
        """Where in its tile a line of a product's operand or result starts, and its stride."""
        nodes, run = tile.length // product.lines, self.run(tile)
        if not run:
            return outer * nodes * product.inner + inner, product.inner
        if product.inner == 1:
            return outer * (run + 1), 1
        stride = product.inner + product.inner // run
        return outer * nodes * stride + inner + run_of(inner, run, product.inner), stride

    def are_adjacent(self, tiles: Sequence[Tile]) -> bool:
        """Whether each starts where the one before ends."""
        places = [self.place(tile) for tile in tiles]
        ends = [
            (start + x.length, strides) for x, (start, strides) in zip(tiles, places, strict=True)
        ]
        return ends[:-1] == places[1:] and not any(map(self.run, tiles))

    @property
    def ends_are_apart(self) -> bool:
        """Whether the first phase may fill its tiles while the last still reads those before."""
        last, phases = len(self.phases.sequence) - 1, self.phases
        spans = {x: range(start, start + self._size(x)) for x, start in self.offsets.items()}
        return last > 1 and not any(
            bool(x.length) == bool(y.length) and a.start < b.stop and b.start < a.stop
            for (x, a), (y, b) in pairs_of(spans.items(), repeat=2)
            if phases.written[x] == 0 and phases.last_read.get(y) == last
        )

    def _size(self, tile: Tile) -> int:
        size = passes_of(tile.value.axes) * self._pass_size(tile)
        return _odd_quartets(size) if tile in self.spaced else size

    def _pass_size(self, tile: Tile) -> int:
        size = max(1, tile.length + tile.length // self.runs.get(tile, tile.length + 1))
        return _odd_quartets(size) if tile in self._spaced_passes else size


def _odd_quartets(size: int) -> int:
    return size + (4 - size) % 8


def _runs(phases: Phases) -> dict[Tile, int]:
    """Work-items that each walk along a run would otherwise start in the same few banks."""
    uses: dict[Tile, list[Product]] = {}
    for region in phases.regions:
        for tile in (*region.sources, *region.tiles):
            uses.setdefault(phases.storage(tile)[0], []).append(region.products[0])
    along = {
        t.length // p.lines for t, users in uses.items() for p in users if p.inner == 1 < p.outer
    }
    inners = {p.inner for users in uses.values() for p in users}

    def suits(run: int, tile: Tile, product: Product) -> bool:
        if product.inner > 1:
            return product.inner % run == 0
        return product.outer > 1 and tile.length // product.lines == run

    candidates = sorted(n for n in along | inners if n % 2 == 0)
    return {
        tile: run
        for tile, users in uses.items()
        for run in reversed(candidates)
        if all(suits(run, tile, product) for product in users)
    }
