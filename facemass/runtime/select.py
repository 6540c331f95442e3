"""Joins choosing and building: from a problem to the kernel that runs it."""

from dataclasses import replace
from operator import attrgetter

from facemass.cache import remember
from facemass.device import Device
from facemass.kernel.problem import Problem
from facemass.recipe.choice import Choice, Preferences, choose
from facemass.runtime.build import build
from facemass.runtime.launch import Executable
from facemass.runtime.queue import Queue
from facemass.runtime.rates import with_copy_rate
from facemass.schedule.step import Step, parse_steps


class Selector:
    """Keeps what it built, since many element counts lead to one recipe."""

    def __init__(
        self, queue: Queue, preferences: Preferences, device: Device | None = None
    ) -> None:
        self.queue, self.preferences, self.device = queue, preferences, device
        self._built: dict[tuple[Problem, tuple[Step, ...]], Executable] = {}

    def select(self, problem: Problem, elements: int) -> tuple[Choice, Executable]:
        def attempt(steps: tuple[Step, ...]) -> Executable:
            if (problem, steps) not in self._built:
                self._built[problem, steps] = build(problem, steps, self.queue, self.device)
            return self._built[problem, steps]

        device, spills = self.device or self.queue.device, attrgetter("shortfall")
        if self.preferences.steps is None:  # Only the cost model reads the rate.
            device = with_copy_rate(self.queue, device)
        choice, executable = choose(problem, device, elements, self.preferences, attempt, spills)
        return replace(choice, notes=choice.notes + executable.code.notes), executable


def explained(choice: Choice, problem: Problem) -> Choice:
    """With notes on what the launch holds, which a call has no use for."""
    stages = [step for step in parse_steps(choice.steps) if step.name == "stage"]
    how = bool(stages), any(step.get("rewrite") or step.get("scratch") for step in stages)

    def compute() -> tuple[str, ...]:
        from facemass.graph.description import describe_launch

        return describe_launch(problem, *how)

    return replace(choice, notes=choice.notes + remember("launches", (problem.key, how), compute))
