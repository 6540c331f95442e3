"""Says in words what a kernel's launch holds, and how it applies each matrix."""

from collections import Counter

import numpy as np

from facemass.errors import NotApplicable
from facemass.graph.blocks import factors_by_block
from facemass.graph.forms import forms_of, graph_of
from facemass.graph.kronecker import Factor
from facemass.graph.phases import Phases
from facemass.kernel.problem import Problem
from facemass.kernel.program import make_program

_LAUNCHES = "1 launch, since all that the kernel writes belongs to one element"


def describe_launch(problem: Problem, staged: bool, rewritten: bool) -> tuple[str, ...]:
    """Whether the recipe has `stage`, and that has `rewrite`, decides if the graph is what runs."""
    one_product = forms_of(make_program(problem)).is_single
    as_graph = staged and (rewritten or not one_product)
    if one_product and not as_graph:
        contents = "It holds 1 product"
    else:
        contents = _contents(problem, as_graph)
    matrices = (_matrix(problem, a.name, as_graph) for a in problem.arrays if a.kind == "matrix")
    return (f"{_LAUNCHES}. {contents}", *matrices)


def _contents(problem: Problem, as_graph: bool) -> str:
    try:
        graph = graph_of(problem)
    except NotApplicable as reason:
        return f"It runs the statements as they are written, and has no graph: {reason}"
    if not as_graph:
        return "It runs the statements as they are written, as this recipe has no `stage`"
    phases = Phases(graph)
    products = _counted(sum(len(region.products) for region in phases.regions), "product")
    regions = f" in {_counted(len(phases.regions), 'region')}" if phases.regions else ""
    return f"It holds {products}{regions}, and has {_counted(len(phases.sequence), 'phase')}"


def _matrix(problem: Problem, name: str, as_graph: bool) -> str:
    if name not in problem.matrices:
        return f"{name} is read at each call, and applied as it is"
    subject = f"{name} ({_shape(problem.matrices[name].shape)})"
    blocks = factors_by_block(problem, name)
    if not as_graph and all(blocks):
        return f"{subject} is a Kronecker product, but this recipe applies it as it is"
    if not as_graph or not any(blocks):
        return f"{subject} is applied as it is"
    kinds = Counter(_factors(factors) if factors else "it is" for factors in blocks)
    if len(blocks) == 1:
        return f"{subject} is a Kronecker product, and is factored as {_factors(blocks[0])}"
    ways = (f"{_counted(count, 'block')} as {kind}" for kind, count in kinds.items())
    verdict = "is a Kronecker product, and is factored" if all(blocks) else "is factored in part"
    return f"{subject} {verdict}: {'; '.join(ways)}"


def _factors(factors: tuple[Factor, ...]) -> str:
    return " * ".join(
        _shape(matrix.shape) + " identity" * np.array_equal(matrix, np.eye(len(matrix)))
        for matrix in (factor.matrix for factor in factors)
    )


def _shape(lengths: tuple[int, ...]) -> str:
    return "x".join(map(str, lengths))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
