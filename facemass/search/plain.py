"""Recipes of loopy's own steps, which run the statements as they are written."""

import itertools
from collections.abc import Iterator
from typing import Any

from facemass.errors import NotApplicable
from facemass.kernel.statements import statements_of
from facemass.search.subject import Candidate, Subject

_GROUP_SIZE = 256
_LAST = 1e-3  # a prediction that is below any of the cost model


def last_resorts(subject: Subject) -> Iterator[list[Any]]:
    """The last asks nothing of the device or the kernel."""
    device, (element, node, nodes) = subject.device, _loops(subject)
    threads = min(_GROUP_SIZE, *device.max_group_shape[:1], device.max_group_size)
    if node and not subject.by_rows and device.type != "cpu":
        nodes = min(nodes, threads)
        yield [
            ["split_iname", [element, threads // nodes], {"outer_tag": "g.0", "inner_tag": "l.1"}],
            ["split_iname", [node, nodes], {"outer_tag": "g.1", "inner_tag": "l.0"}],
        ]
    length, inner_tag = (32, "for") if device.type == "cpu" else (min(threads, 128), "l.0")
    yield [["split_iname", [element, length], {"outer_tag": "g.0", "inner_tag": inner_tag}]]


def prefetch_tiling(subject: Subject) -> Iterator[Candidate]:
    """Splits and a prefetch of `vec`, as in the Titan V set, for kernels that have no graph."""
    problem, device, (element, node, nodes) = subject.problem, subject.device, _loops(subject)
    if node is None:
        raise NotApplicable("the kernel has no loop over nodes that work-items can share")
    # The fastest work-item axis follows the fastest array axis.
    element_axis, node_axis = ("l.0", "l.1") if problem.layout == "F" else ("l.1", "l.0")
    has_columns = "vec" in problem.kernel.arrays and "j" in subject.forms.kernel.all_inames()
    can_prefetch = has_columns and subject.forms.is_single

    for across, repeats, share, prefetch in itertools.product(
        (4, 8, 16, 32, 64), (1, 2, 4), (1, 2, 5), {False, can_prefetch}
    ):
        down = -(-nodes // share)
        tile_bytes = prefetch * across * repeats * problem.shape[1] * problem.dtype.itemsize
        if not 32 <= across * down <= device.max_group_size or tile_bytes > device.local_memory:
            continue
        steps: list[Any] = [
            ["split_iname", [element, across * repeats], {"outer_tag": "g.0", "slabs": [0, 1]}],
            [
                "split_iname",
                [f"{element}_inner", across],
                {"outer_tag": "ilp", "inner_tag": element_axis},
            ],
            ["split_iname", [node, down], {"outer_tag": "ilp", "inner_tag": node_axis}],
        ]
        if prefetch:
            swept = f"j,{element}_inner_outer,{element}_inner_inner"
            fetch = {"temporary_name": "vecf", "default_tag": "l.auto"}
            steps.append(["add_prefetch", ["vec", swept], fetch])
        parameters = {"across": across, "repeats": repeats, "share": share, "prefetch": prefetch}
        prediction = _LAST * min(1, across * down / _GROUP_SIZE) * (1 - 0.3 / (repeats * share))
        yield Candidate(parameters, steps, prediction)


def _loops(subject: Subject) -> tuple[str, str | None, int]:
    """That over elements, and the result's last with its length, if work-items can share it."""
    kernel, statements = subject.forms.kernel, statements_of(subject.problem)
    last = statements.sequence[-1]
    node = str(last.target.index_tuple[-1])
    if len(kernel.instructions) > 1 or node not in last.loops:
        return statements.element, None, 1
    return statements.element, node, kernel.get_constant_iname_length(node)
