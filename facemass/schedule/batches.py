"""What a warp multiplies at once on tensor cores, as loops over the columns of some matrices.

Products that share a matrix or an operand are a batch, for which each fragment is loaded once. With
folding, matrices that have a tetrahedron's symmetry give way to their quarters. The others keep
their columns, and take their rows orbit by orbit, so that a lane has all products at its nodes.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from facemass.graph.half_turns import Quarters, find_quarters
from facemass.graph.nodes import Constant, Product
from facemass.graph.regions import Region, Tile
from facemass.graph.stacks import by_width

Run = tuple[Tile, ...]  # Its columns are these tiles' nodes: those of one, or of all faces.
Operand = tuple[tuple[int, Run], ...]  # a sum of runs, each with a weight


class Use(NamedTuple):
    """total += matrix @ operand, each by its number."""

    matrix: int
    operand: int
    total: int


@dataclass(eq=False)
class ColumnLoop:
    columns: int  # or their orbits
    orbits: np.ndarray | None  # set if the matrices are quartered
    matrices: list[tuple[Constant, int]] = field(default_factory=list)  # each with its axis
    operands: list[Operand] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)


class Batch:
    """Each product is a sum of totals, with the weights in `mixes`."""

    def __init__(self, products: list[Product], fold: bool) -> None:
        self.products, self.fold = products, fold
        self.mixes: dict[Product, list[tuple[int, int]]] = defaultdict(list)
        self.in_signed_sums: list[bool] = []  # for each total
        self.row_orbits: np.ndarray | None = None
        self._loops: dict[object, ColumnLoop] = {}
        for member in _by_operands(products):
            blocks = tuple(product.matrices for product in member)
            if fold and member[1:] and (quarters := _quarters(blocks)):
                totals = [self._total(True) for _ in quarters.axes]
                self._add_quarters(quarters, member[0], slice(None), totals)
                for product, weights in zip(member, quarters.row_mix.tolist(), strict=True):
                    self.mixes[product] = [x for x in zip(weights, totals, strict=True) if x[0]]
            else:
                for product in member:
                    self._add_product(product)

    @property
    def loops(self) -> list[ColumnLoop]:
        return list(self._loops.values())

    @property
    def totals(self) -> int:
        return len(self.in_signed_sums)

    def _add_product(self, product: Product) -> None:
        totals: dict[bool, int] = {}

        def total(is_folded: bool) -> int:
            if is_folded not in totals:
                totals[is_folded] = self._total(is_folded)
                self.mixes[product].append((1, totals[is_folded]))
            return totals[is_folded]

        pending = by_width(product.matrices)
        while pending:
            part = pending.pop(0)
            if self.fold and (quarters := _quarters((product.matrices[part],))):
                self._add_quarters(quarters, product, part, [total(True)])
            elif part.stop - part.start > 1:
                pending[:0] = (slice(n, n + 1) for n in range(part.start, part.stop))
            else:
                matrix, run = product.matrices[part.start], (Tile(*product.sources[part.start]),)
                self._add(None, (matrix, 0), ((1, run),), total(False))

    def _add_quarters(
        self, quarters: Quarters, product: Product, part: slice, totals: Sequence[int]
    ) -> None:
        tiles, self.row_orbits = [Tile(*x) for x in product.sources[part]], quarters.row_orbits
        runs = [(x,) for x in tiles] if quarters.column_mix.shape[1] > 1 else [tuple(tiles)]
        for n, axis in enumerate(quarters.axes):
            weights = quarters.column_mix[n % quarters.operands].tolist()
            operand = tuple(pair for pair in zip(weights, runs, strict=True) if pair[0])
            matrix = Constant.of(quarters.whole[n])
            self._add(quarters.column_orbits, (matrix, axis), operand, totals[n % len(totals)])

    def _add(
        self, orbits: np.ndarray | None, matrix: tuple[Constant, int], operand: Operand, total: int
    ) -> None:
        columns = matrix[0].values.shape[1] if orbits is None else len(orbits)
        key = columns if orbits is None else (orbits.tobytes(), len(operand[0][1]))
        loop = self._loops.setdefault(key, ColumnLoop(columns, orbits))
        loop.matrices += [matrix] * (matrix not in loop.matrices)
        loop.operands += [operand] * (operand not in loop.operands)
        loop.uses.append(Use(loop.matrices.index(matrix), loop.operands.index(operand), total))

    def _total(self, in_signed_sums: bool) -> int:
        self.in_signed_sums.append(in_signed_sums)
        return self.totals - 1


@lru_cache(maxsize=256)
def batches_of(region: Region, most: int, fold: bool) -> list[Batch]:
    """The largest first: its sums can turn into the results in the same registers."""
    batches = []
    for linked in _linked(region.products):
        members = _by_operands(linked)
        # The derivatives of one operand fold only together.
        units = members if fold else [[product] for member in members for product in member]
        size, own = -(-len(linked) // -(-len(linked) // most)), [list[Product]()]
        for unit in units:
            own += [[]] * bool(own[-1] and len(own[-1]) + len(unit) > size)
            own[-1] = own[-1] + unit
        batches += own
    return [Batch(products, fold) for products in sorted(batches, key=len, reverse=True)]


@lru_cache(maxsize=64)
def _quarters(blocks: tuple[tuple[Constant, ...], ...]) -> Quarters | None:
    """Folds a matrix that is given in blocks, by run of rows and of columns."""
    if len({matrix.values.shape for run in blocks for matrix in run}) > 1:
        return None
    return find_quarters(np.array([[x.values for x in run] for run in blocks]).swapaxes(1, 2))


def _by_operands(products: list[Product]) -> list[list[Product]]:
    members: dict[object, list[Product]] = defaultdict(list)
    for product in products:
        members[*product.sources].append(product)
    return list(members.values())


def _linked(products: list[Product]) -> list[list[Product]]:
    """In groups that have no matrix and no operand in common."""
    groups: list[tuple[set[object], list[Product]]] = []
    for product in products:
        needs = {*product.matrices, *product.sources}
        sharing = [group for group in groups if not needs.isdisjoint(group[0])]
        position = groups.index(sharing[0]) if sharing else len(groups)
        groups = [group for group in groups if needs.isdisjoint(group[0])]
        members = [member for _, earlier in sharing for member in earlier]
        groups.insert(position, (needs.union(*(x for x, _ in sharing)), [*members, product]))
    return [members for _, members in groups]
