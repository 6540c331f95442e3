"""Finds the formulas that a solver has written out for each of many fields, and keeps one of each.

A family is a tuple of arrays, one for each field. It becomes one array that has `fields`, and so a
loop in a kernel. The search starts at long sums, and at products that are made alike. From there it
follows the members' operands together, down to what they share, to numbers and to inputs.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress

from facemass.graph.dag import in_order
from facemass.planning.arrays import (
    Array,
    Call,
    Contraction,
    Input,
    Known,
    Layer,
    Layers,
    Map,
    Total,
)
from facemass.planning.operations import astype, filled, only_value

_FIELDS = range(9, 65)  # The compiler writes out fewer, and more crowd local memory.
_MOST_FORMS = 3  # in one family, as where some polynomials lack a term; each pass computes all
# Arrays, which take some seconds to build. Loops cost a copy of the fields' inputs and results.
_LEAST_SAVING = 2000

Family = tuple[Array, ...]
Node = Array | Family


class _Unlike(Exception):
    """The members of a family have too little in common."""


def with_fields_as_loops(outputs: Sequence[Array]) -> Sequence[Array]:
    order = in_order(outputs, _operands)
    if len(order) < _LEAST_SAVING:
        return outputs
    families = _Families(order)
    for total, terms in sorted(_long_sums(order), key=lambda found: -len(found[1])):
        with suppress(_Unlike):
            families.add_sum(total, terms)
    for products in reversed(_like_products(order)):
        with suppress(_Unlike):
            families.add_products(products)
    if not families.places and not families.sums:
        return outputs
    rolled = families.rolled(outputs)
    return rolled if len(order) - len(in_order(rolled, _operands)) >= _LEAST_SAVING else outputs


class _Families:
    def __init__(self, order: Sequence[Array]) -> None:
        self.sums: dict[Array, Node] = {}
        # Inputs and products are in one family at most, or they would be copied or done again.
        self.places: dict[Array, tuple[Family, int]] = {}
        self._partial = set[Family]()  # the beginnings of those sums
        self._parts: dict[Family, list[Node]] = {}
        self._steps = len(order) // 2  # that are left, so that the search takes linear time
        self._depths = Counter[Array]()  # the products and calls on the way to each
        for array in order:
            below = max((self._depths[x] for x in array.operands), default=0)
            self._depths[array] = below + isinstance(array, Contraction | Call)

    def add_sum(self, total: Array, terms: Family) -> None:
        if len({*terms}) < len(terms) or terms in self._partial:
            raise _Unlike
        self._add(terms)
        self._partial.update(terms[:n] for n in range(len(terms)))
        self.sums[total] = terms

    def add_products(self, products: Family) -> None:
        """Their order is free, so it is that of the inputs' family."""
        inputs = next(filter(_is_given, self._walk(products)), products)
        ranks = {x: self.places.get(u, (None, 0))[1] for x, u in zip(products, inputs, strict=True)}
        self._add(tuple(sorted(products, key=ranks.__getitem__)))

    def _add(self, family: Family) -> None:
        places: dict[Array, tuple[Family, int]] = {}
        new = {x: parts for x, parts in self._walk(family).items() if x not in self._parts}
        for members in new:
            if _is_given(members) or {*map(type, members)} == {Contraction}:
                self._place(members, places)
        self._parts |= new
        self.places |= places

    def _walk(self, root: Family) -> dict[Family, list[Node]]:
        """The parts of each family below the root."""
        found, pending = dict[Family, list[Node]](), [root]
        while pending:
            if (family := pending.pop()) not in found:
                self._steps -= 1
                if self._steps < 0:
                    raise _Unlike
                found[family] = _parts(family)
                below = () if family in self._parts else found[family]
                pending += [part for part in below if isinstance(part, tuple)]
        return found

    def _place(self, family: Family, places: dict[Array, tuple[Family, int]]) -> None:
        is_taken = any(x in places or x in self.places for x in family)
        # At one depth, none of them needs another.
        if is_taken or len({*family}) < len(family) or len({*map(self._depths.get, family)}) > 1:
            raise _Unlike
        places |= {array: (family, number) for number, array in enumerate(family)}

    def rolled(self, outputs: Sequence[Array]) -> list[Array]:
        new: dict[Node, Array] = {}
        for node in in_order(list[Node](outputs), self._needs):
            operands = tuple(new[x] for x in self._needs(node))
            if isinstance(node, tuple):
                new[node] = _as_one(node, operands)
            elif node in self.sums:
                new[node] = Total(node.shape, node.dtype, operands)
            elif isinstance(node, Contraction) and node in self.places:
                new[node] = Layer(node.shape, node.dtype, operands, self.places[node][1])
            else:
                new[node] = node.with_operands(operands) if operands else node
        return [new[array] for array in outputs]

    def _needs(self, node: Node) -> Sequence[Node]:
        if isinstance(node, tuple):
            return self._parts[node]
        if isinstance(node, Contraction) and node in self.places:
            return [self.places[node][0]]
        return [self.sums[node]] if node in self.sums else _operands(node)


