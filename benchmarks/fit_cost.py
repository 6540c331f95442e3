"""Fits the cost model's weights to the trials in benchmarks/trials, and stores them.

python benchmarks/fit_cost.py
python benchmarks/fit_cost.py --search --kernel all --order 3-6 --budget 600   # adds trials first
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from facemass.cli import options as shared
from facemass.cli import output
from facemass.cli.tune import add_search_arguments
from facemass.device import Device
from facemass.errors import NotApplicable
from facemass.kernel.cases import make_problem
from facemass.kernel.files import load_kernel
from facemass.runtime.devices import find_device, queue_on
from facemass.runtime.rates import with_copy_rate
from facemass.search.cost import WEIGHTS_FILE, Weights, copy_share
from facemass.search.counts import Counts
from facemass.search.rating import counts_of
from facemass.search.subject import Subject
from facemass.search.unit import Unit
from facemass.tuning.outcome import Outcome
from facemass.tuning.scheduler import Scheduler
from facemass.workers import usable_cores

ROOT = Path(__file__).parent.parent
TRIALS = ROOT / "benchmarks/trials"

# Every fit starts from these estimates, and not from an earlier fit, which has seen the kernels.
ESTIMATES = Weights(
    reading=0.85, writing=1, read_seam=14, written_seam=100, aligned_seam=28, prefetching=0.05,
    uneven=0.04, last_level_rate=30, gathered=2, reread=1, lone_sector=16, kept_matrix=0.4,
    local_word=1, global_word=1, scattered_word=3, entry_word=1, crowded_word=1, arithmetic=1,
    doubles_on_cores=1, floats_on_cores=0.5, warpgroups=0.2, issue=1, issue_index=1,
    issue_split=2.5, issue_load=4, issue_store=3, cached_code=6000, fetch=1.5, stall=1,
    local_access=2, step=25, cache_wait=250, matrix_wait=60, lost_matrix_wait=150, memory_wait=700,
    covered_wait=200, barrier=8, start=400, aligned_run=5, bulk_run=20, own_byte=0.01, cramped=0.3,
    spilling=0.05, crowded_spilling=0.2, lone_warp=0.1, straggler=0.01, launch=4000, tail=0.8,
    setup_byte=0.03, sharpness=3, team_sharpness=2.5,
)  # fmt: skip
_OF_A_STAGE = 3  # what its cases count: users wait for stages, but most trials are of operators
_FOCUS = 2  # A trial counts as its speed, relative to its case's best, to this power.
_FORGIVEN = 0.7  # of the error that all trials of a case have in common
_RANKING = 3  # what a case's loss counts, against the error of one time
_DOUBT = 0.025  # A prediction this much lower is e times less likely to be the first choice.
_INERTIA = 0.06  # holds a weight that the trials say little about
_OUTLIER = 0.06
_STEPS = 40


class Trial(NamedTuple):
    kernel: str
    case: int  # Trials of one case compete.
    counts: Counts
    unit: Unit
    call_bytes: float
    share: float  # of the copy rate, as measured


class Trials:
    """Many at once, with an array in the place of each number."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        kernels, cases, *self.given, self.shares = _stacked(trials)
        _, firsts, self.cases = np.unique(cases, return_index=True, return_inverse=True)
        self.worth = np.where([x.startswith("examples") for x in kernels[firsts]], _OF_A_STAGE, 1)
        self.speeds = self.shares / self._largest(self.shares)[self.cases]

    def predictions(self, weights: Weights) -> np.ndarray:
        return copy_share(*self.given, weights)

    def losses(self, weights: Weights) -> np.ndarray:
        """For each case, how much slower the first choice is than the best trial."""
        predicted = self.predictions(weights)
        is_first = predicted == self._largest(predicted)[self.cases]
        return 1 - self._mean(self.speeds, is_first)

    def errors(self, weights: Weights) -> np.ndarray:
        """Of each time, and then each case's loss in a form that has a slope."""
        predicted, importance = np.log(self.predictions(weights)), self.speeds**_FOCUS
        error = predicted - np.log(self.shares)
        error -= _FORGIVEN * self._mean(error, importance)[self.cases]
        chances = np.exp((predicted - self._largest(predicted)[self.cases]) / _DOUBT)
        losses = _RANKING * (1 - self._mean(self.speeds, chances))
        return np.append(self.worth[self.cases] * importance * error, self.worth * losses)

    def fitted(self) -> Weights:
        start = np.log(ESTIMATES)

        def errors(logarithms: np.ndarray) -> np.ndarray:
            drift = _INERTIA * (logarithms - start)
            return np.append(drift, self.errors(Weights(*np.exp(logarithms))))

        with np.errstate(over="ignore", invalid="ignore"):  # It shortens a step that overflows.
            found = least_squares(errors, start, loss="soft_l1", f_scale=_OUTLIER, max_nfev=_STEPS)
        return Weights(*(float(f"{value:.3g}") for value in np.exp(found.x)))

    def _largest(self, values: np.ndarray) -> np.ndarray:
        largest = np.full(self.cases.max() + 1, -np.inf)
        np.maximum.at(largest, self.cases, values)
        return largest

    def _mean(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.cases, weights * values) / np.bincount(self.cases, weights)


