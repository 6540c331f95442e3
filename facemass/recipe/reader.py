"""Reads a recipe file. A fault in the outline fails the file; one in an entry fails that entry."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from facemass import document
from facemass.cache import remember
from facemass.document import Items, Table, quoted
from facemass.errors import RecipeError
from facemass.kernel.element import element
from facemass.kernel.problem import FACTORS, LAYOUTS, PRECISIONS
from facemass.recipe.entry import Alternative, Conditions, Entry, RecipeFile, SizeKey
from facemass.recipe.sets import parse_uuid
from facemass.schedule import parameters
from facemass.schedule.step import parse_steps

K = TypeVar("K")


def _signature(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch("[0-9a-f]{16}", value.strip().lower()):
        raise ValueError("16 hexadecimal digits in quotes, as `facemass show` prints them")
    return value.strip().lower()


def _places(value: Any) -> dict[str, int]:
    if not isinstance(value, dict):
        raise ValueError("a table such as {iel: 0}")
    return {name: parameters.integer(0, 2**16)(place) for name, place in value.items()}


_SETTINGS: dict[str, Callable[[Any], Any]] = {
    "layout": parameters.one_of(*LAYOUTS),
    "factor": lambda v: tuple(
        map(parameters.one_of(*FACTORS), v if isinstance(v, list) and v else [v])
    ),
    "fields": parameters.integer(1, 4096),
    "sparse": parameters.boolean,
    "elements": parameters.integer(1, 2**31),
    "structure": _signature,
    "names": _places,
}
_KEY_FORMS = 'an order, a DOF count, "RxC", or such as "hexahedron 3" and "quadrilateral RxC"'
_precision = parameters.one_of(*PRECISIONS)


def read_recipes(path: Path) -> RecipeFile:
    return _read(path, document.read_text(path))


@lru_cache(maxsize=128)
def _read(path: Path, text: str) -> RecipeFile:
    return remember("recipes", (path, text), lambda: parse_recipes(path, text))


def parse_recipes(path: Path, text: str) -> RecipeFile:
    parsed = document.parse(text, path)
    entries: list[Entry] = []
    sets = []
    for uuid, recipe_set, line in keyed(path, parsed.root, parse_uuid, "a recipe set's UUID"):
        sets.append(uuid)
        tables = keyed(
            path, _table(path, line, recipe_set), _precision, "FP32, FP64 or description"
        )
        for precision, table, line in tables:
            entries += _read_entries(path, uuid, precision, _table(path, line, table))
    empty = () if entries else (f"{path}: the file has no recipe entries",)
    return RecipeFile(tuple(entries), tuple(sets), parsed.warnings + empty)


def keyed(
    path: Path, table: Table, parse: Callable[[str], K], expected: str
) -> Iterator[tuple[K, Any, int]]:
    """(parsed key, value, line) for each item. Two spellings of one key are an error."""
    first_lines: dict[K, int] = {}
    for text, value in table.items():
        line = table.key_lines[text]
        if text.lower() == "description":
            continue
        try:
            key = parse(text)
        except ValueError:
            raise RecipeError(f"{path}:{line}: expected {expected}, not {text!r:.80}") from None
        if key in first_lines:
            raise RecipeError(
                f"{path}:{line}: duplicate key {text!r}, first given on line {first_lines[key]}"
            )
        first_lines[key] = line
        yield key, value, line


def _table(path: Path, line: int, value: Any) -> Table:
    if not isinstance(value, Table):
        raise RecipeError(f"{path}:{line}: expected a table in braces, not {quoted(value)}")
    return value


def _read_entries(path: Path, uuid: str, precision: str, table: Table) -> Iterator[Entry]:
    items = list(keyed(path, table, SizeKey.parse, _KEY_FORMS))
    counts = _triangle_node_counts({key for key, _, _ in items})
    items = [(counts.get(key, key), value, line) for key, value, line in items]
    lines = {key: line for key, _, line in items}
    for key, value, line in items:
        nodes = element("tetrahedron", key.order).counts["nodes"] if key.order else None
        if not key.element and (twin := SizeKey(rows=nodes)) in lines:
            raise RecipeError(
                f"{path}:{line}: order {key} and the DOF count {twin} on line {lines[twin]} "
                "are the same size; keep one"
            )
        blank = Alternative(path, line, f"{precision} {key}")
        if is_long_form(value):
            alternatives = [_read_alternative(replace(blank, line=v.line), v) for v in value]
        else:
            alternatives = [_read_alternative(blank, {"steps": value})]
        yield Entry(uuid, precision, key, tuple(alternatives))


def _triangle_node_counts(keys: set[SizeKey]) -> dict[SizeKey, SizeKey]:
    """In the run 3, 6, 10, 15, the keys below 10 are not orders: they count nodes too."""
    small = {key.order for key in keys if key.order and not key.element}
    if small in ({6}, {3, 6}) and {SizeKey(rows=10), SizeKey(rows=15)} <= keys:
        return {SizeKey(order=count): SizeKey(rows=count) for count in small}
    return {}


def is_long_form(value: Any) -> bool:
    return isinstance(value, Items) and bool(value) and all(isinstance(v, Table) for v in value)


def _read_alternative(alternative: Alternative, table: dict[str, Any]) -> Alternative:
    try:
        known = [*_SETTINGS, "steps", "measured", "description"]
        if unknown := [key for key in table if key not in known]:
            raise RecipeError(f"no key {unknown[0]!r:.80}; available: {', '.join(known)}")
        if "steps" not in table or not isinstance(table.get("measured", {}), dict):
            raise RecipeError("an alternative needs `steps`, and its `measured` must be a table")
        settings = {key: _setting(key, table[key]) for key in _SETTINGS if key in table}
        steps = table["steps"]
        alternative = replace(
            alternative,
            elements=settings.pop("elements", None),
            structure=settings.pop("structure", None),
            names=settings.pop("names", {}),
            conditions=Conditions(**settings),
            measured=table.get("measured", {}),
            step_lines=tuple(getattr(step, "line", alternative.line) for step in steps)
            if isinstance(steps, list)
            else (),
        )
        return replace(alternative, steps=None if steps is None else parse_steps(steps))
    except RecipeError as fault:
        return replace(alternative, fault=fault)


def _setting(key: str, value: Any) -> Any:
    try:
        return _SETTINGS[key](value)
    except ValueError as expected:
        raise RecipeError(f"{key} must be {expected}, not {quoted(value)}") from None
