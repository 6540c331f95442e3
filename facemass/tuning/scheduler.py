"""Runs the searches of several cases on one device, within one budget."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from math import inf
from statistics import median

from facemass.benchmark.ceilings import Ceilings
from facemass.device import Device
from facemass.errors import FacemassError, RecipeError, RecipeWarning
from facemass.kernel.cases import Case
from facemass.recipe.choice import FAMILY_LOCAL_BYTES, Preferences, Shortlist
from facemass.recipe.library import Library
from facemass.schedule.step import parse_steps
from facemass.tuning import jobs
from facemass.tuning.gate import Gate
from facemass.tuning.outcome import Outcome, judge
from facemass.tuning.search import Search, introduce_neighbours
from facemass.tuning.trial import DEFAULT, Trial
from facemass.workers import TimedOut, Worker, Workers

TRIAL_SECONDS = 30.0
GRACE_SECONDS = 15.0  # for a step of the finals, even if the budget is spent
_FINAL_LAUNCHES = 100  # of each finalist, with room to spare
_LISTING_SECONDS = 300.0
_FINAL_SECONDS = 0.6  # for each case, since they are timed one after another
_FINAL_SHARES = (0.15, 0.5)  # of the budget, at least and at most
_FINALISTS = 3

# What every GPU of a vendor, every GPU at all and every CPU can be expected to have.
_VENDOR_LIMITS = {"capability": None, "local_memory": FAMILY_LOCAL_BYTES}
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
    device: Device
    preferences: Preferences
    budget: float
    cores: int
    report: Callable[[Status], None] = lambda status: None
    # The default enters the finals too, and a case that the budget does not reach is left out.
    shipping: bool = False

    def __post_init__(self) -> None:
        self.target = _within_family(self.device, self.preferences)
        self.gate = Gate(builds_disturb=self.device.type == "cpu")
        self.start = time.monotonic()

    def run(self, cases: Sequence[Case]) -> Iterator[Outcome]:
        if any(case.problem.precision == "FP64" for case in cases) and not self.device.fp64:
            raise FacemassError(f"{self.device.name} has no double precision; tune FP32 only")
        least, most = (share * self.budget for share in _FINAL_SHARES)
        finals = min(most, max(least, _FINAL_SECONDS * len(cases)))
        self.deadline = self.start + self.budget - finals
        with Workers(self.cores) as workers:
            measuring = workers.submit(self._measure_ceilings)
            searches = [f.result() for f in [workers.submit(self._open, case) for case in cases]]
            introduce_neighbours(searches)
            ceilings = measuring.result()
            self._search(workers, searches, ceilings)
            # A GPU's trials may be disturbed by other workers' builds. Its finals must not be.
            self.gate = Gate(builds_disturb=True)
            final = self._final_if_possible if self.shipping else self._final
            for future in [workers.submit(final, search, ceilings) for search in searches]:
                if outcome := future.result():
                    yield outcome

    def _measure_ceilings(self, worker: Worker) -> Ceilings:
        seconds = max(TRIAL_SECONDS, self.budget)
        try:
            with self.gate.timing():
                return worker.call(seconds, jobs.ceilings, self.device)
        except RecipeError as error:
            raise RecipeError(f"measuring the device's ceilings failed: {error}") from None

    def _open(self, worker: Worker, case: Case) -> Search:
        with self.gate.building():
            listing = worker.call(_LISTING_SECONDS, jobs.list_candidates, case, self.target)
        return Search(case, self.target, listing, self.preferences)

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
                worker.call(seconds, jobs.build_trials, self.device, case, [trial])
            with self.gate.timing():
                seconds = min(TRIAL_SECONDS, self.start + self.budget + 1 - time.monotonic())
                return worker.call(seconds, jobs.time_trial, case, trial, best)
        except RecipeError as error:
            cut_short = isinstance(error, TimedOut) and seconds < TRIAL_SECONDS
            return None if cut_short else replace(trial, failure=str(error))

    def _final_if_possible(
        self, worker: Worker, search: Search, ceilings: Ceilings
    ) -> Outcome | None:
        if not search.trials or time.monotonic() > self.start + self.budget + GRACE_SECONDS:
            return None
        try:
            return self._final(worker, search, ceilings)
        except RecipeError as error:
            warnings.warn(f"{search.case.problem}: {error}", RecipeWarning, stacklevel=1)
            return None

    def _final(self, worker: Worker, search: Search, ceilings: Ceilings) -> Outcome:
        case, ranking = search.case, search.ranking
        challengers = ranking[:_FINALISTS]
        if self.shipping:
            challengers.append(self._choice(worker, case, Preferences(computed=True)))
        elif not any(trial.portable for trial in challengers):
            challengers += [trial for trial in ranking if trial.portable][:1]
        try:
            current = [self._current_choice(worker, case)]
        except RecipeError as error:
            if not challengers:
                raise RecipeError(
                    f"no trial for {case.problem} succeeded, nor its current recipe: {error}"
                ) from None
            current = []
        finalists, times = self._contest(worker, case, current, challengers)
        seconds = [median(rounds) if rounds else inf for rounds in times]
        defaults = (s for t, s in zip(finalists, seconds, strict=True) if t.strategy == DEFAULT)
        return Outcome(
            case,
            self.device,
            floor=ceilings.floor(case.problem, case.elements),
            before=seconds[0] if current else inf,
            alternatives=tuple(judge(finalists, times, has_current=bool(current))),
            trials=tuple(search.trials),
            resumed=search.resumed,
            inapplicable=search.space.inapplicable,
            default_seconds=min(defaults, default=None),
        )

    def _choice(self, worker: Worker, case: Case, preferences: Preferences) -> Trial:
        arguments = (self.target, case, preferences)
        with self.gate.building():
            return self._with_record(
                case, worker.call(self._allowance(), jobs.build_choice, *arguments)
            )

    def _current_choice(self, worker: Worker, case: Case) -> Trial:
        current = self._choice(worker, case, self.preferences)
        with self.gate.timing():
            timed = worker.call(self._allowance(), jobs.time_trial, case, current, 0)
        return replace(current, seconds=timed.seconds)

    def _contest(
        self, worker: Worker, case: Case, current: list[Trial], challengers: list[Trial]
    ) -> tuple[list[Trial], Sequence[Sequence[float] | None]]:
        """The trials that passed, and their times. `current` is the current choice, or empty."""
        finalists = current + challengers
        launches = _FINAL_LAUNCHES * sum(trial.seconds or 0 for trial in finalists)
        try:
            with self.gate.building():
                arguments = (self.device, case, finalists)
                worker.call(self._allowance(), jobs.build_trials, *arguments)
            with self.gate.timing():
                times = worker.call(self._allowance() + launches, jobs.time_finalists, case)
        except RecipeError as error:
            if current and isinstance(error, TimedOut):
                # To find out which one hangs would cost as long again for each.
                return current, [[current[0].seconds or 0]]
            if not challengers or len(finalists) == 1 or isinstance(error, TimedOut):
                raise
            # One of them passed its trial and fails now.
            return self._contest(worker, case, current, challengers[1:])
        return finalists, times

    def _allowance(self) -> float:
        left = self.start + self.budget - time.monotonic()
        return min(TRIAL_SECONDS, max(GRACE_SECONDS, left))

    def _with_record(self, case: Case, current: Trial) -> Trial:
        """A choice, with what its recipe file says of its origin."""
        if current.strategy == DEFAULT:
            return current
        steps = parse_steps(current.steps)
        ranked = Shortlist(case.problem, self.target, self.preferences).ranked(case.elements)
        origin = next((r.alternative.origin for r in ranked if r.steps == steps), None)
        return replace(current, strategy=origin[0], parameters=origin[1]) if origin else current


def _room(fraction: float | None) -> float:
    return 0.2 if fraction is None else min(0.2, max(0.02, 1 - fraction))


def _within_family(device: Device, preferences: Preferences) -> Device:
    """A recipe for a vendor's set or a device type's uses nothing special to this card."""
    if preferences.recipe_set is None:
        return device
    sets = Library(preferences.recipes).sets()
    for declared in sets.declarations(sets.named(preferences.recipe_set)):
        if declared.is_family:
            gpu_limits = _VENDOR_LIMITS if declared.vendor else _GPU_LIMITS
            limits: Mapping[str, int | None] = _CPU_LIMITS if device.type == "cpu" else gpu_limits
            lowered = {
                key: limit and min(limit, getattr(device, key)) for key, limit in limits.items()
            }
            return replace(device, **lowered)  # type: ignore[arg-type]
    return device
