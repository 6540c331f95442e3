"""Random kernels, each with its results, which NumPy computes as the text is being written."""

import operator
import random
from dataclasses import dataclass
from functools import reduce

import numpy as np
from kernel_files import write_kernel

DEPTH = 3
# Each level of nested sums has a loop over fields, and one over each of two sets of nodes.
SIZES = {"c": "nvars", "i": "ndofs", "m": "npoints"}
LOOPS = ["iel", "x", "h", *(f"{kind}{level}" for kind in SIZES for level in range(DEPTH + 1))]
# The nodes of both sets along each axis. With several axes, matrices are Kronecker products.
GRIDS = [
    ([2], [1]), ([3], [2]), ([4], [3]), ([6], [10]), ([10], [6]), ([20], [11]),
    ([3, 3], [4, 4]), ([4, 4], [4, 1]), ([2, 2, 2], [3, 3, 3]), ([3, 2, 4], [3, 2, 2]),
]  # fmt: skip
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}


@dataclass(frozen=True)
class Term:
    text: str
    value: np.ndarray  # with an axis for each of LOOPS


def term(pattern, function, *operands):
    text = pattern.format(*(operand.text for operand in operands))
    return Term(text, function(*(operand.value for operand in operands)))


def literal(number):
    return Term(str(number), np.full((1,) * len(LOOPS), number))


