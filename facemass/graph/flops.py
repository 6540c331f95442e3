"""The arithmetic that the roofline counts."""

from functools import lru_cache

import numpy as np

from facemass.cache import remember
from facemass.errors import NotApplicable
from facemass.kernel.problem import Problem


@lru_cache(maxsize=256)
def flops_per_element(problem: Problem) -> int:
    """Two for each nonzero matrix entry and each vector that the matrix must be applied to, and
    one for each pointwise operation or function. What several terms share counts once."""
    return remember("flops", problem.key, lambda: _flops(problem))


def _flops(problem: Problem) -> int:
    from facemass.graph.forms import graph_of
    from facemass.graph.nodes import Fold, Pointwise, Product, in_order, passes_of

    try:
        nodes = in_order(graph_of(problem))
    except NotApplicable:
        return 2 * (problem.fields or 1) * sum(map(np.count_nonzero, problem.matrices.values()))
    total = 0
    for node in nodes:
        passes, length = passes_of((*node.axes, *node.steps)), max(1, node.length)
        if isinstance(node, Product):
            total += 2 * passes * node.lines * sum(matrix.nonzeros for matrix in node.matrices)
        elif node.is_integer or not node.varies_by_element:
            continue
        elif isinstance(node, Fold):
            total += passes * length * node.axis.count
        elif isinstance(node, Pointwise) and node.operation != "if":
            total += passes * length
    return total
