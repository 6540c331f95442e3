"""The choices of `stage`, which several strategies share, and a rough model of their speed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product as combinations
from typing import Any

from facemass.transform.outline import Product
from facemass.tuning.strategies.candidate import Candidate, Subject

_ELEMENTS = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512)

# Recent NVIDIA compute units, in 32-bit registers. Elsewhere these only order the trials.
_REGISTERS_PER_UNIT, _MAX_REGISTERS, _THREADS_PER_UNIT = 65536, 255, 2048
_BASE_REGISTERS = 32
_BYTES_IN_FLIGHT = 24 * 1024  # per unit, at which latency and bandwidth cost about the same


@dataclass(frozen=True)
class Staged:
    subject: Subject
    product: Product
    elements: int
    threads: int
    loops: bool
    align: bool

    @property
    def slots(self) -> int:
        return self.elements * self.product.slots

    def with_step(
        self, step: list[Any], registers: int, efficiency: float, **parameters: int
    ) -> Iterator[Candidate]:
        """The candidate whose multiplication is `step`, unless that would spill registers."""
        loaded = self.product.loaded_words(self.elements, self.threads)
        # Without the loop, the operands have left the registers when the multiplication starts.
        needed = _BASE_REGISTERS + (loaded + registers if self.loops else max(loaded, registers))
        if needed > min(_MAX_REGISTERS, _REGISTERS_PER_UNIT // self.threads):
            return
        groups = min(
            _REGISTERS_PER_UNIT // (needed * self.threads),
            _THREADS_PER_UNIT // self.threads,
            max(
                1,
                max(self.subject.device.local_memory, 96 * 1024)
                // self.product.tile_bytes(self.elements),
            ),
            32,
        )
        in_flight = groups * self.elements * self.product.input_bytes * (1 if self.loops else 0.5)
        efficiency *= 1 / (1 + (_BYTES_IN_FLIGHT / in_flight) ** 2) ** 0.5
        efficiency *= 1 - 0.08 / groups
        efficiency *= 1 - 16 / (groups * self.threads + 64)
        efficiency *= 1 - 0.3 / (4 + loaded) - loaded / 1500
        if self.subject.problem.layout == "F":
            run = self.elements * self.product.itemsize
            efficiency *= run / (run + 24)

        options = {"groups_per_unit": groups} if self.loops else {}
        options |= {"align": True} if self.align else {}
        shared = {
            "elements": self.elements,
            "threads": self.threads,
            "loops": self.loops,
            "align": self.align,
        }
        steps = [["stage", [self.elements, self.threads], options], step]
        yield Candidate({**shared, **parameters}, steps, efficiency)


def stagings(
    subject: Subject, threads: Iterable[int], loops: Iterable[bool] = (False, True)
) -> Iterator[Staged]:
    """Those that fit the device."""
    product, device = subject.product_on("gpu"), subject.device
    for elements, count, looping in combinations(_ELEMENTS, threads, loops):
        if count > device.max_group_size or product.tile_bytes(elements) > device.local_memory:
            continue
        if subject.problem.layout == "F" and count % elements and elements % count:
            continue  # Each pass would need its own addresses.
        yield Staged(subject, product, elements, count, looping, align=False)
        if subject.problem.layout == "F" and elements * product.itemsize >= 256:
            yield Staged(subject, product, elements, count, looping, align=True)
