"""The interpreter: applies a recipe's steps to a loopy program."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import loopy as lp
from loopy.diagnostic import WriteRaceConditionWarning

from facemass.device import Device
from facemass.errors import FacemassError, RecipeError, at_step, brief
from facemass.kernel.quiet import quiet_loopy
from facemass.silence import thread_filter
from facemass.transform import order
from facemass.transform.finishing import (
    add_inames_for_unused_hw_axes,
    drop_slabs,
    drop_unroll_hints,
)
from facemass.transform.fusing.plan import Plan
from facemass.transform.gathered_prefetch import add_prefetch
from facemass.transform.limits import check_loop_count
from facemass.transform.multiply.bake_matrix import bake_matrix
from facemass.transform.multiply.tile_registers import tile_registers
from facemass.transform.multiply.use_tensor_cores import use_tensor_cores
from facemass.transform.staging.stage import stage
from facemass.transform.staging.stage_private import stage_private
from facemass.transform.step import Step
from facemass.transform.streaming.stream import stream
from facemass.transform.tags import TensorCores

_OWN_STEPS: list[Callable[..., lp.TranslationUnit]] = [
    add_inames_for_unused_hw_axes,
    bake_matrix,
    stage,
    stage_private,
    stream,
    tile_registers,
    use_tensor_cores,
]

# loopy's steps, where they needed help.
_EXTENDED_STEPS = {"add_prefetch": add_prefetch}


def replay(
    program: lp.TranslationUnit, steps: Sequence[Step], device: Device | None = None
) -> lp.TranslationUnit:
    """Without a device, the result is the form that is safe on all of them."""
    if device and device.has_tensor_cores:
        has = TensorCores(device.has_wide_tensor_cores)
        program = program.with_kernel(program.default_entrypoint.tagged(has))
    own = {function.__name__: function for function in _OWN_STEPS}
    shaped: set[str] = set()
    for index, step in enumerate(steps):
        function = (own | _EXTENDED_STEPS).get(step.name) or getattr(lp, step.name)
        before = program.default_entrypoint
        try:
            with order.blaming_earlier_staging(before, step), loopy_errors():
                _check_names(before, step)
                program = function(program, **step.call_arguments())
                after = program.default_entrypoint
                if step.name in own:
                    order.check_loops_survive(shaped, before, after)
                else:
                    check_loop_count(after)
                    shaped |= order.loops_shaped_by(step, before, after)
        except RecipeError as error:
            raise at_step(error, index, step.name) from error.__cause__
    kernel = program.default_entrypoint
    program = program.with_kernel(kernel.without_tags(kernel.tags_of_type(Plan)))
    program = add_inames_for_unused_hw_axes(program)
    if device and device.is_pocl:
        program = drop_unroll_hints(program)
    return drop_slabs(program) if device is None or device.is_pocl else program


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
