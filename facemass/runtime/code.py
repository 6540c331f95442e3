"""Generated code as plain data: enough to build and launch it without importing loopy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod

import numpy as np

from facemass.device import Device
from facemass.errors import NotApplicable
from facemass.kernel.formula import Formula, evaluate

GROUP_COUNT = "ngroups"
_POINTER_BYTES, _INDEX_BYTES = 8, 4


@dataclass(frozen=True, eq=False)
class Code:
    name: str
    source: str
    arguments: tuple[str, ...]
    written: frozenset[str]
    scalars: Mapping[str, np.dtype]  # real numbers that each launch is given
    constants: Mapping[str, np.ndarray]  # arguments that the launcher uploads
    groups: tuple[Formula, ...]
    group_shape: tuple[int, ...]
    local_bytes: int
    tile: int  # the elements that a work-group takes at a time
    fields: int
    groups_per_unit: int | None  # set if the groups loop over tiles
    notes: tuple[str, ...]
    registers: int | None = None  # the most that a work-item may have
    lost_groups: float = 0  # the share of those on a unit, if it was compiled with more
    scratch: Mapping[str, int] = field(default_factory=dict)  # the bytes for each work-group
    alignment: int = 1  # in bytes, that the arrays must start at
    dynamic_bytes: int = 0  # of shared memory, that a launch in CUDA must ask for

    @property
    def parts(self) -> int:
        """The work-groups that share each tile, in a kernel that loops over tiles."""
        return prod(count for count in self.groups if isinstance(count, int))

    @property
    def argument_bytes(self) -> int:
        """What the kernel's arguments take, each aligned to its size."""
        arrays = (name for name in self.arguments if f"{name}_offset" in self.arguments)
        sizes = dict.fromkeys([*arrays, *self.constants, *self.scratch], _POINTER_BYTES)
        sizes |= {name: dtype.itemsize for name, dtype in self.scalars.items()}
        end = 0
        for name in self.arguments:
            size = sizes.get(name, _INDEX_BYTES)
            end += -end % size + size
        return end

    def global_shape(self, values: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(
            evaluate(groups, values) * size
            for groups, size in zip(self.groups, self.group_shape, strict=True)
        )

    def check_fits(self, device: Device) -> None:
        shape, limits = self.group_shape, device.max_group_shape
        if prod(shape) > device.max_group_size or any(map(int.__gt__, shape, limits)):
            raise NotApplicable(
                f"its work-group of {' x '.join(map(str, shape))} is larger than this device's "
                f"{device.max_group_size} ({' x '.join(map(str, limits))} by axis); use fewer"
            )
        if self.local_bytes > device.local_memory:
            raise NotApplicable(
                f"it needs {self.local_bytes} bytes of local memory and this device has "
                f"{device.local_memory}; use a smaller tile"
            )
        if self.argument_bytes > device.argument_bytes:
            raise NotApplicable(
                f"its {len(self.arguments)} arguments take {self.argument_bytes} bytes and this "
                f"device passes {device.argument_bytes}; stack arrays of one shape along an axis"
            )
