"""Joins choosing and building: from a problem to the kernel that runs it."""

from dataclasses import replace

import pyopencl as cl

from facemass.device import describe
from facemass.kernel.problem import Problem
from facemass.recipe.choice import Choice, Preferences, choose
from facemass.runtime.build import build
from facemass.runtime.launch import Executable
from facemass.transform.step import Step


class Selector:
    """Keeps what it built, since many element counts lead to one recipe."""

    def __init__(self, queue: cl.CommandQueue, preferences: Preferences) -> None:
        self.queue, self.preferences = queue, preferences
        self._built: dict[tuple[Problem, tuple[Step, ...]], Executable] = {}

    def select(self, problem: Problem, elements: int) -> tuple[Choice, Executable]:
        def attempt(steps: tuple[Step, ...]) -> Executable:
            if (problem, steps) not in self._built:
                self._built[problem, steps] = build(problem, steps, self.queue)
            return self._built[problem, steps]

        device = describe(self.queue.device)
        choice, executable = choose(problem, device, elements, self.preferences, attempt)
        return replace(choice, notes=choice.notes + executable.code.notes), executable
