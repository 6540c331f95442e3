"""Staged tiles, multiplied on tensor cores with the matrix in registers."""

from collections.abc import Iterator
from itertools import product as combinations

from facemass.errors import NotApplicable
from facemass.transform.fragments import cut_into_fragments
from facemass.tuning.strategies.candidate import Candidate, Subject
from facemass.tuning.strategies.staging import DOUBLE_BUFFERED, LOOPING, stagings

_FEW_WINDOWS = 6


def candidates(subject: Subject) -> Iterator[Candidate]:
    product = subject.product_on("gpu")
    subject.nonzeros(limit=2**17)
    assert product.matrix is not None
    if not subject.device.has_tensor_cores(subject.problem.precision):
        raise NotApplicable(f"the device has no {subject.problem.precision} tensor cores")

    for height in (1, 2, 3):
        counts = cut_into_fragments(product.matrix, height).counts
        bands, windows = len(counts), max(1, int(counts.max()))
        load = subject.load(128 * height * product.slots * (counts.sum() + bands * windows) / 2)
        load *= 0.5 if product.itemsize == 8 else 0.55
        quarters_held = (4,) if windows <= _FEW_WINDOWS else (4, 3, 1, 0)
        threads = [32 * bands * shares for shares in (1, 2, 3, 4, 6, 8) if bands * shares > 1]
        for staged, width, quarters in combinations(
            stagings(subject, threads, (LOOPING, DOUBLE_BUFFERED)), range(1, 7), quarters_held
        ):
            if staged.slots % (8 * width * staged.threads // (32 * bands)):
                continue
            held = windows * quarters // 4
            passing = 1 - held / windows
            # A fragment of the matrix or of the sums is 8 registers, in either precision.
            registers = 8 * height * (held + width + 2 * bool(passing)) + 2 * width + 4
            # FP32 needs several independent sums, and a matrix that is not held many uses.
            stalls = (1.5 if product.itemsize == 4 else 0.1) / (height * width)
            stalls += (0.5 + 2 * passing) / width * bool(passing)
            options = {"rows": 16 * height, "slots": 8 * width}
            step = ["use_tensor_cores", options | ({"resident": 8 * held} if passing else {})]
            yield from staged.with_step(
                step, registers, load * (1 + stalls), **options, held=quarters
            )
