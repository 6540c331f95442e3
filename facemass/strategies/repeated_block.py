"""Staged tiles, multiplied by one baked block that serves every face."""

from collections.abc import Iterator

from facemass.errors import NotApplicable
from facemass.strategies.baking import bakings
from facemass.strategies.candidate import Candidate, Subject
from facemass.strategies.staging import tile_choices
from facemass.transform.emit.literals import MAX_LITERALS
from facemass.transform.multiply.repeats import find_repeats

_MIN_NONZEROS = 800  # Fewer fit in the instruction cache as they are.


def candidates(subject: Subject) -> Iterator[Candidate]:
    product, nonzeros = subject.product_on("gpu"), subject.nonzeros(MAX_LITERALS)
    assert product.matrix is not None
    if nonzeros < _MIN_NONZEROS:
        raise NotApplicable("the matrix is small")
    faces = product.columns // product.operand_loads.nodes
    block = find_repeats(product.matrix, faces).block
    for form in bakings(block[None, :, None]):
        load = subject.load((faces * form.operations() + 4 * product.columns) * product.slots)
        registers = round(form.held() * product.itemsize / 4) + 8
        for tile in tile_choices(subject, (64, 128, 192, 256, 384, 512)):
            if tile.slots % 32 == 0 and faces * tile.slots % tile.threads == 0:
                yield from tile.with_step(form.step(repeated=True), registers, load, fold=form.fold)
