"""Has the last-level cache fetch a later tile's inputs, so that its group waits less for them."""

from collections.abc import Iterable

import pymbolic.primitives as p

from facemass.graph.nodes import ONE, Load
from facemass.graph.rolling import PART
from facemass.graph.work import Work
from facemass.transform.emit.arrays import LINE_BYTES
from facemass.transform.emit.intrinsics import intrinsic
from facemass.transform.fusing.group import Group
from facemass.transform.fusing.values import Values


def prefetch_tile(group: Group, sweeps: Iterable[Work], ahead: int, slots_fastest: bool) -> None:
    """The tile that is `ahead` after the group's own."""
    done: set[Load] = set()
    for work in sweeps:
        if not (loads := [x for x in work.regular if x.guard is ONE and x not in done]):
            continue
        done.update(loads)
        nodes, stride = max(1, work.sweep.length), LINE_BYTES // group.dtype.itemsize
        slot_step, node_step = (stride, 1) if slots_fastest or nodes == 1 else (1, stride)
        extents = (-(-group.elements // slot_step), -(-nodes // node_step))
        with group.jobs(group.deal(len(work.rolled.parts), *extents)) as (_, (part, slot, node)):
            later = slot * slot_step + ahead * group.elements
            values = Values(group, 0, later, node * node_step, {PART: part})
            for load in loads:
                entry = p.Variable(load.array)[tuple(values.of(load.index))]
                group.code.let("prefetched", intrinsic("prefetch", entry))
