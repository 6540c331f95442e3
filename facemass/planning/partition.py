"""Decides which arrays are stored, and which of them each launch writes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from math import prod

from facemass.cache import remember
from facemass.device import Device
from facemass.graph.dag import in_order
from facemass.planning.arrays import Array, Call, Contraction, Stack, is_computed
from facemass.planning.cuts import ENDS_LAUNCH, Cause, Cuts, find_cuts, structure_digest
from facemass.planning.fusion import Fuser, Unfit
from facemass.planning.parts import Part, launches_of
from facemass.planning.places import MAX_NODES, own_element, own_places
from facemass.planning.terms import Load, Product, Term
from facemass.runtime.memory import MAX_INDEX

Slot = tuple[int, Hashable]  # a level, and what the parts of one launch agree in


def partition(
    outputs: Sequence[Array], device: Device, refused: Mapping[Array, str] = {}
) -> list[Part]:
    """In the order in which they run. No fused kernel is tried for the `refused`."""
    order, fresh = in_order(outputs), list[Part]()

    def search() -> list[Cause | None]:
        cuts = find_cuts(outputs)
        while True:
            fresh[:], pieces = _merged(_parts(outputs, {**cuts}, refused), {*outputs}, device)
            excess = {
                x: share for p in fresh if (share := p.share_of(device)) > 1 for x in p.stores
            }
            if not (pieces or excess) or (more := find_cuts(outputs, cuts, pieces, excess)) == cuts:
                return [cuts.get(array) for array in order]
            cuts = more

    key = (structure_digest(outputs), [n for n, x in enumerate(order) if x in refused], device)
    cuts = {
        x: cause for x, cause in zip(order, remember("cuts", key, search), strict=True) if cause
    }
    return fresh or _merged(_parts(outputs, cuts, refused), {*outputs}, device)[0]


def _parts(outputs: Sequence[Array], cuts: Cuts, refused: Mapping[Array, str]) -> dict[Array, Part]:
    """One for each array that is stored, after those that it reads."""
    fuser = cache(lambda dtype: Fuser(dtype, cuts))
    parts: dict[Array, Part] = {}
    needed = set(outputs)
    for array in reversed(in_order(outputs)):
        if array not in needed or not is_computed(array):
            continue
        if isinstance(array, Call):
            call = (array.program, array.operands)
            part = Part({array: []}, dict.fromkeys(array.operands), set(), "", call)
            part.missed = f"it calls {array.program}"
        elif array in refused:
            part = _generic(array, cuts, refused[array])
        else:
            try:
                part = _fused(array, fuser(array.dtype).terms(array))
            except Unfit as reason:
                part = _generic(array, cuts, str(reason))
        part.own_reads -= {x for x in part.own_reads if cuts.get(x) in ENDS_LAUNCH}
        part.causes = {array: cuts.get(array, Cause.RESULT if array in outputs else Cause.UNFIT)}
        parts[array] = part
        needed.update(part.reads)
    return dict(reversed(parts.items()))


def _fused(array: Array, terms: list[Term]) -> Part:
    work = in_order(terms)
    leaves = [term for term in work if not term.operands or isinstance(term, Product)]
    loads = [term for term in leaves if isinstance(term, Load)]
    reads = dict.fromkeys(load.array for load in loads)
    elements = array.shape[-2:][0]
    elsewhere = {
        load.array
        for load in loads
        if not load.array.shape
        or load.place[-2:][0] is not own_element(elements)
        or load.place not in own_places(load.array.shape)
    }
    results = max(1, array.fields) * any(isinstance(term, Product) for term in leaves)
    alike, own = (elements, array.dtype), {*reads} - elsewhere
    return Part({array: terms}, reads, {*work}, "", alike, own, results, leaves={*leaves})


def _generic(array: Array, cuts: Cuts, reason: str) -> Part:
    if isinstance(array, Contraction):
        terms = array.size * prod(array.reduced.values())
        reused = (x for x in array.operands if x.size < terms and x not in cuts)
        cuts |= dict.fromkeys(reused, Cause.REPEATED)

    def is_read(other: Array) -> bool:
        stored = other in cuts or isinstance(other, Contraction | Call)
        return other is not array and (stored or not is_computed(other))

    work = in_order([array], lambda other: () if is_read(other) else other.operands)
    reads = dict.fromkeys(filter(is_read, work))
    alike = array if isinstance(array, Contraction) else (array.shape, reason)
    return Part({array: []}, reads, {*work}, reason, alike)


def _merged(
    parts: Mapping[Array, Part], outputs: set[Array], device: Device
) -> tuple[list[Part], dict[Array, int]]:
    """The launches, and the number of each array's launch where a slot takes several."""
    readers = defaultdict[Array, list[Array]](list)
    for array, part in parts.items():
        for read in part.reads:
            readers[read].append(array)
    slots, members = _slots(parts, readers), defaultdict[Slot, list[Part]](list)
    for array, part in parts.items():
        members[slots[array]].append(part)

    kinds = _kinds(parts, outputs, {x: {slots[y] for y in readers[x]} for x in parts}, device)
    launches, pieces, stacks = list[Part](), dict[Array, int](), dict[Array, Stack]()
    for slot in sorted(members, key=lambda slot: slot[0]):
        for number, launch in enumerate(launches_of(members[slot], kinds, stacks, device)):
            launches.append(launch)
            stacks |= launch.stacks
            pieces |= dict.fromkeys(launch.stores if number else (), number)
    return launches, pieces


