"""The driver's compiler."""

import pyopencl as cl

from facemass.device import POCL_ADVICE
from facemass.errors import BrokenDriver, RecipeError, brief
from facemass.pocl_wheel import name_unknown_cpu
from facemass.silence import thread_filter

_TRIVIAL = "__kernel void trivial(__global int *x) { *x = 0; }"


def compile_program(queue: cl.CommandQueue, code: str | bytes) -> cl.Program:
    """From source or from a binary."""
    name_unknown_cpu(queue.device)
    try:
        return _build(queue, code)
    except cl.Error as error:
        _check_driver(queue)
        raise RecipeError(f"the OpenCL compiler refused the code: {brief(error)}") from None


def _build(queue: cl.CommandQueue, code: str | bytes) -> cl.Program:
    source = ([queue.device], [code]) if isinstance(code, bytes) else (code,)
    with thread_filter("ignore", cl.CompilerWarning):
        # facemass caches the binary itself, together with the verdict on it.
        return cl.Program(queue.context, *source).build(devices=[queue.device], cache_dir=False)


def _check_driver(queue: cl.CommandQueue) -> None:
    """No recipe is to blame, and none is worth trying, where nothing builds."""
    try:
        _build(queue, _TRIVIAL)
    except cl.Error as error:
        device = queue.device
        raise BrokenDriver(
            f"{device.platform.name} {device.driver_version} cannot build even a trivial kernel "
            f"for {device.name.strip()} ({brief(error)}). Unless that names the cause, install "
            f"your GPU vendor's current OpenCL driver or, for a CPU, {POCL_ADVICE}"
        ) from None
