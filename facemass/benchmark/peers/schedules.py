"""What grudge's users run today: meshmode's default schedule, and the Titan V recipes."""

from collections.abc import Iterator

from facemass.benchmark.peers.gemm import Attempt
from facemass.benchmark.workload import Workload
from facemass.errors import NotApplicable
from facemass.recipe.choice import Preferences, Shortlist
from facemass.runtime.build import build
from facemass.schedule.step import Step, parse_steps

# A work-group for each element, with its nodes spread over 32 work-items.
_MESHMODE = [["split_iname", ["idof", 32], {"inner_tag": "l.0"}], ["tag_inames", ["iel:g.0"]]]
_TITAN_V = "72a3ce98-5d21-48bf-b402-6ee96bafd1b6"


def meshmode(workload: Workload) -> Iterator[Attempt]:
    yield _attempt(workload, parse_steps(_MESHMODE))


def titan_v(workload: Workload) -> Iterator[Attempt]:
    device, preferences = workload.queue.device, Preferences(recipe_set=_TITAN_V)
    for ranked in Shortlist(workload.problem, device, preferences).ranked(workload.elements):
        if ranked.exact and ranked.entry.recipe_set == _TITAN_V and ranked.steps:
            yield _attempt(workload, ranked.steps)
            return
    raise NotApplicable("it covers face_mass at orders 2 to 7")


def _attempt(workload: Workload, steps: tuple[Step, ...]) -> Attempt:
    executable = build(workload.problem, steps, workload.queue)
    workload.reset()
    return Attempt(workload.seconds(executable, repeats=5), workload.error)
