"""Replays steps on a problem's program, and has loopy generate the source."""

from bisect import bisect_right
from collections.abc import Sequence
from math import prod

import loopy as lp
from loopy.schedule.tools import get_subkernel_arg_info

from facemass.codegen.limits import check_private_memory, check_unrolled_size, temporary_bytes
from facemass.codegen.tags import Dispatch, Note, Scratch
from facemass.device import Device
from facemass.dialect import CUDA
from facemass.errors import RecipeError
from facemass.garbage import rare_collections
from facemass.kernel.expressions import to_formula
from facemass.kernel.formula import Formula, evaluate
from facemass.kernel.problem import Problem
from facemass.kernel.program import make_program
from facemass.kernel.tags import Contents, find_tag
from facemass.lower.replay import loopy_errors, replay
from facemass.runtime.code import Code
from facemass.runtime.cuda.target import CudaTarget
from facemass.schedule.step import Step

_LARGEST_TILE = 2**17


@rare_collections()
def generate(problem: Problem, steps: Sequence[Step], device: Device) -> Code:
    program = replay(make_program(problem), steps, device)
    cuda = CudaTarget(device.capability) if device.dialect == CUDA else None
    if cuda:
        program = program.with_kernel(program.default_entrypoint.copy(target=cuda))
        program = program.copy(target=cuda)
    with loopy_errors():
        check_unrolled_size(program.default_entrypoint)
        program = lp.preprocess_program(program)
        kernel = program.default_entrypoint
        groups, shape = kernel.get_grid_size_upper_bounds_as_exprs(program.callables_table)
        groups = tuple(map(to_formula, groups))
        if not all(isinstance(size, int) for size in shape):
            raise RecipeError("a loop tagged l.N needs a fixed length; split it first")
        check_private_memory(kernel, prod(shape) if device.type == "cpu" else 1)
        local_bytes = temporary_bytes(kernel, lp.AddressSpace.LOCAL)

        program = lp.linearize(program)
        generated = lp.generate_code_v2(program)
        if len(generated.device_programs) != 1:
            raise RecipeError("the program needs a global barrier, and must be one launch")

    kernel = program.default_entrypoint
    name = generated.device_programs[0].name  # loopy turns the kernel's "stage_01" into "stage_1".
    passed = list(map(kernel.get_var_descriptor, get_subkernel_arg_info(kernel, name).passed_names))
    axes = max(len(groups), len(shape), 1)
    scalars = {array.name for array in problem.kernel.of_kind("scalar")}
    dispatch = find_tag(kernel, Dispatch)
    return Code(
        name=name,
        source=device.dialect.prelude + generated.device_code(),
        arguments=tuple(arg.name for arg in passed),
        written=frozenset(array.name for array in problem.kernel.written),
        scalars={a.name: problem.dtype for a in passed if a.name in scalars},
        constants={arg.name: tag.value for arg in passed if (tag := find_tag(arg, Contents))},
        groups=(*groups, 1, 1, 1)[:axes],
        group_shape=(*shape, 1, 1, 1)[:axes],
        local_bytes=local_bytes,
        tile=dispatch.elements if dispatch else _tile(problem, groups),
        fields=problem.fields or 1,
        groups_per_unit=dispatch.groups_per_unit if dispatch else None,
        registers=dispatch.registers if dispatch and device.capability else None,
        scratch={
            arg.name: tag.length * arg.dtype.itemsize
            for arg in passed
            if (tag := find_tag(arg, Scratch))
        },
        alignment=dispatch.alignment if dispatch else 1,
        dynamic_bytes=cuda.dynamic_layout(kernel)[1] if cuda else 0,
        notes=tuple(sorted(note.text for note in kernel.tags_of_type(Note))),
    )


def _tile(problem: Problem, groups: Sequence[Formula]) -> int:
    """The most elements that need no more work-groups than one element does."""

    def grid(elements: int) -> int:
        return prod(evaluate(count, problem.counts(elements)) for count in groups)

    tile = bisect_right(range(1, _LARGEST_TILE + 1), grid(1), key=grid)
    return tile if tile < _LARGEST_TILE else 1
