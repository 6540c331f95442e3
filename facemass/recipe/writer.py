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

    def edit(text: str) -> str:
        parse_recipes(path, text)
        route: list[tuple[Any, Callable[[str], Any], str]] = [
            (uuid, parse_uuid, f"{uuid}: {{\n}}"),
            (precision, str.upper, f"{precision}: {{\n}}"),
            (key, SizeKey.parse, f'"{key}": [\n]'),
        ]
        parsed = document.parse(text, path)
        node: Any = parsed.root
        for depth, (wanted, parse, empty) in enumerate(route, 1):
            found = {k: value for k, value, _ in keyed(path, node, parse, "a key")}
            if wanted not in found:
                return edit(_append(parsed, node, empty, depth))
            node = found[wanted]
        if not isinstance(node, Items):
            raise FacemassError(f"{path}: make the entry {precision} {key} a list, or remove it")
        text = text[: node.start] + _merged(parsed, node, alternatives) + text[node.end :]
        parse_recipes(path, text)
        return text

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
            write_atomically(
                target, text.replace("\n", newline).encode(encoding, "surrogateescape")
            )
    except Timeout:
        raise FacemassError(f"cannot write {path}: if no tune is running, remove {lock}") from None
    except OSError as error:
        raise FacemassError(f"cannot write {path}: {error.strerror}") from None


def _append(parsed: Document, table: Table, item: str, depth: int) -> str:
    has_braces = parsed.text.startswith("{", table.start)
    end = table.end - has_braces
    margin = "  " * (depth - 1)
    return (
        f"{parsed.text[:end].rstrip()}\n{indent(item, margin + '  ')}\n{margin}{parsed.text[end:]}"
    )


def _merged(parsed: Document, entry: Items, alternatives: Sequence[Mapping[str, Any]]) -> str:
    text = parsed.text
    end = entry.end - text.endswith("]", 0, entry.end)
    kept = text[entry.start + 1 : end]
    if entry and not is_long_form(entry):
        kept = f"\n{_MARGIN}{{steps: [{kept}]}}"
    elif entry:
        bucket = [alternatives[0].get(key) for key in _BUCKET]
        for old in reversed(entry):
            if "measured" in old and [old.get(key) for key in _BUCKET] == bucket:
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
    return f"[{new}{kept.rstrip()}\n{_MARGIN[2:]}]"


def _render(alternative: Mapping[str, Any]) -> str:
    shown = (*_BUCKET, "structure", "names")
    conditions = inline({key: alternative[key] for key in shown if key in alternative})[1:-1]
    steps = "null"
    if alternative["steps"] is not None:
        steps = "[\n" + "".join(f"    {inline(step)}\n" for step in alternative["steps"]) + "  ]"
    return (
        f"{{\n  {conditions}\n  steps: {steps}\n  measured: {inline(alternative['measured'])}\n}}"
    )
