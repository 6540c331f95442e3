"""Asks for a tile's inputs before they are loaded, so that DRAM is busy during all phases."""

from collections import defaultdict
from collections.abc import Iterable

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.graph.nodes import ELEMENT, Load, Number
from facemass.transform.emit.intrinsics import intrinsic
from facemass.transform.emit.statements import less
from facemass.transform.fusing.group import Group

_LINE_BYTES = 128


def prefetch(group: Group, loads: Iterable[Load], first: Expression) -> None:
    """Brings into the last-level cache what they read for the elements from `first` on."""
    code = group.code
    rows: dict[tuple[str, int], set[tuple[int, ...]]] = defaultdict(set)
    for load in loads:
        axis = load.index.index(ELEMENT) if ELEMENT in load.index else None
        if axis is not None and all(isinstance(entry, Number) for entry in load.index[:axis]):
            rows[load.array, axis].add(tuple(entry.value for entry in load.index[:axis]))  # type: ignore[attr-defined]

    for (name, axis), leading in rows.items():
        argument = code.kernel.arg_dict[name]
        trailing = argument.shape[axis + 1 :]
        if not _lies_in_order(argument) or not all(isinstance(n, int) for n in trailing):
            continue
        per_element, per_line = int(np.prod(trailing)), _LINE_BYTES // argument.dtype.itemsize
        lines = -(-group.elements * per_element // per_line)
        numbers = sorted(int(np.ravel_multi_index(row, argument.shape[:axis])) for row in leading)
        for run in np.split(numbers, 1 + np.flatnonzero(np.diff(numbers) > 1)):
            if __import__("os").environ.get("BULK"):
                with group.jobs(group.deal(len(run)), unrolled=True) as (_, (row,)):
                    flat = ((int(run[0]) + row) * argument.shape[axis] + first) * per_element
                    entry = p.Variable(name)[(*(0 for _ in argument.shape[1:]), flat)]
                    count = p.Min((group.elements, group.count - first)) * per_element
                    code.let(
                        "unused",
                        intrinsic("prefetch_run", entry, count),
                        argument.dtype.numpy_dtype,
                    )
                continue
            with group.jobs(group.deal(len(run), lines), unrolled=True) as (_, (row, line)):
                along = code.let("along", first * per_element + line * per_line)
                flat = (int(run[0]) + row) * argument.shape[axis] * per_element + along
                entry = p.Variable(name)[(*(0 for _ in argument.shape[1:]), flat)]
                with code.when(less(along, group.count * per_element)):
                    code.let("unused", intrinsic("prefetch", entry), argument.dtype.numpy_dtype)


def _lies_in_order(argument: lp.ArrayArg) -> bool:
    levels = [axis.layout_nesting_level for axis in argument.dim_tags]
    return levels == list(reversed(range(len(levels))))
