"""Runs the searches of several cases on one device, within one budget."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from statistics import median

from facemass.benchmark.ceilings import Ceilings
from facemass.device import Device, all_devices, describe
from facemass.errors import FacemassError, RecipeError
from facemass.kernel.cases import Case
from facemass.recipe.choice import Preferences, Shelf
from facemass.recipe.library import Library
from facemass.strategies.default import default_recipes
from facemass.transform.step import parse_steps
from facemass.tuning import jobs
from facemass.tuning.gate import Gate
from facemass.tuning.outcome import DEFAULT, Outcome, judge
from facemass.tuning.search import Search, introduce_neighbours
from facemass.tuning.trial import Trial
from facemass.workers import TimedOut, Worker, Workers

TRIAL_SECONDS = 30.0
_SETUP_SECONDS = 300.0
_SEARCH_SHARE = 0.85  # of the budget; the rest is for the finals
_FINALISTS = 3

# What every GPU of a vendor, every GPU at all and every CPU can be expected to have.
_VENDOR_LIMITS = {"capability": None, "local_memory": 48 * 1024}
_GPU_LIMITS = {"capability": None, "local_memory": 32 * 1024, "max_group_size": 256}
_CPU_LIMITS = {"vector_bytes": 32}


@dataclass(frozen=True)
class Status:
    elapsed: float
    trials: int
    case: Case  # that of the latest trial
    best_fraction: float | None  # of the roofline
    improved: bool


@dataclass
class Scheduler:
    device_number: int
    preferences: Preferences
    budget: float
    cores: int
    report: Callable[[Status], None] = lambda status: None

    def __post_init__(self) -> None:
        self.device = describe(all_devices()[self.device_number])
        self.gate = Gate(builds_disturb=self.device.type == "cpu")
        self.start = time.monotonic()
        self.deadline = self.start + _SEARCH_SHARE * self.budget

    def run(self, cases: Sequence[Case]) -> Iterator[Outcome]:
        if any(case.problem.precision == "FP64" for case in cases) and not self.device.fp64:
            raise FacemassError(f"{self.device.name} has no double precision; tune FP32 only")
        with Workers(self.cores) as workers:
            measuring = workers.submit(
                Worker.call, _SETUP_SECONDS, jobs.ceilings, self.device_number
            )
            limited = _within_family(self.device, self.preferences)
            searches = [Search(case, limited, self.preferences) for case in cases]
            introduce_neighbours(searches)
            ceilings = measuring.result()
            self._search(workers, searches, ceilings)
            # A GPU's trials may be disturbed by other workers' builds. Its finals must not be.
            self.gate = Gate(builds_disturb=True)
            for final in [workers.submit(self._final, search, ceilings) for search in searches]:
                yield final.result()

    def _search(self, workers: Workers, searches: Sequence[Search], ceilings: Ceilings) -> None:
        floors = {s: ceilings.floor(s.case.problem, s.case.elements) for s in searches}
        fractions = {s: floors[s] / (s.ranking[0].seconds or 1) for s in searches if s.ranking}
        open_searches = list(searches)
        running: dict[Future[Trial | None], Search] = {}
        while True:
            while (
                open_searches and len(running) < workers.count and time.monotonic() < self.deadline
            ):
                # Trials go where there is most to gain.
                search = min(open_searches, key=lambda s: s.started / _room(fractions.get(s)))
                if trial := search.propose():
                    best = floors[search] / fractions[search] if search in fractions else None
                    running[workers.submit(self._try, search.case, trial, best)] = search
                else:
                    open_searches.remove(search)
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                search = running.pop(future)
                if not (trial := future.result()):
                    continue
                search.record(trial)
                if improved := trial in search.ranking[:1]:
                    fractions[search] = floors[search] / (trial.seconds or 1)
                elapsed, count = time.monotonic() - self.start, sum(len(s.trials) for s in searches)
                self.report(Status(elapsed, count, search.case, fractions.get(search), improved))

    def _try(self, worker: Worker, case: Case, trial: Trial, best: float | None) -> Trial | None:
        """None if the budget ran out first."""
        seconds = TRIAL_SECONDS
        try:
            with self.gate.building():
                if (seconds := min(seconds, self.deadline - time.monotonic())) <= 0:
                    return None
                worker.call(seconds, jobs.build_trials, self.device_number, case, [trial])
            with self.gate.timing():
                seconds = min(TRIAL_SECONDS, self.start + self.budget + 1 - time.monotonic())
                return worker.call(seconds, jobs.time_trial, case, trial, best)
        except RecipeError as error:
            cut_short = isinstance(error, TimedOut) and seconds < TRIAL_SECONDS
            return None if cut_short else replace(trial, failure=str(error))

    def _final(self, worker: Worker, search: Search, ceilings: Ceilings) -> Outcome:
        case, ranking = search.case, search.ranking
        finalists = ranking[:_FINALISTS]
        if not any(trial.portable for trial in finalists):
            finalists += [trial for trial in ranking if trial.portable][:1]
        while True:
            try:
                with self.gate.building():
                    worker.call(
                        _SETUP_SECONDS, jobs.build_trials, self.device_number, case, finalists
                    )
                    arguments = (self.device_number, case, self.preferences)
                    current = worker.call(_SETUP_SECONDS, jobs.add_current_choice, *arguments)
                with self.gate.timing():
                    times = worker.call(_SETUP_SECONDS, jobs.time_finalists, case)
                break
            except RecipeError:
                if not finalists:
                    raise
                finalists.pop(0)  # One of them passed its trial and fails now.

        alternatives = judge([self._with_record(case, current), *finalists], times)
        before = median(times[0]) if times[0] else float("inf")
        return Outcome(
            case, self.device, ceilings.floor(case.problem, case.elements), before,
            tuple(alternatives), tuple(search.trials), search.resumed, search.space.inapplicable,
        )  # fmt: skip

    def _with_record(self, case: Case, current: Trial) -> Trial:
        """The current choice, with what its recipe file says of its origin."""
        steps = parse_steps(current.steps)
        if steps in default_recipes(case.problem, self.device):
            return replace(current, strategy=DEFAULT)
        ranked = Shelf(case.problem, self.device, self.preferences).ranked(case.elements)
        record = next((r.alternative.measured for r in ranked if r.steps == steps), {})
        return replace(current, **{k: record[k] for k in ("strategy", "parameters") if k in record})


def _room(fraction: float | None) -> float:
    return 0.2 if fraction is None else min(0.2, max(0.02, 1 - fraction))


def _within_family(device: Device, preferences: Preferences) -> Device:
    """A recipe for a vendor's set or a device type's uses nothing special to this card."""
    if preferences.recipe_set is None:
        return device
    sets = Library(preferences.recipes).sets()
    for declared in sets.declarations(sets.named(preferences.recipe_set)):
        if not (declared.models or declared.architecture):
            gpu_limits = _VENDOR_LIMITS if declared.vendor else _GPU_LIMITS
            limits: Mapping[str, int | None] = _CPU_LIMITS if device.type == "cpu" else gpu_limits
            lowered = {
                key: limit and min(limit, getattr(device, key)) for key, limit in limits.items()
            }
            return replace(device, **lowered)  # type: ignore[arg-type]
    return device
