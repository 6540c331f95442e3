"""Tells which kernel an einsum is, whatever its letters and the order of its operands."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import permutations, product
from math import prod

from facemass.errors import FacemassError

# Each kernel's einsum. A factor marked `?` may be left out. `x` may be left out altogether.
_FORMS = {
    "elwise_linear": "mat:ij vec:ej -> ei",
    "face_mass": "mat:ifj jac?:fej vec:fej -> ei",
    "lift": "mat:ifj jac?:fej inv_jac:ei vec:fej -> ei",
    "mass": "mat:ij jac:ej vec:ej -> ei",
    "inverse_mass": "mat:ij inv_jac:ei vec:ej -> ei",
    "diff": "diff_mat:rij vec:ej -> rei",
    "grad": "diff_mat:rij metric:xrei vec:ej -> xei",
    "weak_grad": "diff_mat:rij metric:xrej vec:ej -> xei",
    "div": "diff_mat:rij metric:xrei vec:xej -> ei",
    "weak_div": "diff_mat:rij metric:xrej vec:xej -> ei",
}

# An axis that is longer than any element has nodes must count elements.
MAX_NODES = 4096


@dataclass(frozen=True)
class Form:
    """One way to write a kernel. Indices in capitals are axes of length 1 that the einsum omits."""

    kernel: str
    layout: str
    operands: tuple[tuple[str, str], ...]  # each array's name and indices
    result: str
    matrix_axes: tuple[int, ...] = ()  # transposes the operand into the kernel's matrix

    @property
    def matrix_position(self) -> int:
        return next(n for n, (name, _) in enumerate(self.operands) if name.endswith("mat"))

    def element_in(self, output: str) -> str:
        """The index of an einsum's output that this form takes for the elements."""
        return output[-2 if self.layout == "C" else -1]


def parse_subscripts(subscripts: str, count: int) -> tuple[tuple[str, ...], str]:
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else ""
    if not re.fullmatch(r"[a-zA-Z]+(,[a-zA-Z]+)*(->[a-zA-Z]*)?", text):
        raise FacemassError(
            f"cannot compute {subscripts!r}: expected letters as in 'ij,ej->ei', "
            "without '...' or scalar operands"
        )
    left, arrow, output = text.partition("->")
    if not arrow:
        output = "".join(sorted(c for c in left if c != "," and left.count(c) == 1))
    inputs = tuple(left.split(","))
    if len(inputs) != count:
        raise FacemassError(f"{subscripts!r} names {len(inputs)} operands, and {count} are given")
    if len(set(output)) < len(output) or not set(output) <= set(left):
        raise FacemassError(f"each output index of {subscripts!r} must be an input's, once")
    return inputs, output


def recognise(
    inputs: tuple[str, ...], output: str, shapes: Sequence[tuple[int, ...]]
) -> Form | None:
    """The form, with its operands in the einsum's order."""
    lengths = index_lengths(inputs, shapes)

    def implausibility(form: Form) -> tuple[bool, int]:
        """In `ej,ji->ei`, either operand could be the matrix."""
        return "e" in inputs[form.matrix_position], prod(shapes[form.matrix_position])

    fitting = (form for form in _matches(inputs, output) if _fits(form, inputs, shapes, lengths))
    return min(fitting, key=implausibility, default=None)


def _fits(
    form: Form, inputs: Sequence[str], shapes: Sequence[tuple[int, ...]], lengths: Mapping[str, int]
) -> bool:
    """Only a factor's nodes may broadcast."""
    node_axis = -1 if form.layout == "C" else -2
    for (name, written), indices, shape in zip(form.operands, inputs, shapes, strict=True):
        short = {axis - len(shape) for axis, n in enumerate(shape) if n != lengths[indices[axis]]}
        may_broadcast = name not in ("mat", "diff_mat", "vec") and written[node_axis].islower()
        if short - ({node_axis} if may_broadcast else set()):
            return False
    return all(0 < length <= MAX_NODES for length in shapes[form.matrix_position])


def like_elements(index: str, lengths: Mapping[str, int]) -> tuple[bool, int]:
    """Of several indices, that with the largest value counts the elements."""
    return index == "e" or lengths[index] > MAX_NODES, lengths[index]


def index_lengths(inputs: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> Mapping[str, int]:
    lengths: dict[str, int] = {}
    for number, (indices, shape) in enumerate(zip(inputs, shapes, strict=True)):
        if len(indices) != len(shape):
            raise FacemassError(
                f"operand {number} has the shape {shape}, and the indices {indices!r}"
            )
        for index, length in zip(indices, shape, strict=True):
            if lengths.get(index, 1) == 1:
                lengths[index] = length
            elif length not in (1, lengths[index]):
                raise FacemassError(
                    f"the index {index!r} has the length {length} in operand {number}, "
                    f"and {lengths[index]} before"
                )
    return lengths


@lru_cache(maxsize=256)
def _matches(inputs: tuple[str, ...], output: str) -> list[Form]:
    """Those that need no transposition come first."""
    spellings = (
        _spelled_as(replace(form, operands=operands), inputs, output)
        for form in _forms()
        if len(form.operands) == len(inputs)
        for operands in permutations(form.operands)
    )
    return sorted(filter(None, spellings), key=lambda form: form.matrix_axes)


def _spelled_as(form: Form, inputs: tuple[str, ...], output: str) -> Form | None:
    """The form, if the einsum is it but for the letters and the order of the matrix's axes."""
    ours = [re.sub("[A-Z]", "", term) for term in (*(i for _, i in form.operands), form.result)]
    theirs = [*inputs, output]
    our_matrix, their_matrix = ours.pop(form.matrix_position), theirs.pop(form.matrix_position)
    if _relabelled(ours) != _relabelled(theirs):
        return None
    letters = dict(zip("".join(ours), "".join(theirs), strict=True))
    wanted = [letters[index] for index in our_matrix]
    if sorted(wanted) != sorted(their_matrix):
        return None
    return replace(form, matrix_axes=tuple(map(their_matrix.index, wanted)))


def _relabelled(terms: Sequence[str]) -> list[list[int]]:
    letters = list(dict.fromkeys("".join(terms)))
    return [[letters.index(letter) for letter in term] for term in terms]


@cache
def _forms() -> list[Form]:
    return [
        form
        for layout, fields, (kernel, text) in product("CF", ("", "n"), _FORMS.items())
        for spelling in dict.fromkeys([text, text.replace(":x", ":X").replace("> x", "> X")])
        for form in _variants(kernel, spelling, layout, fields)
    ]


def _variants(kernel: str, text: str, layout: str, fields: str) -> Iterator[Form]:
    def stored(indices: str) -> str:
        return indices if layout == "C" else indices[:-2] + indices[-1] + indices[-2]

    left, result = text.split(" -> ")
    (matrix, matrix_indices), *factors, (_, vec) = (term.split(":") for term in left.split())
    ways = [
        [[(name.rstrip("?"), stored(i))] for i in (indices, indices[:-1] + indices[-1].upper())]
        + [[]] * name.endswith("?")
        for name, indices in factors
    ]
    for chosen in product(*ways):
        present = [factor for way in chosen for factor in way]
        operands = ((matrix, matrix_indices), *present, ("vec", fields + stored(vec)))
        yield Form(kernel, layout, operands, fields + stored(result))
