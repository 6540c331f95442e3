"""The arithmetic that the roofline counts."""

from functools import lru_cache

import numpy as np

from facemass.cache import remember
from facemass.errors import NotApplicable
from facemass.kernel.problem import Problem


@lru_cache(maxsize=256)
def flops_per_element(problem: Problem) -> int:
    """Two for each nonzero matrix entry and each vector that the matrix must be applied to."""
    return remember("flops", problem.key, lambda: 2 * _multiply_adds(problem))


def _multiply_adds(problem: Problem) -> int:
    from facemass.graph.nodes import products_in
    from facemass.graph.outline import graph_of

    try:
        products = products_in(graph_of(problem))
    except NotApplicable:
        return (problem.fields or 1) * sum(map(np.count_nonzero, problem.matrices.values()))
    return sum(p.lines * matrix.nonzeros for p in products for matrix in p.matrices)
