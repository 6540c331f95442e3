"""`tune()`: what the command does, for one operator."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from facemass.api.operators import Operator
from facemass.benchmark.workload import default_elements
from facemass.device import all_devices
from facemass.errors import FacemassError
from facemass.kernel.cases import Case
from facemass.recipe.library import Library
from facemass.tuning.outcome import prepare_folder, save
from facemass.tuning.scheduler import Scheduler
from facemass.workers import usable_cores


@dataclass(frozen=True)
class Tuned:
    seconds_before: float
    seconds: float
    roofline_fraction: float
    steps: list[Any]
    path: Path  # the recipe file that has it


def tune(
    op: Operator,
    elements: int | None = None,
    budget: float = 60,
    *,
    output: str | os.PathLike[str] | None = None,
) -> Tuned:
    """Searches for `budget` seconds, saves the best recipes, and has `op` use them.

    It tunes for the factors and fields of the operator's latest call, if there was one.
    The recipes go to the user's folder, or to `output`.
    """
    if not isinstance(op, Operator):
        raise FacemassError(f"tune takes what facemass.operator returns, not {op!r:.80}")
    if not budget > 0 or (elements is not None and elements < 1):
        raise FacemassError("elements and budget must be positive")
    selector, problem = op._selector, op._typical_problem()
    preferences, device = selector.preferences, selector.queue.device
    if preferences.steps is not None:
        raise FacemassError("an operator that was made with steps= has no choice to tune")
    if device not in all_devices():
        raise FacemassError("tune needs a whole device, not a sub-device")
    folder = prepare_folder(output)
    preferences = replace(preferences, recipes=[folder, *Library(preferences.recipes).given])
    case = Case(problem, int(elements or default_elements(problem, device)))

    scheduler = Scheduler(all_devices().index(device), preferences, budget, usable_cores())
    (outcome,) = scheduler.run([case])
    path = save(outcome, folder, preferences)
    op._prefer(preferences)
    fraction = outcome.floor / outcome.after
    return Tuned(outcome.before, outcome.after, fraction, outcome.alternatives[0].steps, path)
