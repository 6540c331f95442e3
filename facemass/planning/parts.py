"""The work of one launch, and how much of that a device and the compiler can take."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from facemass.device import Device
from facemass.kernel.source import MAX_STATEMENTS
from facemass.planning.arrays import Array, Stack
from facemass.planning.cuts import Cuts
from facemass.planning.places import own_element, own_node, own_places
from facemass.planning.terms import ByField, Entry, Load, Product, Scalar, Table, Term

_GENERIC_STATEMENTS = 400  # loopy orders them in quadratic time.
_ARRAY_BYTES, _NUMBER_BYTES = 16, 8  # of arguments; an array comes with an offset
_SPARE_BYTES = 64  # for lengths, and for what a recipe adds
# A work-item gathers all fields on both sides of a face at once. More leave room for few warps.
_GATHERED_BYTES = 512
_LEAST_TILE = 4  # elements, whose products' operands and results fit in local memory
_LITTLE_MORE = 1.25  # times what one store takes of those by itself
_MOST_APART = 2  # temporaries of one kind; more are stacked, since each costs the host time


@dataclass
class Part:
    stores: dict[Array, list[Term]]  # with terms if the kernel is a fused one
    reads: dict[Array, None]  # from memory
    work: set[Term | Array]
    missed: str = ""  # why it is not fused
    shares_with: Hashable = None  # parts that agree in this can be one launch
    own_reads: set[Array] = field(default_factory=set)  # each element reads only its own entries
    results: int = 0  # the fields of those stores that have products
    causes: Cuts = field(default_factory=dict)
    stacks: dict[Array, Stack] = field(default_factory=dict)  # that hold what it reads and stores
    leaves: set[Term] = field(default_factory=set)  # its products, and its terms without operands

    def share_of(self, device: Device) -> float:
        """Of the statements or the arguments that a kernel can have, whichever is more."""
        if not self.work:
            return 0
        arrays = {self.stacks.get(x, x) for x in (*self.reads, *self.stores)}
        if self.missed:
            statements, numbers = _GENERIC_STATEMENTS, {x for x in arrays if not x.shape}
            lengths = sum(len(shape) for shape in {x.shape for x in arrays})
            size = _NUMBER_BYTES * (len(numbers) + lengths) + _ARRAY_BYTES * len(arrays - numbers)
        else:
            statements, scalars = MAX_STATEMENTS, sum(isinstance(x, Scalar) for x in self.leaves)
            size = _NUMBER_BYTES * scalars + _ARRAY_BYTES * (len(arrays) + len({*self._tables()}))
        return max(len(self.work) / statements, (size + _SPARE_BYTES) / device.argument_bytes)

    def _tables(self) -> Iterator[Hashable]:
        for term in self.leaves:
            if isinstance(term, Table | ByField):
                yield term.values.shape, term.values.dtype
            elif isinstance(term, Product | Entry):
                yield term.matrix
            elif isinstance(term, Load):
                for index in term.place:
                    rows, columns = index.values.shape
                    if index is not (own_element(rows) if rows > 1 else own_node(columns)):
                        yield from [index] * (rows * columns > 1)

    def crowding(self, device: Device) -> float:
        """The share that it takes of a GPU's local memory or registers, if it has products."""
        products = [term for term in self.leaves if isinstance(term, Product)]
        if device.type == "cpu" or not products:
            return 0
        operands = {(x.operands[0], x.matrix.values.shape[1]) for x in products}
        tiles = sum(max(1, x.fields) * n for x, n in operands)
        tiles += self.results * max(product.nodes for product in products)
        first = next(iter(self.stores))
        loads = (x for x in self.leaves if isinstance(x, Load) and x.array.shape == first.shape)
        own = own_places(first.shape)
        gathers = max(Counter(x.nodes for x in loads if x.place not in own).values(), default=0)
        shares = _LEAST_TILE * tiles / device.local_memory, gathers / _GATHERED_BYTES
        return max(shares) * first.dtype.itemsize


def launches_of(
    parts: Sequence[Part],
    kinds: Mapping[Array, Hashable],
    stacks: Mapping[Array, Stack],
    device: Device,
) -> Iterator[Part]:
    """As few as hold the parts, in turn. Stores that have one of the `kinds` may be stacked."""

    def joined(first: Part, second: Part) -> Part:
        stores = first.stores | second.stores
        reads = {x: None for x in first.reads | second.reads if x not in stores}
        held = {x: stacks[x] for x in reads if x in stacks} | _stacked(stores, kinds)
        return Part(
            stores, reads, first.work | second.work, first.missed,
            results=first.results + second.results * (second is not first),
            causes=first.causes | second.causes, stacks=held, leaves=first.leaves | second.leaves,
        )  # fmt: skip

    launch, room = joined(parts[0], parts[0]), _room(parts[0], device)
    for part in parts[1:]:
        both, room = joined(launch, part), max(room, _room(part, device))
        if both.share_of(device) > 1 or both.crowding(device) > room:
            yield launch
            both, room = joined(part, part), _room(part, device)
        launch = both
    yield launch


def _room(part: Part, device: Device) -> float:
    """Where one store crowds a launch anyway, those that add little to it may join."""
    return max(1, _LITTLE_MORE * part.crowding(device))


def _stacked(stores: Mapping[Array, object], kinds: Mapping[Array, Hashable]) -> dict[Array, Stack]:
    alike = defaultdict[Hashable, list[Array]](list)
    for array in filter(kinds.__contains__, stores):
        alike[kinds[array]].append(array)
    stacks = (
        Stack((len(layers), *layers[0].shape), layers[0].dtype, tuple(layers))
        for layers in alike.values()
        if len(layers) > _MOST_APART
    )
    return {layer: stack for stack in stacks for layer in stack.operands}
