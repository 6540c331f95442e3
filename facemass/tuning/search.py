"""The search for one problem: what has been tried, and what to try next."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

import numpy as np

from facemass.device import Device
from facemass.kernel.cases import Case
from facemass.recipe.choice import Preferences, Shortlist
from facemass.search.catalogue import Listing
from facemass.tuning.space import Pick, Space
from facemass.tuning.trial import Journal, Trial

_SEEDS = 2
_NEIGHBOURS = 6
_FAILURE_SECONDS = 1.0


class Search:
    def __init__(
        self, case: Case, device: Device, listing: Listing, preferences: Preferences
    ) -> None:
        """`device` may have lower limits than the one that runs the trials."""
        self.case, self.device = case, device
        self.journal, self.space = Journal(case, device), Space(listing)
        self.trials = self.journal.read()
        for trial in self.trials:
            self.space.learn(trial, _FAILURE_SECONDS)
        self.resumed = self.started = len(self.trials)
        self.neighbours: Sequence[Search] = ()
        self._tried = {trial.strategy for trial in self.trials}
        self._picks = self._pick(preferences)

    @property
    def ranking(self) -> list[Trial]:
        return sorted((t for t in self.trials if t.seconds), key=lambda trial: trial.seconds or 0)

    def propose(self) -> Trial | None:
        if (pick := next(self._picks, None)) is None:
            return None
        self.started += 1
        strategy, candidate = pick
        self._tried.add(strategy)
        return Trial(strategy, dict(candidate.parameters), candidate.steps)

    def record(self, trial: Trial) -> None:
        self.journal.append(trial)
        self.trials.append(trial)
        self.space.learn(trial, _FAILURE_SECONDS)

    def _pick(self, preferences: Preferences) -> Iterator[Pick]:
        if not self.resumed:
            # These are the default and the current choice, which the finals must build anyway.
            yield from filter(None, [self._new_strategy()])
            yield from self._recorded_winners(preferences)
        guided = [self._like_a_neighbour, self._promising, self._like_the_best]
        ways = cycle([*guided, *guided, self._like_the_best_by_a_rival, self.space.ask_optuna])
        while any(self.space.untried.values()):
            if pick := self._new_strategy() or next(ways)():
                yield pick

    def _recorded_winners(self, preferences: Preferences) -> Iterator[Pick]:
        """The best that recipe files have for this shape, and for its neighbours."""
        origins: dict[int, tuple[str, dict[str, int]]] = {}
        for ranked in Shortlist(self.case.problem, self.device, preferences).ranked(
            self.case.elements
        ):
            if not ranked.unmet and (origin := ranked.alternative.origin):
                origins.setdefault(id(ranked.entry), origin)
        for origin in islice(origins.values(), _SEEDS):
            if pick := self.space.take(*origin):
                yield pick

    def _new_strategy(self) -> Pick | None:
        """Each strategy that may win gets an early trial. The others wait for Optuna."""
        predictions = {
            name: found[0].prediction for name, found in self.space.untried.items() if found
        }
        fresh = [
            n
            for n in predictions
            if n not in self._tried and predictions[n] > 0.85 * max(predictions.values())
        ]
        return self.space.take(max(fresh, key=predictions.__getitem__)) if fresh else None

    def _promising(self) -> Pick | None:
        """The best guess that is not much like a trial so far, from the leading strategy."""
        leaders = [trial.strategy for trial in self.ranking] + list(self.space.untried)
        strategy = next(name for name in leaders if self.space.untried.get(name))
        tried = [trial.parameters for trial in self.trials if trial.strategy == strategy]

        def novelty(parameters: dict[str, int]) -> int:
            return min(
                (sum(t.get(k) != v for k, v in parameters.items()) for t in tried), default=0
            )

        shortlist = self.space.untried[strategy][:60]
        best = max(shortlist, key=lambda c: c.prediction * (1 + 0.02 * novelty(dict(c.parameters))))
        return self.space.take(strategy, best.parameters)

    def _like_the_best(self) -> Pick | None:
        return next((self.space.take(t.strategy, t.parameters) for t in self.ranking), None)

    def _like_the_best_by_a_rival(self) -> Pick | None:
        """Strategies share tile sizes, so a runner-up may win with the leader's."""
        ranking = self.ranking
        rivals = list(dict.fromkeys(trial.strategy for trial in ranking))[1:3]
        if not rivals:
            return None
        trials = Counter(trial.strategy for trial in self.trials)
        return self.space.take(min(rivals, key=trials.__getitem__), ranking[0].parameters)

    def _like_a_neighbour(self) -> Pick | None:
        for neighbour in self.neighbours:
            for best in neighbour.ranking[:1]:
                if self.space.has(best.strategy, best.parameters):
                    return self.space.take(best.strategy, best.parameters)
        return None


def introduce_neighbours(searches: Sequence[Search]) -> None:
    """Tells each search which others' best recipes say the most about its own."""
    problems = [search.case.problem for search in searches]
    sizes = np.log([(*problem.shape, problem.bytes_moved(1000)) for problem in problems])
    kinds = np.array(
        [(problem.layout, problem.precision, problem.kernel.name) for problem in problems]
    )
    for search, size, kind in zip(searches, sizes, kinds, strict=True):
        unlikeness = abs(sizes - size).sum(axis=1) + (kinds != kind) @ [1.5, 0.5, 0.1]
        search.neighbours = [searches[n] for n in np.argsort(unlikeness)[1 : 1 + _NEIGHBOURS]]
