"""Maps jobs to work-items, which take them in passes, neighbours at neighbouring addresses."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.statements import Statements, divided, less
from facemass.device import WARP
from facemass.graph.nodes import Axis
from facemass.lower.tiling import Point, Spot, Tiling

_MAX_KEPT_ADDRESSES = 6


class Burst(NamedTuple):
    """Consecutive passes."""

    first: Expression
    passes: int
    ragged: bool  # it may reach beyond the last job


class Job(NamedTuple):
    number: Expression  # of its pass
    place: Sequence[Expression]
    lane: Expression = 0  # Its number among all jobs is this, plus one that follows from the pass.


class Crew:
    """Work-items that share out jobs."""

    def __init__(
        self,
        code: Statements,
        lane: Expression,
        threads: int,
        warp: int = WARP,
        unroll: bool = False,
    ) -> None:
        """A lone work-item has loops, unless it is to `unroll` them."""
        self.code, self.lane, self.threads, self.unroll = code, lane, threads, unroll
        self.warp, self.next_lane = warp, 0

    def passes(self, *extents: int) -> "Passes":
        """They start with the warp after the last that got a job, so that all warps get some."""
        first = self.next_lane
        self.next_lane = (first + self.warp * -(-prod(extents) // self.warp)) % self.threads
        return Passes(self, extents, first)


@dataclass
class Passes:
    """Over the points of a grid, whose last axis runs fastest across the work-items."""

    crew: Crew
    extents: tuple[int, ...]
    first_lane: int
    are_dear: bool = False  # Their addresses take registers, even if they are regular.

    @property
    def all(self) -> Burst:
        jobs, threads = prod(self.extents), self.crew.threads
        return Burst(0, -(-jobs // threads), jobs % threads > 0)

    @property
    def is_regular(self) -> bool:
        """Whether a work-item's jobs lie at distances that are known in advance."""
        run, threads = self.extents[-1], self.crew.threads
        return threads % run == 0 or run % threads == 0

    @contextmanager
    def jobs(self, burst: Burst | None = None) -> Iterator[Job]:
        """Loops over a work-item's jobs: a burst's, unrolled, or else all of them."""
        code, threads, run = self.crew.code, self.crew.threads, self.extents[-1]
        if threads == 1:
            with ExitStack() as nest:
                tag = "unr_hint" if self.crew.unroll else None
                loops = (
                    nest.enter_context(code.loop("job", n, tag)) if n > 1 else 0
                    for n in self.extents
                )
                # A statement between two loops tells loopy which is the outer one.
                yield Job(0, [code.let("place", loop) for loop in loops])
            return

        lane, (first, passes, ragged), total = self._lane(), burst or self.all, prod(self.extents)
        with ExitStack() as nest:
            number = first
            if passes > 1:
                tag = "unr_hint" if burst else "unr_hint.1"
                number += nest.enter_context(code.loop("pass", passes, tag))
            distance, limit = threads * number, total + threads
            if ragged:
                is_full = less(number, total // threads)
                nest.enter_context(code.when(p.LogicalOr((is_full, less(lane + distance, total)))))
            if threads % run == 0:
                # Shown that the place is the same in each pass, NVIDIA's OpenCL compiler moves its
                # guard out of the loop, which it then fails to unroll.
                rest = divided(lane, run, threads) + distance // run
            else:
                rest = divided(distance if self.is_regular else lane + distance, run, limit)
            rest = code.let("rest", rest) if total > run else 0
            fastest = code.let("place", lane + distance - run * rest) if run > 1 else 0
            yield Job(number, [*code.digits(rest, self.extents[:-1]), fastest], lane)

    def _lane(self) -> Expression:
        code, lane = self.crew.code, self.crew.lane
        if self.first_lane:
            moved = lane - self.first_lane
            lane = code.let("moved_lane", moved + p.If(less(moved, 0), self.crew.threads, 0))
        is_long = prod(self.extents) // self.crew.threads > _MAX_KEPT_ADDRESSES
        if is_long and (self.are_dear or not self.is_regular):
            return code.let("fresh_lane", code.anew_each_turn(lane))
        return lane


class NodePasses:
    """Over all nodes of a tile, in each pass of some axes. A job has `width` of them."""

    def __init__(
        self,
        tiling: Tiling,
        crew: Crew,
        nodes: int,
        axes: Sequence[Axis] = (),
        width: int = 1,
        is_packed: bool = False,
    ) -> None:
        """With `is_packed`, some array has these nodes for one element after the other."""
        self.tiling, self.nodes, self.axes, self.width = tiling, nodes, axes, width
        self.by_rows, self.threads = tiling.memory.by_rows, crew.threads
        self.is_flat = is_packed and bool(nodes) and not axes and crew.threads > 1
        grid = (max(1, nodes // width), tiling.elements)
        self.passes = crew.passes(*(x.count for x in axes), *(grid if self.by_rows else grid[::-1]))
        self.passes.are_dear = self.by_rows  # Rows lie a run-time distance apart.
        self.all = self.passes.all

    @contextmanager
    def points(self, spot: Spot, burst: Burst | None = None) -> Iterator[Point]:
        tiling, code = self.tiling, self.tiling.memory.code
        with self.passes.jobs(burst or self.all) as (number, (*at, first, second), lane):
            passes = dict(zip(self.axes, at, strict=True))
            node, slot = (first, second) if self.by_rows else (self.width * second, first)
            in_mesh, flat, like = tiling.exists(spot.first + slot), None, node
            if self.is_flat and not self.by_rows:
                # The compiler then needs one address register for an array, not one for each load.
                start = code.let("start", spot.first * self.nodes + lane * self.width)
                room = code.let("room", tiling.memory.count * self.nodes - start)
                distance = self.threads * self.width * number
                in_mesh, flat = (less(distance, room),), start + distance
            elif tiling.overlap and self.passes.is_regular and self.threads > 1:
                # Passes with the same `like` share the arithmetic that aligns their stores.
                span, jobs = tiling.overlap * tiling.elements, self.threads * (self.all.passes + 1)
                like = node - tiling.overlap * divided(self.threads * number, span, jobs)
            yield Point(number, slot, node, in_mesh, passes, flat, like)  # type: ignore[arg-type]
