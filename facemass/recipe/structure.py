"""Lets a kernel use the recipes of another that differs only in how it is written."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from facemass.cache import remember
from facemass.document import read_text
from facemass.errors import FacemassError
from facemass.kernel.definition import Kernel
from facemass.kernel.files import shipped_kernels
from facemass.recipe.entry import Alternative, Entry
from facemass.recipe.library import Library, kernel_names
from facemass.schedule.step import Step

# The parameters whose words are loopy's own. In `iname_to_tag`, those follow a colon.
_KEYWORD_PARAMETERS = re.compile(r"(\w+_)?(?<!_to_)(tags?|space|scope|expression)")
# A name, and what loopy appends when it derives one from it.
_NAME = re.compile(r"(?<![\w:.])([A-Za-z]\w*?)((?:_inner|_outer|_fetch|_dim|_\d+)*)\b")


@dataclass(frozen=True)
class Structure:
    signature: str
    names: tuple[str, ...]  # each at a place that is the same in all kernels of the signature

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: self.names.index(name) for name in self.names}

    def places_in(self, steps: Sequence[Step]) -> dict[str, int]:
        """The places of names that another kernel needs to translate the steps."""
        texts = (text for step in steps for _, text in _naming_arguments(step))
        words = {stem for text in texts for m in _NAME.finditer(text) for stem in _stems(m)}
        return {name: place for name, place in self.places.items() if name in words}

    def translated(self, steps: Sequence[Step], origin: Alternative) -> tuple[Step, ...]:
        """An alternative's steps in this kernel's names, if it is for this structure."""
        places = origin.names if origin.structure == self.signature else {}
        ours = {name: self.names[n] for name, n in places.items() if n < len(self.names)}

        def translate(match: re.Match[str]) -> str:
            stem = next(filter(ours.__contains__, _stems(match)), None)
            return match[0] if stem is None else ours[stem] + match[0].removeprefix(stem)

        return tuple(
            step.updated(**{key: _NAME.sub(translate, v) for key, v in _naming_arguments(step)})
            for step in steps
        )


def structure_of(kernel: Kernel) -> Structure | None:
    """None for a kernel that cannot be read at any sizes but its own."""

    def compute() -> Structure | None:
        from facemass.graph.signature import signature_of

        try:
            return Structure(*signature_of(kernel))
        except FacemassError:
            return None

    return remember("structures", kernel, compute)


def product_of(kernel: Kernel) -> str | None:
    """A name for the one product that it computes, however its statements write that."""

    def compute() -> str | None:
        from facemass.graph.forms import product_signature

        with suppress(FacemassError):
            return product_signature(kernel)
        return None

    return remember("products", kernel, compute)


class Kinship:
    """Tells which entries of a file are a kernel's by its structure."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.structure = kernel, structure_of(kernel)
        self._twins: dict[str, Structure] = {}  # the shipped kernels that compute the same
        is_own = kernel not in shipped_kernels().values()
        for name, shipped in shipped_kernels().items():
            is_alike = shipped != kernel and _kinds(shipped) == _kinds(kernel)
            if not (is_alike and self.structure and (theirs := structure_of(shipped))):
                continue
            if theirs.signature == self.structure.signature:
                self._twins[name] = theirs
            elif is_own and product_of(kernel) and product_of(kernel) == product_of(shipped):
                self._twins[name] = Structure(self.structure.signature, ())

    def entries_in(self, library: Library) -> list[Entry]:
        """The entries for the kernel's name, and then those for its structure."""
        own = library.files(self.kernel.name)
        others = library.other_files(self.kernel.name, self._may_lend)
        return [
            *(entry for file in own for entry in self.own(file.entries)),
            *(entry for file in others for entry in self.borrowed(file.entries)),
        ]

    def _may_lend(self, path: Path) -> bool:
        """Far cheaper than parsing the file."""
        if self.structure is None:
            return False
        with suppress(FacemassError):
            is_twins = not kernel_names(path).isdisjoint(self._twins)
            return is_twins or self.structure.signature in read_text(path).lower()
        return False

    def own(self, entries: Sequence[Entry]) -> list[Entry]:
        """Entries for the kernel's name, which may also be that of its shipped twin."""
        return [replace(entry, alternatives=tuple(self._marked(entry))) for entry in entries]

    def borrowed(self, entries: Sequence[Entry]) -> list[Entry]:
        """What entries for another name have for this structure."""
        signature = self.structure.signature if self.structure else ""
        return [
            replace(entry, alternatives=alternatives, borrowed=True)
            for entry in entries
            if (alternatives := tuple(a for a in self._marked(entry) if a.structure == signature))
        ]

    def _marked(self, entry: Entry) -> Sequence[Alternative]:
        """A shipped kernel's recipes need not say what its structure is.

        A twin without names is written otherwise, and its recipes are taken for this structure's.
        """
        for name, twin in self._twins.items():
            if name in kernel_names(entry.alternatives[0].path):
                return [
                    a
                    if a.structure and twin.names
                    else replace(a, structure=twin.signature, names=twin.places)
                    for a in entry.alternatives
                ]
        return entry.alternatives


def _kinds(kernel: Kernel) -> list[str]:
    return sorted(array.kind for array in kernel.arrays.values())


def _naming_arguments(step: Step) -> Iterator[tuple[str, str]]:
    for key, value in step.arguments:
        if isinstance(value, str) and not _KEYWORD_PARAMETERS.fullmatch(key):
            yield key, value


def _stems(match: re.Match[str]) -> list[str]:
    """What a name may be derived from, the longest first."""
    return [match[0].rsplit("_", cuts)[0] for cuts in range(match[2].count("_") + 1)]
