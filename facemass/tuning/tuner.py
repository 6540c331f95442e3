"""`tune()`: what the command does, for an operator or a compiled function."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

from facemass.api.operators import Operator
from facemass.benchmark.workload import default_elements
from facemass.errors import FacemassError
from facemass.kernel.cases import Case
from facemass.planning.launches import FusedLaunch
from facemass.planning.program import Compiled
from facemass.recipe.choice import Preferences
from facemass.recipe.library import Library
from facemass.runtime.queue import Queue
from facemass.tuning.outcome import prepare_folder, save
from facemass.tuning.scheduler import Scheduler
from facemass.workers import usable_cores

Folder = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Tuned:
    seconds_before: float
    seconds: float
    roofline_fraction: float
    steps: list[Any]
    path: Path  # the recipe file that has it


@overload
def tune(
    op: Operator, elements: int | None = None, budget: float = 60, *, output: Folder = None
) -> Tuned: ...


@overload
def tune(
    op: Callable[..., Any],
    elements: int | None = None,
    budget: float = 60,
    *,
    output: Folder = None,
) -> list[Tuned]: ...


def tune(
    op: Any, elements: int | None = None, budget: float = 60, *, output: Folder = None
) -> Tuned | list[Tuned]:
    """Searches for `budget` seconds, saves the best recipes, and has `op` use them.

    It tunes for the factors and fields of the operator's latest call, if there was one. For a
    function that a lazy context has compiled and called, it tunes each fused kernel.
    The recipes go to the user's folder, or to `output`.
    """
    if not isinstance(op, Operator | Compiled):
        raise FacemassError(
            "tune takes what facemass.operator returns, or what a lazy context has compiled, "
            f"not {op!r:.80}"
        )
    if not budget > 0 or (elements is not None and elements < 1):
        raise FacemassError("elements and budget must be positive")
    if isinstance(op, Compiled):
        return _tune_launches(op, elements, budget, output)

    selector, problem = op._selector, op._typical_problem()
    if selector.preferences.steps is not None:
        raise FacemassError("an operator that was made with steps= has no choice to tune")
    case = Case(problem, int(elements or default_elements(problem, selector.queue.device)))
    (tuned,), preferences = _search([case], selector.queue, selector.preferences, budget, output)
    op._prefer(preferences)
    return tuned


def _tune_launches(
    function: Compiled, elements: int | None, budget: float, output: Folder
) -> list[Tuned]:
    if not function.programs:
        raise FacemassError("call a compiled function once before tuning it")
    launches = [x for p in function.programs for x in p.launches if isinstance(x, FusedLaunch)]
    if not launches:
        return []
    cases = {x.problem: Case(x.problem, int(elements)) if elements else x.case() for x in launches}
    first = launches[0]
    tuned, preferences = _search([*cases.values()], first.queue, first.preferences, budget, output)
    for launch in launches:
        launch.prefer(preferences)
    return tuned


def _search(
    cases: Sequence[Case],
    queue: Queue,
    preferences: Preferences,
    budget: float,
    output: Folder,
) -> tuple[list[Tuned], Preferences]:
    """The results, and the preferences that find their recipes."""
    if not queue.device.address:
        raise FacemassError("tune needs a whole device, not a sub-device")
    folder = prepare_folder(output)
    preferences = replace(preferences, recipes=[folder, *Library(preferences.recipes).given])
    scheduler = Scheduler(queue.device, preferences, budget, usable_cores())
    tuned = []
    for outcome in list(scheduler.run(cases)):
        path, steps = save(outcome, folder, preferences), outcome.alternatives[0].steps
        tuned.append(
            Tuned(outcome.before, outcome.after, outcome.floor / outcome.after, steps, path)
        )
    return tuned, preferences
