"""Finds recipe files: the caller's, the environment's, the user's, then the package's."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from facemass.errors import RecipeError, RecipeWarning
from facemass.kernel.files import shipped_names
from facemass.paths import shipped, user_recipes
from facemass.recipe.entry import RecipeFile
from facemass.recipe.reader import read_recipes
from facemass.recipe.sets import DEVICE_FILES, RecipeSets, read_sets

T = TypeVar("T")
Places = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None

_UPSTREAM_NAMES = {"diff_3d": "diff", "diff_2_axis": "diff", "diff_3_axis": "diff"}


class Library:
    def __init__(self, recipes: Places = None) -> None:
        given = [recipes] if isinstance(recipes, str | os.PathLike) else recipes or []
        self.given = [Path(place).expanduser().absolute() for place in given]
        for place in self.given:
            if not place.exists():
                raise RecipeError(f"no recipe file or folder {place}")
        listed = filter(None, os.environ.get("FACEMASS_RECIPES", "").split(os.pathsep))
        others = [
            *(Path(place).expanduser() for place in listed),
            user_recipes(),
            shipped("recipes"),
        ]
        self.places = list(dict.fromkeys([*self.given, *others]))

    def sets(self) -> RecipeSets:
        folders = []
        for place in self.places:
            paths = [place] if place.is_file() else [place / name for name in DEVICE_FILES]
            found = [path for path in paths if is_device_file(path) and path.is_file()]
            folders.append([s for sets in self._read(place, found, read_sets) for s in sets])
        return RecipeSets(folders)

    def files(self, kernel: str) -> list[RecipeFile]:
        """A kernel's recipe files in the order of search."""
        return self._files(lambda path: self._is_for(kernel, path))

    def other_files(self, kernel: str, wanted: Callable[[Path], bool]) -> list[RecipeFile]:
        return self._files(lambda path: not self._is_for(kernel, path) and wanted(path))

    def _is_for(self, kernel: str, path: Path) -> bool:
        names = kernel_names(path)
        # A file that the caller names needs no telling name, but must not have another's.
        return kernel.lower() in names or (path in self.given and names.isdisjoint(shipped_names()))

    def _files(self, wanted: Callable[[Path], bool]) -> list[RecipeFile]:
        files: list[RecipeFile] = []
        for place in self.places:
            files += self._read(place, list(filter(wanted, recipe_paths(place))), read_recipes)
        for file in files:
            for warning in file.warnings:
                warnings.warn(warning, RecipeWarning, stacklevel=1)
        return files

    def _read(self, place: Path, paths: list[Path], read: Callable[[Path], T]) -> Iterator[T]:
        for path in paths:
            try:
                yield read(path)
            except RecipeError as error:
                # A file that the caller did not ask for must not stop their solver.
                if place in self.given:
                    raise
                warnings.warn(f"{error}. The file is ignored", RecipeWarning, stacklevel=1)


def recipe_paths(place: Path) -> list[Path]:
    """The recipe files at a place. Those in a kernel's folder, where `tune` writes, come first."""
    paths = [place] if place.is_file() else [*sorted(place.glob("*/*")), *sorted(place.glob("*"))]
    return [
        path
        for path in paths
        if (path == place or (path.suffix.lower() == ".hjson" and not path.name.startswith(".")))
        and not is_device_file(path)
    ]


def is_shipped(path: Path) -> bool:
    return path.resolve().is_relative_to(shipped("recipes").resolve())


def is_device_file(path: Path) -> bool:
    return path.name.lower() in DEVICE_FILES


def kernel_names(path: Path) -> set[str]:
    """What its name or its folder's may mean. A shipped kernel's name settles it."""
    stem = path.stem.lower().removesuffix("_transform")
    names = (_UPSTREAM_NAMES.get(stem, stem), path.absolute().parent.name.lower())
    return next(({name} for name in names if name in shipped_names()), set(names))
