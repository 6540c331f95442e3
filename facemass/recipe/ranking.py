"""Puts a library's alternatives in the order in which they are tried for a problem."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import log

from facemass.kernel.problem import Problem
from facemass.recipe.entry import Alternative, Entry, SizeKey
from facemass.recipe.structure import Structure
from facemass.schedule.step import Step

# A shape is near if its rows and its columns are within this ratio. So many are tried.
_NEAR_RATIO = 2.0
_NEAR_ENTRIES = 2


@dataclass(frozen=True)
class Ranked:
    alternative: Alternative
    entry: Entry
    steps: tuple[Step, ...] | None  # in the kernel's names, and adapted if the shape is only near
    exact: bool
    unmet: tuple[str, ...]  # its conditions that the problem does not meet


def rank(
    problem: Problem,
    elements: int,
    entries: Sequence[Entry],
    chain: Sequence[str],
    structure: Structure | None = None,
    named_set: str | None = None,
) -> Iterator[Ranked]:
    """By shape, name before structure, set and the order of `entries`; then by fit and by line."""
    entries = [e for e in entries if e.precision == problem.precision and e.recipe_set in chain]
    element, orderings = SizeKey.of(problem).element, _orderings(problem)

    def seen_by(entry: Entry) -> Problem:
        return min(orderings, key=lambda p: _distance(p, entry)) if entry.borrowed else problem

    def precedence(entry: Entry) -> tuple[float, bool, bool, int]:
        distance, is_other = _distance(seen_by(entry), entry), entry.key.element != element
        return distance, is_other, entry.borrowed, chain.index(entry.recipe_set)

    near_left = _NEAR_ENTRIES
    for entry in sorted(entries, key=precedence):
        seen = seen_by(entry)
        exact = _distance(seen, entry) == 0
        if not exact and (_distance(seen, entry) > log(_NEAR_RATIO) or not near_left):
            return
        insisted = exact and entry.recipe_set == named_set and not entry.key.element
        other_element = [] if entry.key.element == element or insisted else [entry.key.purpose]
        unmet = [(a, other_element or a.conditions.unmet_by(seen)) for a in entry.alternatives]
        suitable = [alternative for alternative, objections in unmet if not objections]
        near_left -= bool(suitable) and not exact
        for alternative, objections in unmet[: 1 if other_element else None]:
            if exact and objections:
                yield Ranked(alternative, entry, alternative.steps, exact, tuple(objections))
        suitable = _by_element_count(suitable, elements)
        for alternative in sorted(suitable, key=lambda a: a.stands_in_for(problem)):
            steps = alternative.steps
            if steps and not exact:
                steps = tuple(_adapt(step, entry, problem) for step in steps)
            if steps and structure:
                steps = structure.translated(steps, alternative)
            yield Ranked(alternative, entry, steps, exact, ())


def _orderings(problem: Problem) -> list[Problem]:
    """Keys and conditions are of the first matrix and output, and a copy may list others first."""
    kernel = problem.kernel
    leaders = product(kernel.of_kind("matrix") or kernel.written[:1], kernel.written)
    orders = ({array.name: array for array in first} | dict(kernel.arrays) for first in leaders)
    return [replace(problem, kernel=replace(kernel, arrays=arrays)) for arrays in orders]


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
