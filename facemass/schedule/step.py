"""One step of a recipe, checked against the registry."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, Self

from facemass.document import quoted
from facemass.errors import RecipeError, at_step
from facemass.schedule.registry import STEPS

MAX_STEPS = 64

_REFUSED = {
    "assume": "it would make the kernel wrong at other element counts",
    "fix_parameters": "it would make the kernel wrong at other element counts",
}


@dataclass(frozen=True)
class Step:
    name: str
    arguments: tuple[tuple[str, Any], ...] = ()  # by parameter name, in the registry's order

    def get(self, parameter: str) -> Any:
        return dict(self.arguments).get(parameter)

    def updated(self, **changes: Any) -> Self:
        return replace(self, arguments=tuple((dict(self.arguments) | changes).items()))

    def references(self) -> Iterator[tuple[str, str]]:
        """(kind, name) for each thing that the program must have."""
        for key, value in self.arguments:
            if (kind := STEPS[self.name].parameters[key].refers_to) and value:
                yield from ((kind, name.partition(":")[0]) for name in value.split(","))

    def call_arguments(self) -> dict[str, Any]:
        parameters = STEPS[self.name].parameters
        return {key: parameters[key].convert(value) for key, value in self.arguments}

    def as_data(self) -> list[Any]:
        """`[name, args?, kwargs?]`, as a recipe file has it."""
        required = STEPS[self.name].required
        given = {key: list(v) if isinstance(v, tuple) else v for key, v in self.arguments}
        args = [given.pop(key) for key in required]
        return [self.name, *([args] if args else []), *([given] if given else [])]


def needs_tensor_cores(steps: Sequence[Step]) -> bool:
    return any(STEPS[step.name].needs_tensor_cores for step in steps)


def folds(steps: Sequence[Step]) -> bool:
    """Whether they use a matrix's symmetry."""
    return any(step.get("fold") or STEPS[step.name].folds for step in steps)


def for_any_groups(steps: Sequence[Step]) -> list[Step]:
    """The number of groups is an argument of the kernel, so one program serves all its values."""
    return [s.updated(groups_per_unit=1) if s.get("groups_per_unit") else s for s in steps]


def for_any_offsets(steps: Sequence[Step]) -> list[Step]:
    """The same schedule, for arrays that start inside a vector."""
    return [step.updated(wide=False) if step.get("wide") else step for step in steps]


def parse_steps(data: Any) -> tuple[Step, ...]:
    if not isinstance(data, list | tuple):
        raise RecipeError(f"steps must be a list of [name, args, kwargs], not {quoted(data)}")
    if len(data) > MAX_STEPS:
        raise RecipeError(f"{len(data)} steps are more than the limit of {MAX_STEPS}")
    steps = []
    for index, item in enumerate(data):
        name = item[0] if isinstance(item, list | tuple) and item else None
        try:
            if not isinstance(name, str):
                raise RecipeError(f"expected [name, args, kwargs], not {quoted(item)}")
            steps.append(Step(str(name), _parse_arguments(name, item[1:])))
        except RecipeError as error:
            raise at_step(error, index, name if isinstance(name, str) else "unnamed") from None
    return tuple(steps)


def _parse_arguments(name: str, parts: Sequence[Any]) -> tuple[tuple[str, Any], ...]:
    if name in _REFUSED:
        raise RecipeError(f"this step is not allowed, as {_REFUSED[name]}; remove it")
    if name not in STEPS:
        raise RecipeError(f"no step {quoted(name)}{_alternatives(name, list(STEPS))}")
    parameters = STEPS[name].parameters

    args: Sequence[Any]
    kwargs: dict[Any, Any]
    match parts:
        case []:
            args, kwargs = (), {}
        case [list() | tuple() as args]:
            kwargs = {}
        case [dict() as kwargs]:
            args = ()
        case [list() | tuple() as args, dict() as kwargs]:
            pass
        case _:
            raise RecipeError(
                "expected [name, [args], {kwargs}]; look for a missing bracket in this step"
            )
    most = len(STEPS[name].required) + STEPS[name].more_positional
    if len(args) > most:
        raise RecipeError(f"it takes {most} positional arguments; give the others as keywords")

    given = dict(zip(parameters, args, strict=False))
    for key, value in kwargs.items():
        if key in STEPS[name].retired:
            continue
        if key not in parameters:
            raise RecipeError(f"no keyword {key!r:.80}{_alternatives(str(key), list(parameters))}")
        if key in given:
            raise RecipeError(f"{key} is given twice")
        given[key] = value
    if missing := [key for key in STEPS[name].required if key not in given]:
        raise RecipeError(f"it needs {' and '.join(missing)}")

    checked = []
    for key in filter(given.__contains__, parameters):
        try:
            checked.append((key, parameters[key].check(given[key])))
        except ValueError as expected:
            raise RecipeError(f"{key} must be {expected}, not {quoted(given[key])}") from None
    return tuple(checked)


def _alternatives(wrong: str, available: list[str]) -> str:
    guess = "".join(f" (did you mean {name}?)" for name in get_close_matches(wrong, available, 1))
    return f"{guess}; available: {', '.join(available) or 'none'}"