def _stacked(records: Sequence[Any]) -> Any:
    first = records[0]
    if not isinstance(first, tuple):
        return np.array(records, object if isinstance(first, str) else float)
    return type(first)(*map(_stacked, zip(*records, strict=True)))


def read(paths: Iterable[Path]) -> Iterator[Trial]:
    """A line has a device, or a case that was timed on the last device, with steps and seconds."""
    lines = (json.loads(line) for path in paths for line in path.read_text().splitlines())
    for number, line in enumerate(lines):
        if "device" in line:
            device = Device(**line["device"] | {"capability": tuple(line["device"]["capability"])})
            continue
        name, size, options = line["kernel"], line["size"], line["options"]
        kernel = load_kernel(ROOT / name if name.endswith(".hjson") else name)
        problem = make_problem(kernel, size if isinstance(size, int) else tuple(size), **options)
        moved = problem.bytes_moved(line["elements"])
        subject = Subject(problem, device, moved / device.compute_units)
        for steps, seconds in line["trials"]:
            with suppress(NotApplicable):  # The model would not choose it.
                counts, share = counts_of(subject, steps), moved / device.copy_rate / seconds
                yield Trial(name, number, counts, subject.unit, subject.call_bytes, share)


def write(path: Path, device: Device, outcomes: Iterable[Outcome]) -> None:
    limits = ("name", "compute_units", "max_group_size", "local_memory", "capability", "copy_rate")
    lines: list[dict[str, Any]] = [{"device": {key: getattr(device, key) for key in limits}}]
    for outcome in outcomes:
        problem, kernel = outcome.case.problem, outcome.case.problem.kernel
        options = {
            key: getattr(problem, key) for key in ("precision", "layout", "factor", "fields")
        }
        options |= {"dim": problem.element.shape} if problem.element else {}
        is_example = (ROOT / "examples" / f"{kernel.name}.hjson").exists()
        lines.append({
            "kernel": f"examples/{kernel.name}.hjson" if is_example else kernel.name,
            "size": problem.element.order if problem.element else problem.shape,
            "options": options,
            "elements": outcome.case.elements,
            "trials": [(x.steps, float(f"{x.seconds:.4g}")) for x in outcome.trials if x.seconds],
        })  # fmt: skip
    with path.open("a") as file:
        file.writelines(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def losses_when_unseen(trials: Sequence[Trial]) -> dict[str, np.ndarray]:
    """Each kernel's, with weights that were fitted to the other kernels alone."""
    by_kernel = defaultdict(list)
    for trial in trials:
        by_kernel[trial.kernel].append(trial)
    return {
        kernel: Trials(own).losses(Trials([x for x in trials if x.kernel != kernel]).fitted())
        for kernel, own in sorted(by_kernel.items())
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--search", action="store_true", help="add trials on the card at hand")
    add_search_arguments(parser)
    options = parser.parse_args()
    if options.search:
        device = with_copy_rate(queue_on(find_device(options.device)))
        scheduler = Scheduler(device, shared.preferences(options), options.budget, usable_cores())
        name = "-".join(device.name.lower().split()[:2])
        write(TRIALS / f"{name}.jsonl", device, scheduler.run(shared.cases(options, device)))

    trials = list(read(sorted(TRIALS.glob("*.jsonl"))))
    WEIGHTS_FILE.write_text(json.dumps(Trials(trials).fitted()._asdict(), indent=2) + "\n")
    losses = losses_when_unseen(trials)
    losses[f"all, in {len(trials)} trials"] = np.concatenate(list(losses.values()))
    rows = [
        {"kernel": name, "cases": len(x), "mean loss": f"{x.mean():.1%}", "worst": f"{x.max():.0%}"}
        for name, x in losses.items()
    ]
    output.print_table(rows)


if __name__ == "__main__":
    main()
