"""The untried candidates of a problem, and the ways to pick the next one."""

from collections.abc import Mapping
from math import log, log2

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from facemass.search.catalogue import Listing
from facemass.search.subject import Candidate
from facemass.tuning.trial import Trial

Pick = tuple[str, Candidate]


class Space:
    def __init__(self, listing: Listing) -> None:
        self.untried = {name: list(found) for name, found in listing.candidates.items()}
        self.inapplicable = dict(listing.inapplicable)

        # Optuna sees each parameter as a rank among its values, which makes neighbours alike.
        self._values = {
            name: {key: sorted({c.parameters[key] for c in found}) for key in found[0].parameters}
            for name, found in self.untried.items()
        }
        self._strategies = CategoricalDistribution(list(self.untried) or [""])
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=2, seed=0)
        )

    def has(self, strategy: str, parameters: Mapping[str, int]) -> bool:
        return any(c.parameters == parameters for c in self.untried.get(strategy, ()))

    def take(self, strategy: str, near: Mapping[str, int] | None = None) -> Pick | None:
        """The strategy's most promising candidate, or the one most like `near`."""
        untried = self.untried.get(strategy)
        if not untried:
            return None

        def remoteness(candidate: Candidate) -> float:
            pairs = (
                (value, (near or {}).get(key, value)) for key, value in candidate.parameters.items()
            )
            return sum(abs(log2((1 + a) / (1 + b))) for a, b in pairs) - 4 * log(
                candidate.prediction
            )

        best = next((c for c in untried if c.parameters == near), None) or min(
            untried, key=remoteness
        )
        untried.remove(best)
        return strategy, best

    def ask_optuna(self) -> Pick | None:
        """Its suggestion may not fit the device or be new, so the nearest that is stands in."""
        question = self._study.ask({"strategy": self._strategies})
        strategy = question.params["strategy"]
        near = {
            key: values[question.suggest_int(f"{strategy}.{key}", 0, len(values) - 1)]
            for key, values in self._values.get(strategy, {}).items()
        }
        self._study.tell(question, state=optuna.trial.TrialState.FAIL)
        return self.take(strategy, near)

    def learn(self, trial: Trial, failure_seconds: float) -> None:
        if self.has(trial.strategy, trial.parameters):
            self.take(trial.strategy, trial.parameters)
        known = self._values.get(trial.strategy)
        if known is None or any(trial.parameters.get(key) not in known[key] for key in known):
            return
        params: dict[str, object] = {"strategy": trial.strategy}
        distributions: dict[str, BaseDistribution] = {"strategy": self._strategies}
        for key, values in known.items():
            params[f"{trial.strategy}.{key}"] = values.index(trial.parameters[key])
            distributions[f"{trial.strategy}.{key}"] = IntDistribution(0, len(values) - 1)
        value = log(trial.seconds or failure_seconds)
        self._study.add_trial(
            optuna.create_trial(params=params, distributions=distributions, value=value)
        )
