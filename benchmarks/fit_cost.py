"""Fits the weights of the cost model to a search on this GPU, and prints them. It needs SciPy.

python benchmarks/fit_cost.py --kernel all --element tetrahedron,hexahedron --budget 600
"""

import argparse
from collections.abc import Sequence
from dataclasses import asdict, astuple
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from facemass.cli import options as shared
from facemass.cli.tune import add_search_arguments
from facemass.device import all_devices, find_device
from facemass.graph.outline import outline_of
from facemass.strategies import fused
from facemass.strategies.candidate import Subject
from facemass.strategies.cost import Duty, Weights, copy_share
from facemass.strategies.unit import Unit
from facemass.transform.step import parse_steps
from facemass.tuning.outcome import Outcome
from facemass.tuning.scheduler import Scheduler
from facemass.workers import usable_cores

_FOCUS = 1.5  # A trial counts as its speed, relative to the case's best, to this power.
_FORGIVEN = 0.7  # of the error that all trials of a case have in common, which changes no ranking
_INERTIA = 0.03  # holds a weight that the trials say little about
_OUTLIER = 0.08


class Trials(NamedTuple):
    """Of one case."""

    unit: Unit
    duties: Sequence[Duty]
    shares: np.ndarray  # of the copy rate, as measured

    def promises(self, weights: Weights) -> np.ndarray:
        return np.array([copy_share(duty, self.unit, weights) for duty in self.duties])


def trials_of(outcome: Outcome) -> Trials:
    problem, times = outcome.case.problem, {parse_steps(t.steps): t.seconds for t in outcome.trials}
    subject = Subject(problem, outcome.device, outline_of(problem))
    timed = [
        (duty, outcome.floor / seconds)
        for candidate, duty in fused.choices(subject)
        if (seconds := times.get(parse_steps(candidate.steps)))
    ]
    return Trials(subject.unit, [duty for duty, _ in timed], np.array([s for _, s in timed]))


def fit(cases: Sequence[Trials]) -> Weights:
    start = np.log(astuple(Weights()))

    def errors(logarithms: np.ndarray) -> np.ndarray:
        found, weights = [_INERTIA * (logarithms - start)], Weights(*np.exp(logarithms).tolist())
        for case in cases:
            error = np.log(case.promises(weights) / case.shares)
            importance = (case.shares / case.shares.max()) ** _FOCUS
            found.append(importance * (error - _FORGIVEN * np.average(error, weights=importance)))
        return np.concatenate(found)

    best = least_squares(errors, start, loss="soft_l1", f_scale=_OUTLIER, max_nfev=15)
    return Weights(*np.exp(best.x).tolist())


def losses(cases: Sequence[Trials], weights: Weights) -> list[float]:
    """How much slower the model's first choice is than the best trial."""
    return [1 - c.shares[c.promises(weights).argmax()] / c.shares.max() for c in cases]


def report(cases: Sequence[Trials]) -> None:
    halves = cases[::2], cases[1::2]
    unseen = losses(halves[0], fit(halves[1])) + losses(halves[1], fit(halves[0]))
    print(f"{len(cases)} cases, {sum(len(case.duties) for case in cases)} trials")
    print(f"The first choice loses {np.mean(losses(cases, Weights())):.1%} with today's weights,")
    print(f"and {np.mean(unseen):.1%} with new ones, on cases that they were not fitted to.")
    for name, value in asdict(fit(cases)).items():
        print(f"{name} = {value:.3g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_search_arguments(parser)
    options = parser.parse_args()
    device = find_device(options.device)
    number, preferences = all_devices().index(device), shared.preferences(options)
    scheduler = Scheduler(number, preferences, options.budget, usable_cores())
    cases = map(trials_of, scheduler.run(shared.cases(options, device)))
    report([case for case in cases if len(case.duties) > 1])


if __name__ == "__main__":
    main()
