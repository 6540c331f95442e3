"""What a recipe file holds: entries by set, precision and size, each with ranked alternatives."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from facemass.cache import remember
from facemass.errors import RecipeError
from facemass.graph.blocks import product_axes
from facemass.kernel.cases import element_sizes
from facemass.kernel.definition import Kernel
from facemass.kernel.element import MAX_ORDER
from facemass.kernel.problem import Problem, matrix_shape
from facemass.kernel.topology import TOPOLOGIES
from facemass.schedule.step import Step

_FIRST_DOF_COUNT = 10
# The elements whose matrices are Kronecker products, and those that a number of axes stands for.
_PRODUCTS = [shape for shape, topology in TOPOLOGIES.items() if not topology.simplex]
_CUBES = {2: "quadrilateral", 3: "hexahedron"}
_SIZE = r"0*([1-9]\d{0,4})"
_KEY = re.compile(rf"(?:({'|'.join(_PRODUCTS)})\s+)?{_SIZE}(?:x{_SIZE})?", re.ASCII)


@dataclass(frozen=True)
class SizeKey:
    """An order, a number of rows, or rows and columns."""

    order: int | None = None
    rows: int | None = None
    columns: int | None = None
    element: str | None = None  # None for simplices and dense matrices, with tetrahedra's orders

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _KEY.fullmatch(text.strip().lower())):
            raise ValueError(text)
        element, first = match[1], int(match[2])
        if match[3]:
            return cls(rows=first, columns=int(match[3]), element=element)
        if element and first > MAX_ORDER:
            raise ValueError(text)
        is_order = element or first < _FIRST_DOF_COUNT
        return cls(order=first, element=element) if is_order else cls(rows=first)

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """Matrices that are Kronecker products tell the element, however they were given."""
        shape = problem.element.shape if problem.element else None
        if shape not in _PRODUCTS or not any(array.reference for array in problem.arrays):
            shape = _CUBES.get(remember("axes", problem.key, lambda: product_axes(problem)))
        return cls(None, *problem.shape, shape)

    @property
    def purpose(self) -> str:
        return f"the element {self.element}" if self.element else "simplices and dense matrices"

    def shape(self, kernel: Kernel) -> tuple[int, int | None]:
        """Rows and columns. A DOF count goes with any columns."""
        if self.rows:
            return self.rows, self.columns
        return matrix_shape(kernel, element_sizes(kernel, self.element or 3, self.order or 0))

    def __str__(self) -> str:
        size = f"{self.rows}x{self.columns}" if self.columns else str(self.order or self.rows)
        return f"{self.element} {size}" if self.element else size


@dataclass(frozen=True)
class Conditions:
    """When an alternative applies. None matches anything."""

    layout: str | None = None
    factor: tuple[str, ...] | None = None  # any of these
    fields: int | None = None
    sparse: bool | None = None

    def unmet_by(self, problem: Problem) -> list[str]:
        checks = [
            ("layout", self.layout, problem.layout == self.layout),
            (
                "factor",
                self.factor and " or ".join(self.factor),
                problem.factor in (self.factor or ()),
            ),
            ("fields", self.fields, (problem.fields or 1) == self.fields),
            ("sparse", self.sparse, problem.sparse == self.sparse),
        ]
        return [
            f"{name} {wanted}" for name, wanted, met in checks if wanted is not None and not met
        ]


@dataclass(frozen=True)
class Alternative:
    path: Path
    line: int
    entry: str  # as messages name it
    steps: tuple[Step, ...] | None = None  # None: nothing beats the default
    step_lines: tuple[int, ...] = ()
    conditions: Conditions = Conditions()
    elements: int | None = None
    structure: str | None = None  # the signature of the kernel that it was made for
    names: Mapping[str, int] = field(default_factory=dict)  # their places in that structure
    measured: Mapping[str, Any] = field(default_factory=dict)
    fault: RecipeError | None = None  # why it could not be read

    @property
    def source(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def origin(self) -> tuple[str, dict[str, int]] | None:
        """The strategy and the parameters that made it, if `measured` has them intact."""
        strategy, parameters = self.measured.get("strategy"), self.measured.get("parameters")
        if not (isinstance(strategy, str) and isinstance(parameters, dict)):
            return None
        is_intact = all(isinstance(value, int) and value >= 0 for value in parameters.values())
        return (strategy, dict(parameters)) if is_intact else None

    def stands_in_for(self, problem: Problem) -> bool:
        """Whether it applies, but was timed with factors per node or with one field."""
        per_node = problem.factor == "element" and "node" in (self.conditions.factor or ())
        one_field = (problem.fields or 1) > (self.conditions.fields or 1)
        return bool(self.measured) and (per_node or one_field)

    def blame(self, error: RecipeError) -> RecipeError:
        """The error, with the file, line and entry that caused it."""
        known = error._step is not None and error._step < len(self.step_lines)
        line = self.step_lines[error._step or 0] if known else self.line
        return type(error)(f"{self.path}:{line}: entry {self.entry}: {error}")


@dataclass(frozen=True)
class Entry:
    recipe_set: str
    precision: str
    key: SizeKey
    alternatives: tuple[Alternative, ...]
    borrowed: bool = False  # from a kernel of another name and the same structure


@dataclass(frozen=True)
class RecipeFile:
    entries: tuple[Entry, ...]
    sets: tuple[str, ...]
    warnings: tuple[str, ...]