def _parts(family: Family) -> list[Node]:
    """What the family is made of: its forms, its members, or the families of their operands."""
    forms = _forms(family)
    if len(forms) > _MOST_FORMS or {x.dtype.char for x in family} not in ({"d"}, {"f"}, {"?"}):
        raise _Unlike
    if len(forms) > 1:
        return [_shared(tuple(x if x in form else form[0] for x in family)) for form in forms]
    if _is_given(family) or only_value(family[0]) is not None:
        return [*family]
    parts = [*map(_shared, zip(*(x.operands for x in family), strict=True))]
    has_constants = any(isinstance(x, tuple) and x[0].is_constant for x in parts)
    if has_constants and isinstance(family[0], Contraction):
        raise _Unlike  # A matrix is compiled in.
    return parts


def _as_one(family: Family, parts: tuple[Array, ...]) -> Array:
    first, forms = family[0], _forms(family)
    if len(forms) > 1:
        shape = max((x.shape for x in family), key=len)
        result = astype(parts[0], first.dtype, shape)
        for form, part in zip(forms[1:], parts[1:], strict=True):
            flags = tuple(filled((), x in form, bool) for x in family)
            operands = Layers((), flags[0].dtype, flags), part, result
            result = Map(shape, first.dtype, operands, "where")
        return result
    if _is_given(family) or only_value(first) is not None:
        return Layers(first.shape, first.dtype, parts)
    return first.with_operands(parts)


def _forms(family: Family) -> list[list[Array]]:
    """Its members by their last operation."""
    if len({x.shape for x in family} - {()}) > 1:
        raise _Unlike
    forms = defaultdict[Hashable, list[Array]](list)
    for array in family:
        forms[_head(array)].append(array)
    return [*forms.values()]


def _head(array: Array) -> Hashable:
    """Equal for arrays that differ only in their operands, or in their values."""
    if only_value(array) is not None:
        return Known, array.shape, array.dtype
    if isinstance(array, Input | Call) and len(array.shape) == 2:
        return Input, array.shape, array.dtype
    if isinstance(array, Input | Call) or (array.is_constant and not isinstance(array, Map)):
        return array
    return type(array), array.shape, array.dtype, len(array.operands), *array.details


def _shared(family: Family) -> Node:
    return family[0] if len({*family}) == 1 else family


def _is_given(family: Family) -> bool:
    return isinstance(family[0], Input | Call) and len(_forms(family)) == 1


def _operands(array: Array) -> Sequence[Array]:
    return () if array.is_constant else array.operands


def _long_sums(order: Sequence[Array]) -> Iterator[tuple[Array, Family]]:
    """Each partial sum whose terms are added from left to right, as a loop adds them."""
    terms, uses = dict[Array, Family](), Counter(x for array in order for x in array.operands)
    for array in filter(_is_sum, order):
        left, right = array.operands
        # A partial sum with another use is an iteration, whose terms need each other.
        start = terms[left] if left in terms and uses[left] == 1 else (left,)
        found = (*start, right)[int(only_value(left) == 0) : _FIELDS.stop]
        if all(x.shape == array.shape != () and not _is_sum(x) for x in found):
            terms[array] = found
    return (found for found in terms.items() if len(found[1]) in _FIELDS)


def _is_sum(array: Array) -> bool:
    is_real = array.dtype.kind == "f" and not array.is_constant
    return is_real and isinstance(array, Map) and array.operation == "add"


def _like_products(order: Sequence[Array]) -> list[Family]:
    """Those that are made by the same steps, of whatever inputs and numbers."""
    numbers, kinds = dict[Array, int](), dict[Hashable, int]()
    alike = defaultdict[int, list[Array]](list)
    for array in order:
        below = () if isinstance(array, Call) else _operands(array)
        numbers[array] = kinds.setdefault((_head(array), *(numbers[x] for x in below)), len(kinds))
        if isinstance(array, Contraction) and not array.is_constant:
            alike[numbers[array]].append(array)
    return [tuple(products) for products in alike.values() if len(products) in _FIELDS]
