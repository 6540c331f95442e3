"""Checks the arguments of `operator()`."""

from typing import Any

import numpy as np
import pyopencl as cl

from facemass.api.indices import to_host
from facemass.api.shapes import Setting
from facemass.device import find_device, queue_on
from facemass.errors import FacemassError
from facemass.kernel.cases import simplex_sizes
from facemass.kernel.definition import Array, Kernel
from facemass.kernel.problem import LAYOUTS, PRECISIONS, applied_matrix
from facemass.kernel.simplex import reference_matrix


def resolve_queue(queue: cl.CommandQueue | None) -> cl.CommandQueue:
    if queue is None:
        return queue_on(find_device())
    if not isinstance(queue, cl.CommandQueue):
        raise FacemassError(f"queue must be a pyopencl.CommandQueue or None, not {queue!r:.80}")
    return queue


def precision_of(dtype: Any) -> str:
    for precision, known in PRECISIONS.items():
        try:
            if known == dtype:
                return precision
        except TypeError:
            break
    raise FacemassError(f"dtype must be float32 or float64, not {dtype}")


def make_setting(
    kernel: Kernel,
    queue: cl.CommandQueue,
    order: int | None,
    matrix: Any,
    dim: int,
    dtype: Any,
    layout: str,
) -> tuple[Setting, np.ndarray | None]:
    """The setting, and the matrix as the user will see it."""
    precision = precision_of(dtype)
    if layout not in LAYOUTS:
        raise FacemassError(f"layout must be 'C' or 'F', not {layout!r}")
    sizes = {size: n for size, n in kernel.size_meanings.items() if isinstance(n, int)}
    if order is not None:
        sizes = simplex_sizes(kernel, dim, order)

    declared = kernel.matrix
    if declared is None:
        if matrix is not None:
            raise FacemassError(f"{kernel.name} has no matrix")
        return Setting(kernel, precision, layout, None, sizes), None
    if (order is None) == (matrix is None):
        raise FacemassError(f"{kernel.name} needs either order= or matrix=")
    if order is not None:
        if declared.reference is None:
            raise FacemassError(f"{kernel.name} has no reference matrix; pass matrix=")
        matrix = reference_matrix(declared.reference, int(dim), int(order))

    values = _checked_matrix(declared, to_host(queue, matrix), PRECISIONS[precision])
    applied = applied_matrix(declared, values, PRECISIONS[precision])
    return Setting(kernel, precision, layout, applied, sizes), values


def _checked_matrix(declared: Array, matrix: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if matrix.ndim != len(declared.shape) or not matrix.size:
        expected = ", ".join(declared.shape)
        raise FacemassError(f"the matrix has the shape {matrix.shape}; expected ({expected})")
    if matrix.dtype.kind not in "fiub":
        raise FacemassError(f"the matrix must be real, not {matrix.dtype}")
    with np.errstate(over="ignore"):
        copy = np.array(matrix, dtype, order="C")
    if not np.isfinite(copy).all():
        raise FacemassError(f"the matrix has entries that are not finite as {dtype}")
    copy.flags.writeable = False
    return copy
