"""What a strategy is given, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from facemass.device import Device
from facemass.errors import NotApplicable
from facemass.graph.blocks import product_axes
from facemass.graph.forms import Forms, forms_of
from facemass.graph.nodes import Graph, Store, passes_of
from facemass.graph.single import SingleProduct
from facemass.kernel.problem import Problem
from facemass.kernel.program import make_program
from facemass.search.unit import Unit

_MOST_NONZEROS = 2**18


class Candidate(NamedTuple):
    parameters: Mapping[str, int]  # the same names throughout a strategy; near values run alike
    steps: list[Any]
    prediction: float = 0  # of its share of the copy rate


@dataclass(frozen=True)
class Subject:
    problem: Problem
    device: Device
    call_bytes: float  # that a compute unit moves in a call
    is_thorough: bool = True  # Candidates far behind the best are listed too, as tuning needs.

    @cached_property
    def unit(self) -> Unit:
        return Unit.of(self.device)

    @cached_property
    def forms(self) -> Forms:
        return forms_of(make_program(self.problem))

    @property
    def words(self) -> int:
        return self.problem.dtype.itemsize // 4

    @property
    def by_rows(self) -> bool:
        return self.problem.layout == "F"

    @property
    def has_tensor_cores(self) -> bool:
        """Whether the device has tensor cores that pay in the problem's precision."""
        rate = (self.unit.float_core_rate, self.unit.double_core_rate)[self.words - 1]
        return self.device.has_tensor_cores and rate > 1

    @cached_property
    def element_bytes(self) -> int:
        return self.problem.bytes_moved(2) - self.problem.bytes_moved(1)

    @cached_property
    def written_share(self) -> float:
        """That of an element's bytes which it stores."""
        stores = (x for x in self.forms.graph if isinstance(x, Store))
        numbers = sum(max(1, store.length) * passes_of(store.axes) for store in stores)
        return min(1, 4 * self.words * numbers / self.element_bytes)

    def graph_on(self, device_type: str) -> Graph:
        self._require(device_type)
        return self.forms.graph

    def product_on(self, device_type: str) -> SingleProduct:
        self._require(device_type)
        if not self.forms.is_single or self._is_kronecker:
            raise NotApplicable("the kernel is not one dense product on each element's own data")
        return self.forms.single

    def known_product(self, device_type: str = "gpu") -> SingleProduct:
        single = self.product_on(device_type)
        if single.given:
            raise NotApplicable("the matrix is not known in advance")
        if single.stack.nonzeros > _MOST_NONZEROS:
            raise NotApplicable(f"the matrix has more than {_MOST_NONZEROS} nonzeros")
        return single

    def product_on_tensor_cores(self) -> SingleProduct:
        single = self.known_product()
        if not self.has_tensor_cores:
            raise NotApplicable(f"the device has no fast {self.problem.precision} tensor cores")
        return single

    @cached_property
    def _is_kronecker(self) -> bool:
        return product_axes(self.problem) > 1

    def _require(self, device_type: str) -> None:
        if self.device.type != device_type:
            raise NotApplicable(f"it is for {device_type.upper()}s")
