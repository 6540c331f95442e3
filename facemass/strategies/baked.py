"""An element for each work-item, the matrix entries as literals, and no local memory."""

from collections.abc import Iterator
from math import hypot

from facemass.errors import NotApplicable
from facemass.strategies.baking import MOST_TO_FOLD, bakings
from facemass.strategies.candidate import Candidate, Subject

_MAX_LITERALS = 8192  # over all slots, since their loop is unrolled too


def candidates(subject: Subject) -> Iterator[Candidate]:
    product = subject.product_on("gpu")
    subject.nonzeros(MOST_TO_FOLD)
    registers = product.slots * product.rows * product.itemsize // 4
    if registers > 220:
        raise NotApplicable("an element's products do not fit in registers")
    if subject.problem.layout == "C" and product.columns > 12:
        raise NotApplicable("in layout C, neighbouring work-items would read far apart")
    for form in bakings(product.blocks, _MAX_LITERALS // product.slots):
        efficiency = 1 / hypot(1, subject.load(form.operations() * product.slots))
        efficiency *= (0.9 if subject.problem.layout == "F" else 0.6) - registers / 500
        for threads in (128, 256, 512, 64):
            if threads <= subject.device.max_group_size:
                split = [subject.outline.element_iname, threads]
                steps = [
                    form.step(),
                    ["split_iname", split, {"outer_tag": "g.0", "inner_tag": "l.0"}],
                ]
                yield Candidate({"threads": threads, "fold": form.fold}, steps, efficiency)