def _slots(parts: Mapping[Array, Part], readers: Mapping[Array, list[Array]]) -> dict[Array, Slot]:
    """Each part goes to the earliest level that it can, unless waiting saves a launch."""

    def gap(array: Array, reader: Array) -> int:
        is_alike = parts[array].shares_with == parts[reader].shares_with
        # The tiles of many fields leave too few elements in a work-group for more pointwise work.
        is_crowded = parts[array].results > 1
        return is_crowded or not (is_alike and array in parts[reader].own_reads)

    levels: dict[Array, int] = {}
    for array, part in parts.items():
        levels[array] = max(
            (levels[x] + gap(x, array) for x in part.reads if x in parts), default=0
        )
    # What no launch reads can wait for its like, with which it may share loads and arithmetic.
    last = {parts[x].shares_with: levels[x] for x in sorted(parts, key=levels.__getitem__)}
    levels |= {x: last[part.shares_with] for x, part in parts.items() if not readers[x]}

    members, following = defaultdict[Slot, set[Array]](set), dict[Hashable, int]()
    for array, part in parts.items():
        members[levels[array], part.shares_with].add(array)
    for (level, like), arrays in sorted(members.items(), key=lambda item: -item[0][0]):
        needs = (levels[y] - gap(x, y) for x in arrays for y in readers[x] if y not in arrays)
        if like in following and following[like] <= min(needs, default=following[like]):
            levels |= dict.fromkeys(arrays, following[like])
        else:
            following[like] = level
    return {array: (levels[array], part.shares_with) for array, part in parts.items()}


def _kinds(
    parts: Mapping[Array, Part],
    outputs: set[Array],
    needs: Mapping[Array, set[Slot]],
    device: Device,
) -> dict[Array, Hashable]:
    """Equal for the temporaries of fused kernels that can be layers of one allocation."""
    others = {x for part in parts.values() if part.missed for x in (*part.stores, *part.reads)}
    kinds, counts = dict[Array, Hashable](), Counter[Hashable]()
    for array in parts:
        if (
            len(array.stored_shape) == len(array.shape) == 2
            and array not in others
            and array not in outputs
        ):
            kind = array.shape, frozenset(needs[array])
            most = min(MAX_INDEX // array.size, device.largest_array // array.nbytes, MAX_NODES)
            kinds[array] = kind, counts[kind] // max(1, most)
            counts[kind] += 1
    return kinds
