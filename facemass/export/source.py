"""The files of an exported kernel: its header, and the source that builds and launches it."""

from collections.abc import Iterator, Mapping
from math import prod

import numpy as np

from facemass.export.interface import Interface
from facemass.export.notation import filled, formula, reals, string_literal, table, words
from facemass.kernel.definition import ELEMENTS
from facemass.kernel.footprint import footprint_of
from facemass.kernel.problem import Problem
from facemass.recipe.choice import Choice
from facemass.runtime.code import GROUP_COUNT, Code
from facemass.runtime.compiler import compile_code
from facemass.runtime.launch import Executable
from facemass.runtime.memory import MAX_INDEX
from facemass.runtime.verify import StoredCheck, stored_check
from facemass.schedule.step import folds, parse_steps


def export(name: str, problem: Problem, choice: Choice, executable: Executable) -> dict[str, str]:
    """The text of each file, by its name."""
    code, queue = executable.code, executable.queue
    interface = Interface(name, problem, queue.device)
    program, _ = compile_code(queue, code)  # One from the cache does not know its source.
    if interface.is_cuda:
        file, target = f"{name}.cu", program.options[0]
        build = f"nvcc -gencode arch={target.replace('sm', 'compute')},code={target} -c {file}"
        alignment = max(code.alignment, 4)
        api = filled("cuda.cu", dynamic_bytes=code.dynamic_bytes, alignment=alignment)
        end = filled("cuda_kernel.cu", name=name, entry=code.name, kernel=program.text)
    else:
        file = f"{name}.c"
        build, end = f"cc -c {file}, and link with -lOpenCL", ""
        api = filled(
            "opencl.c",
            is_ptx=int(isinstance(program.text, bytes)),
            kernel=string_literal(program.text),
            options=string_literal(" ".join(program.options)),
            entry=code.name,
        )
    check = stored_check(problem, code.tile + 1, folds(parse_steps(choice.steps)), interface.fixed)
    return {
        f"{name}.h": interface.header(choice, build, code.alignment),
        file: _source(interface, code, check, api) + end,
    }


def _source(interface: Interface, code: Code, check: StoredCheck, api: str) -> str:
    sizes, scalars, arrays = interface.sizes, interface.scalars, interface.arrays
    constants = {**code.constants, **interface.fixed}
    owned = [*constants, *code.scratch]
    counts = {size: f"given->sizes[{n}]" for n, size in enumerate(sizes)}
    places = {
        **counts,
        GROUP_COUNT: "ngroups",
        **{array.name: f"given->scalars[{n}]" for n, array in enumerate(scalars)},
        **{array.name: f"given->arrays[{n}]" for n, array in enumerate(arrays)},
        **{name: f"self->constants[{n}]" for n, name in enumerate(owned)},
    }
    wide = {name: f"(int64_t) {places[name]}" for name in (*sizes, GROUP_COUNT)}
    call = (
        [f"given_{size}" for size in sizes],
        [f"given_{array.name}" for array in scalars] or ["0"],
        [f"(buffer) given_{array.name}" for array in arrays],
    )
    tables = [
        *interface.element_definitions(),
        *_constant_tables(constants, code.scratch),
        *_check_tables(interface, check),
    ]
    return filled(
        "source.c",
        name=interface.name,
        real=interface.real,
        nsizes=len(sizes),
        narrays=len(arrays),
        nscalars=len(scalars),
        nconstants=len(owned),
        narguments=len(code.arguments),
        api_source=api,
        tables="\n".join(tables),
        fields=code.fields,
        tile=code.tile,
        parts=code.parts,
        groups_per_unit=code.groups_per_unit or 0,
        grid=", ".join(f"(size_t) {formula(n, wide)}" for n in (*code.groups, 1, 1)[:3]),
        block=", ".join(map(str, (*code.group_shape, 1, 1)[:3])),
        # The others are offsets.
        arguments="\n".join(
            f"    ARGUMENT({places.get(name, 'zero')}), /* {name} */" for name in code.arguments
        ),
        queue_parameter=interface.queue_parameter,
        queue="stream" if interface.is_cuda else "queue",
        parameters=",\n".join(
            [
                f"  {interface.name}_handle *handle",
                *(f"  {kind}given_{name}" for kind, name, _ in interface.parameters()),
            ]
        ),
        call="\n".join(f"    {{{', '.join(part)}}}," for part in call),
        sizes_are_wrong="\n      || ".join(dict.fromkeys(_size_faults(interface.problem, counts))),
        sample_sizes=", ".join(str(check.counts[size]) for size in sizes),
        sample_scalars=", ".join(f"(real) {float(check.inputs[a.name])}" for a in scalars) or "0",
    )


def _size_faults(problem: Problem, counts: Mapping[str, str]) -> Iterator[str]:
    """Conditions in C, under which a statement would leave an array or an index its 32 bits."""
    footprint = footprint_of(problem)
    for array in problem.arrays:
        axes = problem.axes_of(array)
        if free := [counts[axis] for axis in axes if isinstance(axis, str)]:
            most = MAX_INDEX // prod(axis for axis in axes if isinstance(axis, int))
            yield f"(double) {' * '.join(free)} > {most}"
    for size, count in counts.items():
        if footprint.most_elements:
            yield f"{count} > {footprint.most_elements[0]}"
        if size != ELEMENTS and footprint.overreach(problem.counts(2) | {size: 1}, {}):
            yield f"{count} < {counts[ELEMENTS]}"


def _constant_tables(constants: Mapping[str, np.ndarray], scratch: Mapping[str, int]) -> list[str]:
    entries = [f"{{constant_{name}, {values.nbytes}}}" for name, values in constants.items()]
    entries += [f"{{NULL, {nbytes}}}" for nbytes in (*scratch.values(), 0)]
    data = (words(f"constant_{name}", values) for name, values in constants.items())
    return [*data, table("static const content constants[]", entries)]


def _check_tables(interface: Interface, check: StoredCheck) -> Iterator[str]:
    problem, contents, references = interface.problem, [], []
    for array in interface.arrays:
        name, is_read = array.name, array.name in check.inputs
        dtype = problem.dtype_of(array)
        if is_read:
            yield words(f"input_{name}", problem.reorder(array, check.inputs[name]).astype(dtype))
        nbytes = prod(problem.shape_of(array, check.counts)) * dtype.itemsize
        contents.append(f"{{{f'input_{name}' if is_read else 'NULL'}, {nbytes}}}")
        if array.is_written:
            yield reals(f"expected_{name}", problem.reorder(array, check.expected[name]))
            yield reals(f"allowed_{name}", problem.reorder(array, check.allowed[name]))
        pair = f"expected_{name}, allowed_{name}" if array.is_written else "NULL, NULL"
        references.append(f"{{{pair}}}")
    yield table("static const content sample[]", contents)
    yield table("static const reference references[]", references)
