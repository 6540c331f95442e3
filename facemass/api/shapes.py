"""Works out the problem from the arrays of a call, and refuses arrays that do not go together."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from facemass.errors import FacemassError
from facemass.kernel.cases import simplex_sizes
from facemass.kernel.definition import Array, Kernel
from facemass.kernel.problem import PRECISIONS, Problem, swapped
from facemass.runtime.memory import MAX_INDEX


@dataclass(frozen=True, eq=False)
class Setting:
    """What is fixed when an operator is made."""

    kernel: Kernel
    precision: str
    layout: str
    matrix: np.ndarray | None  # None: there is none, or each call brings it
    usual_sizes: Mapping[str, int]  # for sizes that no array gives


def infer_problem(setting: Setting, arrays: Mapping[str, Any]) -> tuple[Problem, dict[str, int]]:
    """The problem, and its run-time sizes. `arrays` need only have shapes and types."""
    kernel = setting.kernel
    expected = [a for a in kernel.arrays.values() if a.name != "result"]
    lengths = _Lengths(setting.layout)
    if kernel.matrix and setting.matrix is not None:
        expected.remove(kernel.matrix)
        lengths.learn(kernel.matrix, setting.matrix.shape)
    _check_names(kernel, expected, arrays)

    fields, per_element = None, set()
    # Factors come last: only then can a last axis of 1 be told from the number of nodes.
    for array in sorted(
        (a for a in expected if a.name in arrays), key=lambda a: a.kind == "factor"
    ):
        _check_type(setting, array, arrays[array.name].dtype)
        shape = tuple(arrays[array.name].shape)
        if array.name == "vec" and len(shape) == len(array.shape) + 1:
            fields, shape = shape[0], shape[1:]
        if lengths.learn(array, shape, arrays[array.name].shape):
            per_element.add(array.name)

    absent = frozenset(array.name for array in expected) - arrays.keys()
    # An absent index array stands for one value, so what it indexes may have any length.
    sizes = {**setting.usual_sizes, **lengths.known}
    needed = {size for a in kernel.arrays.values() if a.name not in absent for size in a.shape}
    if unknown := sorted(needed - sizes.keys()):
        raise FacemassError(f"no array gives the size {unknown[0]}; make the operator with order=")
    counts = {size: sizes.pop(size, 1) for size in kernel.run_time_sizes}
    index_types = {
        array.name: str(arrays[array.name].dtype).replace("bool", "int8")
        for array in expected
        if array.is_integer and array.name in arrays and arrays[array.name].dtype != np.int32
    }
    problem = Problem(
        kernel, sizes, setting.precision, setting.layout, setting.matrix,
        absent, frozenset(per_element), fields, index_types,
    )  # fmt: skip
    for array in problem.arrays:
        if (entries := prod(problem.shape_of(array, counts))) > MAX_INDEX:
            raise FacemassError(
                f"{array.name} has {entries:,} entries, and 32-bit indices reach {MAX_INDEX:,}; "
                "apply the operator to fewer elements at a time"
            )
    return problem, counts


def stand_ins(setting: Setting, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, and for each other array that a call needs, one of a likely shape."""
    kernel, lengths = setting.kernel, _Lengths(setting.layout)
    if kernel.matrix and setting.matrix is not None:
        lengths.learn(kernel.matrix, setting.matrix.shape)
    for name, array in given.items():
        lengths.learn(kernel.arrays[name], array.shape)
    dim = lengths.known.get("ndim", 3)
    sizes = {**simplex_sizes(kernel, min(dim, 3), 1), **setting.usual_sizes, **lengths.known}

    arrays = dict(given)
    for name, array in kernel.arrays.items():
        if array.kind in ("data", "factor") and array.absent is None and name != "result":
            shape = swapped(tuple(sizes.get(n, 1) for n in array.shape), array, setting.layout)
            arrays[name] = np.broadcast_to(np.zeros((), PRECISIONS[setting.precision]), shape)
    return arrays


class _Lengths:
    def __init__(self, layout: str) -> None:
        self.layout = layout
        self.known: dict[str, int] = {}

    def learn(self, array: Array, stored: tuple[int, ...], shown: tuple[int, ...] = ()) -> bool:
        """Checks a shape against those so far. True if it is that of a factor per element."""
        wanted = swapped(tuple(self.known.get(s, s) for s in array.shape), array, self.layout)
        shape = swapped(stored, array, self.layout)
        last = self.known.get(array.shape[-1], 1)
        per_element = array.kind == "factor" and shape[-1:] == (1,) and last != 1
        pairs = list(zip(array.shape, shape, strict=False))[: -1 if per_element else None]
        if len(shape) != len(array.shape) or any(
            self.known.setdefault(s, n) != n for s, n in pairs
        ):
            layout = f" in layout {self.layout}" if array.follows_layout else ""
            nodes = ", or 1 for its nodes" if array.kind == "factor" else ""
            raise FacemassError(
                f"{array.name} has the shape {shown or stored}; "
                f"expected ({', '.join(map(str, wanted))}){layout}{nodes}"
            )
        return per_element


def _check_names(kernel: Kernel, expected: list[Array], arrays: Mapping[str, Any]) -> None:
    names = [array.name for array in expected]
    for name in arrays.keys() - names:
        keywords = ", ".join(f"{name}=" for name in names if name != "vec") or "none"
        raise FacemassError(f"{kernel.name} has no array {name!r}; it takes: {keywords}")
    for array in expected:
        if array.name not in arrays and array.absent is None:
            raise FacemassError(f"{kernel.name} needs {array.name}=")


def _check_type(setting: Setting, array: Array, dtype: np.dtype) -> None:
    if array.is_integer and dtype.kind not in ("iub" if array.kind == "mask" else "iu"):
        raise FacemassError(f"{array.name} must hold integers, not {dtype}")
    if not array.is_integer and dtype != PRECISIONS[setting.precision]:
        raise FacemassError(
            f"{array.name} has the type {dtype}, and the operator was made with "
            f"dtype={PRECISIONS[setting.precision]}"
        )
