"""Products that amount to one matrix of blocks, applied to several vectors."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np

from facemass.graph.nodes import Constant, Node, Product


@dataclass(frozen=True)
class Stack:
    """A member's products have the same operands, and each is a run of the matrix's rows.

    The three derivatives of five fields are a stack of five members with three runs.
    """

    members: tuple[tuple[Product, ...], ...]

    @property
    def first(self) -> Product:
        return self.members[0][0]

    @property
    def runs(self) -> int:
        return len(self.members[0])

    @property
    def is_regular(self) -> bool:
        """Whether all of its blocks have one shape."""
        return len({m.values.shape for x in self.members[0] for m in x.matrices}) == 1

    @cached_property
    def matrix(self) -> np.ndarray:
        return np.block([[m.values for m in product.matrices] for product in self.members[0]])

    @property
    def blocks(self) -> np.ndarray:
        """The matrix of a regular stack, as (row run, node, column run, node)."""
        return self.matrix.reshape(self.runs, self.first.rows, len(self.first.matrices), -1)

    @property
    def nonzeros(self) -> int:
        return sum(matrix.nonzeros for product in self.members[0] for matrix in product.matrices)


def stacks_of(products: Iterable[Product]) -> list[Stack]:
    """The products must have the same number of rows to be in one stack."""
    by_operands: dict[tuple[object, ...], list[Product]] = defaultdict(list)
    ranks: dict[tuple[Constant, ...], int] = {}
    for product in products:
        sources: tuple[tuple[Node, int], ...] = tuple(product.sources)
        by_operands[product.rows, sources].append(product)
        ranks.setdefault(product.matrices, len(ranks))
    alike: dict[tuple[object, ...], list[tuple[Product, ...]]] = defaultdict(list)
    for member in by_operands.values():
        member.sort(key=lambda product: ranks[product.matrices])
        alike[tuple(product.matrices for product in member)].append(tuple(member))
    return [Stack(tuple(members)) for members in alike.values()]


def by_width(matrices: Sequence[Constant]) -> list[slice]:
    """The stretches of them that have as many columns, such as the faces and the directions."""
    lengths = (len([*alike]) for _, alike in groupby(x.values.shape[1] for x in matrices))
    return [slice(*ends) for ends in pairwise(np.cumsum([0, *lengths]).tolist())]
