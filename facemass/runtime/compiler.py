"""The driver's compiler."""

import re

import pyopencl as cl

from facemass.device import POCL_ADVICE
from facemass.errors import BrokenDriver, RecipeError, brief
from facemass.pocl_wheel import name_unknown_cpu
from facemass.silence import thread_filter

_GROUP_SIZE = re.compile(rb"\.reqntid.*\n")
_TRIVIAL = "__kernel void trivial(__global int *x) { *x = 0; }"


def compile_program(
    queue: cl.CommandQueue, code: str | bytes, registers: int | None = None
) -> cl.Program:
    """From source or from a binary. `registers` is a limit for NVIDIA's compiler."""
    name_unknown_cpu(queue.device)
    try:
        program = _build(queue, code)
        if registers:
            # Its option for this gives way to a declared work-group size. Its binaries are PTX.
            ptx = program.binaries[program.devices.index(queue.device)]
            program = _build(queue, _GROUP_SIZE.sub(rb"\g<0>.maxnreg %d\n" % registers, ptx))
        return program
    except cl.Error as error:
        _check_driver(queue)
        raise RecipeError(f"the OpenCL compiler refused the code: {brief(error)}") from None


def _build(queue: cl.CommandQueue, code: str | bytes) -> cl.Program:
    source = ([queue.device], [code]) if isinstance(code, bytes) else (code,)
    with thread_filter("ignore", cl.CompilerWarning):
        # facemass caches the binary itself. Without -w, PoCL prints its count of warnings.
        return cl.Program(queue.context, *source).build(["-w"], [queue.device], cache_dir=False)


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
