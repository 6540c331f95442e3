"""Puts a library's alternatives in the order in which they are tried for a problem."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import log

from facemass.kernel.problem import Problem
from facemass.recipe.entry import Alternative, Entry
from facemass.transform.step import Step

# A shape is near if its rows and its columns are within this ratio. So many are tried.
_NEAR_RATIO = 2.0
_NEAR_ENTRIES = 2


@dataclass(frozen=True)
class Ranked:
    alternative: Alternative
    entry: Entry
    steps: tuple[Step, ...] | None  # adapted, if the shape is only near
    exact: bool
    unmet: tuple[str, ...]  # its conditions that the problem does not meet


def rank(
    problem: Problem, elements: int, entries: Sequence[Entry], chain: Sequence[str]
) -> Iterator[Ranked]:
    """By shape, set, the order of `entries`, element count, and last the file's order."""
    entries = [e for e in entries if e.precision == problem.precision and e.recipe_set in chain]
    entries.sort(key=lambda entry: (_distance(problem, entry), chain.index(entry.recipe_set)))
    near_left = _NEAR_ENTRIES
    for entry in entries:
        exact = _distance(problem, entry) == 0
        if not exact and (_distance(problem, entry) > log(_NEAR_RATIO) or not near_left):
            return
        suitable = [a for a in entry.alternatives if not a.conditions.unmet_by(problem)]
        near_left -= bool(suitable) and not exact
        if exact:
            for alternative in entry.alternatives:
                if unmet := alternative.conditions.unmet_by(problem):
                    yield Ranked(alternative, entry, alternative.steps, exact, tuple(unmet))
        for alternative in _by_element_count(suitable, elements):
            steps = alternative.steps
            if steps and not exact:
                steps = tuple(_adapt(step, entry, problem) for step in steps)
            yield Ranked(alternative, entry, steps, exact, ())


def _distance(problem: Problem, entry: Entry) -> float:
    sizes = zip(entry.key.shape(problem.kernel), problem.shape, strict=True)
    return max(abs(log(theirs / ours)) for theirs, ours in sizes if theirs)


def _by_element_count(alternatives: list[Alternative], elements: int) -> list[Alternative]:
    def distance(count: int) -> float:
        return abs(log(count / max(elements, 1)))

    # One that names no count ranks with the nearest that do.
    nearest = min((a.elements for a in alternatives if a.elements), key=distance, default=1)
    return sorted(alternatives, key=lambda a: distance(a.elements or nearest))


def _adapt(step: Step, entry: Entry, problem: Problem) -> Step:
    """A split that took all of the entry's rows takes all of the problem's."""
    rows, _ = entry.key.shape(problem.kernel)
    if step.name == "split_iname" and step.get("split_iname").startswith("idof"):
        return (
            step.updated(inner_length=problem.shape[0])
            if step.get("inner_length") == rows
            else step
        )
    return step
