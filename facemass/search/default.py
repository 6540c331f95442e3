"""Recipes for when no file has one: those that the cost model ranks first."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from facemass.cache import digest, remember
from facemass.device import Device
from facemass.kernel.problem import Problem
from facemass.schedule.step import Step, for_any_groups, parse_steps
from facemass.search.unit import LARGE_CALL_BYTES, Unit, registers_of_a_thread

MARGIN = 1.03  # by which each shipped recipe has beaten the default
_RANKED = 3  # so many, in case the first do not fit after all
_LEADERS = 2  # of so many strategies, since what stops one recipe often stops its siblings
_ROOMIER = 2  # steps towards more registers, where the first spills
_CALL_BYTES = (LARGE_CALL_BYTES / 64, LARGE_CALL_BYTES / 8, LARGE_CALL_BYTES)


@dataclass(frozen=True)
class _Leaders:
    defaults: list[tuple[Step, ...]]
    rivals: frozenset[str]  # the digests of the recipes within the margin of the first


def call_bytes(problem: Problem, device: Device, elements: int | None) -> float:
    """What a compute unit moves in a call, as one of three sizes, so that meshes share kernels."""
    if elements is None or device.type != "gpu":
        return LARGE_CALL_BYTES
    moved = problem.bytes_moved(max(1, elements)) / device.compute_units
    return min(_CALL_BYTES, key=lambda size: max(size / moved, moved / size))


def default_recipes(
    problem: Problem, device: Device, elements: int | None = None
) -> list[tuple[Step, ...]]:
    """The fastest first, by default on a large mesh. The last asks nothing of the device."""
    return _leaders(problem, device, elements).defaults


def most_registers(steps: Sequence[Step]) -> int:
    """The registers that a recipe leaves a work-item, or 0 if it does not say."""
    first = steps[0]
    threads = (first.get("threads") or 0) * (first.get("teams") or 1)
    return first.get("registers") or (threads and registers_of_a_thread(threads))


def outranks_default(
    problem: Problem, device: Device, elements: int, steps: Sequence[Step]
) -> bool:
    """Whether another case's winner would beat this default, given the margin that it won by."""
    return digest(for_any_groups(steps)) in _leaders(problem, device, elements).rivals


def _leaders(problem: Problem, device: Device, elements: int | None) -> _Leaders:
    size = call_bytes(problem, device, elements)

    def compute() -> _Leaders:
        from facemass.search.catalogue import listing_of
        from facemass.search.plain import last_resorts
        from facemass.search.subject import Subject

        listing = listing_of(problem, device, size, is_thorough=False)
        ranked = listing.ranked
        best = [parse_steps(c.steps) for c in (*ranked[:_RANKED], *listing.leaders[:_LEADERS])]
        roomier, later = best[:1], (parse_steps(c.steps) for c in ranked)
        for _ in range(_ROOMIER if best and 0 < most_registers(best[0]) < 255 else 0):
            least = most_registers(roomier[-1])
            roomier += islice((x for x in later if most_registers(x) > least), 1)
        plain = map(parse_steps, last_resorts(Subject(problem, device, size)))
        rivals = (c.steps for c in ranked if MARGIN * c.prediction > ranked[0].prediction)
        return _Leaders(
            list(dict.fromkeys([*best, *roomier, *plain])),
            frozenset(digest(for_any_groups(parse_steps(steps))) for steps in rivals),
        )

    return remember("defaults", (problem.key, device, Unit.of(device), size), compute)
