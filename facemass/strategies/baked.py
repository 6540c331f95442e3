"""An element for each work-item, the matrix entries as literals, and no local memory."""

from collections.abc import Iterator
from math import hypot

from facemass.errors import NotApplicable
from facemass.strategies.baking import MOST_TO_FOLD, bakings
from facemass.strategies.candidate import Candidate, Subject
from facemass.strategies.unit import registers_of_a_thread

_MAX_LITERALS = 8192  # over all slots, since their loop is unrolled too
_BASE_REGISTERS, _MOST_SUMS = 40, 215
_MOST_OPERANDS = 150  # words, beyond which the compiler spills them
# Fitted to an H100. A warp's stores start and end inside memory sectors.
_SPLIT_SECTORS, _EXPOSED = 1.1, 0.8


def candidates(subject: Subject) -> Iterator[Candidate]:
    product = subject.product_on("gpu")
    subject.nonzeros(MOST_TO_FOLD)
    words, by_rows = product.itemsize // 4, subject.problem.layout == "F"
    sums, operands = (words * product.slots * n for n in (product.rows, product.columns))
    if sums > _MOST_SUMS:
        raise NotApplicable("an element's products do not fit in registers")
    if not by_rows and product.columns > 12:
        raise NotApplicable("in layout C, neighbouring work-items would read far apart")
    stored = product.results * product.factor_loads.nodes * product.itemsize / subject.field_bytes
    moving = (1.03 + _SPLIT_SECTORS / words * stored**2 + sums / 2000) * (1 if by_rows else 1.5)
    for form in bakings(product.blocks, _MAX_LITERALS // product.slots):
        time = hypot(moving, _EXPOSED * subject.load(form.operations() * product.slots))
        efficiency = 1 / time / (2 if operands > _MOST_OPERANDS else 1)
        for threads in (128, 256, 512, 64):
            fits = sums + _BASE_REGISTERS <= registers_of_a_thread(threads)
            if fits and threads <= subject.device.max_group_size:
                split = [subject.outline.element_iname, threads]
                steps = [
                    form.step(),
                    ["split_iname", split, {"outer_tag": "g.0", "inner_tag": "l.0"}],
                ]
                yield Candidate({"threads": threads, "fold": form.fold}, steps, efficiency)
