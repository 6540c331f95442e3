"""Verification holds a kernel to its text. These hold the text to the graph, without a device."""

from functools import partial, reduce

import numpy as np
import pytest
from helpers import H100

from facemass.graph.dag import in_order
from facemass.kernel import reference
from facemass.planning.arrays import evaluate, evaluate_from, is_computed
from facemass.planning.fused import write_fused
from facemass.planning.operations import apply, argument, contract, known, positions, take
from facemass.planning.program import planned

# So few that elements, nodes and faces often have the same number.
LENGTHS = (1, 2, 3, 3, 4, 6, 40)


class RandomGraph:
    def __init__(self, seed, field=None):
        """Graphs of one seed and several fields differ in some inputs and numbers."""
        self.field, self.own = field, np.random.default_rng([seed, field or 0])
        self.random, self.inputs, self.made = np.random.default_rng(seed), {}, {}
        self.lengths = self.random.choice(LENGTHS, 3).tolist()
        shapes = [self.lengths_of(self.pick([1, 2, 2, 2, 3])) for _ in range(2)]
        self.outputs = [self.array(self.pick(shapes), depth=4) for _ in range(3)]

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def lengths_of(self, count):
        return tuple(self.pick(self.lengths) for _ in range(count))

    def narrowed(self, shape):
        """One that broadcasts to the shape."""
        return tuple(self.pick([n, n, 1]) for n in shape[self.pick([0, 0, 0, 1]) :])

    def constant(self, shape):
        return known(self.random.uniform(-1, 1, shape))

    def array(self, shape, depth):
        if shape in self.made and self.random.random() < 0.2:
            return self.made[shape]
        ways = [
            self.pointwise,
            self.masked,
            self.gathered,
            self.reshaped,
            self.product,
            self.reduced,
        ]
        self.made[shape] = self.pick(ways)(shape, depth - 1) if depth else self.input(shape)
        return self.made[shape]

    def input(self, shape):
        name = f"u{len(self.inputs)}"
        self.inputs[name] = self.random.uniform(-1, 1, shape)
        if self.field is None or len(shape) != 2:
            return argument(name, shape, float, by_value=not shape)
        self.inputs[own := f"{name}_{self.field}"] = self.own.uniform(-1, 1, shape)
        factor = self.own.random()
        if self.own.random() < 0.7:  # The others lack this term.
            factor = apply("add", argument(name, shape, float), factor)
        return apply("multiply", argument(own, shape, float), factor)

    def pointwise(self, shape, depth):
        narrow = self.narrowed(shape)
        other = self.array(narrow, depth) if self.pick([0, 1]) else self.constant(narrow)
        return apply(self.pick(["add", "multiply", "maximum"]), self.array(shape, depth), other)

    def masked(self, shape, depth):
        mask = self.random.random(self.narrowed(shape)) < self.pick([0.2, 0.8])
        otherwise = self.array(shape, depth) if self.pick([0, 1]) else 0
        return apply("where", known(mask), self.gathered(shape, depth), otherwise)

    def gathered(self, shape, depth):
        source = self.array(self.lengths_of(self.pick([1, 2, 2, 3])), depth)
        shapes = [shape, *(self.narrowed(shape) for _ in source.shape[1:])]
        self.random.shuffle(shapes)
        indices = (
            self.random.integers(n, size=x) for n, x in zip(source.shape, shapes, strict=True)
        )
        return take(source, *map(known, indices))

    def reshaped(self, shape, depth):
        """With its axes in another order, and perhaps the first two of them as one."""
        order = self.random.permutation(len(shape)).tolist()
        lengths = [shape[axis] for axis in order]
        indices = [positions(shape[axis], len(shape) - 1 - axis) for axis in order]
        if len(shape) > 1 and self.pick([0, 1]):
            indices[:2] = [apply("add", apply("multiply", indices[0], lengths[1]), indices[1])]
            lengths[:2] = [lengths[0] * lengths[1]]
        return take(self.array(tuple(lengths), depth), *indices)

    def product(self, shape, depth):
        """As grudge's einsums: a matrix, data, and a factor."""
        output = "xei"[3 - len(shape) :]
        lengths = dict(zip("xeirj", self.lengths_of(5), strict=True))
        lengths |= zip(output, shape, strict=True)
        forms = ["ij,ej,ei", "rij,ej,xrej", "irj,rej,rej", "xij,ej,ej", "rij,xej,re", "ij,xej,x"]
        inputs = self.pick(forms).split(",")
        matrix, data, factor = (tuple(lengths[label] for label in x) for x in inputs)
        factor = (*factor[:-1], self.pick([1, factor[-1]]))
        operands = [self.constant(matrix), self.array(data, depth), self.constant(factor)]
        if "x" in output:
            operands, inputs = [*operands, self.constant(shape[:1])], [*inputs, "x"]
        return contract("add", operands, inputs, output)

    def reduced(self, shape, depth):
        labels, lengths = list(range(len(shape))), list(shape)
        axis = self.pick([0, len(shape)])
        labels.insert(axis, "summed")
        lengths.insert(axis, self.pick(self.lengths))
        if len(lengths) > 3:
            return self.input(shape)
        operand = self.array(tuple(lengths), depth)
        return contract(self.pick(["add", "minimum"]), [operand], [labels], range(len(shape)))


def run_text(part, values):
    kernel = write_fused(part)
    problem, given = kernel.problem, dict(kernel.tables)
    for name, array in {**kernel.arrays, **kernel.numbers}.items():
        if array not in {part.stacks.get(x, x) for x in part.stores}:
            given[name] = array.values if array.is_constant else values[array]
    inputs = {
        x.name: given[x.name].reshape(problem.shape_of(x, kernel.counts)) for x in problem.inputs
    }
    for name, written in reference.evaluate(problem, inputs, kernel.counts).items():
        assert written.mask.all()
        values[kernel.arrays[name]] = written.values.reshape(kernel.arrays[name].stored_shape)


def check_launches(graph, inputs):
    outputs, parts = planned(graph, H100)
    at_hand = [array for array in in_order(outputs) if not is_computed(array)]
    values = dict(zip(at_hand, evaluate(at_hand, inputs), strict=True))
    for part in parts:
        if part.missed:
            given = {array: values[array] for array in part.reads}
            values |= zip(part.stores, evaluate_from([*part.stores], given), strict=True)
        else:
            run_text(part, values)
    for array, expected in zip(outputs, evaluate(graph, inputs), strict=True):
        np.testing.assert_allclose(values[array].astype(float), expected, rtol=1e-10, atol=1e-11)
    return parts


@pytest.mark.parametrize("seed", range(60))
def test_the_launches_compute_the_graph(seed):
    graph = RandomGraph(seed)
    check_launches(graph.outputs, graph.inputs)


def test_loops_over_fields_compute_the_graph(monkeypatch):
    monkeypatch.setattr("facemass.planning.fields._LEAST_SAVING", 0)
    looped = 0
    for seed in range(24):
        graphs = [RandomGraph(seed, field) for field in range(9)]
        first, second, _ = zip(*(graph.outputs for graph in graphs), strict=True)
        total = reduce(partial(apply, "add"), (apply("sin", x) for x in first))
        inputs = {name: x for graph in graphs for name, x in graph.inputs.items()}
        parts = check_launches([total, first[3], *second], inputs)
        looped += any(term.fields for part in parts for term in part.work)
    assert looped >= 4
