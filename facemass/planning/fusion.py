"""Expresses an array at a place as terms of one element, back to the arrays that are in memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial, reduce
from itertools import product
from math import prod

import numpy as np

from facemass.graph.nodes import Constant
from facemass.kernel.roundoff import without_roundoff
from facemass.planning import places
from facemass.planning.arrays import (
    Array,
    Call,
    Contraction,
    Input,
    Labels,
    Layer,
    Layers,
    Map,
    Take,
    Total,
    is_computed,
)
from facemass.planning.cuts import Cause, Cuts
from facemass.planning.operations import filled, only_value
from facemass.planning.places import Grid, Place, fixed
from facemass.planning.tensor_products import face_by_face
from facemass.planning.terms import (
    AtPartner,
    ByField,
    Entry,
    Literal,
    Load,
    OverFields,
    Pick,
    Product,
    Reduction,
    Scalar,
    Table,
    Term,
    pointwise,
)
from facemass.recursion import deep

_MAX_WRITTEN_OUT, _MAX_DIRECTIONS = 32, 3
_NOT_FUSED = {"floor_divide", "remainder", "bitwise_and", "bitwise_or", "bitwise_xor"}
_UNMASKED = fixed(0)

At = Mapping[int | None, Grid]  # by label
Factor = tuple[Array, Labels]


class Unfit(Exception):
    """Work that no fused kernel does. The message says why."""


class Fuser:
    """For kernels of one precision. It adds to `cuts` what they cannot compute, but can read."""

    def __init__(self, dtype: np.dtype, cuts: Cuts) -> None:
        self.dtype, self.cuts = dtype, cuts
        self._at = cache(self._inlined_or_loaded)
        clipped = cache(lambda index, length: places.clipped(index.values, length))
        self._composed = cache(lambda x, length, *at: places.compose(clipped(x, length), *at))
        self._exact = cache(lambda x: without_roundoff(x.values.squeeze()).reshape(x.shape))
        self._settled = cache(Grid.settled)
        self._mask = cache(lambda x: places.grid(np.where(x.values, 0, places.UNUSED), x.nodes))
        self._by_field = cache(lambda x: ByField(np.array([*map(only_value, x.operands)])))
        self._weights = cache(lambda row: Table(row.values[None], len(row.values)))

    def terms(self, array: Array) -> list[Term]:
        """One for each of the array's own places, or for each of its layers."""
        if self.dtype not in (np.float32, np.float64):
            raise Unfit(f"its values are {self.dtype}")
        if not array.shape:
            raise Unfit("its result is one number")
        _check_shape(array)
        if isinstance(array, Layers):
            return [term for layer in array.operands for term in self._own_terms(layer)]
        return [self._computed(array, place) for place in places.own_places(array.shape)]

    def _own_terms(self, array: Array) -> list[Term]:
        return [self._term(array, place) for place in places.own_places(array.shape)]

    def _term(self, array: Array, place: Place) -> Term:
        return self._at(array, places.broadcast(place, array.shape))

    @deep
    def _inlined_or_loaded(self, array: Array, place: Place) -> Term:
        if array.dtype not in (self.dtype, bool):
            raise Unfit(f"it mixes {array.dtype} with {self.dtype}")
        if isinstance(array, Layers) and not is_computed(array):
            return self._by_field(array)
        if places.is_of_pairs(place):
            return self._of_pairs(array, place)
        if any(index.of_partner for index in place):
            term = self._at(array, tuple(places.of_partner(index, False) for index in place))
            return AtPartner((term,)) if term.nodes else term
        if array.is_constant:
            return self._constant(array, place)
        if array.is_number:
            return Scalar(array)
        if array not in self.cuts and not isinstance(array, Input | Call):
            try:
                return self._computed(array, place)
            except Unfit:
                if array.dtype != self.dtype or not places.is_readable(array.shape):
                    raise
                self.cuts[array] = Cause.UNFIT
        if array.dtype != self.dtype:
            raise Unfit("it reads an array of truth values")
        _check_shape(array)
        return Load(array, tuple(map(self._settled, place)), None)

    def _of_pairs(self, array: Array, place: Place) -> Term:
        """A matrix is all that is stored for pairs of nodes. Even geometry is computed afresh."""
        if array.is_constant and not any(index.varies_by_element for index in place):
            at: At = dict(enumerate(place))
            columns = {axis: index for axis, index in at.items() if index.of_partner}
            block = self._block((array, (*at,)), at, columns)
            entry = Entry(Constant.of(block.astype(self.dtype)), len(block))
            return pointwise("not_equal", entry, Literal(0.0)) if array.dtype == bool else entry
        if array in self.cuts or not isinstance(array, Map | Take | Contraction):
            raise Unfit("it reads a value for each pair of nodes")
        return self._computed(array, place)

    def _constant(self, array: Array, place: Place) -> Term:
        if _is_rescaled(array) or _has_new_axis(array):  # That is cheaper than another table.
            return self._computed(array, place)
        values = places.alike_along(1, places.look_up(array.values, place))
        if values.dtype == bool:
            values = places.alike_along(0, values)
        if values.size > 1:
            return Table(values, places.nodes_of(place) if values.shape[1] > 1 else 0)
        value = float(values.item())
        is_plain = np.isfinite(value) and repr(value) != "-0.0"
        return Literal(value) if is_plain else Scalar(filled((), value, self.dtype))

    def _computed(self, array: Array, place: Place) -> Term:
        match array:
            case Take():
                return self._taken(array, place, _UNMASKED)
            case Layer(operands=(whole,), number=number):
                _check_shape(whole)
                return Load(whole, tuple(map(self._settled, place)), number)
            case Total(operands=(whole,)):
                term = self._term(whole, place)
                if not term.fields:
                    raise Unfit("the terms of a long sum are all the same")
                return OverFields((term,), term.nodes)
            case Contraction():
                return self._contracted(array, dict(zip(array.output, place, strict=True)))
            case Map(operation="where"):
                return self._chosen(*array.operands, place=place)
            case Map(operation="astype"):
                term = self._term(array.operands[0], place)
                if array.dtype == array.operands[0].dtype:
                    return term
                if array.dtype == bool:
                    return pointwise("not_equal", term, Literal(0.0))
                return pointwise("where", term, Literal(1.0), Literal(0.0))
            case Map(operation=operation) if operation not in _NOT_FUSED:
                if operation in ("add", "multiply") and array.dtype == bool:
                    operation = "logical_or" if operation == "add" else "logical_and"
                return pointwise(operation, *(self._term(x, place) for x in array.operands))
        raise Unfit(f"it applies {getattr(array, 'operation', 'a program')}")

    def _taken(self, array: Take, place: Place, mask: Grid) -> Term:
        if not all(index.is_constant for index in array.indices):
            raise Unfit("its indices are computed at each call")
        if any(places.is_of_pairs(places.broadcast(place, x.shape)) for x in array.indices):
            raise Unfit("it joins the axes of two nodes")
        source_place = tuple(
            self._composed(index, length, places.broadcast(place, index.shape), mask)
            for index, length in zip(array.indices, array.source.shape, strict=True)
        )
        return self._term(array.source, source_place)

    def _chosen(self, *operands: Array, place: Place) -> Term:
        condition, (_, then, otherwise) = self._term(operands[0], place), operands
        if isinstance(condition, Literal):
            return self._term(then if condition.value else otherwise, place)
        is_gather = isinstance(then, Take) and not then.is_constant and then not in self.cuts
        is_gather &= not places.is_of_pairs(place)
        if isinstance(condition, Table) and isinstance(then, Take) and is_gather:
            first = self._taken(then, places.broadcast(place, then.shape), self._mask(condition))
        else:
            first = self._term(then, place)
        return pointwise("where", condition, first, self._term(otherwise, place))

    def _contracted(self, array: Contraction, at: At) -> Term:
        if array.dtype == bool:
            raise Unfit("it reduces truth values")
        factors, lengths = list(zip(array.operands, array.inputs, strict=True)), array.reduced
        at = {**at, None: fixed(0)}
        is_of_pairs = places.is_of_pairs(at.values())
        # The label that runs over nodes is, by custom, the last of the data.
        ends = [labels[-1] for x, labels in factors if labels and not x.is_constant]
        column = max(lengths, key=lambda label: (label in ends, lengths[label]), default=None)
        if column is not None and lengths[column] <= places.MAX_NODES and not is_of_pairs:
            summed = [factor for factor in factors if column in factor[1]]
            along_nodes = [f for f in summed if any(at[n].nodes for n in f[1] if n in at)]
            if not along_nodes:
                return self._reduced(array, factors, column, at)
            (matrix, labels), *others = along_nodes
            shared = not any(at[label].varies_by_element for label in labels if label in at)
            if array.operation == "add" and not others and matrix.is_constant and shared:
                factors.remove(along_nodes[0])
                return self._products(along_nodes[0], factors, lengths, column, at)
            if _runs_over_partners(column, lengths[column], along_nodes, at):
                with suppress(Unfit):
                    return self._reduced(
                        array, factors, column, at, places.nodes_of([*at.values()])
                    )
        points = _points(lengths, list(lengths), at)
        return _combined(array.operation, [self._multiplied(factors, point) for point in points])

    def _reduced(
        self, array: Contraction, factors: list[Factor], column: int, at: At, rows: int = 0
    ) -> Term:
        """Over an element's nodes, or with `rows` over the partners of each of so many nodes."""
        lengths = array.reduced
        summed = places.of_partner(places.own_node(lengths[column]), bool(rows))
        inside = [factor for factor in factors if column in factor[1]]
        outside = [factor for factor in factors if column not in factor[1]]
        terms = []
        for point in _points(lengths, [label for label in lengths if label != column], at):
            operand = self._multiplied(inside, {**point, column: summed})
            total = Reduction(array.operation, (operand,), lengths[column], rows)
            terms.append(self._multiplied(outside, point, total))
        return _combined(array.operation, terms)

    def _products(
        self, matrix: Factor, factors: list[Factor], lengths: Mapping[int, int], column: int, at: At
    ) -> Term:
        """A product for each block of the matrix, of a sum over the labels that it lacks."""
        columns: dict[int | None, Grid] = {column: places.own_node(lengths[column])}
        others, runs = [label for label in lengths if label != column], 1
        at_rows = [f for f in factors if any(at[label].nodes for label in f[1] if label in at)]
        if len(others) == 1 and not at_rows and _lies_in_runs(others[0], column, matrix, factors):
            # An element's faces become one axis, so that the flux is written once for all.
            runs, run = lengths[others[0]], np.arange(lengths[column])
            columns[column] = places.grid(np.tile(run, (1, runs)), runs * len(run))
            columns[others.pop()] = places.grid(np.arange(runs)[None], runs * len(run))
        blocks = [n for n in others if any(n in labels for _, labels in (matrix, *at_rows))]
        summed = [label for label in others if label not in blocks]
        inside = [factor for factor in factors if {*columns, *summed} & {*factor[1]}]
        outside = [factor for factor in factors if factor not in inside]

        terms = []
        for point in _points(lengths, blocks, at):
            block = self._block(matrix, point, columns)
            parts = [self._multiplied(inside, p) for p in _points(lengths, summed, point | columns)]
            applied = self._applied(Constant.of(block), pointwise("add", *parts), runs)
            terms.append(self._multiplied(outside, point, applied))
        return pointwise("add", *terms)

    def _block(self, matrix: Factor, at: At, columns: At) -> np.ndarray:
        """The rows that the nodes at hand need."""

        def spread(index: Grid) -> np.ndarray:
            return index.values.repeat(max(1, index.nodes // index.values.shape[1]), axis=1)

        array, labels = matrix
        index = tuple(spread(columns[n]) if n in columns else spread(at[n]).T for n in labels)
        if not np.isfinite(block := self._exact(array)[index]).all():
            raise Unfit("its matrix is not finite")
        return block

    def _applied(self, matrix: Constant, operand: Term, faces: int) -> Term:
        if faces == 1 or not (form := face_by_face(matrix, faces)):
            return Product(matrix, (operand,), len(matrix.values))
        on_faces, nodes = (
            Product(form.shared, (operand,), len(form.shared.values)),
            len(matrix.values),
        )
        picks = (Pick((on_faces,), places.grid(rows[None], nodes), nodes) for rows in form.rows)
        weights = (self._weights(Constant.of(row)) for row in form.weights)
        return pointwise("add", *map(partial(pointwise, "multiply"), weights, picks))

    def _multiplied(self, factors: Sequence[Factor], at: At, *more: Term) -> Term:
        terms = [self._term(x, tuple(at[label] for label in labels)) for x, labels in factors]
        return pointwise("multiply", *terms, *more) if terms or more else Literal(1.0)


def _check_shape(array: Array) -> None:
    if not places.is_readable(array.shape):
        raise Unfit("an array's axes are not (..., elements, nodes)")


def _is_rescaled(array: Array) -> bool:
    if not isinstance(array, Map) or array.operation != "multiply" or array.dtype == bool:
        return False
    first, second = sorted(array.operands, key=lambda operand: only_value(operand) is None)
    return only_value(first) is not None and not isinstance(second, Map)


def _has_new_axis(array: Array) -> bool:
    """As u[:, :, None] and u[:, None, :] have."""
    return isinstance(array, Take) and 1 in array.shape[-2:] and array.size == array.source.size


def _runs_over_partners(column: int, length: int, factors: Sequence[Factor], at: At) -> bool:
    """Whether a summed label follows the elements' axis, as in eij, and is not a direction."""
    elements = {label for label, index in at.items() if index.varies_by_element}
    has_matrix = any(x.is_constant and elements.isdisjoint(labels) for x, labels in factors)
    follows = any(elements & {*labels[: labels.index(column)]} for _, labels in factors)
    return follows and (has_matrix or length > _MAX_DIRECTIONS)


def _lies_in_runs(label: int, column: int, matrix: Factor, factors: Sequence[Factor]) -> bool:
    """Whether the data is a reshaped array, with a run of nodes for each value of the label."""
    data = [(x, labels) for x, labels in factors if not x.is_constant]
    reshaped = all(isinstance(x, Take | Input) and {label, column} <= {*ls} for x, ls in data)
    return reshaped and label in matrix[1]


def _points(
    lengths: Mapping[int, int], labels: Sequence[int], at: At
) -> Iterator[dict[int | None, Grid]]:
    if prod(lengths[label] for label in labels) > _MAX_WRITTEN_OUT:
        raise Unfit("it sums over elements, or its matrix is not a constant that they share")
    for point in product(*(range(lengths[label]) for label in labels)):
        yield {**at, **dict(zip(labels, map(fixed, point), strict=True))}


def _combined(operation: str, terms: list[Term]) -> Term:
    return reduce(partial(pointwise, operation), terms)
