"""Staged tiles, multiplied by code with the matrix entries as literals."""

from collections.abc import Iterator

from facemass.transform.bake_matrix import MAX_LITERALS
from facemass.tuning.strategies.candidate import Candidate, Subject
from facemass.tuning.strategies.staging import stagings


def candidates(subject: Subject) -> Iterator[Candidate]:
    product = subject.product_on("gpu")
    efficiency = subject.fma_share(subject.nonzeros(MAX_LITERALS) * product.slots)
    for staged in stagings(subject, (32, 64, 96, 128, 192, 256, 384, 512)):
        # Whole warps must take the same branch, and all must have work.
        if staged.slots % 32 or (staged.slots % staged.threads and staged.threads % staged.slots):
            continue
        rows = product.rows / max(1, staged.threads // staged.slots)
        if rows >= min(4, product.rows):
            registers = round(rows * product.itemsize / 4) + 8
            yield from staged.with_step(["bake_matrix"], registers, efficiency * (1 - 0.2 / rows))
