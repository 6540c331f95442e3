"""A problem as libraries of matrix products want it: one matrix, and the faces merged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from types import ModuleType
from typing import Any

from facemass.benchmark.workload import Workload
from facemass.errors import NotApplicable

_DERIVATIVES = ("diff", "grad", "div", "weak_grad", "weak_div")
_PLAIN = ("face_mass", "lift", "elwise_linear", "mass", "inverse_mass")


@dataclass(frozen=True)
class Attempt:
    seconds: float
    error: Callable[[], float]  # valid until the peer's next attempt


class Gemm:
    """The arrays in NumPy or CuPy. Merging the faces is free; each factor costs a pass."""

    def __init__(self, workload: Workload, xp: ModuleType) -> None:
        problem = workload.problem
        if problem.kernel.name not in (*_PLAIN, *_DERIVATIVES):
            raise NotApplicable("it is timed on the shipped matrix kernels")
        assert problem.matrix is not None
        self.workload, self.xp, self.by_rows = workload, xp, problem.layout == "F"
        self.is_plain = problem.kernel.name in _PLAIN
        merged = problem.matrix.reshape(len(problem.matrix), -1)
        self.matrix = xp.asarray(merged if self.is_plain else problem.matrix)
        self.arrays = {name: workload.replica(name, xp) for name in workload.arrays}
        if problem.matrix.ndim == 3 and self.is_plain and not self.by_rows:
            for name in self.arrays.keys() & {"vec", "jac"}:
                self.arrays[name] = xp.ascontiguousarray(self.arrays[name].swapaxes(-3, -2))
        self.result, vec = self.arrays["result"], self.arrays["vec"]
        self._weighted = xp.empty_like(vec) if "jac" in self.arrays else vec

    @property
    def operand(self) -> Any:
        """With the faces as one axis."""
        *fields, first, last = self.result.shape
        return self._weighted.reshape(*fields, *((-1, last) if self.by_rows else (first, -1)))

    def run(self) -> None:
        arrays = self.arrays
        if not self.is_plain:
            self.result = self._derivative()
            return
        if "jac" in arrays:
            self.xp.multiply(arrays["jac"], arrays["vec"], out=self._weighted)
        self._apply(self.matrix, self.operand, self.result)
        if "inv_jac" in arrays:
            self.result *= arrays["inv_jac"]

    def error(self) -> float:
        return self.workload.error(self.result)

    def _apply(self, matrix: Any, values: Any, out: Any = None) -> Any:
        if self.by_rows:
            return self.xp.matmul(matrix, values, out=out)
        # Fields and components are only more elements, so one product serves them all.
        rows, columns = matrix.shape
        out = None if out is None else out.reshape(-1, rows)
        product = self.xp.matmul(values.reshape(-1, columns), matrix.T, out=out)
        return product.reshape(*values.shape[:-1], rows)

    def _derivative(self) -> Any:
        problem, vec = self.workload.problem, self.arrays["vec"]
        if problem.kernel.name == "diff":
            return self.xp.stack([self._apply(matrix, vec) for matrix in self.matrix], axis=-3)

        spreads = problem.kernel.name.endswith("grad")
        # A metric per element goes to the side that needs fewer products.
        is_inside = not spreads if problem.per_element else problem.kernel.name.startswith("weak")
        vec = vec[..., None, :, :] if spreads else vec

        def weighted(metric: Any, values: Any) -> Any:
            return metric * values if spreads else (metric * values).sum(axis=-3)

        metrics = self.arrays["metric"].swapaxes(0, 1)
        terms = (
            self._apply(matrix, weighted(metric, vec))
            if is_inside
            else weighted(metric, self._apply(matrix, vec))
            for matrix, metric in zip(self.matrix, metrics, strict=True)
        )
        return reduce(iadd, terms)
