"""Generate, compile, verify once, cache: the one path from steps to a kernel that may be used."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyopencl as cl

from facemass.cache import remember
from facemass.device import describe
from facemass.errors import DeviceFault, FacemassError, RecipeError
from facemass.kernel.problem import Problem
from facemass.runtime.code import Code
from facemass.runtime.compiler import compile_program
from facemass.runtime.launch import Executable
from facemass.transform.step import Step


@dataclass(frozen=True)
class Verified:
    code: Code
    binary: bytes | None

    def load(self, queue: cl.CommandQueue) -> Executable:
        return Executable(self.code, compile_program(queue, self.binary or self.code.source), queue)


def build(problem: Problem, steps: Sequence[Step], queue: cl.CommandQueue) -> Executable:
    """A verified kernel, from the cache if it is there. Only a cache miss imports loopy."""
    # The number of groups is an argument of the kernel, so one build serves all its values.
    per_unit = next(filter(None, (step.get("groups_per_unit") for step in steps)), None)
    steps = [s.updated(groups_per_unit=1) if s.get("groups_per_unit") else s for s in steps]
    fresh: list[Executable] = []

    def judge() -> Verified | RecipeError:
        try:
            fresh.append(build_afresh(problem, steps, queue))
        except DeviceFault:
            raise  # It may be out of memory today only.
        except RecipeError as refusal:
            return refusal
        return pack(fresh[0])

    key = (problem.key, tuple(steps), describe(queue.device), queue.device.platform.version)
    verdict = remember("kernels", key, judge)
    if isinstance(verdict, RecipeError):
        raise verdict
    executable = fresh[0] if fresh else verdict.load(queue)
    if per_unit:
        executable.code = replace(executable.code, groups_per_unit=per_unit)
    return executable


def build_afresh(problem: Problem, steps: Sequence[Step], queue: cl.CommandQueue) -> Executable:
    from facemass.runtime.generate import generate
    from facemass.runtime.verify import verify

    device = describe(queue.device)
    if problem.precision == "FP64" and not device.fp64:
        raise FacemassError(f"{device.name} has no double precision; use float32")
    code = generate(problem, steps, device)
    code.check_fits(device)
    executable = Executable(code, compile_program(queue, code.source), queue)
    verify(problem, executable)
    return executable


def pack(executable: Executable) -> Verified:
    program, device = executable.program, executable.queue.device
    if describe(device).is_pocl:
        # It caches binaries by itself, and asking for one would compile the kernel a second time.
        return Verified(executable.code, None)
    return Verified(executable.code, program.binaries[program.devices.index(device)])
