"""Adds tuned alternatives to a recipe file by editing its text, so that all else stays as it is."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

from filelock import SoftFileLock, Timeout

from facemass import document
from facemass.document import Document, Items, Table
from facemass.errors import FacemassError
from facemass.paths import write_atomically
from facemass.recipe.entry import SizeKey
from facemass.recipe.reader import is_long_form, keyed, parse_recipes
from facemass.recipe.sets import RecipeSet, parse_uuid, read_sets

_BUCKET = ("layout", "factor", "fields", "sparse", "elements")
_MARGIN = " " * 8
_LOCK_SECONDS = 60


def save_alternatives(
    path: Path, uuid: str, precision: str, key: SizeKey, alternatives: Sequence[Mapping[str, Any]]
) -> None:
    """Puts them first in their entry, in place of measured ones with the same conditions."""
    blanks = [f"{uuid}: {{\n}}", f"{precision}: {{\n}}", f'"{key}": [\n]']

    def edit(text: str) -> str:
        parsed, nodes = _follow(path, text, uuid, precision, key)
        if (depth := len(nodes)) <= len(blanks):
            return edit(_append(parsed, nodes[-1], blanks[depth - 1], depth))
        return _replace(path, parsed, nodes[-1], alternatives[0], alternatives)

    _edit(path, edit)


def drop_alternatives(
    path: Path, uuid: str, precision: str, key: SizeKey, conditions: Mapping[str, Any]
) -> None:
    """Removes the measured ones with these conditions, and all that this leaves empty."""

    def edit(text: str) -> str:
        parsed, nodes = _follow(path, text, uuid, precision, key)
        if not is_long_form(entry := nodes[-1]):
            return text
        if not all(_is_outdated(old, conditions) for old in entry):
            return _replace(path, parsed, entry, conditions, [])
        while nodes[:-1] and len(nodes[-2]) == 1:
            nodes.pop()
        if not nodes[:-1]:
            return ""
        # Each key that facemass writes starts the line on which its value opens.
        return text[: text.rindex("\n", 0, nodes[-1].start)] + text[nodes[-1].end :]

    if path.exists():
        _edit(path, edit)


def declare_set(path: Path, declared: RecipeSet) -> None:
    """Adds a model's set to a devices file, unless it is there."""

    def edit(text: str) -> str:
        if path.exists() and declared.uuid in [known.uuid for known in read_sets(path)]:
            return text
        settings = {"description": declared.description, "models": declared.models}
        settings |= {"parent": declared.parent} if declared.parent else {}
        parsed = document.parse(text, path)
        return _append(parsed, parsed.root, f"{declared.uuid}: {inline(settings)}", 1)

    _edit(path, edit)


def inline(value: Any) -> str:
    """HJSON on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inline, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _edit(path: Path, edit: Callable[[str], str]) -> None:
    target = path.resolve()
    lock = target.with_name(f".{target.name}.writing")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # This kind of lock leaves no file behind, and holds between the nodes of a cluster.
        with SoftFileLock(lock, timeout=_LOCK_SECONDS):
            old = target.read_bytes() if target.exists() else b"{\n}\n"
            encoding = "utf-8-sig" if old.startswith(BOM_UTF8) else "utf-8"
            newline = "\r\n" if b"\r\n" in old else "\n"
            # Bytes that are not UTF-8, as in an old comment, are written back as they were.
            text = edit(re.sub(r"\r\n?", "\n", old.decode(encoding, "surrogateescape")))
            new = text.replace("\n", newline).encode(encoding, "surrogateescape")
            if text:
                write_atomically(target, new)
            else:
                target.unlink()
    except Timeout:
        raise FacemassError(f"cannot write {path}: if no tune is running, remove {lock}") from None
    except OSError as error:
        raise FacemassError(f"cannot write {path}: {error.strerror}") from None


def _follow(
    path: Path, text: str, uuid: str, precision: str, key: SizeKey
) -> tuple[Document, list[Any]]:
    """The root, the set, its table and the entry, as far as the file has them."""
    parse_recipes(path, text)
    parsed = document.parse(text, path)
    route: list[tuple[Any, Callable[[str], Any]]] = [
        (uuid, parse_uuid),
        (precision, str.upper),
        (key, SizeKey.parse),
    ]
    nodes: list[Any] = [parsed.root]
    for wanted, parse in route:
        found = {k: value for k, value, _ in keyed(path, nodes[-1], parse, "a key")}
        if wanted not in found:
            return parsed, nodes
        nodes.append(found[wanted])
    if not isinstance(nodes[-1], Items):
        raise FacemassError(f"{path}: make the entry {precision} {key} a list, or remove it")
    return parsed, nodes


def _append(parsed: Document, table: Table, item: str, depth: int) -> str:
    has_braces = parsed.text.startswith("{", table.start)
    end = table.end - has_braces
    margin = "  " * (depth - 1)
    return (
        f"{parsed.text[:end].rstrip()}\n{indent(item, margin + '  ')}\n{margin}{parsed.text[end:]}"
    )


def _is_outdated(old: Table, conditions: Mapping[str, Any]) -> bool:
    return "measured" in old and all(old.get(key) == conditions.get(key) for key in _BUCKET)


def _replace(
    path: Path,
    parsed: Document,
    entry: Items,
    conditions: Mapping[str, Any],
    alternatives: Sequence[Mapping[str, Any]],
) -> str:
    text = parsed.text
    end = entry.end - text.endswith("]", 0, entry.end)
    kept = text[entry.start + 1 : end]
    if entry and not is_long_form(entry):
        kept = f"\n{_MARGIN}{{steps: [{kept}]}}"
    elif entry:
        for old in reversed(entry):
            if _is_outdated(old, conditions):
                comments = [
                    f"\n{_MARGIN}{c}" for at, c in parsed.comments if old.start < at < old.end
                ]
                before, after = (
                    kept[: old.start - entry.start - 1],
                    kept[old.end - entry.start - 1 :],
                )
                after = re.sub(r"^[ \t]*,?[ \t]*(?=\S)|^[ \t]*,", f"\n{_MARGIN}", after)
                kept = before.rstrip() + "".join(comments) + after
    new = "".join("\n" + indent(_render(alternative), _MARGIN) for alternative in alternatives)
    text = f"{text[: entry.start]}[{new}{kept.rstrip()}\n{_MARGIN[2:]}]{text[entry.end :]}"
    parse_recipes(path, text)
    return text


def _render(alternative: Mapping[str, Any]) -> str:
    shown = (*_BUCKET, "structure", "names")
    conditions = inline({key: alternative[key] for key in shown if key in alternative})[1:-1]
    steps = "null"
    if alternative["steps"] is not None:
        steps = "[\n" + "".join(f"    {inline(step)}\n" for step in alternative["steps"]) + "  ]"
    return (
        f"{{\n  {conditions}\n  steps: {steps}\n  measured: {inline(alternative['measured'])}\n}}"
    )
