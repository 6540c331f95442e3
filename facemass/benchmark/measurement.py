"""One benchmark case: select, verify, time, and check the timed result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from facemass.benchmark.ceilings import Ceilings
from facemass.benchmark.peers import time_peers
from facemass.benchmark.workload import Workload
from facemass.kernel.cases import Case
from facemass.kernel.problem import Problem
from facemass.recipe.choice import Choice
from facemass.runtime.select import Selector
from facemass.runtime.verify import tolerance


@dataclass(frozen=True)
class Measurement:
    problem: Problem
    elements: int
    seconds: float
    floor: float
    error: float
    choice: Choice
    peers: Mapping[str, float]
    remarks: tuple[str, ...]  # on peers that could not be timed

    @property
    def gb_per_s(self) -> float:
        return self.problem.bytes_moved(self.elements) / self.seconds / 1e9

    @property
    def roofline_fraction(self) -> float:
        return self.floor / self.seconds

    @property
    def is_right(self) -> bool:
        return self.error <= tolerance(self.problem)


def measure(
    case: Case, selector: Selector, ceilings: Ceilings, peers: Sequence[str]
) -> Measurement:
    problem, elements = case.problem, case.elements
    choice, executable = selector.select(problem, elements)
    workload = Workload(case, selector.queue)
    error, seconds = workload.error_of(executable), workload.seconds(executable)
    floor = ceilings.floor(problem, elements)
    return Measurement(
        problem, elements, seconds, floor, error, choice, *time_peers(peers, workload)
    )
