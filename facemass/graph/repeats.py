"""Finds a block that a matrix repeats, as face mass does for every face."""

from functools import lru_cache

import numpy as np

from facemass.errors import NotApplicable
from facemass.graph.nodes import Constant, Graph, Node, Product, rewritten
from facemass.graph.single import SingleProduct
from facemass.graph.symmetry import rows_agree
from facemass.kernel.roundoff import is_recomputed


@lru_cache(maxsize=4)
def with_repeats(single: SingleProduct) -> Graph:
    """The product as two: the block on each run of columns, and then sums of those results."""
    blocks = single.blocks
    block, scatter = find_repeats(blocks.reshape(-1, *blocks.shape[2:]))
    shared, sums = (Constant.of(block),), scatter.reshape(blocks.shape)

    def rule(node: Node, new: dict[Node, Node]) -> Node | None:
        if not isinstance(node, Product):
            return None
        run = next(x.index(node) for x in single.stack.members if node in x)
        copies = tuple(Product(shared, (new[x],), 1, 1) for x in node.operands)
        return Product(tuple(map(Constant.of, sums[run].swapaxes(0, 1))), copies, 1, 1)

    return rewritten(single.graph, rule)


def find_repeats(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each run of a matrix as (row, run, column) must have the first one's rows, and zeros.

    Returns those rows, padded to a square, and the zeros and ones that pick each run's from them.
    """
    block, (_, copies, columns) = runs[runs[:, 0].any(axis=1), 0], runs.shape
    if copies == 1 or not 0 < len(block) <= columns or not np.isfinite(block).all():
        raise NotApplicable("the matrix has no block that is repeated for each face")
    block = _like_its_columns(block)

    scatter = np.zeros_like(runs)
    for row, copy in np.argwhere(runs.any(axis=2)):
        nearest = abs(block - runs[row, copy]).max(axis=1).argmin()
        rows = block[None, None, nearest], runs[None, None, row, copy]
        if not (rows_agree(*rows) and is_recomputed(*rows)):
            raise NotApplicable(f"the matrix does not repeat its first face's block in row {row}")
        scatter[row, copy, nearest] = 1
    return np.pad(block, ((0, columns - len(block)), (0, 0))), scatter


def _like_its_columns(block: np.ndarray) -> np.ndarray:
    """Sorts the rows of a mass matrix so that it can fold. Their order is its polar factor."""
    left, _, right = np.linalg.svd(block.astype(float), full_matrices=False)
    return block[(left @ right).argmax(axis=1).argsort()]
