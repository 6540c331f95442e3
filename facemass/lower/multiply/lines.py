"""Where a work-item finds one line of a stack's operands and results."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pymbolic.typing import Expression

from facemass.codegen.statements import divided
from facemass.graph.nodes import Product, passes_of
from facemass.graph.regions import Region, Tile, tiles_of
from facemass.graph.stacks import Stack
from facemass.lower.tiled.group import Group


class Line(NamedTuple):
    """Equally spaced entries of the tiles."""

    start: Expression
    stride: int


def alike_stacks(group: Group, region: Region) -> Iterator[Stack]:
    """Members whose tiles lie alike can run the same code."""
    layout = group.layout
    for stack in region.stacks:
        alike: dict[object, list[tuple[Product, ...]]] = defaultdict(list)
        for member in stack.members:
            tiles = _tiles_of(member)
            alike[*((layout.run(x), *layout.place(x)[1].items()) for x in tiles)].append(member)
        yield from (Stack(tuple(members)) for members in alike.values())


def vectors_of(stack: Stack) -> int:
    """For each line: a product's passes count like further members."""
    return len(stack.members) * passes_of(stack.first.axes)


def lines_of(
    group: Group, stack: Stack, vector: Expression, *place: Expression
) -> tuple[list[Line], list[Line]]:
    """The runs of columns and of rows for one of the vectors, at a (slot, outer, inner)."""
    (slot, outer, inner), first, lines = place, stack.first, []
    counts = (len(stack.members), *(axis.count for axis in first.axes))
    member, *at = group.code.digits(vector, counts) if first.axes else [vector]
    for tiles in zip(*map(_tiles_of, stack.members), strict=True):
        start, stride = group.layout.line(tiles[0], first, outer, inner, divided)
        start += group.offset(tiles, member, dict(zip(first.axes, at, strict=True)))
        start = group.code.let("start", group.index(slot, start))
        lines.append(Line(start, stride * group.place_stride))
    return lines[: -stack.runs], lines[-stack.runs :]


def _tiles_of(member: tuple[Product, ...]) -> list[Tile]:
    return [*tiles_of(member[0])[:-1], *(tiles_of(product)[-1] for product in member)]
