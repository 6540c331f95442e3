"""Finds the best of many points on a grid, and rates only a part of them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import chain
from typing import TypeVar

Point = TypeVar("Point", bound=tuple[Hashable, ...])

_STRIDE = 29  # a prime, so that the sample keeps step with no axis
_LEADERS = 16


def climb(
    points: Sequence[Point], rate: Callable[[Point], float], also: Iterable[Point] = ()
) -> None:
    """Rates a sample, and then the lines through its best points, until those stay the best.

    A line is the points that differ in one coordinate. A point that is of no use has the rating 0.
    """
    known: dict[Hashable, Point] = {point: point for point in points}
    axes = [dict.fromkeys(values) for values in zip(*points, strict=True)]

    def lines_through(point: Point) -> Iterator[Point]:
        moved = ((*point[:n], x, *point[n + 1 :]) for n, axis in enumerate(axes) for x in axis)
        return (known[x] for x in moved if x in known)

    ratings, new = dict[Point, float](), [*also, *points[::_STRIDE]]
    while new:
        ratings |= {point: rate(point) for point in dict.fromkeys(new)}
        leaders = nlargest(_LEADERS, filter(ratings.get, ratings), key=ratings.__getitem__)
        near = chain(*map(lines_through, leaders)) if len(leaders) == _LEADERS else points
        new = [x for x in near if x not in ratings]
