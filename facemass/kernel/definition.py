"""Kernel files: a loopy domain and instructions, and what each array is."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NoReturn

from facemass import document
from facemass.errors import FacemassError
from facemass.kernel.simplex import COUNTS, REFERENCE_MATRICES
from facemass.paths import shipped

ELEMENTS = "nelements"
FIELD = "ifield"
_KINDS = ("data", "matrix", "factor", "index", "mask")
_USUAL_SIZES = {
    ELEMENTS: "elements",
    "nfaces": "faces",
    "nface_dofs": "face_nodes",
    "ndim": "dim",
    "nspace": "dim",
}
# The keywords of `operator()` and of calling an operator.
_RESERVED = {"out", "allocator", "wait_for", "order", "dim", "dtype", "layout", "matrix", "steps"}


@dataclass(frozen=True)
class Array:
    name: str
    shape: tuple[str, ...]  # names of sizes
    kind: str = "data"
    absent: int | None = None  # what stands in for an optional array
    indexes: str | None = None  # the size that an index array's values stay below
    reference: str | None = None  # the matrix that an order stands for
    roundoff: float = 0.0  # matrix entries this far below their column's largest are zeros

    @property
    def is_integer(self) -> bool:
        return self.kind in ("index", "mask")

    @property
    def follows_layout(self) -> bool:
        """Whether layout F stores it with its last two axes swapped."""
        return self.kind in ("data", "factor") and len(self.shape) > 1


@dataclass(frozen=True)
class Kernel:
    name: str
    domain: str
    instructions: str
    arrays: Mapping[str, Array]
    sizes: Mapping[str, str | int] = field(default_factory=dict)

    @cached_property
    def matrix(self) -> Array | None:
        return next(iter(self.of_kind("matrix")), None)

    @cached_property
    def size_meanings(self) -> dict[str, str | int]:
        """For each size, the number or the count of a simplex that it is unless told otherwise."""
        names = [size for array in self.arrays.values() for size in array.shape]
        return {size: self.sizes.get(size, _USUAL_SIZES.get(size, "nodes")) for size in names}

    @cached_property
    def run_time_sizes(self) -> tuple[str, ...]:
        return tuple(size for size, means in self.size_meanings.items() if means == "elements")

    @property
    def row_size(self) -> str:
        return self.arrays["result"].shape[-1]

    @cached_property
    def column_sizes(self) -> list[str]:
        """The sizes whose product is the C of "RxC". Directions do not count."""
        if self.matrix is None:
            return [self.arrays["vec"].shape[-1]]
        sizes = [size for size in self.matrix.shape if self.size_meanings[size] != "dim"]
        if self.row_size in sizes:
            sizes.remove(self.row_size)
        return sizes

    def of_kind(self, kind: str) -> list[Array]:
        return [array for array in self.arrays.values() if array.kind == kind]


@cache
def shipped_names() -> list[str]:
    return sorted(path.stem for path in shipped("kernels").glob("*.hjson"))


def shipped_kernels() -> dict[str, Kernel]:
    return {name: _read_shipped(name) for name in shipped_names()}


@cache
def _read_shipped(name: str) -> Kernel:
    return _read(shipped("kernels") / f"{name}.hjson")


def load_kernel(name_or_path: str | os.PathLike[str]) -> Kernel:
    name = str(name_or_path)
    if name in shipped_names():
        return _read_shipped(name)
    if name.lower().endswith(".hjson") or Path(name).is_file():
        return _read(Path(name).expanduser())
    raise FacemassError(
        f"no kernel {name!r}; give the path of a kernel file, or one of: "
        + ", ".join(shipped_names())
    )


def _read(path: Path) -> Kernel:
    root = document.parse(document.read_text(path, FacemassError), path, FacemassError).root
    text_keys = {"domain": str, "instructions": str, "description": str}
    _check_keys(path, root, {**text_keys, "arrays": dict, "sizes": dict})
    for key in ("domain", "instructions", "arrays"):
        if key not in root:
            _fail(path, root.line, f"a kernel file needs {key!r}")

    declared = root["arrays"]
    _check_keys(path, declared, dict.fromkeys(declared, dict))
    arrays = {name: _read_array(path, name, table) for name, table in declared.items()}
    for name in ("vec", "result"):
        if name not in arrays:
            _fail(path, declared.line, f"a kernel needs an array named {name!r}")
    if ELEMENTS not in arrays["result"].shape:
        _fail(path, declared["result"].line, f"the result needs an axis of size {ELEMENTS!r}")

    sizes = dict(root.get("sizes", {}))
    kernel = Kernel(path.stem, str(root["domain"]), str(root["instructions"]), arrays, sizes)
    if len(kernel.of_kind("matrix")) > 1:
        _fail(path, declared.line, "only one array can be the matrix")
    known = ", ".join(kernel.size_meanings)
    for array in kernel.of_kind("index"):
        if array.indexes not in kernel.size_meanings:
            _fail(path, declared[array.name].line, f"'indexes' must be one of the sizes {known}")
    for size, means in sizes.items():
        line = root["sizes"].key_lines[size]
        if size not in kernel.size_meanings:
            _fail(path, line, f"no array has the size {size!r}; they have {known}")
        if means not in ("elements", *COUNTS) and not (type(means) is int and means > 0):
            _fail(path, line, f"a size is a number or one of elements, {', '.join(COUNTS)}")
    return kernel


def _read_array(path: Path, name: str, table: document.Table) -> Array:
    types = {"shape": list, "kind": str, "absent": int, "indexes": str, "reference": str}
    _check_keys(path, table, {**types, "roundoff": float})
    shape = table.get("shape")
    if not shape or not all(isinstance(size, str) and size.isidentifier() for size in shape):
        _fail(path, table.line, f'{name} needs a shape of names, such as ["nelements", "ndofs"]')
    if name in _RESERVED or not name.isidentifier():
        _fail(path, table.line, f"an array cannot be named {name!r}")

    implied = "index" if "indexes" in table else "matrix" if name in ("mat", "diff_mat") else "data"
    settings: dict[str, Any] = {"kind": implied, **table, "shape": tuple(map(str, shape))}
    for key, allowed in (("kind", _KINDS), ("reference", REFERENCE_MATRICES)):
        if key in table and table[key] not in allowed:
            got = document.quoted(table[key])
            _fail(path, table.key_lines[key], f"no {key} {got}; available: {', '.join(allowed)}")
    return Array(name, **settings)


def _check_keys(path: Path, table: document.Table, types: Mapping[str, type]) -> None:
    words = {str: "text", dict: "a table", list: "a list", int: "an integer", float: "a fraction"}
    for key, value in table.items():
        if key not in types:
            _fail(path, table.key_lines[key], f"no key {key!r}; available: {', '.join(types)}")
        if not isinstance(value, types[key]):
            _fail(path, table.key_lines[key], f"{key} must be {words[types[key]]}")


def _fail(path: Path, line: int, problem: str) -> NoReturn:
    raise FacemassError(f"{path}:{line}: {problem}")
