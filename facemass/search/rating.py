"""Predicts the speed of a recipe on a GPU, by way of its schedule and that one's counts."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from facemass.errors import NotApplicable
from facemass.schedule.pipelines import Private, Relay, Stream, Walk
from facemass.schedule.registry import MAX_PACE, MAX_STAGGER, STEPS
from facemass.schedule.schedule import Schedule
from facemass.schedule.step import Step
from facemass.schedule.steps import schedule_of
from facemass.search.cost import copy_share, weights
from facemass.search.counts import Counts
from facemass.search.direct_counts import of_private, of_stream, of_walk
from facemass.search.subject import Candidate, Subject
from facemass.search.tile_counts import of_relay, of_tiles

_COUNTERS = {Relay: of_relay, Stream: of_stream, Walk: of_walk}
STAGGERED = {"stagger": 1}  # Keywords that `rated` completes.


def schedule_for(subject: Subject, steps: Sequence[Any]) -> Schedule:
    """The steps are as a recipe has them, and taken on trust."""
    own = []
    for name, *parts in steps:
        args = parts[0] if parts and isinstance(parts[0], list) else []
        keywords = parts[-1] if parts and isinstance(parts[-1], dict) else {}
        own += [Step(name, (*zip(STEPS[name].required, args, strict=True), *keywords.items()))]
    if not (schedule := schedule_of(subject.forms, own)):
        raise NotApplicable("it has none of facemass's steps")
    return schedule


def counts_of(subject: Subject, steps: Sequence[Any]) -> Counts:
    """Raises NotApplicable if the recipe cannot run, or would spill many registers."""
    schedule = schedule_for(subject, steps)
    if isinstance(schedule.pipeline, Private):
        _, (_, threads), _ = steps[-1]
        return of_private(schedule, subject, threads)
    return _COUNTERS.get(type(schedule.pipeline), of_tiles)(schedule, subject)


def rated(subject: Subject, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """The candidates that can run, each with its prediction."""
    for parameters, steps, _ in candidates:
        with suppress(NotApplicable):
            counts = counts_of(subject, steps)
            prediction = copy_share(counts, subject.unit, subject.call_bytes, weights())
            yield Candidate(parameters, _paced(subject, steps, counts, prediction), prediction)


def _paced(subject: Subject, steps: list[Any], counts: Counts, prediction: float) -> list[Any]:
    """Staggered groups start at the pace at which the device will finish tiles."""
    (name, *parts), *rest = steps
    if not (parts and isinstance(parts[-1], dict) and parts[-1].get("stagger")):
        return steps
    units, is_stream = subject.device.compute_units, name == "stream"
    groups = max(1, units // parts[-1]["parts"] if is_stream else round(counts.teams) * units)
    turn_bytes = counts.teams * counts.useful_bytes / (2 if is_stream else 1)
    pace = round(turn_bytes / (prediction * subject.unit.memory_bytes * groups))
    start = {"stagger": min(groups, MAX_STAGGER), "pace": min(pace, MAX_PACE)}
    return [[name, parts[0], parts[-1] | start], *rest]
