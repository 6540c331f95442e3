"""What a strategy is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from facemass.device import Device
from facemass.errors import NotApplicable
from facemass.kernel.problem import Problem
from facemass.transform.outline import Outline, Product


@dataclass(frozen=True)
class Candidate:
    parameters: Mapping[str, int]  # the same names throughout a strategy; near values run alike
    steps: list[Any]
    promise: float  # a guess at its share of the roofline, which orders the first trials


@dataclass(frozen=True)
class Subject:
    problem: Problem
    device: Device
    outline: Outline

    def product_on(self, device_type: str) -> Product:
        if self.device.type != device_type:
            raise NotApplicable(f"it is for {device_type.upper()}s")
        if self.outline.product is None:
            raise NotApplicable("the kernel is not one matrix product on each element's own data")
        return self.outline.product

    def nonzeros(self, limit: int) -> int:
        if self.problem.matrix is None:
            raise NotApplicable("the matrix is not known in advance")
        if (count := int(np.count_nonzero(self.problem.matrix))) > limit:
            raise NotApplicable(f"the matrix has more than {limit} nonzeros")
        return count

    def fma_share(self, multiplications: int) -> float:
        """A guess at the share of the copy rate left by so many multiply-adds for each element."""
        size = self.problem.bytes_moved(2) - self.problem.bytes_moved(1)
        per_byte = multiplications * (self.problem.fields or 1) / size
        # A GPU does about 40 of them in the time that it moves a number.
        return 1 / np.hypot(1, per_byte * self.problem.dtype.itemsize / 30)
