"""Who moves a tile, and when. docs/steps.md has a picture of each pipeline."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pipeline:
    groups_per_unit: int | None = None  # set if the groups are persistent, and loop over tiles
    teams: int = 1  # of a work-group, each with a tile of its own
    prefetch: int = 0  # how early the last-level cache is asked for a load; each has its own unit

    buffers = 1  # for the tiles of a team
    takes_multiplier = True  # from a later step


class Single(Pipeline):
    """A work-group takes one tile."""


class Private(Pipeline):
    """A work-item keeps its tile to itself, and the loop over tiles is left to later steps."""


@dataclass(frozen=True)
class Persistent(Pipeline):
    scratch: bool = False  # The tiles lie in global memory.


class DoubleBuffered(Pipeline):
    """Half of the warps move tiles while the other half multiply, and then they swap."""

    buffers = 2


@dataclass(frozen=True)
class Conveyed(Pipeline):
    """Producer warps only move tiles, and the schedule's `threads` only multiply them."""

    movers: int = 0
    depth: int = 2  # the passes whose loads a mover has under way

    buffers = 2


@dataclass(frozen=True)
class Relay(Pipeline):
    """Teams copy their inputs to local memory as they are, and compute where they multiply."""

    tickets: bool = False
    queue: bool = False

    takes_multiplier = False


@dataclass(frozen=True)
class Stream(Pipeline):
    """Warps feed tensor cores straight from global memory."""

    nodes: int = 0
    parts: int = 1
    spread: bool = False
    window: int = 8
    hold: int = 0
    load_ahead: bool = True
    reach: int = 512
    stash: bool = False
    compact: bool = False
    fold: bool = False
    warpgroups: bool = False

    takes_multiplier = False


@dataclass(frozen=True)
class Walk(Pipeline):
    """A work-item goes through the nodes of one element, with the matrix baked."""

    nodes: int = 0
    parts: int = 1
    rotate: bool = False
    fold: bool = False

    takes_multiplier = False
