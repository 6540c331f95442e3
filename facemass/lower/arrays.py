"""How a graph's arrays lie in global memory, and the instructions that read and write them."""

from collections.abc import Iterable, Sequence
from math import gcd

import pymbolic.primitives as p
from pymbolic.typing import Expression

from facemass.codegen.intrinsics import intrinsic
from facemass.codegen.statements import Statements, component
from facemass.codegen.tags import HasTensorCores
from facemass.codegen.vectors import SECTOR_BYTES, VECTOR_BYTES, type_name
from facemass.graph.loops import element_loop_of
from facemass.graph.nodes import ELEMENT, Load, Store, node_number
from facemass.kernel.expressions import name_of
from facemass.kernel.tags import find_tag, vector_type
from facemass.schedule.schedule import Schedule

Access = Load | Store


class GlobalMemory:
    def __init__(self, code: Statements, schedule: Schedule) -> None:
        self.code, self.dtype, self.by_rows = code, schedule.dtype, schedule.by_rows
        self.iel, self.count = element_loop_of(code.kernel)
        self.cores = find_tag(code.kernel, HasTensorCores)
        self.sector = SECTOR_BYTES // self.dtype.itemsize  # in reals
        self.alignment = 1  # in bytes, that the accesses so far ask of the arrays

    def strides(self, array: str) -> tuple[Expression, ...]:
        return tuple(axis.stride for axis in self.code.kernel.arg_dict[array].dim_tags)

    def is_packed(self, access: Access) -> bool:
        """Whether the nodes of one element follow those of the one before."""
        nodes = access.length
        ends = (ELEMENT, node_number(nodes)) if nodes else (ELEMENT,)
        leading, strides = access.index[: -len(ends)], self.strides(access.array)[-len(ends) :]
        return (
            access.index[-len(ends) :] == ends
            and strides == (nodes, 1)[-len(ends) :]
            and not any(entry.length or entry.varies_by_element for entry in leading)
        )

    def widest(self, accesses: Iterable[Access], nodes: int) -> int:
        """How many neighbouring nodes make an aligned vector, in all that vary by node."""
        width = gcd(VECTOR_BYTES // self.dtype.itemsize, nodes)
        for access in (access for access in accesses if access.length):
            *leading, last = access.index
            is_plain = last is node_number(nodes) and self.strides(access.array)[-1] == 1
            if access.is_integer or not is_plain or any(entry.length for entry in leading):
                return 1
            width = gcd(width, self.code.kernel.arg_dict[access.array].shape[-1])
        return width

    def offset_of(self, entry: p.Subscript) -> Expression:
        """Its distance from the start of its array."""
        strides = self.strides(name_of(entry))
        return sum(i * stride for i, stride in zip(entry.index_tuple, strides, strict=True))

    def load(
        self, targets: Sequence[Expression], read: Load, first: p.Subscript, lines: bool = False
    ) -> None:
        """Loads neighbouring nodes. With `lines`, NVIDIA's cache fetches the 256 bytes around."""
        value, width = first, len(targets) if read.length else 1
        if lines and is_per_node(read):
            value = intrinsic(f"load_lines_{self._vector(width)}", first)
        elif width > 1:
            value = intrinsic(f"load_{self._vector(width)}", first)
        if len(targets) > 1:
            value = self.code.let("loaded", value, vector_type(self.dtype, width))
        for number, target in enumerate(targets):
            self.code.assign(target, component(value, number, width))

    def copy(self, targets: Sequence[Expression], read: Load, first: p.Subscript) -> None:
        """The same to local memory, where they will be after `AWAIT_COPIES`."""
        if self.cores:
            self._call(targets[0], f"copy_{self._vector(len(targets))}", first)
        else:
            self.load(targets, read, first)

    def store(self, first: p.Subscript, values: Sequence[Expression]) -> None:
        if len(values) == 1:
            self.code.assign(first, values[0])
        else:
            self._call(first, f"store_{self._vector(len(values))}", *values)

    def load_run(
        self,
        target: Expression,
        first: p.Subscript,
        length: Expression,
        is_last: Expression,
        mbarrier: Expression,
    ) -> None:
        """Starts a TMA bulk copy to local memory. `is_last` is 1 if the array may end with it."""
        self.alignment = VECTOR_BYTES
        # `cta` needs PTX 8.6, which only a compiler for 9.0, the cards with warpgroups, may lack.
        # On 12.0, `cluster` would call into the driver.
        name = "load_run_cluster" if self.cores and self.cores.warpgroups else "load_run_cta"
        self._call(target, name, first, length * self.dtype.itemsize, is_last, mbarrier)

    def store_run(self, first: p.Subscript, source: Expression, length: Expression) -> None:
        """Starts a TMA bulk copy from local memory."""
        self.alignment = VECTOR_BYTES
        self._call(first, "store_run", source, length * self.dtype.itemsize)

    def _call(self, target: Expression, name: str, *arguments: Expression) -> None:
        unused = self.code.variable("unused", self.dtype)
        self.code.call((unused, target), intrinsic(name, *arguments))

    def _vector(self, width: int) -> str:
        if width > 1:
            self.alignment = max(self.alignment, width * self.dtype.itemsize)
        return type_name(self.dtype, width)


def is_per_node(load: Load) -> bool:
    return bool(load.length) and load.varies_by_element
