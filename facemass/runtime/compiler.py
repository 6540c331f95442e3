"""Compiles generated code within its limit on registers, and facemass's own small kernels."""

from contextlib import suppress
from functools import lru_cache
from math import prod

from facemass.device import Device
from facemass.errors import RecipeError
from facemass.runtime.code import Code
from facemass.runtime.queue import Program, Queue
from facemass.search.unit import Unit, registers_of_a_thread

_HARMLESS_SPILL_BYTES = 32
_SPILL_BYTES_OF_ALL_WARPS = 96  # Spills of a share of these cost as much as that share of warps.


def compile_code(queue: Queue, code: Code) -> tuple[Program, float]:
    """With the share of a unit's work-groups that is lost, since the limit had to rise."""
    return with_few_registers(queue.compile(code.source, code.name), code, queue.device)


def with_few_registers(program: Program, code: Code, device: Device) -> tuple[Program, float]:
    """The limit rises for as long as spills would cost more than the groups that it loses."""
    if not (registers := code.registers):
        return program, 0
    threads, harmless = prod(code.group_shape), (program.spilled_bytes or 0) + _HARMLESS_SPILL_BYTES
    unit = Unit.of(device)
    groups, meant = (unit.groups(threads, size, registers) for size in (0, code.local_bytes))
    while groups:
        fewer = 3 * groups // 4
        allowed = harmless + _SPILL_BYTES_OF_ALL_WARPS * (1 - fewer / groups)
        with suppress(RecipeError):  # Some instructions need more.
            limited = program.limited(groups, registers)
            if (limited.spilled_bytes or 0) <= allowed:
                program = limited
                break
        groups, registers = fewer, registers_of_a_thread(threads, max(1, fewer))
    return program, max(0, 1 - max(1, groups) / max(1, meant))


@lru_cache(maxsize=256)
def compile_once(queue: Queue, source: str, name: str) -> Program:
    """A kernel in OpenCL C that is not worth a place in the cache on disk."""
    return queue.compile(queue.device.dialect.prelude + source, name)
