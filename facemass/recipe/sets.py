"""Which recipe sets a device gets, as `devices.hjson` says."""

import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facemass import document
from facemass.device import Device
from facemass.errors import RecipeError, RecipeWarning

DEVICE_FILES = ("devices.hjson", "device_mappings.hjson")
MODEL, ARCHITECTURE, VENDOR, TYPE = range(4)

_BRAND_WORDS = {"nvidia", "geforce", "gtx", "tesla", "amd", "intel", "corporation", "r", "tm"}
_TEXT_KEYS = ("description", "architecture", "vendor", "type", "parent")


@dataclass(frozen=True)
class RecipeSet:
    uuid: str
    description: str = ""
    models: tuple[str, ...] = ()
    architecture: str | None = None
    vendor: str | None = None
    type: str | None = None
    parent: str | None = None

    @property
    def is_family(self) -> bool:
        """Whether it is for all devices of a vendor or a type."""
        return not (self.models or self.architecture)

    def match(self, device: Device) -> tuple[int, int] | None:
        """How it suits the device: the level, and the length of the model's name, negated."""
        name = _model_words(device.name)
        if lengths := [len(words) for words in map(_model_words, self.models) if words in name]:
            return MODEL, -max(lengths)
        if self.architecture:
            return (ARCHITECTURE, 0) if self.architecture.lower() == device.architecture else None
        if self.type and self.type.lower() != device.type:
            return None
        if self.vendor:
            return (VENDOR, 0) if self.vendor.lower() in device.vendor.lower() else None
        return (TYPE, 0) if self.type else None


class RecipeSets:
    """The declarations of several folders, those searched first coming first."""

    def __init__(self, folders: Iterable[Iterable[RecipeSet]]) -> None:
        self.declared = [(rank, s) for rank, folder in enumerate(folders) for s in folder]

    def chain(self, device: Device) -> list[str]:
        """The sets that suit the device and their ancestors, the most specific first."""
        matches = [
            (m[0], rank, m[1], s.uuid) for rank, s in self.declared if (m := s.match(device))
        ]
        lineages = [uuid for *_, leaf in sorted(matches) for uuid in self.lineage(leaf)]
        # Keeping each set's last mention puts a shared ancestor behind all of its descendants.
        return list(dict.fromkeys(reversed(lineages)))[::-1]

    def lineage(self, uuid: str | None) -> list[str]:
        line: list[str] = []
        while uuid and uuid not in line:
            line.append(uuid)
            uuid = next((s.parent for s in self.declarations(uuid) if s.parent), None)
        return line

    def declarations(self, uuid: str) -> list[RecipeSet]:
        return [declared for _, declared in self.declared if declared.uuid == uuid]

    def describe(self, uuid: str) -> str:
        return next((s.description for s in self.declarations(uuid) if s.description), uuid)

    def named(self, name: str) -> str:
        """The set with this UUID, description or model name."""
        try:
            return parse_uuid(name)
        except ValueError:
            # The words of a model leave out its vendor, so they would mistake one set for another.
            for spelling in (str.casefold, _model_words):
                for _, declared in self.declared:
                    if spelling(name) in map(spelling, (declared.description, *declared.models)):
                        return declared.uuid
        raise self.unknown(name)

    def unknown(self, name: str) -> RecipeError:
        known = dict.fromkeys(f"{s.uuid} ({self.describe(s.uuid)})" for _, s in self.declared)
        return RecipeError(f"no recipe set {name!r}; available: {', '.join(known)}")


def parse_uuid(text: Any) -> str:
    """Lower-cased, and without the comma or comment that unquoted text takes along."""
    pattern = r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\s*,?\s*((#|//).*)?"
    if not (match := re.fullmatch(pattern, str(text).strip().lower())):
        raise ValueError(text)
    return match[1]


def read_sets(path: Path) -> list[RecipeSet]:
    if not (root := document.parse(document.read_text(path), path).root):
        warnings.warn(f"{path}: the file declares no recipe set", RecipeWarning, stacklevel=1)
    return list(_declarations(path, root))


def _declarations(path: Path, root: document.Table) -> Iterator[RecipeSet]:
    first_lines: dict[str, int] = {}
    for key, value in root.items():
        line = root.key_lines[key]
        try:
            if isinstance(value, dict):
                declared, identity = _long_form(parse_uuid(key), value), parse_uuid(key)
            else:
                declared, identity = RecipeSet(parse_uuid(value), key, (key,)), _model_words(key)
        except ValueError as cause:
            raise RecipeError(f"{path}:{line}: {cause.args[0]!r:.80} is not a UUID") from None
        except RecipeError as error:
            raise RecipeError(f"{path}:{line}: {error}") from None
        if first_lines.setdefault(identity, line) != line:
            raise RecipeError(f"{path}:{line}: {key!r} repeats line {first_lines[identity]}")
        yield declared


def _long_form(uuid: str, table: dict[str, Any]) -> RecipeSet:
    settings = dict(table)
    models = settings.pop("models", [])
    if not isinstance(models, list) or not all(isinstance(model, str) for model in models):
        raise RecipeError("models must be a list of device names")
    for key, value in settings.items():
        if key not in _TEXT_KEYS:
            raise RecipeError(f"no key {key!r}; available: models, {', '.join(_TEXT_KEYS)}")
        if not isinstance(value, str) or (key in _TEXT_KEYS[1:4] and re.search("[,#]", value)):
            raise RecipeError(f"{key} must be plain text, not {document.quoted(value)}")
    if "parent" in settings:
        settings["parent"] = parse_uuid(settings["parent"])
    return RecipeSet(uuid, models=tuple(models), **settings)


def _model_words(name: str) -> str:
    """A card's name as all drivers spell it, with spaces around so that only whole words match."""
    words = [word for word in re.findall(r"[a-z0-9]+", name.lower()) if word not in _BRAND_WORDS]
    return f" {' '.join(words)} "
