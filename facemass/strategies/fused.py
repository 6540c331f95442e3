"""A whole graph in one launch on a GPU: sweeps, and a multiplier in each region."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product as combinations
from typing import Any

from facemass.errors import NotApplicable
from facemass.graph.nodes import Product, products_in
from facemass.strategies.candidate import Candidate, Subject
from facemass.strategies.cost import cycles, registers_needed
from facemass.strategies.unit import registers_of_a_thread
from facemass.transform.emit.statements import WARP
from facemass.transform.fusing.baked import Baked
from facemass.transform.fusing.multiplier import Multiplier
from facemass.transform.fusing.register_tiles import RegisterTiles
from facemass.transform.fusing.schedule import Schedule
from facemass.transform.fusing.tensor_cores import TensorCores

_ELEMENTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)
_THREADS = (32, 64, 96, 128, 160, 192, 224, 256, 320, 384, 448, 512)
_WARP_TASKS = ((8, 16), (16, 8), (16, 16), (8, 32), (32, 8), (16, 32), (32, 16), (32, 32))
_BLOCKS = ((1, 4), (2, 4), (4, 4), (2, 8), (4, 8))
_MAX_BAKED = 4096  # nonzeros; more take long to compile, and are never the fastest
_NODES_OF_A_THREAD = (0.2, 24)
_FEWEST_REGISTERS, _MOST_EARLY = 32, 96
BAKED, REGISTER_TILES, TENSOR_CORES = range(3)


def candidates(subject: Subject) -> Iterator[Candidate]:
    for schedule, groups, parameters, steps in choices(subject):
        copy = subject.element_bytes / subject.unit.memory_bytes
        time = cycles(schedule, subject.unit, groups, subject.element_bytes)
        yield Candidate(parameters, steps, copy / time)


def choices(subject: Subject) -> Iterator[tuple[Schedule, int, dict[str, int], list[Any]]]:
    """Each with the groups that share a unit, its parameters and its steps."""
    graph, device, unit = subject.graph_on("gpu"), subject.device, subject.unit
    products = products_in(graph)
    nodes = max(1, *(store.length for store in graph), *(p.length for p in products))
    multipliers = list(_multipliers(subject, products))
    for elements, threads in combinations(_ELEMENTS, _THREADS):
        fewest, most = _NODES_OF_A_THREAD
        if threads > device.max_group_size or not fewest <= elements * nodes / threads <= most:
            continue
        bare = Schedule(graph, subject.problem.dtype, elements, threads)
        for dense in multipliers:
            with suppress(NotApplicable):
                schedule, steps = _multiplied(bare, dense)
                if (local_bytes := schedule.rough_local_bytes) > device.local_memory:
                    continue
                needed = max(_FEWEST_REGISTERS, registers_needed(schedule, unit))
                fitting = unit.groups(threads, local_bytes, needed)
                # Fewer groups leave registers for early loads.
                for groups in {fitting, 3 * fitting // 4, fitting // 2} - {0}:
                    registers = registers_of_a_thread(threads, groups)
                    if registers < needed or groups * threads < 4 * WARP < fitting * threads:
                        continue
                    early = min(_MOST_EARLY, 8 * ((registers - 24 - _held(schedule)) // 8))
                    options = {"early": max(0, early), "registers": registers}
                    shape = {"elements": elements, "threads": threads} | _parameters(dense)
                    stage = ["stage", [elements, threads], {"rewrite": True} | options]
                    loading = replace(schedule, early=options["early"])
                    yield loading, groups, shape | options, [stage, *steps]


def _multipliers(subject: Subject, products: list[Product]) -> Iterator[Multiplier]:
    """For the products that are not along one axis of an element."""
    matrices = {m for product in products if product.lines == 1 for m in product.matrices}
    if sum(matrix.nonzeros for matrix in matrices) <= _MAX_BAKED:
        yield Baked()
    if not matrices:
        return
    if subject.device.has_tensor_cores(subject.problem.precision):
        yield from (TensorCores(*task) for task in _WARP_TASKS)
    vector = 16 // subject.problem.dtype.itemsize
    yield from (RegisterTiles(*block, vector) for block in _BLOCKS)


def _multiplied(schedule: Schedule, dense: Multiplier) -> tuple[Schedule, list[Any]]:
    regions = schedule.phases.regions
    along_axes = [region.number for region in regions if region.products[0].lines > 1]
    steps = []
    if not isinstance(dense, Baked):
        schedule, steps = schedule.multiplying(dense), [dense.step]
    if len(schedule.multipliers) < len(regions):
        if not along_axes and steps:
            raise NotApplicable("the multiplier does not suit all regions")
        schedule, steps = schedule.multiplying(Baked()), [*steps, Baked().step]
    return schedule, steps


def _held(schedule: Schedule) -> int:
    """The registers that hold results while the last sweep's loads start."""
    sizes = (schedule.elements, schedule.threads)
    regions = (r for r in schedule.phases.regions if r.number in schedule.holding)
    numbers = (schedule.multiplier(r.number).held_numbers(r, *sizes) for r in regions)
    return max(numbers, default=0) * schedule.dtype.itemsize // 4


def _parameters(multiplier: Multiplier) -> dict[str, int]:
    kind = {Baked: BAKED, RegisterTiles: REGISTER_TILES, TensorCores: TENSOR_CORES}
    block = {key: getattr(multiplier, key, None) or 0 for key in ("rows", "slots")}
    return {"multiplier": kind[type(multiplier)], **block}
