"""Staged tiles, multiplied on tensor cores with the matrix in registers."""

from collections.abc import Iterator
from itertools import product as combinations

from facemass.errors import NotApplicable
from facemass.transform.fragments import cut_into_fragments
from facemass.tuning.strategies.candidate import Candidate, Subject
from facemass.tuning.strategies.staging import stagings


def candidates(subject: Subject) -> Iterator[Candidate]:
    product = subject.product_on("gpu")
    subject.nonzeros(limit=2**17)
    assert product.matrix is not None
    if not subject.device.has_tensor_cores(subject.problem.precision):
        raise NotApplicable(f"the device has no {subject.problem.precision} tensor cores")

    for height in (1, 2, 3):
        bands, windows = cut_into_fragments(product.matrix, height).starts.shape
        filled = product.rows / (16 * height * bands)
        threads = [32 * bands * shares for shares in (1, 2, 3, 4, 6, 8) if bands * shares > 1]
        for staged, width in combinations(stagings(subject, threads, loops=[True]), (1, 2, 3, 4)):
            shares = staged.threads // (32 * bands)
            if staged.slots % (8 * width * shares) or (height > 1 and filled < 0.7):
                continue
            for held in sorted(
                {windows, windows // 2 if windows > 10 else windows, 0 if windows > 10 else windows}
            ):
                streamed = 1 - held / windows
                # A fragment of the matrix or of the sums is 8 registers, in either precision.
                registers = 8 * height * (held + width + 2 * bool(streamed)) + 4 * width + 8
                efficiency = 1 - 0.04 / (height * width) - 0.05 * (1 - filled)
                efficiency /= 1 + streamed / width
                options = {"rows": 16 * height, "slots": 8 * width}
                step = ["use_tensor_cores", options | ({"resident": 8 * held} if streamed else {})]
                yield from staged.with_step(
                    step, registers, efficiency, **options, held=round(2 - 2 * streamed)
                )
