"""The Kronecker factors of a problem's matrices, block by block, and the axes that they show."""

from math import log, prod
from statistics import median

import numpy as np

from facemass.graph.kronecker import Factor, factors_of
from facemass.graph.nodes import Constant
from facemass.kernel.problem import Problem


def factors_by_block(problem: Problem, name: str) -> list[tuple[Factor, ...]]:
    """The factors of each face's or direction's part of a known matrix, unless it is zero."""
    values, sizes = problem.matrices[name], problem.kernel.arrays[name].shape
    if values.ndim < 2:
        return [()]

    def like_nodes(axis: int) -> tuple[bool, int]:
        return problem.kernel.size_meanings[sizes[axis]] not in ("faces", "dim"), values.shape[axis]

    stack = np.moveaxis(values, sorted(sorted(range(values.ndim), key=like_nodes)[-2:]), (-2, -1))
    blocks = (block for block in stack.reshape(-1, *stack.shape[-2:]) if block.any())
    return [factors_of(Constant.of(block), problem.dtype) for block in blocks] or [()]


def product_axes(problem: Problem) -> int:
    """2 or 3 if some matrix is a Kronecker product in all of its blocks, and otherwise 1.

    One block alone says little: on a simplex, a face's may be a dense matrix above zeros.
    """
    for name in problem.matrices:
        if all(blocks := factors_by_block(problem, name)):
            factors = [factor for block in blocks for factor in block]
            # Neighbouring identities count as one factor, so they do not show an axis's length.
            telling = [f for f in factors if not f.only_picks or f.matrix.shape[1] == 1] or factors
            side = max(2, median(len(factor.matrix) for factor in telling))
            rows = prod(len(factor.matrix) for factor in blocks[0])
            return 3 if log(rows, side) > 2.5 else 2
    return 1
