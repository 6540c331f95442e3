"""Judges the finalists, and saves the best as a recipe file."""

import os
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from facemass.cache import library_version
from facemass.device import Device
from facemass.errors import FacemassError
from facemass.kernel.cases import Case
from facemass.kernel.definition import Kernel
from facemass.paths import user_recipes
from facemass.recipe.choice import Preferences
from facemass.recipe.entry import SizeKey
from facemass.recipe.library import Library
from facemass.recipe.sets import DEVICE_FILES, MODEL, RecipeSet, RecipeSets
from facemass.recipe.structure import structure_of
from facemass.recipe.writer import declare_set, drop_alternatives, save_alternatives
from facemass.schedule.step import parse_steps
from facemass.tuning.trial import DEFAULT, Trial

_LEAST_MARGIN = 0.005
_KEPT = 2


@dataclass(frozen=True)
class Outcome:
    case: Case
    device: Device
    floor: float
    before: float
    alternatives: tuple[Trial, ...]  # best first, with the times of the final rounds
    trials: tuple[Trial, ...]  # in the order in which they finished
    resumed: int
    inapplicable: dict[str, str]
    default_seconds: float | None = None  # if the default was in the finals

    @property
    def after(self) -> float:
        return self.alternatives[0].seconds or self.before


def judge(
    finalists: Sequence[Trial], times: Sequence[Sequence[float] | None], has_current: bool = True
) -> list[Trial]:
    """What to keep, best first. The current choice comes first, and stays unless clearly beaten."""
    timed = [(replace(t, seconds=median(r)), r) for t, r in zip(finalists, times, strict=True) if r]
    ranking = sorted(timed, key=lambda pair: median(pair[1]))
    if has_current and (current := times[0]):
        best = ranking[0][1]
        noise = sum(median(abs(t - median(rounds)) for t in rounds) for rounds in (current, best))
        if median(current) - median(best) <= max(2 * noise, _LEAST_MARGIN * median(current)):
            ranking.sort(key=lambda pair: pair is not timed[0])

    kept: list[Trial] = []
    for trial, _ in ranking:
        # Behind a recipe that some drivers may refuse goes one that none will.
        wanted = len(kept) < _KEPT or (trial.portable and not any(k.portable for k in kept))
        if wanted and all(trial.steps != k.steps and k.strategy != DEFAULT for k in kept):
            kept.append(trial)
    return kept


def prepare_folder(output: str | os.PathLike[str] | None) -> Path:
    """Before the search, so that a folder that cannot be made does not waste it."""
    folder = Path(output).expanduser() if output else user_recipes()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FacemassError(f"cannot make the folder {folder}: {error.strerror}") from None
    return folder


def save(outcome: Outcome, folder: Path, preferences: Preferences) -> Path:
    """`preferences` must have `folder` among its places."""
    place, kernel = _place(outcome, folder, preferences), outcome.case.problem.kernel
    alternatives = [
        _conditions(outcome.case) | _origin(kernel, trial) | _record(outcome, trial)
        for trial in outcome.alternatives
    ]
    save_alternatives(*place, alternatives)
    return place[0]


def forget(outcome: Outcome, folder: Path, preferences: Preferences) -> None:
    """Removes what `save` would replace."""
    drop_alternatives(*_place(outcome, folder, preferences), _conditions(outcome.case))


def _place(
    outcome: Outcome, folder: Path, preferences: Preferences
) -> tuple[Path, str, str, SizeKey]:
    """The file, and the set, precision and key of the entry."""
    problem, library = outcome.case.problem, Library(preferences.recipes)
    target = preferences.recipe_set or _own_set(library.sets(), outcome.device, folder)
    words = re.findall("[a-z0-9]+", library.sets().describe(target).lower())
    path = folder / problem.kernel.name / f"{'-'.join(words)}.hjson"
    return path, target, problem.precision, SizeKey.of(problem)


def _conditions(case: Case) -> dict[str, Any]:
    """What is best for factors per node, one field or a dense matrix suits the other cases too."""
    problem = case.problem
    return {
        "layout": problem.layout,
        "factor": ["element", "node"] if problem.factor == "node" else problem.factor,
        **({"fields": problem.fields} if problem.fields else {}),
        **({"sparse": True} if problem.sparse else {}),
        "elements": case.elements,
    }


def _own_set(sets: RecipeSets, device: Device, folder: Path) -> str:
    """The set of the device's model. An unknown device gets a new one, the same on each machine."""
    chain = sets.chain(device)
    matches = [declared.match(device) for declared in sets.declarations(chain[0])] if chain else []
    if any(match and match[0] == MODEL for match in matches):
        return chain[0]
    name = str(uuid.uuid5(uuid.NAMESPACE_OID, device.name))
    declared = RecipeSet(name, device.name, (device.name,), parent=next(iter(chain), None))
    declare_set(folder / DEVICE_FILES[0], declared)
    return name


def _origin(kernel: Kernel, trial: Trial) -> dict[str, Any]:
    """What a renamed copy of the kernel needs to find the recipe, and to translate it."""
    if (structure := structure_of(kernel)) is None:
        return {}
    names = {} if trial.strategy == DEFAULT else structure.places_in(parse_steps(trial.steps))
    return {"structure": structure.signature} | ({"names": names} if names else {})


def _record(outcome: Outcome, trial: Trial) -> dict[str, Any]:
    seconds, default = trial.seconds or outcome.before, outcome.default_seconds
    measured = {
        "strategy": trial.strategy,
        **(
            {"parameters": {k: int(v) for k, v in trial.parameters.items()}}
            if trial.parameters
            else {}
        ),
        "seconds": float(f"{seconds:.4g}"),
        "roofline_fraction": round(outcome.floor / seconds, 3),
        **({"default_fraction": round(outcome.floor / default, 3)} if default else {}),
        "device": outcome.device.name,
        "driver": outcome.device.driver,
        "loopy": library_version("loopy"),
    }
    return {"steps": None if trial.strategy == DEFAULT else trial.steps, "measured": measured}
