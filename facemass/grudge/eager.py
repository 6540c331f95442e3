"""Drop-in replacements for grudge's eager array contexts."""

import weakref
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl.array as cla

from facemass.api.einsums import contract, kernel_operator
from facemass.api.indices import to_host
from facemass.api.settings import precision_of
from facemass.errors import FacemassError, RecipeError

try:
    from arraycontext.impl.pyopencl.taggable_cl_array import to_tagged_cl_array
    from grudge.array_context import MPIPyOpenCLArrayContext, PyOpenCLArrayContext
except ImportError as error:
    raise ImportError(f"facemass.grudge needs grudge, installed from its git: {error}") from error

# meshmode's gathers, the kernel for each, and the arguments that have another name there.
_GATHERS = {
    "resample_by_mat": "resample_by_mat",
    "resample_by_picking_batch": "resample_by_picking",
    "resample_by_picking_group": "resample_by_picking",
}
_RENAMED = {"ary": "vec", "resample_mat": "mat", "pick_list": "dof_pick_lists"}


@dataclass(frozen=True)
class Summary:
    """How often each einsum or loopy program ran in facemass, and in the parent class."""

    handled: Counter[str] = field(default_factory=Counter)
    handed_back: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        lines = []
        for title, calls in (("facemass", self.handled), ("the parent class", self.handed_back)):
            lines.append(f"{calls.total()} calls ran in {title}")
            lines += [f"{count:10}  {what}" for what, count in calls.most_common()]
        return "\n".join(lines)


class ArrayContext(PyOpenCLArrayContext):
    """Runs einsums and meshmode's gathers in facemass. It takes its parent's arguments."""

    def summary(self) -> Summary:
        return Summary(self._calls.handled.copy(), self._calls.handed_back.copy())

    def einsum(self, spec: str, *args: Any, arg_names: Any = None, tagged: Any = ()) -> Any:
        try:
            result = contract(self.queue, spec, args, self.allocator, self._frozen_values)
        except RecipeError:
            raise
        except FacemassError as refusal:
            self._calls.handed_back[f"einsum {spec} ({refusal})"] += 1
            return super().einsum(spec, *args, arg_names=arg_names, tagged=tagged)
        self._calls.handled[f"einsum {spec}"] += 1
        return self.tag(tagged, to_tagged_cl_array(result))

    def call_loopy(self, t_unit: Any, **kwargs: Any) -> Mapping[str, Any]:
        name = t_unit.default_entrypoint.name
        if name in _GATHERS:
            try:
                result = self._gather(_GATHERS[name], kwargs)
            except RecipeError:
                raise
            except FacemassError as refusal:
                name = f"{name} ({refusal})"
            else:
                self._calls.handled[name] += 1
                return {"result": to_tagged_cl_array(result)}
        if not name.startswith("einsum"):  # The parent's einsum comes here, and is counted already.
            self._calls.handed_back[name] += 1
        return super().call_loopy(t_unit, **kwargs)

    def _gather(self, kernel: str, given: Mapping[str, Any]) -> cla.Array:
        arrays = {
            _RENAMED.get(name, name): a for name, a in given.items() if name != "nunit_dofs_tgt"
        }
        if "pick_list" in given:
            arrays["dof_pick_lists"] = given["pick_list"].reshape(1, -1)
        dtype = np.result_type(*(arrays[name].dtype for name in ("vec", "mat") if name in arrays))
        apply = kernel_operator(self.queue, kernel, precision_of(dtype))
        return apply(**arrays, allocator=self.allocator)

    def _frozen_values(self, matrix: cla.Array) -> np.ndarray | None:
        """A frozen array never changes. Its identity is the object's: pools reuse addresses."""
        if matrix.queue is not None:
            return None
        if id(matrix) not in self._matrices:
            self._matrices[id(matrix)] = to_host(self.queue, matrix)
            weakref.finalize(matrix, self._matrices.pop, id(matrix))
        return self._matrices[id(matrix)]

    @cached_property
    def _matrices(self) -> dict[int, np.ndarray]:
        return {}

    @cached_property
    def _calls(self) -> Summary:
        return Summary()


class MPIArrayContext(ArrayContext, MPIPyOpenCLArrayContext):
    """The same for grudge's distributed eager context: `MPIArrayContext(comm, queue)`."""
