"""Chooses the arrays that go through memory, though one kernel could work them out afresh."""

from collections.abc import Sequence
from dataclasses import dataclass

from facemass.planning.arrays import Array, Call, Contraction, Map, Take, compact
from facemass.planning.dag import in_order
from facemass.planning.operations import only_value, positions

# Compile times grow faster than a kernel does, and its readers recurse.
_MAX_OPERATIONS, _MAX_DEPTH = 800, 80
# Each gather may repeat the arithmetic before it.
_MAX_NESTED_GATHERS = 4


@dataclass(frozen=True)
class _Cone:
    """The work between an array and the nearest arrays in memory."""

    members: int = 0  # a bit for each
    depth: int = 0
    gathers: int = 0
    has_product: bool = False
    has_arithmetic: bool = False


def find_cuts(outputs: Sequence[Array]) -> tuple[set[Array], set[Array]]:
    """Those that gathers read, and those that keep kernels small."""
    gathered, large = set[Array](), set[Array]()
    cones: dict[Array, _Cone] = {}

    def cone(array: Array) -> _Cone:
        return _Cone() if array in gathered or array in large else cones.get(array, _Cone())

    for number, array in enumerate(in_order(outputs)):
        if array.is_constant or array.is_number or isinstance(array, Call) or not array.operands:
            continue
        if is_gather := _is_gather(array):
            before = cone(array.operands[0])
            if before.has_product or before.gathers >= _MAX_NESTED_GATHERS:
                gathered.add(array.operands[0])
        elif (source := _sparsely_gathered(array)) and cone(source).has_arithmetic:
            gathered.add(source)
            cones[array.operands[1]] = _Cone()

        parts, members = [cone(operand) for operand in array.operands], 1 << number
        for part in parts:
            members |= part.members
        cones[array] = found = _Cone(
            members,
            1 + max(part.depth for part in parts),
            max(part.gathers for part in parts) + (is_gather and parts[0].has_arithmetic),
            isinstance(array, Contraction) or any(part.has_product for part in parts),
            not isinstance(array, Take) or parts[0].has_arithmetic,
        )
        too_large = found.depth > _MAX_DEPTH or members.bit_count() > _MAX_OPERATIONS
        if too_large and array.dtype.kind != "b":
            large.add(array)
    return gathered, large


def _is_gather(array: Array) -> bool:
    """Whether it does more than to pick a component, or to add and swap axes."""
    return isinstance(array, Take) and not all(
        only_value(index) is not None or index is positions(length, len(index.shape[1:]))
        for index, length in zip(array.indices, array.source.shape, strict=True)
    )


def _sparsely_gathered(array: Array) -> Array | None:
    """The source of a gather that a mask mostly discards, as with the flux on a boundary."""
    match array:
        case Map(operation="where", operands=(mask, Take() as taken, _)) if mask.is_constant:
            if _is_gather(taken) and compact(mask.values).mean() < 0.5:
                return taken.source
    return None
