"""Integer expressions as plain data. Importing pymbolic would take a third of a warm start."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

# A number, a name, or (function of two arguments, *formulas).
Formula = int | str | tuple[Any, ...]
COMPARISONS = {
    "<": operator.lt, "<=": operator.le, "==": operator.eq,
    "!=": operator.ne, ">=": operator.ge, ">": operator.gt,
}  # fmt: skip


def evaluate(formula: Formula, values: Mapping[str, Any]) -> Any:
    if isinstance(formula, tuple):
        function, *operands = formula
        return reduce(function, (evaluate(operand, values) for operand in operands))
    return values[formula] if isinstance(formula, str) else formula


def names_in(formula: Formula) -> set[str]:
    if isinstance(formula, tuple):
        return {name for operand in formula[1:] for name in names_in(operand)}
    return {formula} if isinstance(formula, str) else set()
