"""Families of recipes. A strategy lists its candidates, or raises NotApplicable to say why not."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from facemass.device import Device
from facemass.errors import NotApplicable
from facemass.garbage import rare_collections
from facemass.kernel.problem import Problem
from facemass.search import cpus, direct, fused, plain, tiled
from facemass.search.subject import Candidate, Subject
from facemass.search.unit import LARGE_CALL_BYTES

STRATEGIES: dict[str, Callable[[Subject], Iterable[Candidate]]] = {
    strategy.__name__: strategy
    for strategy in (
        fused.fused,
        tiled.tensor_cores,
        tiled.folding,
        tiled.relaying,
        tiled.conveying,
        tiled.baked_staged,
        tiled.repeated_block,
        tiled.register_tiling,
        direct.streaming,
        direct.baked,
        direct.walking,
        cpus.fused_vectors,
        cpus.cpu_vectors,
        cpus.cpu_baked,
        plain.prefetch_tiling,
    )
}


@dataclass(frozen=True)
class Listing:
    """What each strategy has for a problem."""

    candidates: Mapping[str, Sequence[Candidate]]  # the most promising first
    inapplicable: Mapping[str, str]  # why not

    @property
    def ranked(self) -> list[Candidate]:
        every = (candidate for found in self.candidates.values() for candidate in found)
        return _by_prediction(every)

    @property
    def leaders(self) -> list[Candidate]:
        """The best of each strategy."""
        return _by_prediction(found[0] for found in self.candidates.values())


def _by_prediction(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.prediction)


def listing_of(
    problem: Problem, device: Device, call_bytes: float = LARGE_CALL_BYTES, is_thorough: bool = True
) -> Listing:
    """Lists every strategy's candidates, which takes up to a few seconds."""
    return _listing(Subject(problem, device, call_bytes, is_thorough), device.copy_rate)


@lru_cache(maxsize=2)
@rare_collections()
def _listing(subject: Subject, copy_rate: float) -> Listing:
    """The rate is a key of its own, since devices are equal whatever theirs."""
    candidates, inapplicable = {}, {}
    for name, strategy in STRATEGIES.items():
        try:
            if found := _by_prediction(strategy(subject)):
                candidates[name] = found
        except NotApplicable as reason:
            inapplicable[name] = str(reason)
    return Listing(candidates, inapplicable)
