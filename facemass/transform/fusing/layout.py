"""Where tiles lie in local memory. Each element has a row, and tiles share it by liveness."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from facemass.graph.nodes import Product
from facemass.graph.phases import Phases, Tile

_BANK_BYTES = 128


@dataclass(frozen=True)
class Access:
    """The slots and the places in their rows that a warp touches at once, and how often."""

    slots: np.ndarray
    places: np.ndarray
    count: float


class Layout:
    """The regions numbered in `holding` keep their results until all have read their operands.
    Those in `overwriting` put each result in its operand's place, where nothing else needs that.

    With `padded`, tiles leave a gap after each run of the fastest axis if that has an even length.
    """

    def __init__(
        self, phases: Phases, holding: Collection[int], overwriting: Collection[int], padded: bool
    ) -> None:
        self.runs = _runs(phases) if padded else {}
        self.kept = {tile: n for n, tile in enumerate(t for t in phases.written if not t.length)}
        held = {tile for r in phases.regions if r.number in holding for tile in r.tiles}
        born = {t: phase + 0.5 * (t in held) for t, phase in phases.written.items() if t.length}
        spent = {t: x for n in overwriting for t, x in phases.spent_operands(n).items()}

        self.offsets: dict[Tile, int] = {}
        self.length = 0  # of a row
        for tile in sorted(born, key=lambda tile: (born[tile], -tile.length)):
            if tile in spent and self.runs.get(tile) == self.runs.get(spent[tile]):
                self.offsets[tile] = self.offsets[spent[tile]]
                continue
            alive = [other for other in self.offsets if phases.last_read[other] >= born[tile]]
            offset = 0
            for other in sorted(alive, key=self.offsets.__getitem__):
                if offset + self._size(tile) > self.offsets[other]:
                    offset = max(offset, self.offsets[other] + self._size(other))
            self.offsets[tile] = offset
            self.length = max(self.length, offset + self._size(tile))

    def line(
        self, tile: Tile, product: Product, outer: Any, inner: Any, run_of: Any
    ) -> tuple[Any, int]:
        """Where in its tile a line of a product's operand or result starts, and its stride."""
        nodes, run = tile.length // product.lines, self.runs.get(tile)
        if not run:
            return outer * nodes * product.inner + inner, product.inner
        if product.inner == 1:
            return outer * (run + 1), 1
        stride = product.inner + product.inner // run
        return outer * nodes * stride + inner + run_of(inner, run, product.inner), stride

    def best_pitch(self, accesses: Iterable[Access], itemsize: int) -> tuple[float, int]:
        """The fewest cycles in which the banks serve the accesses, and the rows' pitch for that."""
        banks, accesses = _BANK_BYTES // itemsize, list(accesses)

        def cycles(pitch: int) -> float:
            return sum(
                access.count * np.bincount(np.unique(served) % banks).max()
                for access in accesses
                for served in (access.slots * pitch + access.places).reshape(-1, banks)
            )

        # A longer row must be worth its memory.
        pitch = min(range(self.length, self.length + banks), key=lambda n: cycles(n) * (n + 16))
        return cycles(pitch), pitch

    def _size(self, tile: Tile) -> int:
        return tile.length + tile.length // self.runs.get(tile, tile.length + 1)


def _runs(phases: Phases) -> dict[Tile, int]:
    """Work-items that each walk along a run would otherwise start in the same few banks."""
    uses: dict[Tile, list[Product]] = {}
    for region in phases.regions:
        for tile in (*region.sources, *region.tiles):
            uses.setdefault(tile, []).append(region.products[0])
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
