"""Starts the first work-groups one after another.

Groups that start together stay in step: all load at once, and memory idles while all multiply.
"""

from typing import NamedTuple

from pymbolic.typing import Expression

from facemass.codegen.intrinsics import intrinsic
from facemass.codegen.statements import Statements, less
from facemass.codegen.tags import HasTensorCores
from facemass.kernel.tags import find_tag

_FEWEST_ROUNDS = 6  # of tiles, since a shorter call would not win the wait back


class Stagger(NamedTuple):
    groups: int = 0
    pace: int = 0  # in cycles

    def write(
        self, code: Statements, group: Expression, tiles: Expression, lag: Expression = 0
    ) -> None:
        """`lag` is in paces. Cards with tensor cores are those known to have the instruction."""
        if self.groups and self.pace and find_tag(code.kernel, HasTensorCores):
            with code.when(less(group, self.groups), less(_FEWEST_ROUNDS * self.groups, tiles)):
                code.let("waited", intrinsic("wait", (group + lag) * self.pace))
