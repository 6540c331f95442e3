"""Staged tiles, multiplied by code with the matrix entries as literals."""

from collections.abc import Iterator

from facemass.strategies.candidate import Candidate, Subject
from facemass.strategies.staging import tile_choices
from facemass.transform.emit.literals import MAX_LITERALS

_CACHED_LITERAL_BYTES = 16 * 1024  # beyond which the code starts to miss the instruction cache


def candidates(subject: Subject) -> Iterator[Candidate]:
    product, nonzeros = subject.product_on("gpu"), subject.nonzeros(MAX_LITERALS)
    load = subject.load(nonzeros * product.slots)
    misses = (nonzeros * product.itemsize / _CACHED_LITERAL_BYTES) ** 2 * product.itemsize / 4
    for tile in tile_choices(subject, (32, 64, 96, 128, 192, 256, 384, 512)):
        # Whole warps must take the same branch, and all must have work.
        if tile.slots % 32 or (tile.slots % tile.threads and tile.threads % tile.slots):
            continue
        rows = product.rows / max(1, tile.threads // tile.slots)
        if rows >= min(4, product.rows):
            registers = round(rows * product.itemsize / 4) + 8
            # Warps that run the same branch side by side fetch its instructions once.
            stalls = 4 / rows + 5 * min(2, misses) / (min(tile.slots, tile.threads) / 32) ** 1.5
            yield from tile.with_step(["bake_matrix"], registers, load * (1 + stalls))
