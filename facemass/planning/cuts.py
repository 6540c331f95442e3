"""Chooses the arrays that go through memory, though one kernel could work them out afresh.

No cost depends on the number of elements, so that all meshes and ranks get the same kernels.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import reduce
from math import prod
from operator import or_
from typing import Any

from facemass.cache import digest
from facemass.graph.dag import in_order
from facemass.planning.arrays import (
    Array,
    Call,
    Contraction,
    Layer,
    Layers,
    Map,
    Shape,
    Take,
    Total,
    is_computed,
)
from facemass.planning.boundaries import is_sparse
from facemass.planning.min_cut import NEVER, cheapest_stores
from facemass.planning.operations import is_gather
from facemass.planning.places import is_readable

# In multiplications, for each entry: to move it, and to apply a function or to divide.
_TRANSFER, _FUNCTION = 64, 12
_CHEAP = {
    "add", "subtract", "multiply", "astype", "where", "abs", "fabs", "maximum", "minimum",
    "less", "less_equal", "greater", "greater_equal", "equal", "not_equal",
    "logical_and", "logical_or", "logical_not",
}  # fmt: skip
_NODES = 8  # at least, for which a value for each element stands
_UNREADABLE = 32  # times the cost, for what takes a generic kernel to read it back
_FILL = 0.9  # of a kernel, since its work is not alike all along
_MOST_COPIES = 64  # Each gather may double them.

# Where an array is computed: a launch, and the gathers on the way there.
Site = tuple[Any, ...]


class Cause(StrEnum):
    """Why arrays are stored."""

    RESULT = "results"
    GATHERED = "other elements read them, and they follow a product"
    SPARSE = "few elements have them, as on a boundary"
    REPEATED = "computing them again would cost more"
    LARGE = "one kernel would be too large"
    FIELDS = "a loop over fields needs them in one array"
    UNFIT = "another kind of kernel reads them"


Cuts = dict[Array, Cause]
ENDS_LAUNCH = (Cause.LARGE, Cause.FIELDS)  # The launch that stores them does not read them.


def find_cuts(
    outputs: Sequence[Array],
    earlier: Cuts | None = None,
    pieces: Mapping[Array, int] = {},
    excess: Mapping[Array, float] = {},
) -> Cuts:
    """The others tell what became of `earlier` cuts, to which it then adds.

    Stores in different `pieces` could not share a launch. One in `excess` was so many times too
    large for any.
    """
    order = [array for array in in_order(outputs) if is_computed(array)]
    cuts = dict.fromkeys(_sparsely_gathered(order), Cause.SPARSE)
    cuts |= {x: Cause.UNFIT for x in order if isinstance(x, Call)}
    cuts |= {x: Cause.RESULT for x in outputs if x.dtype != bool}
    cuts |= {x: Cause.FIELDS for x in order if isinstance(x, Layers)}
    cuts |= {x.operands[0]: Cause.FIELDS for x in order if isinstance(x, Layer)}
    cuts |= earlier or {}
    for array, share in excess.items():
        cuts |= _smaller(array, share, cuts)
    # What a boundary needs stored is not to decide what all other elements load.
    for with_sparse in (False, True):
        while more := _repeated(order, {*outputs}, cuts, pieces, with_sparse):
            cuts |= more
    return cuts


def structure_digest(outputs: Sequence[Array]) -> str:
    """A digest of all that cuts follow from. Of the elements, that is only which are as many."""
    numbers = {array: number for number, array in enumerate(in_order(outputs))}
    counts, rows = dict[Shape, int](), []
    for array in numbers:
        count = counts.setdefault(_elements(array), len(counts))
        shape = (array.fields, array.shape[:-2], count, array.shape[1:][-1:])
        work = (
            type(array).__name__,
            is_computed(array),
            getattr(array, "operation", is_gather(array)),
        )
        rows.append((shape, array.dtype.char, work, [numbers[x] for x in array.operands]))
    sparse = _sparsely_gathered([*filter(is_computed, numbers)])
    return digest(rows, [numbers[x] for x in sparse], [numbers[x] for x in outputs])


def _sparsely_gathered(order: Sequence[Array]) -> Iterable[Array]:
    """The sources of gathers that a mask mostly discards, as with the flux on a boundary."""
    with_products, with_arithmetic = set[Array](), set[Array]()
    for array in order:
        match array:
            case Map(operation="where", operands=(mask, Take() as taken, _)) if mask.is_constant:
                if is_gather(taken) and is_sparse(mask) and taken.source in with_arithmetic:
                    yield taken.source
        if _has_product(array, with_products):
            with_products.add(array)
        if isinstance(array, Take):
            is_stored = is_gather(array) and array.source in with_products
            with_arithmetic.update([array] * (array.source in with_arithmetic and not is_stored))
        elif not isinstance(array, Call):
            with_arithmetic.add(array)


def _has_product(array: Array, with_products: set[Array]) -> bool:
    """Since the last gather, which needs any product before it stored."""
    if isinstance(array, Call) or is_gather(array):
        return False
    return isinstance(array, Contraction) or not with_products.isdisjoint(array.operands)


@dataclass(frozen=True)
class _Levels:
    """The earliest launches that can have an array."""

    computed: int = 0
    own: int = 0  # at the elements that it is computed for
    gathered: int = 0


def _levels(order: Sequence[Array], cuts: Cuts) -> dict[Array, _Levels]:
    levels = defaultdict[Array, _Levels](_Levels)
    for array in order:
        operands = [levels[x] for x in array.operands]
        gathered = max((x.gathered for x in operands), default=0)
        is_apart = is_gather(array) or isinstance(array, Call)
        level = gathered if is_apart else max(x.own for x in operands)
        is_stored = array in cuts or isinstance(array, Contraction)
        ends_launch = cuts.get(array) in ENDS_LAUNCH or isinstance(array, Call)
        levels[array] = _Levels(level, level + ends_launch, level + 1 if is_stored else gathered)
    return levels


def _repeated(
    order: Sequence[Array],
    outputs: set[Array],
    cuts: Cuts,
    pieces: Mapping[Array, int],
    with_sparse: bool,
) -> Cuts:
    """Of the work that several launches or several sides of a face would do, what to store."""
    with_products = set[Array]()
    for array in order:
        if array not in cuts and _has_product(array, with_products):
            with_products.add(array)
    sites = _sites(order, outputs, cuts, pieces)
    few = {_elements(x) for x, cause in cuts.items() if cause == Cause.SPARSE}
    dense = {x: {site for site in sites[x] if site[0][1] not in few} for x in order}
    sites = sites if with_sparse else dense
    gathered = {x for x in with_products if any(site[1:] for site in sites[x])}
    costs, needed = dict[Array, tuple[int, int]](), list[Array]()
    for array in filter(sites.__getitem__, order):
        if (copies := len(dense[array] or sites[array])) > 1 or array in gathered:
            again = NEVER if _is_once(array, copies) else _operations(array) * (copies - 1)
            costs[array] = _transfer(array) * (1 + copies), again
        else:
            needed += array.operands
    stores = cheapest_stores(needed, costs)
    return {x: Cause.GATHERED if x in gathered else Cause.REPEATED for x in stores}


def _sites(
    order: Sequence[Array],
    outputs: set[Array],
    cuts: Cuts,
    pieces: Mapping[Array, int],
) -> dict[Array, set[Site]]:
    """Where each array would be computed, if only the cuts and the products were stored."""
    levels, sites = _levels(order, cuts), defaultdict[Array, set[Site]](set)
    roots = [x for x in order if x in cuts or x in outputs]
    last = dict(sorted((_elements(x), levels[x].computed) for x in roots))
    for array in reversed(order):
        waits = array in outputs and not sites[array]  # for its like
        level = last[_elements(array)] if waits else levels[array].computed
        home = ((level, _elements(array), pieces.get(array, 0)),)
        if array in cuts or array in outputs:
            sites[array] = {home}
        found = sites[array]
        if _is_once(array, len(found)) and (len(found) > 1 or any(x[1:] for x in found)):
            found = {home}
        elif is_gather(array):
            found = {(*site, array.operands[1:]) for site in found}
        for operand in filter(is_computed, array.operands):
            sites[operand] |= found
    return sites


def _is_once(array: Array, copies: int) -> bool:
    """Whether it is never computed in several places."""
    return isinstance(array, Contraction) or (copies > _MOST_COPIES and not is_gather(array))


def _smaller(root: Array, excess: float, cuts: Cuts) -> Cuts:
    """Cuts work into pieces that fit, where the fewest values pass from each to the next."""
    new: Cuts = {}

    def inlined(array: Array) -> list[Array]:
        return [x for x in array.operands if is_computed(x) and x not in cuts and x not in new]

    def measure(array: Array) -> int:
        cones[array] = reduce(or_, (cones[x] for x in inlined(array)), 1 << numbers[array])
        return cones[array].bit_count()

    order, cones = in_order([root], inlined), dict[Array, int]()  # a member is a bit
    numbers, most = {x: n for n, x in enumerate(order)}, _FILL * len(order) / excess
    for number, array in enumerate(order):
        if measure(array) > most and inlined(array):
            # The later half of the work may go to either piece.
            work = in_order([array], inlined)[:-1]
            early = {x for x in work if 2 * cones[x].bit_count() <= most}
            costs = {x: (_transfer(x), _operations(x) * (x in early)) for x in work}
            stores = cheapest_stores(array.operands, costs) or inlined(array)
            new |= dict.fromkeys(stores, Cause.LARGE)
            for later in order[min(numbers[x] for x in stores) : number + 1]:
                measure(later)
    return new


def _elements(array: Array) -> tuple[int, ...]:
    return array.shape[-2:][:1]


def _width(array: Array) -> int:
    """Its entries for each element, roughly."""
    return (
        max(1, array.fields)
        * prod(array.shape[:-2])
        * (_NODES if array.shape[1:][-1:] > (1,) else 1)
    )


def _operations(array: Array) -> int:
    if not isinstance(array, Map):
        return _width(array.operands[0]) if isinstance(array, Total) else 0
    return _width(array) * (1 if array.operation in _CHEAP else _FUNCTION)


def _transfer(array: Array) -> int:
    if is_gather(array):
        return NEVER  # Its source serves all other gathers too.
    if array.fields and not array.shape:
        return NEVER  # No kernel stores that.
    is_usual = array.dtype != bool and is_readable(array.shape)
    return _width(array) * _TRANSFER * (1 if is_usual else _UNREADABLE)
