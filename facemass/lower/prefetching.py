"""Has the last-level cache fetch a block of some arrays, a line for each work-item.

DRAM is fast only for long runs, which are then free to be read in any order.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pymbolic.typing import Expression

from facemass.codegen.intrinsics import intrinsic
from facemass.codegen.statements import less, smaller
from facemass.codegen.vectors import LINE_BYTES
from facemass.graph.nodes import Load, Node, axes_of, passes_of
from facemass.lower.arrays import GlobalMemory
from facemass.lower.values import Place, Values


class Span(NamedTuple):
    first: Expression
    length: int


class Share(NamedTuple):
    """`members` teams share a job. This work-item is one of the `lanes` of one of them."""

    lane: Expression
    lanes: int
    member: Expression = 0
    members: int = 1


def prefetch(
    memory: GlobalMemory,
    loads: Sequence[Load],
    turns: Mapping[Node, Expression],
    elements: Span,
    nodes: Span,
    share: Share,
    renumber: Callable[[Expression], Expression] = lambda node: node,
) -> None:
    """The loads have one length. Where each node has a run, `nodes` may be in another numbering."""
    if not loads:
        return
    code, axes, length = memory.code, axes_of(loads), loads[0].length
    per_line = LINE_BYTES // memory.dtype.itemsize
    by_rows = memory.by_rows or not length
    is_flat = not by_rows and nodes.length == length and all(map(memory.is_packed, loads))
    if by_rows:
        runs, entries = nodes.length, elements.length
    else:
        runs, entries = (
            (1, elements.length * length) if is_flat else (elements.length, nodes.length)
        )
    # Where the next block comes at the same time, it has the line that the two share.
    lines_of_a_run = -(-entries // per_line) + (not by_rows and not is_flat)
    lines = passes_of(axes) * runs * lines_of_a_run
    own_lines = -(-lines // share.members)

    with code.loop("pass", own_lines, "unr_hint", step=share.lanes) as number:
        own = code.let("own", share.lane + share.lanes * number)
        line = code.let("line", share.member * own_lines + own)
        *passes, run, along = code.digits(line, (*(x.count for x in axes), runs, lines_of_a_run))
        along = code.let("along", smaller(per_line * along, entries - 1))
        element = elements.first + (along if by_rows else run)
        flat = elements.first * length + along if is_flat else None
        exists = less(flat, memory.count * length) if is_flat else less(element, memory.count)
        with code.when(less(own, own_lines), less(line, lines), exists):
            node = renumber(nodes.first + run) if by_rows else nodes.first + along
            given = dict([*turns.items(), *zip(axes, passes, strict=True)])
            values = Values(memory, Place(element, node, given, flat))
            for load in loads:
                code.let("unused", intrinsic("prefetch", values.entry(load)), memory.dtype)
