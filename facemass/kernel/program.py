"""The untransformed loopy program of a problem."""

import re
from functools import lru_cache

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.symbolic import IdentityMapper
from pymbolic.typing import Expression

from facemass.errors import FacemassError, brief
from facemass.kernel.definition import ELEMENTS, FIELD, Array
from facemass.kernel.problem import Problem, swapped
from facemass.kernel.quiet import quiet_loopy
from facemass.kernel.tags import Contents, IsMatrix
from facemass.kernel.target import Target


@lru_cache(maxsize=32)
def make_program(problem: Problem) -> lp.TranslationUnit:
    try:
        with quiet_loopy():
            return _specialise(_parse(problem), problem)
    except Exception as error:
        raise FacemassError(f"kernel {problem.kernel.name}: {brief(error)}") from error


def _parse(problem: Problem) -> lp.TranslationUnit:
    kernel = problem.kernel
    # Names that stand for numbers are filled in first, so that loopy sees fixed loop lengths.
    domain, instructions = (
        re.sub(r"\b\w+\b", lambda word: str(problem.sizes.get(word[0], word[0])), text)
        for text in (kernel.domain, kernel.instructions)
    )
    program = lp.make_kernel(
        [domain, *([f"{{[{FIELD}]: 0 <= {FIELD} < {problem.fields}}}"] if problem.fields else [])],
        instructions,
        [
            *(_argument(problem, array) for array in kernel.arrays.values()),
            *(lp.ValueArg(size, np.int32) for size in kernel.run_time_sizes),
        ],
        name="facemass_" + re.sub(r"\W", "_", kernel.name, flags=re.ASCII),
        assumptions=f"{ELEMENTS} >= 1",
        seq_dependencies=True,
        target=Target(),
        lang_version=(2018, 2),
    )
    entry = program.default_entrypoint
    declared = entry.all_variable_names()
    if unknown := (entry.get_read_variables() | entry.get_written_variables()) - declared:
        raise FacemassError(f"{', '.join(sorted(unknown))} is used but not declared")
    if entry.get_written_variables() & set(entry.arg_dict) != {"result"}:
        raise FacemassError("the instructions must write `result` and no other array")
    return program


def _argument(problem: Problem, array: Array) -> lp.ArrayArg:
    axes = problem.axes_of(array)
    nesting = swapped(tuple(reversed(range(len(axes)))), array, problem.layout)
    tags: set[IsMatrix | Contents] = {IsMatrix()} if array.kind == "matrix" else set()
    known = problem.matrix if array.kind == "matrix" else None
    if known is not None:
        tags.add(Contents.of(known))
    return lp.GlobalArg(
        array.name,
        problem.dtype_of(array),
        shape=tuple(p.Variable(axis) if isinstance(axis, str) else axis for axis in axes),
        dim_tags=",".join(f"N{level}" for level in nesting),
        offset=lp.auto if known is None else 0,
        tags=frozenset(tags),
    )


class _Specialiser(IdentityMapper):
    """Drops absent arrays, pins per-element factors to their one node, and indexes the field."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.problem = problem

    def map_subscript(self, expr: p.Subscript) -> Expression:
        name, problem = expr.aggregate.name, self.problem
        if name in problem.absent:
            return problem.kernel.arrays[name].absent
        index = tuple(self.rec(entry) for entry in expr.index_tuple)
        if name in problem.per_element:
            index = (*index[:-1], 0)
        if problem.fields and name in ("vec", "result"):
            index = (p.Variable(FIELD), *index)
        return p.Subscript(expr.aggregate, index)

    def map_product(self, expr: p.Product) -> Expression:
        factors = tuple(factor for factor in map(self.rec, expr.children) if factor != 1)
        return p.Product(factors) if len(factors) > 1 else factors[0] if factors else 1

    def map_if(self, expr: p.If) -> Expression:
        mapped = super().map_if(expr)
        if isinstance(mapped.condition, int):
            return mapped.then if mapped.condition else mapped.else_
        return mapped


def _specialise(program: lp.TranslationUnit, problem: Problem) -> lp.TranslationUnit:
    kernel = lp.expand_subst(program).default_entrypoint
    field = {FIELD} if problem.fields else set()
    statements = [
        statement.with_transformed_expressions(_Specialiser(problem)).copy(
            within_inames=statement.within_inames | field
        )
        for statement in kernel.instructions
    ]
    arguments = [argument for argument in kernel.args if argument.name not in problem.absent]
    return program.with_kernel(kernel.copy(instructions=statements, args=arguments))
