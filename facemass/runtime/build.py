"""Generate, compile, verify once, cache: the one path from steps to a kernel that may be used."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any
from uuid import uuid4

from facemass.cache import remember
from facemass.device import Device
from facemass.errors import FacemassError, RecipeError, WrongResult
from facemass.kernel.problem import Problem
from facemass.runtime.code import Code
from facemass.runtime.compiler import compile_code
from facemass.runtime.launch import Executable
from facemass.runtime.queue import Queue
from facemass.schedule.step import Step, folds, for_any_groups, for_any_offsets


@dataclass(frozen=True)
class Verified:
    code: Code
    binary: Any

    def load(self, queue: Queue) -> Executable:
        code, binary = self.code, self.binary
        program = compile_code(queue, code)[0] if binary is None else queue.load(binary, code.name)
        return Executable(code, program, queue)


def build(
    problem: Problem, steps: Sequence[Step], queue: Queue, device: Device | None = None
) -> Executable:
    """A verified kernel, from the cache if it is there. Only a cache miss imports loopy.

    `device` may have fewer instructions and lower limits than the queue's.
    """
    per_unit = next(filter(None, (step.get("groups_per_unit") for step in steps)), None)
    steps = for_any_groups(steps)
    device, fresh = device or queue.device, list[Executable]()
    key = (problem.key, tuple(steps), device, queue.toolchain)

    def judge() -> Verified | RecipeError:
        """A failure is a verdict if it is the recipe's, or repeats. A driver's may pass."""
        try:
            code = _generate(problem, steps, device)
        except RecipeError as refusal:
            if isinstance(refusal.__cause__, MemoryError | OSError | RecursionError):
                raise
            return refusal
        try:
            fresh.append(_compile_and_verify(problem, steps, code, queue))
        except WrongResult as failure:
            this_time = uuid4()
            if remember("failures", (key, str(failure)), lambda: this_time) == this_time:
                raise
            return failure
        return Verified(fresh[0].code, fresh[0].program.binary)

    verdict = remember("kernels", key, judge)
    if isinstance(verdict, RecipeError):
        raise verdict
    executable = fresh[0] if fresh else verdict.load(queue)
    executable.for_any_offsets = cache(
        partial(build, problem, for_any_offsets(steps), queue, device)
    )
    if per_unit:
        executable.code = replace(executable.code, groups_per_unit=per_unit)
    return executable


def build_afresh(problem: Problem, steps: Sequence[Step], queue: Queue) -> Executable:
    code = _generate(problem, steps, queue.device)
    return _compile_and_verify(problem, steps, code, queue)


def _generate(problem: Problem, steps: Sequence[Step], device: Device) -> Code:
    from facemass.runtime.generate import generate

    if problem.precision == "FP64" and not device.fp64:
        raise FacemassError(f"{device.name} has no double precision; use float32")
    code = generate(problem, steps, device)
    code.check_fits(device)
    return code


def _compile_and_verify(
    problem: Problem, steps: Sequence[Step], code: Code, queue: Queue
) -> Executable:
    from facemass.runtime.verify import prepare, verify

    # The compiler leaves Python free. What fails in the thread fails again in `verify`.
    with ThreadPoolExecutor(1) as meanwhile:
        meanwhile.submit(copy_context().run, prepare, problem, code.tile, folds(steps))
        program, lost = compile_code(queue, code)
    executable = Executable(replace(code, lost_groups=lost), program, queue)
    verify(problem, executable, folds(steps))
    return executable
