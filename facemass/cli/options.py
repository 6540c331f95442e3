"""The flags that commands share, and the cases that they select."""

import argparse
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from facemass.benchmark.workload import default_elements
from facemass.cli.output import messages
from facemass.device import Device
from facemass.errors import FacemassError, RecipeError
from facemass.kernel.cases import MAX_ORDER, Case, Neighbours, made_up, make_problem, sizes_to_suit
from facemass.kernel.definition import Kernel
from facemass.kernel.element import SHAPES
from facemass.kernel.files import load_kernel, shipped_kernels
from facemass.kernel.given import Matrices, read_matrices
from facemass.kernel.problem import FACTORS, LAYOUTS, PRECISIONS, Problem
from facemass.kernel.topology import TOPOLOGIES
from facemass.recipe.choice import Preferences
from facemass.recipe.library import Library
from facemass.schedule.parameters import one_of


def add_shared(parser: argparse.ArgumentParser, orders: str = "") -> None:
    """`orders` is the command's default."""
    parser.set_defaults(default_orders=_orders(orders) if orders else [], shuffle=False, mesh=None)
    group = parser.add_argument_group("cases", "Each takes several values, separated by commas.")

    def add(flag: str, parse: Callable[[str], Sequence[Any]], metavar: str, help: str) -> None:
        group.add_argument(flag, type=_listed(parse), action="extend", metavar=metavar, help=help)

    add("--kernel", lambda text: [text], "NAME", "a kernel, a kernel file, or `all`")
    add("--order", _orders, "P", "such as 4 or 2-7" + (f" (default: {orders})" if orders else ""))
    add("--shape", _shape, "RxC", "rows by columns of the matrix, with faces counted in")
    add("--element", _choice(*SHAPES), "SHAPE", f"{', '.join(SHAPES)} (default: the simplex)")
    add("--precision", _choice(*PRECISIONS), "FP", "FP32 or FP64")
    add("--layout", _choice(*LAYOUTS), "L", "C, with the nodes fastest, or F, the elements")
    add("--factor", _choice(*FACTORS), "PER", "none (where allowed), element or node")
    add("--elements", lambda text: [positive(text)], "N", "default: several times the cache")
    parser.add_argument("--fields", type=positive, metavar="N", help="fields in one launch")
    parser.add_argument(
        "--matrices", type=Path, metavar="FILE.npz", help="the kernel's matrices, by their names"
    )
    parser.add_argument("--dim", type=int, choices=(1, 2, 3), help="of the simplex (default: 3)")
    parser.add_argument(
        "--device", metavar="D", help="its number in `devices`, part of its name, or cuda:N"
    )
    parser.add_argument(
        "--recipes",
        type=Path,
        action="append",
        metavar="PATH",
        help="a file or folder to search first",
    )
    parser.add_argument(
        "--recipe-set", metavar="SET", help="a set's UUID or name, whatever the device"
    )
    parser.add_argument(
        "--json", type=writable, metavar="FILE", help="also write the results as JSON"
    )


def add_mesh(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mesh", type=Path, metavar="FILE", help="its shapes, counts and neighbours, not a box's"
    )
    parser.add_argument(
        "--shuffle", action="store_true", help="number the mesh's elements at random"
    )


def kernels(options: argparse.Namespace) -> list[Kernel]:
    """Those that were named. `all` is each shipped kernel with a reference matrix."""
    every = [k for k in shipped_kernels().values() if k.matrix and k.matrix.reference]
    names = options.kernel or []
    return [
        kernel for name in names for kernel in (every if name == "all" else [load_kernel(name)])
    ]


def element_shapes(options: argparse.Namespace) -> list[str]:
    for shape in options.element or ():
        if options.dim not in (None, TOPOLOGIES[shape].dim):
            raise FacemassError(f"a {shape} does not have --dim {options.dim}; leave that out")
    return options.element or [SHAPES[(options.dim or 3) - 1]]


def simplex(options: argparse.Namespace) -> str:
    """The one whose orders name the sizes of entries that are for no other element."""
    return next((s for s in element_shapes(options) if TOPOLOGIES[s].simplex), "tetrahedron")


def matrices(options: argparse.Namespace) -> Matrices:
    wanted = kernels(options) or [load_kernel("face_mass")]
    return read_matrices(options.matrices, wanted) if options.matrices else {}


