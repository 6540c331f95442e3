"""Fits the weights of the cost models to a search on this GPU, and prints them. It needs SciPy.

python benchmarks/fit_cost.py --kernel all --element tetrahedron,hexahedron --budget 600
"""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from facemass.cli import options as shared
from facemass.cli.tune import add_search_arguments
from facemass.device import all_devices, find_device
from facemass.graph.outline import outline_of
from facemass.strategies import cost, fused, streaming, streaming_cost
from facemass.strategies.candidate import Candidate, Subject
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
    duties: Sequence[Any]  # what the model computes a promise from
    shares: np.ndarray  # of the copy rate, as measured


@dataclass(frozen=True)
class Model:
    choices: Callable[[Subject], Iterable[tuple[Candidate, Any]]]
    copy_share: Callable[[Any, Unit, Any], float]
    weights: Any

    def promises(self, case: Trials) -> np.ndarray:
        return np.array([self.copy_share(duty, case.unit, self.weights) for duty in case.duties])

    def losses(self, cases: Sequence[Trials]) -> list[float]:
        """How much slower its first choice is than the best trial."""
        return [1 - c.shares[self.promises(c).argmax()] / c.shares.max() for c in cases]

    def fitted(self, cases: Sequence[Trials]) -> "Model":
        """A weight of 0 stays so."""
        used = {name: value for name, value in asdict(self.weights).items() if value}
        start = np.log(list(used.values()))

        def at(logarithms: np.ndarray) -> Model:
            values = zip(used, np.exp(logarithms).tolist(), strict=True)
            return replace(self, weights=replace(self.weights, **dict(values)))

        def errors(logarithms: np.ndarray) -> np.ndarray:
            found, model = [_INERTIA * (logarithms - start)], at(logarithms)
            for case in cases:
                error = np.log(model.promises(case) / case.shares)
                importance = (case.shares / case.shares.max()) ** _FOCUS
                common = np.average(error, weights=importance)
                found.append(importance * (error - _FORGIVEN * common))
            return np.concatenate(found)

        return at(least_squares(errors, start, loss="soft_l1", f_scale=_OUTLIER, max_nfev=15).x)


GRAPHS, LARGE_GRAPHS, STREAMS = "cost.Weights", "cost.LARGE", "streaming_cost.Weights"
MODELS = {
    GRAPHS: Model(fused.choices, cost.copy_share, cost.Weights()),
    LARGE_GRAPHS: Model(fused.choices, cost.copy_share, cost.LARGE),
    STREAMS: Model(streaming.choices, streaming_cost.copy_share, streaming_cost.Weights()),
}


def trials_of(outcome: Outcome) -> Iterator[tuple[str, Trials]]:
    """For each model that ranks several of them."""
    problem, times = outcome.case.problem, {parse_steps(t.steps): t.seconds for t in outcome.trials}
    subject = Subject(problem, outcome.device, outline_of(problem))
    names = [LARGE_GRAPHS if subject.has_large_matrices else GRAPHS]
    if any(steps[0].name == "stream" for steps in times):
        names.append(STREAMS)
    for name in names:
        timed = [
            (duty, outcome.floor / seconds)
            for candidate, duty in MODELS[name].choices(subject)
            if (seconds := times.get(parse_steps(candidate.steps)))
        ]
        if len(timed) > 1:
            duties, shares = zip(*timed, strict=True)
            yield name, Trials(subject.unit, duties, np.array(shares))


def report(name: str, cases: Sequence[Trials]) -> None:
    model, even, odd = MODELS[name], cases[::2], cases[1::2]
    unseen = model.fitted(odd).losses(even) + model.fitted(even).losses(odd)
    print(f"{name}: {len(cases)} cases, {sum(len(case.duties) for case in cases)} trials")
    print(f"The first choice loses {np.mean(model.losses(cases)):.1%} with today's weights,")
    print(f"and {np.mean(unseen):.1%} with new ones, on cases that they were not fitted to.")
    for weight, value in asdict(model.fitted(cases).weights).items():
        print(f"{weight} = {value:.3g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_search_arguments(parser)
    options = parser.parse_args()
    device = find_device(options.device)
    number, preferences = all_devices().index(device), shared.preferences(options)
    scheduler = Scheduler(number, preferences, options.budget, usable_cores())
    cases: dict[str, list[Trials]] = {}
    for outcome in scheduler.run(shared.cases(options, device)):
        for name, trials in trials_of(outcome):
            cases.setdefault(name, []).append(trials)
    for name, of_model in cases.items():
        report(name, of_model)


if __name__ == "__main__":
    main()
