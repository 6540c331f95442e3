"""Writes terms as a kernel. Its text and static sizes say nothing of the mesh's size."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from facemass.api.settings import precision_of
from facemass.cache import digest
from facemass.graph.dag import in_order
from facemass.graph.nodes import Constant
from facemass.kernel import definition
from facemass.kernel.definition import ELEMENTS, Kernel
from facemass.kernel.problem import Problem
from facemass.planning import terms
from facemass.planning.arrays import Array, Layers, Shape, Stack
from facemass.planning.notation import written
from facemass.planning.parts import Part
from facemass.planning.places import Grid, fixed, own_element, own_node, own_places
from facemass.planning.terms import Term

_EXTREMA = {"maximum": "max", "minimum": "min"}
_REDUCTIONS = {
    "add": "sum({}, {})",
    "multiply": "product({}, {})",
    # Spelled out, since max(j, x) is the larger of the two if x does not depend on j.
    **{operation: f"reduce({name}, {{}}, {{}})" for operation, name in _EXTREMA.items()},
}
_MAX_NESTING = 60  # brackets in a statement, which parsers and compilers recurse into
_NODE = "@"  # stands for the loop over nodes, until a statement or a sum names it
_PARTNER = "$"  # and this for the other node of a pair
_FIELD = "?"  # and this for the loop over fields
_PARAMETERS = str.maketrans({_NODE: "a", _PARTNER: "b", _FIELD: "c"})


@dataclass(frozen=True)
class FusedKernel:
    problem: Problem
    counts: Mapping[str, int]
    arrays: Mapping[str, Array]  # those that it reads and writes
    numbers: Mapping[str, Array]
    tables: Mapping[str, np.ndarray]
    bytes_moved: int  # each entry once


def write_fused(part: Part) -> FusedKernel:
    return _Writer(part.stores, part.stacks).kernel()


class _Writer:
    def __init__(self, stores: Mapping[Array, list[Term]], stacks: Mapping[Array, Stack]) -> None:
        self.stores, self.holders, first = stores, stacks, next(iter(stores))
        self.dtype, self.elements = first.dtype, first.shape[-2:][0]
        self.stored: dict[Term, Term] = {
            load: term
            for array, values in stores.items()
            for load, term in zip(_own_loads(array), values, strict=True)
        }
        self.declared: dict[str, definition.Array] = {}
        self.counts, self.sizes = {self.elements: ELEMENTS}, dict[str, int]()
        self.loops, self.lines = dict[str, int](), list[str]()
        self.arrays, self.numbers = dict[Array, str](), dict[Array, str]()
        self.matrices, self.indices = dict[Constant, str](), dict[tuple[Grid, str], str]()
        self.tables: dict[str, np.ndarray] = {}
        self.stacks: dict[tuple[str, Shape], list[np.ndarray]] = defaultdict(list)
        self.texts: dict[Term, str] = {}
        self.entries = Counter[Array]()  # that are read or written

    def kernel(self) -> FusedKernel:
        for array in dict.fromkeys(self.holders.get(x, x) for x in self.stores):
            self.arrays[array] = self._declare("out", self._sizes_of(array), kind="output")
        self._write_temporaries()
        for load, term in self.stored.items():
            assert isinstance(load, terms.Load)
            self._state(f"{self._load(load)} = {self.texts[term]}", load)
        for (name, shape), layers in self.stacks.items():
            self.tables[name] = np.stack(layers)
            kind = "mask" if self.tables[name].dtype == np.int8 else "data"
            sizes = (self._size(len(layers)), *self._grid_sizes(shape))
            self.declared[name] = definition.Array(name, sizes, kind)

        bounds = [f"0 <= iel < {ELEMENTS}", *(f"0 <= {i} < {n}" for i, n in self.loops.items())]
        domain = f"{{[{', '.join(['iel', *self.loops])}]: {' and '.join(bounds)}}}"
        counts = {name: count for count, name in self.counts.items()}
        meanings: dict[str, int | str] = {**self.sizes, **dict.fromkeys(counts, "elements")}
        text = "\n".join(self.lines)
        kernel = Kernel(f"fused_{digest(text)[:8]}", domain, text, self.declared, meanings)
        problem = Problem(
            kernel,
            self.sizes,
            precision_of(self.dtype),
            matrices={name: matrix.values for matrix, name in self.matrices.items()},
            index_types={n: str(t.dtype) for n, t in self.tables.items() if t.itemsize < 4},
        )
        arrays, numbers = (
            {v: k for k, v in names.items()} for names in (self.arrays, self.numbers)
        )
        moved = sum(min(x.nbytes, n * x.dtype.itemsize) for x, n in self.entries.items())
        moved += sum(table.nbytes for table in self.tables.values())
        return FusedKernel(problem, counts, arrays, numbers, self.tables, moved)

    def _write_temporaries(self) -> None:
        """For the terms that are used more than once, or lie deep in a formula."""

        def operands_of(term: Term) -> tuple[Term, ...]:
            return (self.stored[term],) if term in self.stored else term.operands

        order = in_order(self.stored.values(), operands_of)
        uses, depths = Counter(self.stored.values()), Counter[Term]()
        for term in order:
            uses.update(operands_of(term) * (1 + (getattr(term, "operation", "") == "isnan")))
        for term in order:
            if term in self.stored:
                self.texts[term] = self.texts[self.stored[term]]
                depths[term] = depths[self.stored[term]]
                continue
            text = self._text(term)
            is_sum = isinstance(term, terms.Product | terms.Reduction | terms.OverFields)
            is_shared = uses[term] > 1 and (term.operands or isinstance(term, terms.Load))
            depth = 1 + max((depths[operand] for operand in term.operands), default=0)
            is_shared = is_shared or depth > _MAX_NESTING
            depths[term] = 0 if is_shared and not isinstance(term, terms.AtPartner) else depth
            if _PARTNER in text:  # A rule, since nothing is stored for each pair.
                if is_shared and not isinstance(term, terms.AtPartner):
                    name, body = f"t{len(self.lines)}", text.translate(_PARAMETERS)
                    self.lines.append(f"{name}(a, b{', c' * bool(term.fields)}) := {body}")
                    text = f"{name}({_NODE}, {_PARTNER}{f', {_FIELD}' * bool(term.fields)})"
            elif is_sum or is_shared:
                index = [*[_FIELD] * bool(term.fields), "iel", *[_NODE] * bool(term.nodes)]
                name = f"t{len(self.lines)}[{', '.join(index)}]"
                self._state(f"<> {name} = {text}", term)
                text = name
            self.texts[term] = text

    def _state(self, statement: str, like: Term) -> None:
        for mark, letter, length in ((_NODE, "i", like.nodes), (_FIELD, "c", like.fields)):
            statement = statement.replace(mark, self._loop(letter, length)) if length else statement
        self.lines.append(statement)

    def _text(self, term: Term) -> str:
        operands = [self.texts[operand] for operand in term.operands]
        match term:
            case terms.Literal(value):
                return f"({value!r})" if value < 0 else repr(abs(value))
            case terms.Scalar(array):
                return self._number(array)
            case terms.Table(values):
                return self._table(values, _grid_index(values.shape, term.nodes))
            case terms.ByField(values):
                return self._table(values[None], _FIELD)
            case terms.OverFields(operands=(summed,)):
                loop = self._loop("s", summed.fields)
                return f"sum({loop}, {operands[0].replace(_FIELD, loop)})"
            case terms.Load():
                return self._load(term)
            case terms.Product(matrix):
                j = self._loop("j", matrix.values.shape[1])
                entry = f"{self._matrix(matrix)}[{_NODE}, {j}]"
                return f"sum({j}, {entry} * {operands[0].replace(_NODE, j)})"
            case terms.Entry(matrix):
                return f"{self._matrix(matrix)}[{_NODE}, {_PARTNER}]"
            case terms.AtPartner():
                return operands[0].replace(_NODE, _PARTNER)
            case terms.Pick(operands=(product,)):
                return operands[0].replace(_NODE, self._index(term.rows, self._size(product.nodes)))
            case terms.Reduction(operation):
                j = self._loop("j", term.length)
                text = operands[0].replace(_PARTNER if term.nodes else _NODE, j)
                return _REDUCTIONS[operation].format(j, text)
        assert isinstance(term, terms.Pointwise)
        return written(_EXTREMA.get(term.operation, term.operation), operands)

    def _matrix(self, matrix: Constant) -> str:
        if matrix not in self.matrices:
            sizes = tuple(map(self._size, matrix.values.shape))
            self.matrices[matrix] = self._declare("matrix", sizes, kind="matrix")
        return self.matrices[matrix]

    def _number(self, array: Array) -> str:
        if array not in self.numbers:
            self.numbers[array] = self._declare("number", (), kind="scalar")
        return f"({self.numbers[array]} > 0.5)" if array.dtype == bool else self.numbers[array]

    def _table(self, values: np.ndarray, index: str) -> str:
        """Tables of one shape are layers of one argument."""
        is_mask, shape = values.dtype == bool, values.shape
        name = f"{'masks' if is_mask else 'factors' if shape[0] > 1 else 'weights'}_{shape[1]}"
        name += "_shared" * (is_mask and shape[0] == 1)
        layers = self.stacks[name, shape]
        layers.append(values.astype(np.int8) if is_mask else values)
        entry = f"{name}[{len(layers) - 1}, {index}]"
        return f"({entry} != 0)" if is_mask else entry

    def _load(self, load: terms.Load) -> str:
        array, place = load.array, load.place
        self.entries[array] += self.elements * max(1, load.nodes) * max(1, load.fields)
        if stack := self.holders.get(array):
            array, place = stack, (fixed(stack.operands.index(array)), *place)
        sizes = self._sizes_of(array)
        if array not in self.arrays:
            self.arrays[array] = self._declare("in", sizes)
        indices = [_FIELD if load.fields else str(load.layer)] * bool(array.fields)
        indices += map(self._index, place, sizes[len(indices) :])
        return f"{self.arrays[array]}[{', '.join((*indices, '0')[: len(sizes)])}]"

    def _index(self, index: Grid, size: str) -> str:
        values = index.values
        if size == ELEMENTS and index is own_element(self.elements):
            return "iel"
        if size in self.sizes and values.size == 1:
            return str(values.item())
        if size in self.sizes and index.nodes and index is own_node(index.nodes):
            return _NODE
        if (index, size) not in self.indices:
            name = self._declare("index", self._grid_sizes(values.shape), "index", size)
            narrow = size in self.sizes and self.sizes[size] <= np.iinfo(np.int8).max
            self.indices[index, size] = name
            self.tables[name] = values.astype(np.int8 if narrow else np.int32, copy=False)
        return f"{self.indices[index, size]}[{_grid_index(values.shape, index.nodes)}]"

    def _sizes_of(self, array: Array) -> tuple[str, ...]:
        if not array.shape:
            return (self._size(1),)
        *components, elements, nodes = *array.stored_shape, *[1] * (len(array.shape) == 1)
        count = self.counts.setdefault(elements, f"count{len(self.counts)}")
        return (*map(self._size, components), count, self._size(nodes))

    def _grid_sizes(self, shape: Shape) -> tuple[str, ...]:
        return (*[ELEMENTS] * (shape[0] > 1), self._size(shape[1]))

    def _size(self, length: int) -> str:
        self.sizes[f"n{length}"] = length
        return f"n{length}"

    def _loop(self, letter: str, length: int) -> str:
        self.loops[f"{letter}{length}"] = length
        return f"{letter}{length}"

    def _declare(
        self, stem: str, sizes: tuple[str, ...], kind: str = "data", indexes: str | None = None
    ) -> str:
        name = f"{stem}{len(self.declared)}"
        self.declared[name] = definition.Array(name, sizes, kind, indexes=indexes)
        return name


def _own_loads(array: Array) -> list[terms.Load]:
    layers = range(array.fields) if isinstance(array, Layers) else [None]
    return [terms.Load(array, place, n) for n in layers for place in own_places(array.shape)]


def _grid_index(shape: Shape, nodes: int) -> str:
    rows, columns = shape
    column = (
        "0" if columns == 1 else _NODE if columns == nodes else f"{_NODE} // {nodes // columns}"
    )
    return f"iel, {column}" if rows > 1 else column
