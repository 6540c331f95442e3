"""Multiplies in a region on tensor cores, from tiles to tiles.

After each batch a warp adds its products to the region's results, so it never holds all at once.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod

import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.statements import LANE, divided, less, optimisation_barrier, smaller
from facemass.device import WARP
from facemass.errors import NotApplicable
from facemass.graph.nodes import Constant, Node
from facemass.graph.regions import Region, Tile, tiles_of
from facemass.lower.multiply.bands import Bands, Index, Reader
from facemass.lower.tiled.group import Group, TileValues
from facemass.schedule.batches import Run
from facemass.schedule.tensor_cores import SlotPlace, TensorCores, place_of

Release = Callable[[], None]


class RegionWriter:
    """Writes the warps' tasks for one part of a region."""

    def __init__(self, group: Group, shape: TensorCores, part: Region) -> None:
        self.group, self.code, self.shape, self.part = group, group.code, shape, part
        self.team, self.slots = group.schedule.team, group.elements * prod(part.grid)
        self.bands = Bands(group.code, group.schedule, shape, part)
        self.first_slot: Expression = 0  # of the task at hand
        self._check()

    def write(self, phase: int, holds: bool) -> Release:
        """With `holds`, it returns what writes the results."""
        code, part, bands, nodes = self.code, self.part, self.bands, self.shape.nodes
        rounds, count = self.shape.rounds(part, self.team), len(part.results)
        shape = (rounds if holds else 1, bands.height, bands.width, 4, nodes, count)
        held = code.variable("held", self.group.dtype, shape)

        def store(turn: Expression, band: Expression, numbers: Sequence[int]) -> None:
            with bands.each_sum() as index:
                self._store(
                    band,
                    index,
                    {n: [held[turn, *index, h, n] for h in range(nodes)] for n in numbers},
                )

        with self._each_task(unrolled=holds) as (turn, band):
            turn, begun, summed = turn if holds else 0, set[int](), set[Node]()
            uses, waiting = Counter[Constant](), dict(enumerate(part.results.values()))
            for batch in self.shape.batches(part):
                # The compiler would otherwise keep the fragments that batches share in registers.
                zero = uses[batch.products[0].matrices[0]] * optimisation_barrier(
                    self.group.memory.count
                )
                uses.update({matrix for product in batch.products for matrix in product.matrices})
                own = band if self.shape.resident else code.let("band", band + zero)
                products = bands.multiply(batch, own, self)
                with bands.each_sum() as index, code.each(nodes) as (node,):
                    place, given = self._place_of_sum(index), products(index, node)
                    values = TileValues(
                        self.group, phase, place.element, 0, {**place.passes, **given}
                    )
                    for n, terms in waiting.items():
                        if terms := [term for term in terms if term[1] in given]:
                            target = held[turn, *index, node, n]
                            scaled = (p.Product(tuple(values.of(term))) for term in terms)
                            code.assign(target, p.Sum((*[target] * (n in begun), *scaled)))
                            begun.add(n)
                summed.update(batch.products)
                done = [n for n, terms in waiting.items() if all(x in summed for _, x in terms)]
                if done and not holds:
                    store(0, band, done)
                waiting = {n: terms for n, terms in waiting.items() if n not in done}

        def release() -> None:
            with self._each_task(unrolled=True) as (turn, band):
                store(turn, band, range(count))

        return release

    def places(self, run: Run) -> np.ndarray:
        starts = np.array([self.group.layout.place(tile)[0] for tile in run])
        return np.add.outer(starts - starts[0], np.arange(run[0].length)).ravel()

    def reader(self, run: Run, places: Sequence[Expression]) -> Reader:
        def read(w: Expression, octet: Expression) -> list[Expression]:
            slot = self.shape.slot_of_operand(self.bands.lane, w, octet, self.team)
            return entries(run[0], self._place(slot))

        first = self._place(self.shape.slot_of_operand(self.bands.lane, 0, 0, self.team))
        entries = self._entries(self.part.sources[0], first, places)
        return read

    def _entries(
        self, tile: Tile, first: SlotPlace, nodes: Sequence[Expression]
    ) -> Callable[[Tile, SlotPlace], list[Expression]]:
        """For nodes that come from a table, other tiles and slots are found from one address.

        Given 64 bits for that, the compiler adds constants within the accesses.
        """
        code, tiles, stride = self.code, self.group.tiles, self.group.place_stride
        if not self.shape.fold or not nodes[1:]:
            return lambda other, place: [
                tiles[self._start(other, place) + stride * x] for x in nodes
            ]
        start = self._start(tile, first)
        known = [code.let("place", start + stride * node, np.int64) for node in nodes]

        def entries(other: Tile, place: SlotPlace) -> list[Expression]:
            distance = code.let("distance", self._start(other, place) - start)
            return [tiles[address + distance] for address in known]

        return entries

    def _start(self, tile: Tile, place: SlotPlace) -> Expression:
        group, members = self.group, self.part.members.get(tile, [tile])
        line, _ = group.layout.line(tile, self.part.products[0], place.line, 0, divided)
        return group.index(place.element, line + group.offset(members, place.member, place.passes))

    def _place(self, slot: Expression) -> SlotPlace:
        """The place of a slot among those of the task. Spare ones repeat the last."""
        part, elements, digits = self.part, self.group.elements, self.code.digits
        if elements % self.shape.slots == 0:
            first = place_of(part, elements, self.first_slot, digits)
            return first._replace(element=self.code.let("slot", first.element + slot))
        slot = self.first_slot + slot
        slot = smaller(slot, self.slots - 1) if self.slots % self.shape.slots else slot
        return place_of(part, elements, self.code.let("slot", slot), digits)

    def _place_of_sum(self, index: Index) -> SlotPlace:
        return self._place(self.shape.slot_of_sum(self.bands.lane, index[1], index[2], self.team))

    def _store(self, band: Expression, index: Index, results: dict[int, list[Expression]]) -> None:
        (rows, exist), tiles = self.bands.rows_of(band, index), self.part.tiles
        entries = self._entries(tiles[0], self._place_of_sum((0, 0, 0)), rows)
        place = self._place_of_sum(index)
        targets = {n: entries(tiles[n], place) for n in results}
        slot = self.first_slot + self.shape.slot_of_sum(
            self.bands.lane, index[1], index[2], self.team
        )
        with self.code.when(exist, self.slots % self.shape.slots == 0 or less(slot, self.slots)):
            for n, values in results.items():
                for target, value in zip(targets[n], values, strict=True):
                    self.code.assign(target, value)

    @contextmanager
    def _each_task(self, unrolled: bool) -> Iterator[tuple[Expression, Expression]]:
        """Gives the round and the band. Warps that follow each other find one band in the cache."""
        code, shape, part = self.code, self.shape, self.part
        (bands, runs), warps = shape.tasks(part, self.group.elements), shape.warps(part, self.team)
        with code.at_start():
            own = LANE % self.team.threads if self.group.schedule.pipeline.teams > 1 else LANE
            warp = code.let("warp", code.let("warp_lanes", own) >> 5)
            band = code.let("band", warp % bands)
        tag, tasks = "unr_hint" if unrolled else "unr_hint.1", bands * runs
        has_work = warps * WARP == self.team.threads or less(warp, warps)
        with code.when(has_work), code.loop("round", shape.rounds(part, self.team), tag) as turn:
            task = code.let("task", warp + warps * turn)
            with code.when(tasks % warps == 0 or less(task, tasks)):
                if shape.resident:
                    run = divided(task, bands, tasks)
                else:
                    band = code.let("band", divided(task, runs, tasks))
                    run = task - band * runs
                self.first_slot = code.let("first_slot", run * shape.slots)
                yield turn, band

    def _check(self) -> None:
        layout, members = self.group.layout, self.part.members
        for alike in members.values():
            if len({(layout.run(x), *layout.place(x)[1].items()) for x in alike}) > 1:
                raise NotApplicable("the tiles of a stack must lie alike")
        loops = (loop for batch in self.shape.batches(self.part) for loop in batch.loops)
        for loop in (loop for loop in loops if loop.orbits is not None):
            runs = (run for operand in loop.operands for _, run in operand)
            every = (
                x for run in runs for x in zip(*(members.get(t, [t]) for t in run), strict=True)
            )
            if len({self.places(run).tobytes() for run in every}) > 1:
                raise NotApplicable("the faces of all folded products must lie alike")
        if self.shape.joined:
            (stack,) = self.group.phases.regions[self.part.number].stacks
            for member in stack.members:
                results = [tiles_of(product)[-1] for product in member]
                if not all(map(layout.are_adjacent, (tiles_of(member[0])[:-1], results))):
                    raise NotApplicable(
                        "it needs each run of columns to have an operand of its own"
                    )
