"""What a strategy is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from facemass.device import Device
from facemass.errors import NotApplicable
from facemass.graph.outline import Outline, Product
from facemass.kernel.problem import Problem

# What a data-centre GPU does in the time that it moves one number.
_MULTIPLY_ADDS_PER_NUMBER = 42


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

    def product_on_tensor_cores(self) -> Product:
        product = self.product_on("gpu")
        self.nonzeros(limit=2**17)
        if not self.device.has_tensor_cores(self.problem.precision):
            raise NotApplicable(f"the device has no {self.problem.precision} tensor cores")
        return product

    def nonzeros(self, limit: int) -> int:
        if self.problem.matrix is None:
            raise NotApplicable("the matrix is not known in advance")
        if (count := int(np.count_nonzero(self.problem.matrix))) > limit:
            raise NotApplicable(f"the matrix has more than {limit} nonzeros")
        return count

    def load(self, multiply_adds: float) -> float:
        """The time of so many for each element, as a share of the time that its data takes."""
        size = self.problem.bytes_moved(2) - self.problem.bytes_moved(1)
        numbers = size / self.problem.dtype.itemsize / (self.problem.fields or 1)
        return multiply_adds / (numbers * _MULTIPLY_ADDS_PER_NUMBER)
