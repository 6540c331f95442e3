"""The driver's compiler."""

import warnings

import pyopencl as cl

from facemass.errors import RecipeError, brief


def compile_program(queue: cl.CommandQueue, code: str | bytes) -> cl.Program:
    """From source or from a binary."""
    source = ([queue.device], [code]) if isinstance(code, bytes) else (code,)
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            # facemass caches the binary itself, together with the verdict on it.
            return cl.Program(queue.context, *source).build(devices=[queue.device], cache_dir=False)
    except cl.Error as error:
        raise RecipeError(f"the OpenCL compiler refused the code: {brief(error)}") from None
