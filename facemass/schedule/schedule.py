"""The choices that steps make for a graph, and what follows from them for phases and memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import Self

import numpy as np

from facemass.codegen.stagger import Stagger
from facemass.errors import NotApplicable
from facemass.graph.nodes import Graph, Load, Node, Store, in_order
from facemass.graph.phases import Phases
from facemass.graph.rows import by_rows
from facemass.graph.single import SingleProduct
from facemass.graph.work import Work, work_of
from facemass.schedule.layout import Layout
from facemass.schedule.loading import Loading, plan_loads
from facemass.schedule.multipliers import (
    Baked,
    Multiplier,
    RegisterTiles,
    TileShape,
    tiles_in_order,
)
from facemass.schedule.pipelines import Conveyed, Pipeline, Single

_MAX_HELD_WORDS = 96

# The cost model asks for these with each of its many candidates.
_phases, _layout = lru_cache(maxsize=64)(Phases), lru_cache(maxsize=256)(Layout)
_inlined = lru_cache(maxsize=16)(by_rows)


@dataclass(frozen=True, eq=False)
class Schedule:
    """A graph, its tile, a pipeline, and a multiplier for each region.

    docs/steps.md explains the keywords of the same names.
    """

    graph: Graph = field(repr=False)
    dtype: np.dtype
    by_rows: bool  # Neighbouring elements lie together in memory, as in layout F.
    single: SingleProduct | None  # set if the graph is one product, as the kernel writes it
    elements: int
    threads: int  # of a team
    pipeline: Pipeline = field(default_factory=Single)
    multipliers: Mapping[int, Multiplier] = field(default_factory=dict)  # by region
    early: int | None = None  # With no limit, a tile's loads all start before its first phase.
    share: bool = False
    inline: bool = False
    align: bool = False
    wide: bool = False
    registers: int | None = None
    ahead: int = 0
    stagger: Stagger = field(default_factory=Stagger)

    def multiplying(self, multiplier: Multiplier, region: int | None = None) -> Self:
        """With the multiplier in one region, or in all that have none yet and that it suits."""
        if not self.pipeline.takes_multiplier:
            raise NotApplicable("an earlier step has already chosen the multiplication")
        if self.single and self.single.given and not isinstance(multiplier, RegisterTiles):
            raise NotApplicable("it needs a matrix that is known in advance")
        regions = self.phases.regions
        if region is not None and region >= len(regions):
            raise NotApplicable(f"there are {len(regions)} regions, numbered from 0")
        chosen, objection = {}, NotApplicable("no region is left for it")
        for candidate in regions if region is None else [regions[region]]:
            try:
                multiplier.check(candidate, self.team)
            except NotApplicable as reason:
                objection = reason
            else:
                chosen[candidate.number] = multiplier
        if chosen.keys() <= self.multipliers.keys():
            raise objection
        return replace(self, multipliers={**chosen, **self.multipliers})

    def multiplier(self, region: int) -> Multiplier:
        return self.multipliers.get(region, RegisterTiles())

    @property
    def words(self) -> int:
        """The registers of one real."""
        return self.dtype.itemsize // 4

    @cached_property
    def team(self) -> TileShape:
        return TileShape(self.elements, self.threads, self.dtype)

    @property
    def movers(self) -> int:
        """The work-items that do a tile's sweeps."""
        return self.pipeline.movers if isinstance(self.pipeline, Conveyed) else self.threads

    @property
    def group_size(self) -> int:
        return self.pipeline.teams * self.threads + getattr(self.pipeline, "movers", 0)

    @property
    def slots(self) -> int:
        """The elements that a work-group has room for."""
        return self.elements * self.pipeline.teams * self.pipeline.buffers

    @property
    def turns(self) -> Mapping[Node, int]:
        """What has tiles of its own, besides the elements: a product's fields or components."""
        return self.single.turns if self.single else {}

    @cached_property
    def is_in_place(self) -> bool:
        stored = {store.array for store in self.graph if isinstance(store, Store)}
        return any(isinstance(x, Load) and x.array in stored for x in in_order(self.graph))

    @cached_property
    def phases(self) -> Phases:
        combining = frozenset(n for n, m in self.multipliers.items() if m.combines)
        graph = _inlined(self.graph) if self.inline else self.graph
        apart = self.align and self.by_rows
        return _phases(graph, combining, self.share, self.early is not None, apart)

    @cached_property
    def holding(self) -> frozenset[int]:
        """The regions whose results take their operands' place, a barrier later."""
        room, found = _MAX_HELD_WORDS // self.words, set()
        for phase in self.phases.sequence if self.early is not None else ():
            numbers = {
                r.number: self.multiplier(r.number).held_numbers(r, self.team)
                for r in phase.regions
            }
            if sum(numbers.values()) <= room:
                found |= {region for region, held in numbers.items() if held}
        return frozenset(found)

    @property
    def work(self) -> list[list[Work]]:
        """The work of each sweep in each phase."""
        return work_of(self.phases)

    @cached_property
    def loadings(self) -> list[list[Loading]]:
        """When the loads of each sweep in each phase start."""
        sizes, plans, held, step = (self.elements, self.movers, self.words), [], 0, None
        for phase, sweeps in zip(self.phases.sequence, self.work, strict=True):
            # No load starts on the other side of a sequential loop's first or last barrier.
            held, step = held if phase.step is step else self.early or 0, phase.step
            plans.append(plan_loads(sweeps, *sizes, self.early, held))
            regions = (region for region in phase.regions if region.number in self.holding)
            held = sum(self.multiplier(r.number).held_numbers(r, self.team) for r in regions)
            held *= self.words
        return plans

    def layout(self, padded: bool) -> Layout:
        multipliers, regions = self.multipliers.items(), self.phases.regions
        overwriting = frozenset(n for n, m in multipliers if isinstance(m, Baked) and m.in_place)
        spaced = (self.multiplier(r.number).spaced_tiles(r, self.elements) for r in regions)
        order = _order(self.phases)
        return _layout(self.phases, self.holding, overwriting, order, tuple(chain(*spaced)), padded)

    @cached_property
    def multiplier_bytes(self) -> int:
        """The local memory that the multipliers take for matrices and tables."""
        return sum(self.multiplier(r.number).local_bytes(r, self.team) for r in self.phases.regions)

    @cached_property
    def rough_local_bytes(self) -> int:
        """The local memory of a work-group, estimated before the tiles are padded."""
        layout = self.layout(padded=True)
        padding = layout.length if self.by_rows and self.single else 4 * self.slots
        tiles = (layout.length + layout.kept) * self.slots + padding
        return tiles * self.dtype.itemsize + self.multiplier_bytes


@lru_cache(maxsize=64)
def _order(phases: Phases) -> tuple:
    return tuple(chain(*map(tiles_in_order, phases.regions)))
