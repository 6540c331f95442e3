"""Leaves out the zeros that sums start from, wherever the sign of a zero cannot be seen.

Adding 0.0 turns -0.0 into 0.0, and does nothing else. A solver's graph has many such sums.

There is one exception. meshmode adds each trace to 0.0. If the volume divides by an array, its
traces lose that sum too, or else no quotient could be shared between the volume and the faces.
"""

from collections.abc import Sequence

import numpy as np

from facemass.graph.dag import in_order
from facemass.planning.arrays import Array, Call, Contraction, Map, Take
from facemass.planning.operations import apply, astype, only_value

# The operands at whose zeros the result jumps.
_JUMPS = {"divide": [1], "floor_divide": [1], "power": [0], "atan2": [0, 1], "arctan2": [0, 1]}
_POLES = ("divide", "power")  # the jump is from one infinity to the other
_BRANCH_CUTS = ("sqrt", "log", "log10", "asin", "acos", "atan")


def without_idle_zeros(outputs: Sequence[Array]) -> list[Array]:
    order = in_order(outputs, lambda array: () if array.is_constant else array.operands)
    from_products = set[Array]()  # The signs of their zeros depend on the order of a sum anyway.
    settled = set[Array]()  # They are never -0.0.
    traced: dict[Array, Array] = {}  # the array that each is a trace of
    for array in order:
        if isinstance(array, Take):
            traced[array] = traced.get(array.source, array.source)
        elif isinstance(array, Map) and (kept := _without_zero(array, array.operands)) in traced:
            traced[array] = traced[kept]
        if _is_sum(array) or not from_products.isdisjoint(array.operands):
            from_products.add(array)
        if _is_settled(array, settled):
            settled.add(array)

    returned, divisors, decisive = set(outputs), set[Array](), set[Array]()
    for array in reversed(order):
        has_pole = getattr(array, "operation", "") in _POLES and array.dtype.kind == "f"
        (divisors if has_pole else decisive).update(_decisive_operands(array))
        for seen in (returned, divisors, decisive):
            seen.update(_giving_sign(array, settled) if array in seen else ())

    new: dict[Array, Array] = {}
    for array in order:
        operands = tuple(new.get(operand, operand) for operand in array.operands)
        new[array] = array.with_operands(operands)
        is_seen = array in decisive or (array in returned and array not in from_products)
        is_seen |= array in divisors and traced.get(array) not in divisors
        is_seen &= not (array in settled and settled.issuperset(array.operands))
        if not is_seen and isinstance(array, Map) and (simpler := _without_zero(array, operands)):
            new[array] = astype(simpler, array.dtype, array.shape)
    return [new[array] for array in outputs]


def _is_settled(array: Array, settled: set[Array]) -> bool:
    if array.dtype.kind != "f":
        return False
    if (value := only_value(array)) is not None:
        return bool(value) or not np.signbit(value)
    if isinstance(array, Take):
        return array.source in settled
    return isinstance(array, Map) and array.operation == "add" and bool(settled & {*array.operands})


def _giving_sign(array: Array, settled: set[Array]) -> Sequence[Array]:
    """The operands that decide the sign of a zero result."""
    if _is_sum(array) or array.dtype == bool:
        return ()
    if array in settled and isinstance(array, Map):
        # One of them is enough. A zero is the last resort, since it then has to stay.
        ranks = {x: (only_value(x) == 0, only_value(x) is None) for x in array.operands}
        return [min(filter(settled.__contains__, array.operands), key=ranks.__getitem__)]
    return array.operands


def _without_zero(array: Map, operands: tuple[Array, ...]) -> Array | None:
    match array.operation, [bool(only_value(operand) == 0) for operand in operands]:
        case "add" | "subtract", [False, True]:
            return operands[0]
        case "add", [True, False]:
            return operands[1]
        case "subtract", [True, False]:
            return apply("negative", operands[1])
    return None


def _is_sum(array: Array) -> bool:
    return isinstance(array, Contraction) and array.operation == "add"


def _decisive_operands(array: Array) -> Sequence[Array]:
    if isinstance(array, Map):
        if array.dtype.kind == "c" and array.operation in _BRANCH_CUTS:
            return array.operands
        if array.operation == "power" and _is_natural(only_value(array.operands[1])):
            return ()
        return [array.operands[n] for n in _JUMPS.get(array.operation, ())]
    return array.operands if isinstance(array, Call) else ()


def _is_natural(value: object) -> bool:
    return isinstance(value, np.floating) and bool(value >= 0) and value.is_integer()
