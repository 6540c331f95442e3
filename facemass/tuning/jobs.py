"""What a worker process does for the tuner. It builds in one call and times in the next."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from facemass.benchmark.ceilings import Ceilings, measure_ceilings
from facemass.benchmark.workload import Workload, mesh_indices
from facemass.device import Device
from facemass.errors import WrongResult
from facemass.kernel.cases import Case
from facemass.recipe.choice import Preferences, choose
from facemass.runtime.build import build
from facemass.runtime.devices import queue_on
from facemass.runtime.launch import Executable
from facemass.runtime.rates import with_copy_rate
from facemass.runtime.verify import tolerance
from facemass.schedule.step import Step, needs_tensor_cores, parse_steps
from facemass.search.catalogue import Listing, listing_of
from facemass.search.default import call_bytes, default_recipes
from facemass.tuning.trial import DEFAULT, Trial

_GROUPS_PER_UNIT = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48)
_HOPELESS = 3  # times the best so far
_FINAL_ROUNDS = 5

_built: list[Executable] = []


def ceilings(device: Device) -> Ceilings:
    queue = queue_on(device)
    with_copy_rate(queue)  # Another worker would measure it meanwhile, and take a part of the rate.
    return measure_ceilings(queue)


def list_candidates(case: Case, device: Device) -> Listing:
    problem, device = case.problem, with_copy_rate(queue_on(device), device)
    default_recipes(problem, device, case.elements)  # The finals then find them in the cache.
    return listing_of(problem, device, call_bytes(problem, device, case.elements))


def build_trials(device: Device, case: Case, trials: Sequence[Trial]) -> None:
    queue = queue_on(device)
    _built[:] = [build(case.problem, parse_steps(trial.steps), queue) for trial in trials]
    mesh_indices(case)  # Now, while the other workers need not wait.


def build_choice(device: Device, case: Case, preferences: Preferences) -> Trial:
    """What a call would run on `device`, which may have lower limits than the real one."""
    attempt = partial(build, case.problem, queue=queue_on(device))
    device, spills = with_copy_rate(queue_on(device), device), attrgetter("shortfall")
    choose_by = partial(choose, case.problem, device, case.elements, attempt=attempt, spills=spills)
    choice, executable = choose_by(preferences)
    _built[:] = [executable]
    mesh_indices(case)
    steps = parse_steps(choice.steps)
    # Of the computed recipes, only the first that works is the default. The others can beat it.
    first, *fallbacks = default_recipes(case.problem, device, case.elements)
    is_default = steps == first or (
        steps in fallbacks and choice.steps == choose_by(Preferences(computed=True))[0].steps
    )
    strategy = DEFAULT if is_default else "given"
    return Trial(strategy, {}, choice.steps, portable=_is_portable(steps, executable))


def time_trial(case: Case, trial: Trial, best_seconds: float | None) -> Trial:
    """Where groups loop over tiles, the trial comes back with the best number of them."""
    (executable,) = _built
    queue, code = executable.queue, executable.code
    workload = Workload(case, queue)
    seconds = workload.seconds(executable, repeats=1)
    steps = parse_steps(trial.steps)
    if best_seconds is None or seconds < _HOPELESS * best_seconds:
        if code.groups_per_unit:
            units = queue.device.compute_units
            times = {n: workload.seconds(executable, 3, n * units) for n in _GROUPS_PER_UNIT}
            per_unit, seconds = min(times.items(), key=lambda item: item[1])
            steps = (steps[0].updated(groups_per_unit=per_unit), *steps[1:])
        else:
            seconds = workload.seconds(executable, repeats=5)
    portable = _is_portable(steps, executable)
    return replace(trial, steps=[s.as_data() for s in steps], seconds=seconds, portable=portable)


def time_finalists(case: Case) -> list[list[float] | None]:
    """Each one's times over interleaved rounds, or None if it is wrong at the full size."""
    workload = Workload(case, _built[0].queue)
    times: list[list[float] | None] = []
    for executable in _built:
        times.append([] if workload.error_of(executable) <= tolerance(case.problem) else None)
    if not any(rounds is not None for rounds in times):
        raise WrongResult(f"every recipe is wrong at {case.elements} elements")
    for _ in range(_FINAL_ROUNDS):
        for executable, rounds in zip(_built, times, strict=True):
            if rounds is not None:
                rounds.append(workload.seconds(executable, repeats=3))
    return times


def _is_portable(steps: Sequence[Step], executable: Executable) -> bool:
    limit = executable.queue.device.portable_local_memory
    return not needs_tensor_cores(steps) and executable.code.local_bytes <= limit
