"""The choices of `stage`, which several strategies share, and a rough model of their speed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product as combinations
from math import hypot
from typing import Any

from facemass.graph.outline import Product
from facemass.strategies.candidate import Candidate, Subject
from facemass.strategies.unit import registers_of_a_thread

SINGLE, LOOPING, DOUBLE_BUFFERED = range(3)
_ELEMENTS = (8, 16, 24, 32, 40, 48, 64, 96, 128, 192, 256, 512)

_BASE_REGISTERS = 28
_BYTES_IN_FLIGHT = 8 * 1024  # at which latency costs a unit as much as bandwidth does


@dataclass(frozen=True)
class Staged:
    subject: Subject
    product: Product
    elements: int
    threads: int
    schedule: int
    align: bool
    prefetch: bool
    split_once: bool  # which makes each operand two words

    @property
    def slots(self) -> int:
        return self.elements * self.product.slots

    @property
    def local_bytes(self) -> int:
        tiles = self.product.tile_bytes(self.elements, operand_words=1 + self.split_once)
        return tiles * (1 + (self.schedule == DOUBLE_BUFFERED))

    def with_step(
        self, step: list[Any], registers: int, load: float, **parameters: int
    ) -> Iterator[Candidate]:
        """The candidate whose multiplication is `step`, unless that would spill registers.

        `load` is the time that the multiplication takes, as a share of the time of a copy.
        """
        loaded = self.product.loaded_words(self.elements, self.threads)
        # Without the loop, the operands have left the registers when the multiplication starts.
        needed = _BASE_REGISTERS + (loaded + registers if self.schedule else max(loaded, registers))
        available = registers_of_a_thread(self.threads)
        groups = max(1, self.subject.unit.groups(self.threads, self.local_bytes, 5 * needed // 4))
        if needed > available or (self.schedule == DOUBLE_BUFFERED and groups > 2):
            return

        # Groups that share a unit, like the teams of one group, multiply while others copy.
        by_rows = self.subject.problem.layout == "F"
        overlapping = groups + (self.schedule == DOUBLE_BUFFERED) * (0.3 if by_rows else -0.05)
        warps = groups * self.threads // 32
        load *= 4 * -(-warps // 4) / warps
        in_flight = (
            groups * self.elements * self.product.input_bytes * (1 if self.schedule else 0.4)
        )
        if self.prefetch and groups > 2:
            return
        latency = _BYTES_IN_FLIGHT / in_flight / (1 + self.prefetch)
        time = hypot(1, latency, load * (0.6 + 0.5 / overlapping))
        time *= 1 + 6 / (groups * self.threads) + 0.2 / (4 + loaded) + loaded / 2000
        time *= 1 + 0.1 * (needed / available) ** 6 + 0.025 * self.prefetch
        if by_rows:
            run_bytes = self.elements * self.product.itemsize
            time *= 1 + (24 if self.prefetch else 32) / run_bytes + 0.04 * (not self.schedule)
            time *= 1 + (load - 0.5) * 40 / run_bytes * self.align

        options: dict[str, int] = {"groups_per_unit": groups} if self.schedule else {}
        options |= {key: True for key in ("align", "prefetch") if getattr(self, key)}
        options |= {"double_buffer": True} if self.schedule == DOUBLE_BUFFERED else {}
        steps = [["stage", [self.elements, self.threads], options], step]
        shared = {
            key: getattr(self, key)
            for key in ("elements", "threads", "schedule", "align", "prefetch")
        }
        yield Candidate(shared | parameters, steps, 1 / time / self.subject.reloading)


def stagings(
    subject: Subject, threads: Iterable[int], for_tensor_cores: bool = False
) -> Iterator[Staged]:
    """Those that fit the device. With tensor cores, few groups fit and each must overlap more."""
    product, device = subject.product_on("gpu"), subject.device
    by_rows, can_split = subject.problem.layout == "F", for_tensor_cores and product.itemsize == 4
    schedules = (LOOPING, DOUBLE_BUFFERED) if for_tensor_cores else (SINGLE, LOOPING)
    for elements, count, schedule in combinations(_ELEMENTS, threads, schedules):
        if by_rows and count % elements and elements % count:
            continue  # Each pass would need addresses of its own.
        can_align = by_rows and elements * product.itemsize >= 256
        for options in combinations(
            {False, can_align}, {False, for_tensor_cores}, {False, can_split}
        ):
            staged = Staged(subject, product, elements, count, schedule, *options)
            if count <= device.max_group_size and staged.local_bytes <= device.local_memory:
                yield staged
