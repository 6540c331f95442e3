"""Evaluates a graph with NumPy, which checks extraction and rewrites without a compiler."""

from functools import reduce

import numpy as np

from facemass.graph import nodes as n
from facemass.kernel.formula import COMPARISONS
from facemass.kernel.functions import FUNCTIONS

OF_TWO = COMPARISONS | {
    "+": np.add, "*": np.multiply, "/": np.divide, "**": np.power, "//": np.floor_divide,
    "%": np.mod, "min": np.minimum, "max": np.maximum, "and": np.logical_and, "or": np.logical_or,
}  # fmt: skip


def stored_by(graph, data, elements):
    """The arrays that it stores to, which `data` has too. A value is (elements, nodes)."""
    values, after = {}, {store.array: np.array(data[store.array]) for store in graph}
    stored = {name: np.zeros(array.shape, bool) for name, array in after.items()}

    def at_all(node, nodes):
        return np.broadcast_to(values[node], (elements, nodes))

    def value_of(node, operands):
        match node:
            case n.Number():
                return node.value
            case n.Scalar():
                return data[node.name]
            case n.ElementNumber():
                return np.arange(elements)[:, None]
            case n.Digit():
                return np.arange(node.nodes) // node.stride % node.count
            case n.Load():
                *index, guard = operands
                index = tuple(np.where(guard, entry, 0) for entry in index)
                assert all((entry >= 0).all() for entry in index)
                return np.where(guard, data[node.array][index], 0)
            case n.Lookup():
                return node.table.values[operands[0]]
            case n.Pointwise(operation="if"):
                return np.where(*operands)
            case n.Pointwise() if node.operation in OF_TWO:
                return 1 * reduce(OF_TWO[node.operation], operands)
            case n.Pointwise():
                return FUNCTIONS[node.operation](*operands)
            case n.Product():
                shape = (elements, node.outer, -1, node.inner)
                lines = (at_all(*source).reshape(shape) for source in node.sources)
                terms = (m.values @ x for m, x in zip(node.matrices, lines, strict=True))
                return sum(terms).reshape(elements, -1)
            case n.Pick():
                return at_all(*node.sources[0])[np.arange(elements)[:, None], operands[1]]
            case n.Reduce():
                return (OF_TWO | FUNCTIONS)[node.operation].reduce(
                    at_all(*node.sources[0]), axis=1, keepdims=True
                )
        *index, value = np.broadcast_arrays(*operands)
        assert not stored[node.array][tuple(index)].any(), "two work-items store one entry"
        after[node.array][tuple(index)], stored[node.array][tuple(index)] = value, True

    with np.errstate(all="ignore"):
        for node in n.in_order(graph):
            values[node] = value_of(node, [values[operand] for operand in node.operands])
    return after
