"""`apply_recipe()`: a recipe on the user's own loopy program."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from numpy.typing import ArrayLike
from pytools.tag import UniqueTag

from facemass.cache import toolchain
from facemass.codegen.limits import check_unrolled_size
from facemass.codegen.statements import GROUPS
from facemass.codegen.tags import Dispatch
from facemass.device import Device
from facemass.errors import FacemassError
from facemass.kernel.loopy_versions import fix_parameters
from facemass.kernel.tags import Contents, IsMatrix, find_tag
from facemass.lower.replay import loopy_errors, replay
from facemass.runtime.devices import queue_of
from facemass.schedule.step import parse_steps


@dataclass(frozen=True)
class _MadeBy(UniqueTag):
    """Keeps loopy's disk cache from loading another version's program, whose classes have moved."""

    toolchain: str


def apply_recipe(
    program: lp.TranslationUnit,
    steps: Sequence[Any],
    matrix: ArrayLike | None = None,
    *,
    queue: Any = None,
) -> lp.TranslationUnit:
    """The transformed program, which runs as loopy's own do. It is not verified.

    `matrix` holds the values of the argument named `mat` or `diff_mat`, or of the only one that
    has its shape. Arguments known in advance carry a tag whose `value` is the array to pass.
    Without `queue`, the program uses nothing that is special to a device.
    """
    if not isinstance(program, lp.TranslationUnit):
        raise FacemassError(f"expected a program from loopy.make_kernel, not {program!r:.80}")
    if not isinstance(program.target, lp.OpenCLTarget):
        raise FacemassError(
            f"the program's target is {type(program.target).__name__}, and recipes make OpenCL; "
            "make it with target=loopy.PyOpenCLTarget()"
        )
    device = queue_of(queue).device if queue else None
    program = _mark_matrix(program, None if matrix is None else np.asarray(matrix))
    program = replay(program, parse_steps(steps), device)
    with loopy_errors():
        check_unrolled_size(program.default_entrypoint)
        dispatch = find_tag(program.default_entrypoint, Dispatch)
        if dispatch and dispatch.groups_per_unit:
            groups = dispatch.groups_per_unit * (device or Device("any")).compute_units
            program = fix_parameters(program, **{GROUPS.name: groups})
    return program.with_kernel(program.default_entrypoint.tagged(_MadeBy(toolchain())))


def _mark_matrix(program: lp.TranslationUnit, values: np.ndarray | None) -> lp.TranslationUnit:
    arrays = [arg for arg in program.default_entrypoint.args if isinstance(arg, lp.ArrayArg)]
    found = [arg for arg in arrays if arg.name in ("mat", "diff_mat")]
    if values is None and not found:
        return program
    tags: list[IsMatrix | Contents] = [IsMatrix()]
    if values is not None:
        found = found or [arg for arg in arrays if arg.shape == values.shape]
        if len(found) != 1:
            names = ", ".join(arg.name for arg in arrays)
            raise FacemassError(f"cannot tell which of {names} is the matrix; name it `mat`")
        program = _fix_shape(program, found[0], values)
        dtype = program.default_entrypoint.arg_dict[found[0].name].dtype.numpy_dtype
        tags.append(Contents.of(values.astype(dtype)))
    kernel = program.default_entrypoint
    arguments = [arg.tagged(tags) if arg.name == found[0].name else arg for arg in kernel.args]
    return program.with_kernel(kernel.copy(args=arguments))


def _fix_shape(
    program: lp.TranslationUnit, argument: lp.ArrayArg, values: np.ndarray
) -> lp.TranslationUnit:
    axes = zip(argument.shape, values.shape, strict=False)
    with loopy_errors():
        program = fix_parameters(
            program, **{a.name: n for a, n in axes if isinstance(a, p.Variable)}
        )
        if argument.dtype is None:
            program = lp.add_dtypes(program, {argument.name: np.result_type(values, np.float32)})
    shape = program.default_entrypoint.arg_dict[argument.name].shape
    if shape != values.shape:
        raise FacemassError(f"the matrix has the shape {values.shape}, and {argument.name} {shape}")
    return program
