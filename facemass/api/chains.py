"""Tells whether an einsum applies small matrices along the axes of a tensor-product element."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod

from facemass.api.recognition import MAX_NODES, index_lengths, like_elements

Shape = tuple[int, ...]

# The flat axes of the result's nodes and of the operand's. No einsum has these letters.
_ROWS, _COLUMNS = "0", "1"


@dataclass(frozen=True)
class Chain:
    """In `ai,bj,ck,eijk->eabc`, the element is `e`, the rows are `abc` and the columns `ijk`."""

    inputs: tuple[str, ...]
    output: str
    element: str
    rows: str
    columns: str

    @property
    def axes(self) -> list[tuple[str, str]]:
        """The row and column of each axis. They are one letter where the axis is left alone."""
        return list(zip(self.rows, self.columns, strict=True))

    @property
    def matrices(self) -> list[int]:
        """The positions of the operands that all elements share."""
        return [position for position, term in enumerate(self.inputs) if self.element not in term]

    def flat_term(self, term: str) -> str:
        return term.replace(self.rows, _ROWS).replace(self.columns, _COLUMNS)

    def flat_shape(self, term: str, shape: Shape) -> Shape:
        start = max(term.find(self.rows), term.find(self.columns))
        end = start + len(self.rows)
        return shape if start < 0 else (*shape[:start], prod(shape[start:end]), *shape[end:])

    def flattened(self, shapes: Sequence[Shape]) -> tuple[tuple[str, ...], str, list[Shape]] | None:
        """The einsum with the Kronecker product first, and with one axis for an element's nodes.

        None if that cannot be, because an operand varies along some of the nodes' axes only.
        """
        lengths = index_lengths(self.inputs, shapes)
        size = tuple(prod(map(lengths.__getitem__, axes)) for axes in (self.rows, self.columns))
        terms, flat_shapes, nodes = [_ROWS + _COLUMNS], [size], self.rows + self.columns
        for term, shape in zip(self.inputs, shapes, strict=True):
            along = [(i, n) for i, n in zip(term, shape, strict=True) if i in nodes]
            is_whole = all(n == lengths[index] for index, n in along)
            if self.element in term and (is_whole or all(n == 1 for _, n in along)):
                terms.append(self.flat_term(term))
                flat_shapes.append(self.flat_shape(term, shape))
            elif not is_whole:
                return None
        return tuple(terms), self.flat_term(self.output), flat_shapes


def find_chain(inputs: tuple[str, ...], output: str, shapes: Sequence[Shape]) -> Chain | None:
    """Of several readings, as of `kl,eijl->eijk` in 3-D or in 2-D with fields, the likeliest."""
    if not (readings := _readings(inputs, output)):
        return None
    lengths = index_lengths(inputs, shapes)
    plausible = (chain for chain in readings if _is_plausible(chain, lengths))
    return max(plausible, key=lambda chain: like_elements(chain.element, lengths), default=None)


def _is_plausible(chain: Chain, lengths: Mapping[str, int]) -> bool:
    """Nodes lie along short axes. An `e` that no matrix touches counts elements."""
    short = all(0 < lengths[index] ** 2 <= MAX_NODES for index in chain.rows + chain.columns)
    return short and ("e", "e") not in chain.axes


@lru_cache(maxsize=256)
def _readings(inputs: tuple[str, ...], output: str) -> list[Chain]:
    return list(filter(_is_chain, dict.fromkeys(_conceivable(inputs, output))))


def _conceivable(inputs: tuple[str, ...], output: str) -> Iterator[Chain]:
    """The last axes are the element and its nodes, or in layout F the nodes and their element."""
    for dim, term in product((3, 2), inputs):
        if min(len(term), len(output)) > dim:
            for element, nodes in ((-dim - 1, slice(-dim, None)), (-1, slice(-dim - 1, -1))):
                if term[element] == output[element] and term[nodes] != output[nodes]:
                    yield Chain(inputs, output, output[element], output[nodes], term[nodes])


def _is_chain(chain: Chain) -> bool:
    axes, nodes = list(map(set, chain.axes)), set(chain.rows + chain.columns)
    matrices = [set(chain.inputs[position]) for position in chain.matrices]
    others = [term for term in (*chain.inputs, chain.output) if chain.element in term]
    return (
        sum(map(len, axes)) == len(nodes)
        and all(len(axis) == 1 or axis in matrices for axis in axes)
        and all(any(matrix <= axis for axis in axes) for matrix in matrices)
        and all(nodes.isdisjoint(chain.flat_term(term)) for term in others)
        and all(len(set(term)) == len(term) for term in chain.inputs)
    )
