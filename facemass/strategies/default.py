"""Recipes for when no file has one: those that the cost model ranks first."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from facemass.cache import remember
from facemass.device import Device
from facemass.kernel.problem import Problem
from facemass.transform.step import Step, for_any_groups, parse_steps

MARGIN = 1.03  # by which each shipped recipe has beaten the default
_RANKED = 3  # so many, in case the first do not fit after all
_GROUP_SIZE = 256


def default_recipes(problem: Problem, device: Device) -> list[tuple[Step, ...]]:
    """The fastest first. The last asks nothing of the device or the kernel."""
    return remember(
        "defaults",
        (problem.key, device),
        lambda: [parse_steps(steps) for steps in _recipes(problem, device)],
    )


def outranks_default(problem: Problem, device: Device, steps: Sequence[Step]) -> bool:
    """For the winner of another case. The model credits it with the margin by which it won."""

    def compute() -> bool:
        from facemass.strategies.catalogue import listing_of

        ranked = listing_of(problem, device).ranked
        rivals = takewhile(lambda c: MARGIN * c.promise > ranked[0].promise, ranked)
        return for_any_groups(steps) in (for_any_groups(parse_steps(c.steps)) for c in rivals)

    return remember("rivals", (problem.key, device, steps), compute)


def _recipes(problem: Problem, device: Device) -> Iterator[list[Any]]:
    from facemass.graph.outline import outline_of
    from facemass.strategies.catalogue import listing_of

    outline, ranked = outline_of(problem), listing_of(problem, device).ranked
    yield from (candidate.steps for candidate in ranked[:_RANKED])

    element, threads = outline.element_iname, min(_GROUP_SIZE, *device.max_group_shape[:1])
    threads = min(threads, device.max_group_size)
    if outline.node_iname and problem.layout == "C" and device.type != "cpu":
        nodes = min(outline.nodes, threads)
        yield [
            ["split_iname", [element, threads // nodes], {"outer_tag": "g.0", "inner_tag": "l.1"}],
            ["split_iname", [outline.node_iname, nodes], {"outer_tag": "g.1", "inner_tag": "l.0"}],
        ]
    length, inner_tag = (32, "for") if device.type == "cpu" else (min(threads, 128), "l.0")
    yield [["split_iname", [element, length], {"outer_tag": "g.0", "inner_tag": inner_tag}]]
