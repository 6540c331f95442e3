"""An element for each work-item, the matrix entries as literals, and no local memory."""

from collections.abc import Iterator

from facemass.errors import NotApplicable
from facemass.transform.bake_matrix import MAX_LITERALS
from facemass.tuning.strategies.candidate import Candidate, Subject


def candidates(subject: Subject) -> Iterator[Candidate]:
    product = subject.product_on("gpu")
    efficiency = subject.fma_share(subject.nonzeros(MAX_LITERALS) * product.slots)
    registers = product.slots * product.rows * product.itemsize // 4
    if registers > 200:
        raise NotApplicable("an element's products do not fit in registers")
    if subject.problem.layout == "C" and product.columns > 12:
        raise NotApplicable("in layout C, neighbouring work-items would read far apart")
    efficiency *= (0.9 if subject.problem.layout == "F" else 0.6) - registers / 2000
    for threads in (128, 256, 512, 64):
        if threads <= subject.device.max_group_size:
            split = [subject.outline.element_iname, threads]
            steps = [
                ["bake_matrix"],
                ["split_iname", split, {"outer_tag": "g.0", "inner_tag": "l.0"}],
            ]
            yield Candidate({"threads": threads}, steps, efficiency)