def note_made_up(problems: Iterable[Problem], given: Matrices) -> None:
    """Zeros and factors decide which recipe is best, so a random matrix can mislead."""
    names = ((p.kernel.name, name) for p in problems for name in made_up(p, given))
    for kernel, name in dict.fromkeys(names):
        messages.print(
            f"note: the matrix {name} of {kernel} is made up at random; "
            "pass your own with --matrices FILE.npz"
        )


def file_neighbours(options: argparse.Namespace) -> dict[str, Neighbours]:
    """For each shape of --mesh that is selected. A face to another shape counts as a boundary."""
    from facemass.mesh.partition import partition
    from facemass.mesh.reading import read_whole

    if options.elements or options.shape or options.dim:
        raise FacemassError("--mesh has its own sizes; leave out --elements, --shape and --dim")
    (parts,) = partition(read_whole(options.mesh), order=1, ranks=1)
    found = {}
    for part in parts:
        own = np.arange(len(part.cells), dtype=np.int32)
        neighbour = np.where(part.neighbour < len(own), part.neighbour, own)
        key = sha256(neighbour.tobytes() + part.turn.tobytes()).hexdigest()
        found[part.cells.shape] = Neighbours(key, neighbour, part.turn)
    for shape in set(options.element or ()) - found.keys():
        raise FacemassError(f"{options.mesh} has no {shape}; its shapes are {', '.join(found)}")
    return {shape: found[shape] for shape in options.element or found}


def cases(
    options: argparse.Namespace, device: Device, default_precisions: Sequence[str] = ()
) -> list[Case]:
    available = list(PRECISIONS) if device.fp64 else ["FP32"]
    preferred = [precision for precision in default_precisions if precision in available]
    given, sizes = matrices(options), [*(options.order or []), *(options.shape or [])]
    make = partial(make_problem, fields=options.fields, given=given)
    meshes: Mapping[str, Neighbours | None] = (
        file_neighbours(options) if options.mesh else dict.fromkeys(element_shapes(options))
    )
    problems = dict.fromkeys(
        (make(kernel, size, precision, layout, dim=shape, factor=factor), meshes[shape])
        for kernel, shape, factor, layout, precision in product(
            kernels(options) or [load_kernel("face_mass")],
            meshes,
            options.factor or [None],
            options.layout or ["C"],
            options.precision or preferred or available,
        )
        for size in sizes or sizes_to_suit(kernel, given, shape, options.default_orders)
    )
    note_made_up((problem for problem, _ in problems), given)
    return [
        Case(problem, elements, options.shuffle, mesh)
        for problem, mesh in problems
        for elements in options.elements
        or [mesh.neighbour.shape[1] if mesh else default_elements(problem, device)]
    ]


def preferences(options: argparse.Namespace, first: Sequence[Path] = ()) -> Preferences:
    for place in options.recipes or ():
        if not place.expanduser().exists():
            raise FacemassError(f"no recipe file or folder {place}")
    library = Library([*first, *(options.recipes or ())])
    sets = library.sets()
    try:
        return Preferences(library.given, options.recipe_set and sets.named(options.recipe_set))
    except RecipeError as unknown:
        raise FacemassError(str(unknown)) from None


def positive(text: str) -> int:
    """Also as 100_000 or 1e5."""
    if not re.fullmatch(r"\d+(_\d+)*(\.\d+)?([eE]\d)?", text) or float(text) % 1 or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(float(text))


def seconds(text: str) -> float:
    if not 0 < float(text) < 1e7:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive time")
    return float(text)


def writable(text: str) -> Path:
    """Checked before the work, so that a typing error does not lose it."""
    path = Path(text).expanduser()
    if not path.parent.is_dir() or path.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in an existing folder")
    return path


def _listed(parse: Callable[[str], Sequence[Any]]) -> Callable[[str], list[Any]]:
    return lambda text: [value for part in text.split(",") for value in parse(part.strip())]


def _choice(*choices: str) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        try:
            return [one_of(*choices)(text)]
        except ValueError as expected:
            raise argparse.ArgumentTypeError(f"{text!r} is not {expected}") from None

    return parse


def _orders(text: str) -> list[int]:
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not match or not 0 <= int(match[1]) <= int(match[2] or match[1]) <= MAX_ORDER:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not an order up to {MAX_ORDER} or a range such as 2-7"
        )
    return list(range(int(match[1]), int(match[2] or match[1]) + 1))


def _shape(text: str) -> list[tuple[int, int]]:
    if not (match := re.fullmatch(r"([1-9]\d{0,4})x([1-9]\d{0,4})", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 35x60")
    return [(int(match[1]), int(match[2]))]
