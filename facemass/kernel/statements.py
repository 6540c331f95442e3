"""A problem's instructions, checked, with its rules and sizes filled in.

Each statement is a loop nest of its own, as if it ran on whole arrays. A temporary belongs to its
element, so it loses that index here, and it gains the other loops that its value depends on.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import Reduction, UncachedIdentityMapper
from pymbolic import evaluate
from pymbolic.typing import Expression
from pytools import UniqueNameGenerator

from facemass.kernel import formula
from facemass.kernel.definition import ELEMENTS, FIELD
from facemass.kernel.expressions import free_names, name_of, operands_of, to_formula, walk
from facemass.kernel.functions import ALIASES, FUNCTIONS, RESERVED_WORDS
from facemass.kernel.problem import Problem
from facemass.kernel.source import Assignment, Loop, parse_assignments, parse_loops

REDUCTIONS = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}
_FEW_ELEMENTS = 4
_CONDITIONS = (p.Comparison, p.LogicalAnd, p.LogicalOr, p.LogicalNot)
_ON_INTEGERS = {
    p.FloorDiv: "//", p.Remainder: "%", p.LeftShift: "<<", p.RightShift: ">>",
    p.BitwiseAnd: "&", p.BitwiseOr: "|", p.BitwiseXor: "^",
}  # fmt: skip


@dataclass(frozen=True)
class Statement:
    text: str
    target: p.Subscript
    value: Expression
    loops: tuple[str, ...]  # without the one over elements


@dataclass
class Temporary:
    shape: tuple[int, ...]
    is_integer: bool
    implied: tuple[str, ...]  # the loops along its last axes, which its uses do not write out
    element_axis: int | None  # where its uses name the element, if they do


@dataclass
class Statements:
    loops: dict[str, Loop]
    element: str  # the loop over elements
    sequence: list[Statement] = field(default_factory=list)
    temporaries: dict[str, Temporary] = field(default_factory=dict)


class _Mistake(Exception):
    """In the statement that is being read."""


class _NeedsMoreLoops(Exception):
    """A later part of a temporary varies along loops that its first part does not."""


@lru_cache(maxsize=32)
def statements_of(problem: Problem) -> Statements:
    implied: dict[str, set[str]] = defaultdict(set)
    while True:
        with suppress(_NeedsMoreLoops):
            return _Reader(problem, implied).read()


class _Reader(UncachedIdentityMapper):
    """Maps an expression, given what its rules' parameters and its reduced loops stand for."""

    def __init__(self, problem: Problem, implied: dict[str, set[str]]) -> None:
        super().__init__()
        self.problem, self.kernel, self.implied = problem, problem.kernel, implied
        self.loops = parse_loops(self.kernel, problem.sizes)
        self.assignments = list(parse_assignments(self.kernel, self.loops))
        if problem.fields:
            self.loops[FIELD] = Loop(0, problem.fields)
        self.rules: dict[str, Assignment] = {}
        for rule in (assignment for assignment in self.assignments if assignment.is_rule):
            if (name := _named(rule.left)) in {*self.rules, *self.kernel.arrays, *self.loops}:
                raise self.kernel.mistake(f"the name {name} is taken", rule.text)
            self.rules[name] = rule
        self.names = UniqueNameGenerator(
            {*self.loops, *self.kernel.arrays, *RESERVED_WORDS}
            | {_named(assignment.left) for assignment in self.assignments}
        )
        self.result = Statements(self.loops, self._element_loop())
        self.latest: dict[str, str] = {}  # a temporary without indices is new at each assignment
        self.written: set[str] = set()
        self.taken: set[str] = set()  # the loops that a reduction here may not use
        self.expanding: list[str] = []

    def read(self) -> Statements:
        for assignment in self.assignments:
            try:
                if not assignment.is_rule:
                    self.result.sequence.append(self._statement(assignment))
            except _Mistake as mistake:
                raise self.kernel.mistake(str(mistake), assignment.text) from None
        for array in self.kernel.written:
            if array.name not in self.written:
                raise self.kernel.mistake(f"no statement writes {array.name}")
        return self.result

    def _element_loop(self) -> str:
        over_elements = [n for n, loop in self.loops.items() if ELEMENTS in free_names(loop.stop)]
        if not over_elements:
            raise self.kernel.mistake(f"the domain needs a loop that ends at {ELEMENTS}")
        stored = [a.left for a in self.assignments if _named(a.left) in self.kernel.arrays]
        return max(over_elements, key=lambda name: sum(name in free_names(s) for s in stored))

    def _statement(self, assignment: Assignment) -> Statement:
        name, element = _named(assignment.left), self.result.element
        self.taken = free_names(assignment.left) | free_names(assignment.right)
        value = self.rec(assignment.right, {})
        self._check_no_pass_carries_over(assignment)
        index = self._index(assignment.left, {})
        named = {n for entry in index for n in free_names(entry)} & self.loops.keys()
        if not all(
            free_names(entry) <= {*self.loops, ELEMENTS} and _is_plain(entry) for entry in index
        ):
            raise _Mistake("the indices on the left may use only loops and numbers")
        others = (free_names(value) | {FIELD}) & self.loops.keys() - named - {element}

        if array := self.kernel.arrays.get(name):
            if assignment.declares or not array.is_written:
                raise _Mistake(f'{name} is an input; give it the kind "output" or "inout"')
            if stray := others - {FIELD}:
                raise _Mistake(f"the loop {min(stray)} is neither summed over nor on the left")
            target = self._array(name, index)
            if element not in free_names(target.index_tuple[self.problem.element_axis(array)]):
                raise _Mistake(f"{name} must be written at the element {element}")
        else:
            target = self._declare(assignment, index, others, value)
        self._check_distinct(target)
        self.written.add(name)
        loops = free_names(target) & self.loops.keys() - {element}
        return Statement(assignment.text, target, value, tuple(sorted(loops)))

    def _check_no_pass_carries_over(self, assignment: Assignment) -> None:
        name = _named(assignment.left)
        reads = (x for x in walk(assignment.right) if isinstance(x, p.Variable | p.Subscript))
        written_along = free_names(assignment.left) | {self.result.element}
        if name in self.latest:
            written_along |= set(self.result.temporaries[self.latest[name]].implied)
        if (passes := assignment.enclosing - written_along) and name in map(_named, reads):
            loop = min(passes)
            raise _Mistake(
                f"no pass of the loop {loop} sees the one before; write sum({loop}, ...)"
            )

    def _check_distinct(self, target: p.Subscript) -> None:
        """Passes run in no order, so no two may write the same entry."""
        index = self._values_of(target.index_tuple)
        if index.size and np.unique(index, axis=1).shape[1] < index.shape[1]:
            raise _Mistake(f"several passes write the same entry of {name_of(target)}")

    def _values_of(self, index: tuple[Expression, ...]) -> np.ndarray:
        """(axes, passes), on a small mesh."""
        counts = self.problem.counts(_FEW_ELEMENTS)
        loops = {n: self.loops[n] for entry in index for n in free_names(entry) if n in self.loops}
        ranges = (np.arange(*evaluate((x.start, x.stop), counts)) for x in loops.values())
        grid = dict(zip(loops, np.meshgrid(*ranges), strict=True))
        entries = [formula.evaluate(to_formula(entry), counts | grid) for entry in index]
        return np.array([x.ravel() for x in np.broadcast_arrays(*entries, *grid.values())])[
            : len(index)
        ]

    def _declare(
        self,
        assignment: Assignment,
        index: tuple[Expression, ...],
        varying: set[str],
        value: Expression,
    ) -> p.Subscript:
        name, temporaries = _named(assignment.left), self.result.temporaries
        if name in {*self.loops, *self.kernel.size_meanings, *self.rules}:
            raise _Mistake(f"{name} is already the name of a loop, a size or a rule")
        if name not in self.latest and not assignment.declares:
            raise _Mistake(f"{name} is not among the arrays; start a new temporary with <>")
        if name not in self.latest or not index:
            is_taken = name in self.latest or name in RESERVED_WORDS
            self.latest[name] = self.names(name) if is_taken else name
            implied = tuple(sorted(varying | self.implied[name]))
            axis = next(
                (n for n, e in enumerate(index) if self.result.element in free_names(e)), None
            )
            shape = (0,) * (len(index) - (axis is not None) + len(implied))
            temporaries[self.latest[name]] = Temporary(shape, True, implied, axis)
        temporary = temporaries[self.latest[name]]
        if not varying <= set(temporary.implied):
            self.implied[name] |= varying
            raise _NeedsMoreLoops
        target = self._temporary(name, index, {})
        ends = map(self._end, target.index_tuple)
        temporary.shape = tuple(map(max, temporary.shape, ends))
        temporary.is_integer &= self._is_integer(value)
        return target

    def _end(self, index: Expression) -> int:
        loops = {name: self.loops.get(name, Loop(0, None)) for name in free_names(index)}
        if not all(isinstance(loop.stop, int) for loop in loops.values()):
            raise _Mistake(
                "a temporary belongs to one element, so its other axes have fixed lengths"
            )
        (values,) = self._values_of((index,))
        if values.min() < 0:
            raise _Mistake(f"the index {index} can be negative")
        return int(values.max()) + 1

    def _is_integer(self, expr: Expression) -> bool:
        if isinstance(expr, p.Subscript | p.Variable):
            name = _named(expr)
            known = self.kernel.arrays.get(name) or self.result.temporaries.get(name)
            return known is None or known.is_integer
        if isinstance(expr, _CONDITIONS):
            return True
        if isinstance(expr, float | p.Quotient | p.Call):
            return False
        return all(map(self._is_integer, operands_of(expr)[isinstance(expr, p.If) :]))

    def _real(self, expr: Expression) -> Expression:
        """Where C would otherwise work on integers."""
        if isinstance(expr, int):
            return float(expr)
        return p.Product((1.0, expr)) if self._is_integer(expr) else expr

    def _index(self, access: Expression, scope: Mapping[str, Expression]) -> tuple[Expression, ...]:
        return tuple(self.rec(entry, scope) for entry in getattr(access, "index_tuple", ()))

    def _array(self, name: str, index: tuple[Expression, ...]) -> Expression:
        array, problem = self.kernel.arrays[name], self.problem
        if len(index) != len(array.shape):
            axes = f"({', '.join(array.shape)})"
            raise _Mistake(f"{name} has the axes {axes}, and {len(index)} indices here")
        if name in problem.absent:
            return array.absent
        if name in problem.per_element:
            index = (*index[:-1], 0)
        if len(problem.axes_of(array)) > len(index):
            index = (p.Variable(FIELD), *index)
        return p.Subscript(p.Variable(name), index) if index else p.Variable(name)

    def _temporary(
        self, name: str, index: tuple[Expression, ...], scope: Mapping[str, Expression]
    ) -> p.Subscript:
        temporary = self.result.temporaries[self.latest[name]]
        axis, own = temporary.element_axis, list(index)
        expected = len(temporary.shape) - len(temporary.implied) + (axis is not None)
        if len(index) != expected:
            raise _Mistake(f"{name} was first written with {expected} indices, not {len(index)}")
        if axis is not None:
            self._check_own_element(name, own.pop(axis))
        implied = (scope.get(loop, p.Variable(loop)) for loop in temporary.implied)
        return p.Subscript(p.Variable(self.latest[name]), (*own, *implied))

    def _check_own_element(self, name: str, index: Expression) -> None:
        if index != p.Variable(self.result.element):
            raise _Mistake(
                f"{name} is used at another element ({index}). This kernel writes it, and elements "
                "run in no order; write it in a kernel of its own"
            )

    def map_subscript(self, expr: Expression, scope: Mapping[str, Expression]) -> Expression:
        name, index = _named(expr), self._index(expr, scope)
        if not all(map(self._is_integer, index)):
            raise _Mistake(f"an index of {name} is no integer; an index array needs `indexes`")
        if name in self.latest:
            return self._temporary(name, index, scope)
        if name not in self.kernel.arrays:
            later = any(_named(a.left) == name for a in self.assignments)
            if name in self.rules:
                raise _Mistake(f"{name} is a rule; write {name}(...)")
            raise _Mistake(f"{name} is {'read before it is written' if later else 'not declared'}")
        array, read = self.kernel.arrays[name], self._array(name, index)
        if array.kind == "output" and name not in self.written:
            raise _Mistake(f'{name} is read before it is written; give it the kind "inout"')
        if array.is_written:
            self._check_own_element(name, read.index_tuple[self.problem.element_axis(array)])
        return read

    def map_variable(self, expr: p.Variable, scope: Mapping[str, Expression]) -> Expression:
        name = expr.name
        if name in scope or name in self.problem.sizes:
            return scope.get(name, self.problem.sizes.get(name))
        if name in self.loops or name in self.kernel.run_time_sizes:
            return expr
        return (
            self.map_call(expr(), scope) if name in self.rules else self.map_subscript(expr, scope)
        )

    def map_call(self, expr: p.Call, scope: Mapping[str, Expression]) -> Expression:
        name = _named(expr)
        arguments = tuple(self.rec(parameter, scope) for parameter in expr.parameters)
        if name not in self.rules:
            return self._function(ALIASES.get(name, name), arguments)

        rule = self.rules[name]
        parameters = list(map(str, getattr(rule.left, "parameters", ())))
        if len(parameters) != len(arguments) or name in self.expanding:
            raise _Mistake(f"the rule {name} takes {len(parameters)} arguments, and cannot recur")
        reduced = {key: value for key, value in scope.items() if key in self.loops}
        self.expanding.append(name)
        value = self.rec(rule.right, reduced | dict(zip(parameters, arguments, strict=True)))
        self.expanding.pop()
        return value

    def _function(self, name: str, arguments: tuple[Expression, ...]) -> Expression:
        on_integers = all(map(self._is_integer, arguments))
        match name, arguments:
            case "fmax" | "fmin", (_, _, *_) if on_integers:
                return (p.Max if name == "fmax" else p.Min)(arguments)
            case "fmax" | "fmin", (first, second, third, *others):
                return self._function(name, (self._function(name, (first, second)), third, *others))
            case "abs", (x,) if on_integers:
                return p.Max((x, -x))
            case "sign", (x,):
                return p.If(p.Comparison(x, ">", 0), 1, p.If(p.Comparison(x, "<", 0), -1, 0))
            case "pow" | "power", (base, exponent):
                return self._power(base, exponent)
        if name not in FUNCTIONS:
            known = ", ".join(sorted({*FUNCTIONS, "max", "min", "pow", "sign"}))
            hint = f"write {name}[...]" if name in self.kernel.arrays else f"those are {known}"
            raise _Mistake(f"{name} is no rule and no function; {hint}")
        if len(arguments) != (count := getattr(FUNCTIONS[name], "nin", 1)):
            raise _Mistake(f"{name} takes {count} arguments, not {len(arguments)}")
        return p.Call(p.Variable(name), tuple(map(self._real, arguments)))

    def _power(self, base: Expression, exponent: Expression) -> Expression:
        if isinstance(exponent, int) and exponent >= 0:
            return base**exponent if isinstance(base, int) else p.Power(base, exponent)
        return p.Power(self._real(base), self._real(exponent))

    def map_power(self, expr: p.Power, scope: Mapping[str, Expression]) -> Expression:
        return self._power(self.rec(expr.base, scope), self.rec(expr.exponent, scope))

    def map_quotient(self, expr: p.Quotient, scope: Mapping[str, Expression]) -> Expression:
        numerator, denominator = (self.rec(operand, scope) for operand in operands_of(expr))
        if self._is_integer(denominator):
            numerator = self._real(numerator)
        return p.Quotient(numerator, denominator)

    def _on_integers(self, expr: Expression, scope: Mapping[str, Expression]) -> Expression:
        operands, sign = (
            tuple(self.rec(x, scope) for x in operands_of(expr)),
            _ON_INTEGERS[type(expr)],
        )
        if not all(map(self._is_integer, operands)):
            raise _Mistake(f"{sign} is for integers" + "; a power is written **" * (sign == "^"))
        if sign in "&|" and all(isinstance(operand, _CONDITIONS) for operand in operands):
            return (p.LogicalAnd if sign == "&" else p.LogicalOr)(operands)
        return type(expr)(operands) if sign in "&|^" else type(expr)(*operands)

    map_floor_div = map_remainder = map_left_shift = map_right_shift = _on_integers
    map_bitwise_and = map_bitwise_or = map_bitwise_xor = _on_integers

    def map_reduction(self, expr: Reduction, scope: Mapping[str, Expression]) -> Expression:
        own = {}
        for loop in expr.inames:
            if loop not in self.loops:
                raise _Mistake(f"{loop} is not a loop of the domain")
            if loop == self.result.element:
                raise _Mistake(
                    f"a kernel works element by element, so it cannot reduce over {loop}"
                )
            own[loop] = self.names(loop) if loop in self.taken else loop
            self.loops[own[loop]] = self.loops[loop]
        outside, self.taken = self.taken, self.taken | set(own.values())
        term = self.rec(expr.expr, {**scope, **{old: p.Variable(new) for old, new in own.items()}})
        self.taken = outside
        return Reduction(expr.operation, tuple(own.values()), term)

    def map_product(self, expr: p.Product, scope: Mapping[str, Expression]) -> Expression:
        factors = tuple(f for f in (self.rec(child, scope) for child in expr.children) if f != 1)
        return p.Product(factors) if len(factors) > 1 else factors[0] if factors else 1

    def map_if(self, expr: p.If, scope: Mapping[str, Expression]) -> Expression:
        mapped = super().map_if(expr, scope)
        if isinstance(mapped.condition, int):
            return mapped.then if mapped.condition else mapped.else_
        array = self.kernel.arrays.get(_named(mapped.condition))
        if isinstance(mapped.condition, _CONDITIONS) or (array and array.kind == "mask"):
            return mapped
        # loopy casts a condition to char, which makes 0.5 and 256 false.
        return replace(mapped, condition=p.Comparison(mapped.condition, "!=", 0))


def _named(expr: Expression) -> str:
    if isinstance(expr, p.Subscript):
        return name_of(expr)
    return str(expr.function if isinstance(expr, p.Call) else expr)


def _is_plain(index: Expression) -> bool:
    """Whether it is arithmetic on integers, with no array in it."""
    kinds = (int, p.Variable, p.Sum, p.Product, p.FloorDiv, p.Remainder, p.Min, p.Max)
    return all(isinstance(part, kinds) for part in walk(index))
