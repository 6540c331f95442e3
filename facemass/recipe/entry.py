"""What a recipe file holds: entries by set, precision and size, each with ranked alternatives."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from facemass.errors import RecipeError
from facemass.kernel.cases import element_sizes
from facemass.kernel.definition import Kernel
from facemass.kernel.problem import Problem, matrix_shape
from facemass.transform.step import Step

_FIRST_DOF_COUNT = 10


@dataclass(frozen=True)
class SizeKey:
    """An order on tetrahedra, a number of rows, or rows and columns."""

    order: int | None = None
    rows: int | None = None
    columns: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"0*([1-9]\d{0,4})(?:x0*([1-9]\d{0,4}))?", text.strip().lower(), re.A)
        if not match:
            raise ValueError(text)
        first = int(match[1])
        if match[2]:
            return cls(rows=first, columns=int(match[2]))
        return cls(order=first) if first < _FIRST_DOF_COUNT else cls(rows=first)

    def shape(self, kernel: Kernel) -> tuple[int, int | None]:
        """Rows and columns. A DOF count goes with any columns."""
        if self.rows:
            return self.rows, self.columns
        return matrix_shape(kernel, element_sizes(kernel, 3, self.order or 0))

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}" if self.columns else str(self.order or self.rows)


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
    measured: Mapping[str, Any] = field(default_factory=dict)
    fault: RecipeError | None = None  # why it could not be read

    @property
    def source(self) -> str:
        return f"{self.path}:{self.line}"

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


@dataclass(frozen=True)
class RecipeFile:
    entries: tuple[Entry, ...]
    sets: tuple[str, ...]
    warnings: tuple[str, ...]
