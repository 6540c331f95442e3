"""What the engine needs to know of a device."""

from dataclasses import dataclass, field
from typing import Any

from facemass.dialect import OPENCL, Dialect

WARP = 32  # NVIDIA's: the lanes of an `mma`, and those in which the cost model counts

# The compute capabilities that brought `mma.sync` in both precisions, and its wider FP64 shapes.
TENSOR_CORES_SINCE, _WIDE_SINCE = (8, 0), (9, 0)


def _aside(default: Any) -> Any:
    """A field that no kernel's code depends on, so that keys of the cache leave it out."""
    return field(default=default, repr=False, compare=False)


@dataclass(frozen=True)
class Device:
    """A device as plain data, so that choosing and replaying recipes needs no hardware."""

    name: str
    vendor: str = ""
    type: str = "gpu"
    platform: str = ""
    driver: str = ""
    compute_units: int = 64
    warp: int = WARP  # the work-items that run in lockstep
    max_group_size: int = 256
    max_group_shape: tuple[int, ...] = (1024, 1024, 64)
    local_memory: int = 32 * 1024
    argument_bytes: int = 1024  # the most for all of a kernel's arguments
    vector_bytes: int = 16
    fp64: bool = True
    capability: tuple[int, int] | None = None  # NVIDIA's, if the compiler lets kernels use it
    dialect: Dialect = OPENCL

    address: str = _aside("")  # as --device takes it; a part of a device has none
    memory: int = _aside(2**33)  # in bytes, as are the rest
    largest_array: int = _aside(2**31)
    cache: int = _aside(0)
    copy_rate: float = _aside(0)  # bytes read and written in a second, once that is measured
    portable_local_memory: int = _aside(32 * 1024)  # what a kernel gets from any of its drivers

    @property
    def architecture(self) -> str | None:
        return "sm_{}{}".format(*self.capability) if self.capability else None

    @property
    def is_pocl(self) -> bool:
        return self.platform == "Portable Computing Language"

    @property
    def has_tensor_cores(self) -> bool:
        return (self.capability or (0, 0)) >= TENSOR_CORES_SINCE

    @property
    def has_wide_tensor_cores(self) -> bool:
        return (self.capability or (0, 0)) >= _WIDE_SINCE

    @property
    def has_warpgroups(self) -> bool:
        return self.capability == (9, 0)
