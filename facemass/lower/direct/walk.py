"""`walk`: a work-item goes through its element's nodes, a few in each turn.

In layout F a warp's lanes then lie side by side in memory, with no tile between. Registers hold
only the shorter side of the product, and the turns share the code that loads and stores.
"""

from contextlib import nullcontext
from dataclasses import replace

from facemass.codegen.statements import LANE
from facemass.device import Device
from facemass.graph.single import COMPONENT
from facemass.lower.arrays import GlobalMemory
from facemass.lower.direct.along_columns import along_columns
from facemass.lower.direct.along_rows import along_rows
from facemass.lower.direct.walker import Walker
from facemass.lower.tiling import Tiling
from facemass.schedule.route import route_of
from facemass.schedule.schedule import Schedule


def walk(schedule: Schedule, memory: GlobalMemory, device: Device) -> None:
    code, share, route = memory.code, schedule.single, route_of(schedule)
    assert share
    # Neighbouring groups take the parts and the components of a tile, and find it in the cache.
    turns = {turn: count for turn, count in share.turns.items() if turn not in share.summed}
    tiling, parts = replace(Tiling.of(schedule, memory), turns=turns), len(route.parts)
    with tiling.groups(parts) as group, code.loop(LANE.name, schedule.threads, "l.0"):
        part, spot = (
            code.let("part", group % parts),
            tiling.locate(code.let("tile", group // parts)),
        )
        terms = share.turns[COMPONENT] if share.summed else 0
        with code.loop("component", terms, "unr_hint.1") if terms else nullcontext() as term:
            spot = replace(spot, turns={**spot.turns, COMPONENT: term}) if terms else spot
            if route.along_rows:
                along_rows(Walker(share, tiling, spot), route, part)
            else:
                along_columns(Walker(share, tiling, spot), route)
