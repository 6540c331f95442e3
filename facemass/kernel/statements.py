"""A problem's instructions, checked, with its rules and sizes filled in.

Each statement is a loop nest of its own, as if it ran on whole arrays. A temporary belongs to its
element, so it loses that index here, and it gains the other loops that its value depends on.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product

import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import Reduction, UncachedIdentityMapper
from pymbolic import evaluate
from pymbolic.typing import Expression
from pytools import UniqueNameGenerator

from facemass.kernel.definition import ELEMENTS, FIELD
from facemass.kernel.expressions import free_names, name_of, operands_of
from facemass.kernel.problem import Problem
from facemass.kernel.source import Assignment, Loop, parse_assignments, parse_loops

REDUCTIONS = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}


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


@lru_cache(maxsize=32)
def statements_of(problem: Problem) -> Statements:
    return _Reader(problem).read()


class _Reader(UncachedIdentityMapper):
    """Maps an expression, given what its rules' parameters and its reduced loops stand for."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.problem, self.kernel = problem, problem.kernel
        self.loops = parse_loops(self.kernel, problem.sizes)
        self.assignments = list(parse_assignments(self.kernel, self.loops))
        if problem.fields:
            self.loops[FIELD] = Loop(0, problem.fields)
        self.rules = {_named(a.left): a for a in self.assignments if a.is_rule}
        self.names = UniqueNameGenerator(
            {*self.loops, *self.kernel.arrays, *(_named(a.left) for a in self.assignments)}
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
        index = self._index(assignment.left, {})
        named = {n for entry in index for n in free_names(entry)} & self.loops.keys()
        if not all(
            free_names(entry) <= {*self.loops, ELEMENTS} and _is_plain(entry) for entry in index
        ):
            raise _Mistake("the indices on the left may use only loops and numbers")
        others = (free_names(value) | {FIELD}) & self.loops.keys() - named - {element}
        implied = tuple(sorted(others))

        if array := self.kernel.arrays.get(name):
            if assignment.declares or not array.is_written:
                raise _Mistake(f'{name} is an input; give it the kind "output" or "inout"')
            if stray := others - {FIELD}:
                raise _Mistake(f"the loop {min(stray)} is neither summed over nor on the left")
            if element not in named:
                raise _Mistake(f"{name} must be written at the element {element}")
            target = self._array(name, index)
        else:
            target = self._declare(assignment, index, implied, value)
        self.written.add(name)
        loops = free_names(target) & self.loops.keys() - {element}
        return Statement(assignment.text, target, value, tuple(sorted(loops)))

    def _declare(
        self,
        assignment: Assignment,
        index: tuple[Expression, ...],
        implied: tuple[str, ...],
        value: Expression,
    ) -> p.Subscript:
        name, temporaries = _named(assignment.left), self.result.temporaries
        if name in self.loops or name in self.kernel.size_meanings:
            raise _Mistake(f"{name} is already the name of a loop or a size")
        if name not in self.latest and not assignment.declares:
            raise _Mistake(f"{name} is not among the arrays; start a new temporary with <>")
        if name not in self.latest or not index:
            self.latest[name] = self.names(name) if name in self.latest else name
            axis = next(
                (n for n, e in enumerate(index) if self.result.element in free_names(e)), None
            )
            shape = (0,) * (len(index) - (axis is not None) + len(implied))
            temporaries[self.latest[name]] = Temporary(shape, True, implied, axis)
        temporary = temporaries[self.latest[name]]
        if stray := set(implied) - set(temporary.implied):
            raise _Mistake(f"the loop {min(stray)} is neither summed over nor on the left")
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
        points = product(*(range(loop.start, loop.stop) for loop in loops.values()))
        values = [evaluate(index, dict(zip(loops, point, strict=True))) for point in points]
        if min(values) < 0:
            raise _Mistake(f"the index {index} can be negative")
        return max(values) + 1

    def _is_integer(self, expr: Expression) -> bool:
        if isinstance(expr, p.Subscript | p.Variable):
            name = _named(expr)
            known = self.kernel.arrays.get(name) or self.result.temporaries.get(name)
            return known is None or known.is_integer
        if isinstance(expr, p.Comparison | p.LogicalAnd | p.LogicalOr | p.LogicalNot):
            return True
        if isinstance(expr, float | p.Quotient | p.Call):
            return False
        return all(map(self._is_integer, operands_of(expr)[isinstance(expr, p.If) :]))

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
        if name in ("fmax", "fmin") and len(arguments) > 1:
            if all(map(self._is_integer, arguments)):
                return (p.Max if name == "fmax" else p.Min)(arguments)
            first, *others = arguments
            for other in others:
                first = expr.function(first, other)
            return first
        if name not in self.rules:
            if getattr(getattr(np, name, None), "nin", None) != len(arguments):
                raise _Mistake(f"{name} is no rule, nor a function of {len(arguments)} arguments")
            return expr.function(*arguments)

        rule = self.rules[name]
        parameters = list(map(str, getattr(rule.left, "parameters", ())))
        if len(parameters) != len(arguments) or name in self.expanding:
            raise _Mistake(f"the rule {name} takes {len(parameters)} arguments, and cannot recur")
        reduced = {key: value for key, value in scope.items() if key in self.loops}
        self.expanding.append(name)
        value = self.rec(rule.right, reduced | dict(zip(parameters, arguments, strict=True)))
        self.expanding.pop()
        return value

    def map_reduction(self, expr: Reduction, scope: Mapping[str, Expression]) -> Expression:
        if str(expr.operation) not in REDUCTIONS:
            raise _Mistake(f"the reductions are {', '.join(REDUCTIONS)}")
        own = {}
        for loop in expr.inames:
            if loop not in self.loops:
                raise _Mistake(f"{loop} is not a loop of the domain")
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
        return mapped


def _named(expr: Expression) -> str:
    if isinstance(expr, p.Subscript):
        return name_of(expr)
    return str(expr.function if isinstance(expr, p.Call) else expr)


def _is_plain(index: Expression) -> bool:
    return not isinstance(index, p.Subscript) and all(map(_is_plain, operands_of(index)))
