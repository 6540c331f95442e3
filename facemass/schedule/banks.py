"""Pads the tiles in local memory so that a warp's lanes meet the fewest bank conflicts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from facemass.device import WARP
from facemass.graph.nodes import passes_of
from facemass.schedule.layout import BankAccess, Layout
from facemass.schedule.schedule import Schedule

_BANK_BYTES = 128
_WORTH_ITS_MEMORY = 16  # A pitch counts as so much longer, against the cycles that it saves.


class Placement(NamedTuple):
    """An entry of the tiles lies at slot * slot_stride + place * place_stride."""

    layout: Layout
    slot_stride: int
    place_stride: int
    size: int


def placement_of(schedule: Schedule, local_bytes: int) -> Placement:
    """It stays within `local_bytes` if it can. Slots run fastest only where they do in memory."""
    plain, padded = map(schedule.layout, (False, True))
    if schedule.threads == 1:
        by_rows = schedule.by_rows and bool(schedule.single)
        return next(_placements(plain, schedule.slots, by_rows, 1))
    size, choices = schedule.dtype.itemsize, []
    room = (local_bytes - schedule.multiplier_bytes) // size - plain.kept * schedule.slots
    for layout in [plain, padded] if padded.runs else [plain]:
        accesses = list(_accesses(schedule, layout))
        for by_rows in {False, schedule.by_rows}:
            for placement in _placements(layout, schedule.slots, by_rows, _BANK_BYTES // size):
                cycles = sum(x.count * _cycles(x, placement, _BANK_BYTES // size) for x in accesses)
                groups = max(
                    1, local_bytes // (placement.size * size + schedule.multiplier_bytes + 1)
                )
                cost = (
                    cycles
                    * (placement.size / schedule.slots + _WORTH_ITS_MEMORY)
                    * (1 + 2 / groups)
                )
                choices.append((max(room, placement.size), cost, placement))
    return min(choices, key=lambda choice: choice[:2])[-1]


def _placements(layout: Layout, slots: int, by_rows: bool, count: int) -> Iterator[Placement]:
    for gap in range(count):
        if by_rows:
            yield Placement(layout, 1, slots + gap, layout.length * (slots + gap))
        else:
            yield Placement(layout, layout.length + gap, 1, slots * (layout.length + gap))


def _cycles(access: BankAccess, placement: Placement, banks: int) -> int:
    entries = access.slots * placement.slot_stride + access.places * placement.place_stride
    return sum(np.bincount(np.unique(x) % banks).max() for x in entries.reshape(-1, banks))


def _accesses(schedule: Schedule, layout: Layout) -> Iterator[BankAccess]:
    phases, lanes = schedule.phases, np.arange(2 * WARP)
    for region in phases.regions:
        yield from schedule.multiplier(region.number).accesses(region, layout, schedule.team)
    multiplied = [phases.storage(tile)[0] for region in phases.regions for tile in region.sources]
    results = [tile for region in phases.regions for tile in region.tiles]
    counts: dict[tuple[int, int], float] = {}
    for tile in (tile for tile in layout.offsets if tile.length):
        sweeps = 2 - (tile in multiplied) - (tile in results)
        kind = tile.length, layout.runs.get(tile, len(lanes))
        counts[kind] = counts.get(kind, 0) + sweeps * passes_of(tile.value.axes) * tile.length
    for (length, run), entries in counts.items():
        if schedule.by_rows:
            nodes, slots = np.divmod(lanes, schedule.elements)
        else:
            slots, nodes = np.divmod(lanes, length)
        yield BankAccess(slots, nodes + nodes // run, entries / len(lanes))
