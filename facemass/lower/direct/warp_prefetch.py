"""Asks for a streaming warp's inputs in runs of `reach` bytes, longer than those it reads."""

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.statements import smaller
from facemass.device import WARP
from facemass.graph.nodes import Load
from facemass.lower.arrays import is_per_node
from facemass.lower.direct.warp_tasks import PART, Task, WarpTasks
from facemass.lower.prefetching import Share, Span, prefetch


def prefetch_operands(tasks: WarpTasks, task: Task, window: Expression) -> None:
    """The warps that will all read them take turns."""
    code, columns, mapping = tasks.code, tasks.column_nodes, tasks.columns
    if tasks.memory.by_rows:
        count = min(mapping.nodes, columns)
    else:  # The pairs of a folded window lie all over the element.
        columns = tasks.share.columns
        count = columns if tasks.sides > 1 else min(max(mapping.nodes, _reach(tasks)), columns)
    period, teams = -(-count // mapping.nodes), tasks.pipeline.parts * tasks.teams
    due = code.let("due", window % (period * teams))
    with code.when(p.Comparison(due, "==", period * (PART * tasks.teams + tasks.own_team))):
        first = code.let("column", smaller(mapping.nodes * window, columns - count))
        _prefetch(tasks, task, tasks.share.operand_loads, Span(first, count))


def prefetch_factors(tasks: WarpTasks, task: Task) -> None:
    """In layout C the bands share out whole elements, which lie together."""
    loads, band = tasks.share.factor_loads, min(tasks.pipeline.nodes, tasks.row_nodes)
    if tasks.memory.by_rows:
        _prefetch(tasks, task, loads, Span(tasks.sides * tasks.first_node, tasks.sides * band))
    else:
        share = Share(tasks.lane, WARP, tasks.band, tasks.pipeline.parts * tasks.bands)
        _prefetch(tasks, task, loads, Span(0, tasks.share.nodes), share)


def _prefetch(
    tasks: WarpTasks, task: Task, loads: list[Load], nodes: Span, share: Share | None = None
) -> None:
    """In layout F a run is short, so neighbouring runs share out the rows of a longer one."""
    members = max(1, _reach(tasks) // tasks.elements) if tasks.memory.by_rows else 1
    member = tasks.code.let("member", task.run % members)
    elements = Span((task.run - member) * tasks.elements, members * tasks.elements)
    block = elements, nodes, share or Share(tasks.lane, WARP, member, members)
    prefetch(
        tasks.memory, [*filter(is_per_node, loads)], tasks.turns_of(task), *block, tasks.node_at
    )


def _reach(tasks: WarpTasks) -> int:
    return tasks.pipeline.reach // tasks.memory.dtype.itemsize
