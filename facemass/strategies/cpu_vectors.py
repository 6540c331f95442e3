"""Blocks of elements in a core's cache, multiplied with vectors along the rows."""

from collections.abc import Iterator
from itertools import product as combinations

from facemass.strategies.candidate import Candidate, Subject


def candidates(subject: Subject) -> Iterator[Candidate]:
    product, device = subject.product_on("cpu"), subject.device
    widest = min(16, device.vector_bytes // product.itemsize)
    registers = 32 if device.vector_bytes >= 64 else 16
    for vector, vectors, slots, runs in combinations(
        (widest, widest // 2), range(1, 7), (2, 4, 6, 8), (1, 2, 4, 16)
    ):
        rows = vector * vectors
        filled = product.rows / (rows * -(-product.rows // rows))
        if (slots + 1) * vectors >= registers or rows >= product.rows + vector:
            continue
        steps = [
            ["stage_private", {"elements": slots * runs}],
            ["tile_registers", [slots, rows], {"vector": vector}],
            ["tag_inames", ["iblock:g.0"]],
        ]
        promise = (
            filled * (vector / widest) ** 0.5 * (1 - 1 / (2 + slots * vectors)) * (1 - runs / 200)
        )
        yield Candidate(
            {"vector": vector, "vectors": vectors, "slots": slots, "runs": runs}, steps, promise
        )
