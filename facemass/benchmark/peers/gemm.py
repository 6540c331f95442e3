"""A problem as libraries of matrix products want it: one matrix, and the faces merged."""

from collections.abc import Callable
from dataclasses import dataclass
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
        if problem.kernel.name not in (*_PLAIN, *_DERIVATIVES) or problem.fields:
            raise NotApplicable("it is timed on the shipped matrix kernels, for one field")
        assert problem.matrix is not None
        self.workload, self.xp, self.by_rows = workload, xp, problem.layout == "F"
        self.is_plain = problem.kernel.name in _PLAIN
        merged = problem.matrix.reshape(len(problem.matrix), -1)
        self.matrix = xp.asarray(merged if self.is_plain else problem.matrix)
        self.arrays = {name: workload.replica(name, xp) for name in workload.arrays}
        if problem.matrix.ndim == 3 and self.is_plain:
            shape = self.arrays["vec"].shape
            for name in self.arrays.keys() & {"vec", "jac"}:
                faces = list(xp.broadcast_to(self.arrays[name], shape))
                self.arrays[name] = xp.concatenate(faces, axis=0 if self.by_rows else 1)
        self.result = self.arrays["result"]
        self.operand = (
            xp.empty_like(self.arrays["vec"]) if "jac" in self.arrays else self.arrays["vec"]
        )

    def run(self, multiply: Callable[[], object] | None = None) -> None:
        """`multiply` takes `operand` to `result`; by default `matmul` does."""
        xp, arrays = self.xp, self.arrays
        if not self.is_plain:
            self.result = self._derivative()
            return
        if "jac" in arrays:
            xp.multiply(arrays["jac"], arrays["vec"], out=self.operand)
        if multiply:
            multiply()
        elif self.by_rows:
            xp.matmul(self.matrix, self.operand, out=self.result)
        else:
            xp.matmul(self.operand, self.matrix.T, out=self.result)
        if "inv_jac" in arrays:
            self.result *= arrays["inv_jac"]

    def error(self) -> float:
        return self.workload.error(self.result)

    def _derivative(self) -> Any:
        xp, name = self.xp, self.workload.problem.kernel.name
        vec, metric = self.arrays["vec"], self.arrays.get("metric")

        def apply(direction: int, values: Any) -> Any:
            matrix = self.matrix[direction]
            return matrix @ values if self.by_rows else values @ matrix.T

        directions = range(len(self.matrix))
        if name == "diff":
            return xp.stack([apply(r, vec) for r in directions])
        assert metric is not None
        terms = {
            "grad": lambda r: metric[:, r] * apply(r, vec),
            "div": lambda r: (metric[:, r] * apply(r, vec)).sum(axis=0),
            "weak_grad": lambda r: apply(r, metric[:, r] * vec),
            "weak_div": lambda r: apply(r, (metric[:, r] * vec).sum(axis=0)),
        }
        total = terms[name](0)
        for r in directions[1:]:
            total += terms[name](r)
        return total
