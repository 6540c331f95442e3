"""Staged tiles, multiplied by code with the matrix entries as literals."""

from collections.abc import Iterator
from itertools import product as combinations

from facemass.strategies.baking import MOST_TO_FOLD, bakings
from facemass.strategies.candidate import Candidate, Subject
from facemass.strategies.staging import tile_choices

_THREADS = (32, 64, 96, 128, 192, 256, 384, 512)
_CACHED_LITERAL_BYTES = 16 * 1024  # beyond which the code starts to miss the instruction cache


def candidates(subject: Subject) -> Iterator[Candidate]:
    product = subject.product_on("gpu")
    subject.nonzeros(MOST_TO_FOLD)
    for form, tile in combinations(bakings(product.blocks), tile_choices(subject, _THREADS)):
        # Whole warps must take the same branch, and all must have work.
        if tile.slots % 32 or (tile.slots % tile.threads and tile.threads % tile.slots):
            continue
        shares = max(1, tile.threads // tile.slots)
        if (rows := product.rows / shares) < min(4, product.rows):
            continue
        operations, words = form.operations(shares), product.itemsize / 4
        misses = (operations * product.itemsize / _CACHED_LITERAL_BYTES) ** 2 * words
        # Warps that run the same branch side by side fetch its instructions once.
        stalls = 4 / rows + 5 * min(2, misses) / (min(tile.slots, tile.threads) / 32) ** 1.5
        load = subject.load(operations * product.slots) / form.evenness(shares)
        registers = round(form.held(shares) * words) + 8
        yield from tile.with_step(form.step(), registers, load * (1 + stalls), fold=form.fold)
