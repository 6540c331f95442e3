"""`einsum()`: a known kernel where the subscripts are one, else a kernel made on the spot."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

from facemass.api.indices import to_host
from facemass.api.operators import Operator
from facemass.api.recognition import MAX_NODES, Form, index_lengths, parse_subscripts, recognise
from facemass.api.settings import precision_of, resolve_queue
from facemass.api.shapes import Setting
from facemass.errors import FacemassError
from facemass.kernel.definition import ELEMENTS, Array, Kernel
from facemass.kernel.files import load_kernel
from facemass.kernel.problem import PRECISIONS
from facemass.kernel.roundoff import without_roundoff
from facemass.recipe.choice import Preferences
from facemass.runtime.memory import packed_copy

# A generic kernel is compiled for every length but the elements', and verified on many elements.
_MAX_ENTRIES_PER_ELEMENT = 2**15

KnownMatrix = Callable[[cla.Array], np.ndarray | None]


def einsum(
    queue: cl.CommandQueue | None, subscripts: str, *operands: Any, allocator: Any = None
) -> Any:
    """As `numpy.einsum`, for real arrays. The result is on the device if any operand is.

    A NumPy matrix is compiled into the kernel. A device matrix is read at each call.
    """
    return contract(resolve_queue(queue), subscripts, operands, allocator)


def contract(
    queue: cl.CommandQueue,
    subscripts: str,
    operands: Sequence[Any],
    allocator: Any,
    known_matrix: KnownMatrix = lambda matrix: None,
) -> Any:
    """`known_matrix` gives the values of a device matrix that is worth compiling in."""
    inputs, output = parse_subscripts(subscripts, len(operands))
    operands = [a if isinstance(a, cla.Array) else to_host(queue, a) for a in operands]
    if any(array.dtype.kind not in "fiub" for array in operands):
        raise FacemassError("einsum takes real arrays; apply it to real and imaginary parts apart")
    if any(isinstance(array, cla.Array) and array.dtype == np.float16 for array in operands):
        raise FacemassError("einsum cannot read float16 on the device; use float32 or float64")
    precision = precision_of(np.result_type(*(array.dtype for array in operands)))
    dtype = PRECISIONS[precision]

    def on_device(array: Any) -> cla.Array:
        if isinstance(array, np.ndarray):
            return cla.to_device(queue, np.ascontiguousarray(array, dtype))
        if array.context != queue.context:
            raise FacemassError("an operand belongs to another OpenCL context than the queue")
        return array if array.dtype == dtype else packed_copy(queue, array, dtype)

    if form := recognise(inputs, output, [array.shape for array in operands]):
        result = _apply_form(queue, form, operands, precision, on_device, known_matrix, allocator)
    else:
        result = _apply_generic(queue, inputs, output, list(map(on_device, operands)), allocator)
    return result if any(isinstance(array, cla.Array) for array in operands) else result.get()


def _apply_form(
    queue: cl.CommandQueue,
    form: Form,
    operands: Sequence[Any],
    precision: str,
    on_device: Callable[[Any], cla.Array],
    known_matrix: KnownMatrix,
    allocator: Any,
) -> cla.Array:
    arrays, matrix = {}, None
    for position, ((name, indices), array) in enumerate(zip(form.operands, operands, strict=True)):
        if position != form.matrix_position:
            arrays[name] = _with_axes(on_device(array), indices)
            continue
        values = array if isinstance(array, np.ndarray) else known_matrix(array)
        if values is not None and np.isfinite(values).all():
            matrix = values.transpose(form.matrix_axes)
        else:
            arrays[name] = _view(on_device(array), form.matrix_axes)
    apply = kernel_operator(queue, form.kernel, precision, form.layout, matrix)
    result = apply(**arrays, allocator=allocator)
    return _view(result, [axis for axis, index in enumerate(form.result) if index.islower()])


def kernel_operator(
    queue: cl.CommandQueue,
    kernel: str,
    precision: str,
    layout: str = "C",
    matrix: np.ndarray | None = None,
) -> Operator:
    """Each call brings any index arrays, which are not checked, and the matrix if it is None."""
    if matrix is None:
        return _kernel_operator(queue, kernel, precision, layout, None, ())
    content = matrix.astype(PRECISIONS[precision]).tobytes()
    return _kernel_operator(queue, kernel, precision, layout, content, matrix.shape)


@lru_cache(maxsize=256)
def _kernel_operator(
    queue: cl.CommandQueue,
    kernel: str,
    precision: str,
    layout: str,
    content: bytes | None,
    shape: tuple[int, ...],
) -> Operator:
    definition, matrices = load_kernel(kernel), {}
    if content is not None and definition.matrix:
        matrix = np.frombuffer(content, PRECISIONS[precision]).reshape(shape)
        cleaned = without_roundoff(matrix) if kernel == "face_mass" else matrix
        matrices[definition.matrix.name] = cleaned
    return Operator(Setting(definition, precision, layout, matrices, {}), queue, Preferences())


def _apply_generic(
    queue: cl.CommandQueue,
    inputs: Sequence[str],
    output: str,
    operands: Sequence[cla.Array],
    allocator: Any,
) -> cla.Array:
    if not output:
        raise FacemassError("einsum needs an output index to work along; use pyopencl.array.sum")
    lengths = index_lengths(inputs, [array.shape for array in operands])
    if not all(lengths.values()):
        return cla.zeros(
            queue, tuple(map(lengths.get, output)), operands[0].dtype, allocator=allocator
        )

    def like_elements(index: str) -> tuple[bool, bool, int]:
        unrepeated = all(term.count(index) < 2 for term in inputs)
        return unrepeated, index == "e" or lengths[index] > MAX_NODES, lengths[index]

    element = max(output, key=like_elements)

    # An axis that broadcasts is written `1`.
    terms = tuple(
        "".join(
            index if n == lengths[index] else "1" for index, n in zip(term, a.shape, strict=True)
        )
        for term, a in zip(inputs, operands, strict=True)
    )
    for term in (*terms, output):
        entries = prod(lengths.get(index, 1) for index in term if index != element)
        if element in term and (entries > _MAX_ENTRIES_PER_ELEMENT or term.count(element) > 1):
            raise FacemassError(
                f"this einsum is not element-local: {term!r} has more than "
                f"{_MAX_ENTRIES_PER_ELEMENT} entries for each {element!r}, or repeats that index"
            )
    apply = _generic_operator(queue, terms, output, element, precision_of(operands[0].dtype))
    return apply(**dict(zip(_names(len(terms)), operands, strict=True)), allocator=allocator)


@lru_cache(maxsize=256)
def _generic_operator(
    queue: cl.CommandQueue, terms: tuple[str, ...], output: str, element: str, precision: str
) -> Operator:
    letters = sorted(set("".join(terms)) - {"1"})
    inames: Mapping[str, str] = {"1": "0", **{c: f"i_{c}" for c in letters}, element: "iel"}
    sizes = {"1": "one", **{c: f"n_{c}" for c in letters}, element: ELEMENTS}
    named = dict(zip(_names(len(terms)), terms, strict=True)) | {"result": output}
    *factors, result = (f"{name}[{', '.join(inames[c] for c in t)}]" for name, t in named.items())

    value = " * ".join(factors)
    for letter in letters:
        value = value if letter in output else f"sum({inames[letter]}, {value})"
    bounds = " and ".join(f"0 <= {inames[c]} < {sizes[c]}" for c in letters)
    kernel = Kernel(
        name="einsum",
        domain=f"{{[{', '.join(inames[c] for c in letters)}]: {bounds}}}",
        instructions=f"{result} = {value}",
        arrays={name: Array(name, tuple(sizes[c] for c in term)) for name, term in named.items()},
    )
    return Operator(Setting(kernel, precision, "C", {}, {}), queue, Preferences())


def _names(count: int) -> list[str]:
    return ["vec", *(f"operand{number}" for number in range(1, count))]


def _with_axes(array: cla.Array, indices: str) -> cla.Array:
    """A view with an axis of length 1 for each capital in `indices`."""
    axes = iter(range(array.ndim))
    return _view(array, [next(axes) if index.islower() else None for index in indices])


def _view(array: cla.Array, axes: Sequence[int | None]) -> cla.Array:
    if list(axes) == list(range(array.ndim)):
        return array
    shape = tuple(1 if axis is None else array.shape[axis] for axis in axes)
    strides = tuple(array.dtype.itemsize if axis is None else array.strides[axis] for axis in axes)
    return cla.Array(
        array.queue or array.context, shape, array.dtype, allocator=array.allocator,
        data=array.base_data, offset=array.offset, strides=strides, events=array.events,
    )  # fmt: skip