class RandomKernel:
    """The seed decides the text and the matrices, whatever the number of elements."""

    def __init__(self, seed, elements):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.grids = dict(zip("im", self.random.choice(GRIDS), strict=True))
        self.lengths = {kind: int(np.prod(grid)) for kind, grid in self.grids.items()}
        self.lengths |= {"c": self.random.randint(2, 3), "e": elements, "g": elements + 2}
        self.lengths |= {"x": self.lengths["c"] - 1, "h": self.lengths["i"] - 1}
        self.declared, self.data, self.lines, self.fields = {}, {}, [], []
        self.matrices = {a + b: self._matrix(a, b) for a in "im" for b in "im"}
        self.state, self.iel = {}, self._loop("iel")

        self._declare("q", "cgi")
        self._declare("source", "cem")
        self._declare("res", "cei", "inout")
        self.fields = [("q", "i"), ("source", "m"), ("res", "i")]
        writers = [self._temporary, self._temporary, self._in_parts, self._update]
        for number in range(self.random.randint(1, 3)):
            self.random.choice(writers)(f"t{number}")
        self._update()
        for number in range(self.random.randint(0, 2)):
            self._output(f"out{number}")
        written = [name for name in self.declared if name == "res" or name.startswith("out")]
        self.expected = {name: self.state[name] for name in written}

    def write(self, folder):
        loops = [f"{loop} < {SIZES[loop[0]]}" for loop in LOOPS[3:]]
        loops = "; ".join(["x < nvars - 1", "h < ndofs - 1", *loops])
        sizes = {size: self.lengths[kind] for kind, size in SIZES.items()} | {"ntotal": "elements"}
        used = " ".join(self.declared.values()).replace(":", " ").split()
        sizes = {size: length for size, length in sizes.items() if size in used}
        return write_kernel(folder, loops, "\n".join(self.lines), self.declared, sizes)

    def _matrix(self, to, of):
        def factor(rows, columns):
            values = self.numbers.uniform(-1, 1, (rows, columns)) / np.sqrt(columns)
            sparse = values * (self.numbers.random(values.shape) < 0.5)
            return self.random.choice([values, values, sparse, np.eye(rows, columns)])

        grids, count = (self.grids[to], self.grids[of]), self.lengths["c"]
        return np.array([reduce(np.kron, map(factor, *grids)) for _ in range(count)])

    def _declare(self, name, axes, kind="", values=None):
        if name in self.declared:
            return
        sizes = SIZES | {"e": "nelements", "g": "ntotal"}
        shape = [self.lengths[axis] for axis in axes]
        if kind.startswith("<"):
            values = self.numbers.integers(self.lengths[kind[-1]], size=shape, dtype=np.int32)
            kind = f"< {sizes[kind[-1]]}"
        elif values is None:
            # These are exact in either precision, so conditions on them come out the same.
            values = self.numbers.integers(-512, 512, shape) / 512
        self.declared[name] = f"{' '.join(sizes[axis] for axis in axes)}: {kind}"
        self.data[name], self.state[name] = values, np.array(values)

    def _loop(self, name):
        passes = np.arange(self.lengths["e" if name == "iel" else name[0]])
        return Term(name, passes.reshape([len(passes) if x == name else 1 for x in LOOPS]))

    def _read(self, name, *index):
        text = f"{name}[{', '.join(entry.text for entry in index)}]"
        return Term(text, self.state[name][tuple(entry.value for entry in index)])

    def _input(self, name, axes, kind, *index):
        self._declare(name, axes, kind)
        return self._read(name, *index)

    def _assign(self, name, field, nodes, node, start=""):
        value = self._value(field, nodes, node, 1)
        self.lines.append(f"{start}{self._read(name, field, self.iel, node).text} = {value.text}")
        *index, values = np.broadcast_arrays(field.value, self.iel.value, node.value, value.value)
        self.state[name][tuple(index)] = values

    def _temporary(self, name, field=None):
        nodes = self.random.choice("im")
        self.state[name] = np.zeros([self.lengths[axis] for axis in ("c", "e", nodes)])
        self._assign(name, field or self._loop("c0"), nodes, self._loop(f"{nodes}0"), "<> ")
        if field:
            others = term("{} + 1", lambda x: x + 1, self._loop("x"))
            self._assign(name, others, nodes, self._loop(f"{nodes}0"))
        self.fields += [(name, nodes)] * 3

    def _in_parts(self, name):
        self._temporary(name, literal(0))

    def _part(self):
        last = self.lengths["i"] - 1
        field = self.random.choice([self._loop("c0"), self._loop("c0"), literal(1)])
        every, most = self._loop("i0"), self._loop("h")
        backwards = term("ndofs - 1 - {}", lambda i: last - i, every)
        later = term("{} + 1", lambda h: h + 1, most)
        return field, "i", self.random.choice([every] * 4 + [most, later, backwards, literal(last)])

    def _update(self, _=None):
        self._assign("res", *self._part())

    def _output(self, name):
        self._declare(name, "cei", "output")
        for _ in range(self.random.randint(1, 2)):
            self._assign(name, *self._part())

    def _value(self, field, nodes, node, level, size=0):
        def part():
            return self._value(field, nodes, node, level, size + 1)

        kinds = ["arithmetic"] * 3 + ["product"] * 4 + ["scaled", "function", "choice", "reduction"]
        is_leaf = level > DEPTH or self.random.random() < 0.2 * (size + level - 1)
        match "leaf" if is_leaf else self.random.choice(kinds):
            case "arithmetic":
                sign = self.random.choice("++-*")
                return term(f"({{}} {sign} {{}})", ARITHMETIC[sign], part(), part())
            case "product":
                return self._product(field, nodes, node, level, size)
            case "scaled":
                return term("{} * {}", operator.mul, self._coefficient(field), part())
            case "function":
                pattern, function = self.random.choice([
                    ("tanh({})", np.tanh),
                    ("sqrt(1 + ({})**2)", lambda x: np.sqrt(1 + x**2)),
                    ("max({}, 0.1)", lambda x: np.maximum(x, 0.1)),
                    ("(1 / (2 + abs({})))", lambda x: 1 / (2 + abs(x))),
                ])  # fmt: skip
                return term(pattern, function, part())
            case "choice":
                condition = self._condition(field, nodes, node)
                return term("({1} if {0} else {2})", np.where, condition, part(), part())
            case "reduction":
                return self._reduction(field, nodes, node, level, size)
        return self._leaf(field, nodes, node)

    def _reduced(self, operation, loop, operand):
        def along_loop(passes, values):
            values = np.broadcast_arrays(values, passes)[0]
            return getattr(np, operation)(values, LOOPS.index(loop.text), keepdims=True)

        return term(f"reduce({operation}, {{}}, {{}})", along_loop, loop, operand)

    def _product(self, field, nodes, node, level, size):
        of = self.random.choice("im")
        column, summed = self._loop(f"{of}{level}"), self._loop(f"c{level}")
        layer = self.random.choice([field, literal(0), summed])
        name = f"mat_{nodes}{of}"
        self._declare(name, f"c{nodes}{of}", "matrix", self.matrices[nodes + of])
        operand = self._value(self.random.choice([field, layer]), of, column, level + 1, size)
        products = term("{} * {}", operator.mul, self._read(name, layer, node, column), operand)
        total = self._reduced("sum", column, products)
        if layer is not summed:
            return total
        scaled = term("{} * {}", operator.mul, self._coefficient(summed), total)
        return self._reduced("sum", summed, scaled)

    def _reduction(self, field, nodes, node, level, size):
        kind, operation = self.random.choice("cim"), self.random.choice(["sum", "max", "min"])
        loop = self._loop(f"{kind}{level}")
        place = (loop, nodes, node) if kind == "c" else (field, kind, loop)
        total = self._reduced(operation, loop, self._value(*place, level + 1, size + 1))
        return term("0.25 * {}", lambda x: x / 4, total)

    def _coefficient(self, field):
        match self.random.randrange(4):
            case 0:
                return literal(self.random.choice([-1, 0.3, 2]))
            case 1:
                self._declare("dt", "", "scalar", 0.375)
                return Term("dt", literal(0.375).value)
        return self._input("metric", "ce", "", field, self.iel)

    def _condition(self, field, nodes, node):
        match self.random.randrange(4):
            case 0:
                return term("{} < 2", lambda i: i < 2, self.random.choice([field, node]))
            case 1:
                return term("{} > 0", lambda x: x > 0, self._input("side", "e", "", self.iel))
            case 2:
                return term("{} % 3 == 1", lambda e: e % 3 == 1, self.iel)
        speed = self._input(f"speed_{nodes}", f"e{nodes}", "", self.iel, node)
        return term("-0.5 < {} < 0.5", lambda x: abs(x) < 0.5, speed)

    def _leaf(self, field, nodes, node):
        name, own = self.random.choice(self.fields)
        element = self.iel
        if name == "q" and self.random.random() < 0.5:
            element = self._input("neighbour", "ce", "< g", field, self.iel)
        if own != nodes or self.random.random() < 0.15:
            if self.random.random() < 0.5:
                node = self._input(f"pick_{own}{nodes}", f"c{nodes}", f"< {own}", field, node)
            else:
                node = self._input(f"map_{own}{nodes}", f"e{nodes}", f"< {own}", self.iel, node)
        return self._read(name, self.random.choice([field, field, literal(0)]), element, node)
