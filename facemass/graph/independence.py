"""Whether a loopy program means the same if each statement runs on whole arrays, in turn.

A kernel file's program always does. One of the user's own may carry values from pass to pass.
"""

import loopy as lp
import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.errors import NotApplicable
from facemass.kernel.expressions import free_names, name_of, walk


def check_independent_passes(kernel: lp.LoopKernel, element: str) -> None:
    statements = kernel.instructions
    if not all(
        isinstance(s, lp.Assignment) and not s.predicates and not s.atomicity for s in statements
    ):
        raise NotApplicable("it needs plain assignments")
    for position, statement in enumerate(statements):
        if not statement.depends_on <= {earlier.id for earlier in statements[:position]}:
            raise NotApplicable("it needs the statements listed in the order in which they run")

    accesses = [_accesses(statement) for statement in statements]
    for position, writer in enumerate(statements):
        name, target = writer.assignee_name, getattr(writer.assignee, "index_tuple", ())
        overwriting = writer.within_inames - free_names(writer.assignee)
        if name in kernel.arg_dict and overwriting:
            raise NotApplicable(f"{name} is written again in each pass of {min(overwriting)}")
        for other, statement in enumerate(statements):
            shared = writer.within_inames & statement.within_inames - {element}
            for index in (index for used, index in accesses[other] if used == name):
                pairs = zip(target, index, strict=True)
                elsewhere = any(element in free_names(own) for own, used in pairs if own != used)
                carried = other <= position and not shared.isdisjoint(overwriting)
                if elsewhere or carried or (shared and index != target):
                    raise NotApplicable(f"{name} carries values from one pass of a loop to another")


def _accesses(statement: lp.Assignment) -> list[tuple[str, tuple[Expression, ...]]]:
    """What it reads, and the entries that it writes along all of its loops."""
    parts = list(walk(statement.expression))
    if free_names(statement.assignee) >= statement.within_inames:
        parts.append(statement.assignee)
    return [
        (name_of(part), part.index_tuple) if isinstance(part, p.Subscript) else (part.name, ())
        for part in parts
        if isinstance(part, p.Subscript | p.Variable)
    ]
