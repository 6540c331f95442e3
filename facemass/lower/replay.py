"""The interpreter: applies a recipe's steps to a loopy program.

facemass's steps fill in a schedule, which is lowered once. loopy's then transform the result.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import loopy as lp
from loopy.diagnostic import WriteRaceConditionWarning

from facemass.codegen.emulation import emulate_mma
from facemass.codegen.finishing import (
    add_inames_for_unused_hw_axes,
    double_barriers,
    drop_slabs,
    drop_unroll_hints,
)
from facemass.codegen.limits import check_loop_count
from facemass.codegen.tags import HasTensorCores
from facemass.device import Device
from facemass.errors import FacemassError, RecipeError, at_step, brief
from facemass.graph.forms import forms_of
from facemass.kernel.quiet import quiet_loopy
from facemass.lower.loopy_steps.extract_subst import extract_subst
from facemass.lower.loopy_steps.gathered_prefetch import add_prefetch
from facemass.lower.loopy_steps.plain_indices import with_plain_indices
from facemass.lower.program import lower
from facemass.schedule.pipelines import Persistent
from facemass.schedule.registry import STEPS, StepKind
from facemass.schedule.step import Step
from facemass.schedule.steps import schedule_of
from facemass.silence import thread_filter

_AMENDED = {x.__name__: x for x in (add_prefetch, extract_subst, add_inames_for_unused_hw_axes)}


def replay(
    program: lp.TranslationUnit, steps: Sequence[Step], device: Device | None = None
) -> lp.TranslationUnit:
    """Without a device, the result is the form that is safe on all of them."""
    written = program.default_entrypoint
    own = [index for index, step in enumerate(steps) if STEPS[step.name].kind != StepKind.LOOPY]
    with loopy_errors():
        schedule = schedule_of(forms_of(program), steps)
    if device and device.has_tensor_cores:
        has = HasTensorCores(device.has_wide_tensor_cores, device.has_warpgroups, device.dialect)
        program = program.with_kernel(written.tagged(has))
    if schedule:
        with _blaming(steps, own[0]):
            program = lower(program, schedule, device or Device("any"))
            replaced = written.all_inames() - program.default_entrypoint.all_inames()
            _check_loops_survive(steps[: own[0]], replaced)

    for index, step in enumerate(steps):
        if index not in own:
            with _blaming(steps, index, follows_pipeline=bool(schedule)):
                _check_names(program.default_entrypoint, step)
                if schedule and step.name == "add_prefetch":
                    program = with_plain_indices(program, step.get("var_name"))
                function = _AMENDED.get(step.name) or getattr(lp, step.name)
                program = function(program, **step.call_arguments())
                check_loop_count(program.default_entrypoint)

    if not (device and device.has_tensor_cores):
        program = emulate_mma(program)
    program = add_inames_for_unused_hw_axes(program)
    if device and device.is_pocl and schedule and schedule.threads > 1:
        program = drop_unroll_hints(program)
        if isinstance(schedule.pipeline, Persistent) and not schedule.single:
            program = double_barriers(program)
    return drop_slabs(program) if device is None or device.is_pocl else program


@contextmanager
def _blaming(steps: Sequence[Step], index: int, follows_pipeline: bool = False) -> Iterator[None]:
    """Names the step in its errors. After a pipeline, loopy can move only the simplest reads."""
    try:
        with loopy_errors():
            yield
    except RecipeError as error:
        blamed = error
        if follows_pipeline and STEPS[steps[index].name].moves_data:
            blamed = RecipeError(
                "it cannot go with stage, stage_private, bake_matrix, convey, relay, stream or "
                "walk, which move the data themselves; remove it"
            )
        raise at_step(blamed, index, steps[index].name) from error.__cause__


def _check_loops_survive(earlier: Sequence[Step], replaced: frozenset[str]) -> None:
    named = {name for step in earlier for kind, name in step.references() if kind == "iname"}
    if lost := sorted(named & replaced):
        raise RecipeError(
            f"it replaces the loop {lost[0]}, so the earlier step on that loop would have no "
            "effect; remove that step"
        )


@contextmanager
def loopy_errors() -> Iterator[None]:
    """Whatever goes wrong inside, a race included, becomes a short RecipeError."""
    try:
        with quiet_loopy(), thread_filter("error", WriteRaceConditionWarning):
            yield
    except FacemassError:
        raise
    except WriteRaceConditionWarning as race:
        cause = re.sub(r"^in kernel \w+: | \(add .*", "", str(race), flags=re.DOTALL)
        raise RecipeError(
            f"{cause}. Sweep a prefetch over all of the work-group's inames, or keep it "
            "private with default_tag 'unr'"
        ) from None
    except Exception as error:
        raise RecipeError(f"loopy refused it: {brief(error)}") from error


def _check_names(kernel: lp.LoopKernel, step: Step) -> None:
    arrays = {arg.name for arg in kernel.args if isinstance(arg, lp.ArrayArg)}
    available = {
        "iname": kernel.all_inames(),
        "array": arrays | kernel.temporary_variables.keys(),
        "temporary": kernel.temporary_variables.keys(),
        "rule": kernel.substitutions.keys(),
    }
    for kind, name in step.references():
        if name in available[kind]:
            continue
        if kind == "temporary" and name in arrays:
            raise RecipeError(
                f"{name} is an argument, whose storage the caller fixes; remove this step, or "
                "apply it to a prefetched copy"
            )
        known = ", ".join(sorted(available[kind])) or "none"
        raise RecipeError(f"no {kind} {name!r}; use one that exists at this step: {known}")
    if step.name == "tag_array_axes":
        _check_axis_count(kernel, **step.call_arguments())


def _check_axis_count(kernel: lp.LoopKernel, ary_names: str, dim_tags: str) -> None:
    for name in ary_names.split(","):
        shape, tags = kernel.temporary_variables[name].shape, dim_tags.split(",")
        if len(shape) != len(tags):
            raise RecipeError(
                f"{name} has the shape {shape}; give {len(shape)} tags, not {len(tags)}"
            )
