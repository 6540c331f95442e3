"""A GPU's compute unit, as the cost model sees it. Rates are for each cycle."""

from math import log
from typing import NamedTuple

from facemass.device import WARP, Device

_REGISTERS, _MOST_OF_A_THREAD, _MOST_GROUPS = 65536, 255, 32
SCHEDULERS = 4
_RESERVED_LOCAL_BYTES = 1024  # for each group
_KIB = 1024
LARGE_CALL_BYTES = 4e6  # that a unit moves in a call on a large mesh
_RATE_STEP, _SLOWEST = 4 / 3, 1 / 4  # of the measured copy rate, whose noise must not count


class Unit(NamedTuple):
    local_bytes: int  # that its groups share
    cache_bytes: int  # of the first level, local memory included
    threads: int
    clock: float  # cycles in a second
    memory_bytes: float  # its share of the copy rate
    float_rate: float  # of multiply-adds
    double_rate: float
    float_core_rate: float = 1  # the same on tensor cores, at full precision
    double_core_rate: float = 1
    prefetch_bytes: int = 32 * _KIB  # that it may move while the last-level cache keeps a prefetch

    @staticmethod
    def of(device: Device) -> "Unit":
        """Its architecture's, with the device's own copy rate if that was measured."""
        if device.capability:
            known = _BY_CAPABILITY.get(device.capability, _FOR_GRAPHICS)
        else:
            known = _BY_CAPABILITY[7, 0]._replace(local_bytes=64 * _KIB)
        usual = known.memory_bytes * known.clock * device.compute_units
        steps = round(log(max(_SLOWEST, (device.copy_rate or usual) / usual), _RATE_STEP))
        local_bytes = max(known.local_bytes, device.local_memory + _RESERVED_LOCAL_BYTES)
        return known._replace(
            local_bytes=local_bytes,
            cache_bytes=max(known.cache_bytes, local_bytes + 16 * _KIB),
            memory_bytes=known.memory_bytes * _RATE_STEP**steps,
        )

    def groups(self, threads: int, local_bytes: int, registers: int) -> int:
        """The occupancy: how many such work-groups it runs at once."""
        warps = -(-threads // WARP)
        resident = SCHEDULERS * (_REGISTERS // (SCHEDULERS * WARP * 8 * -(-registers // 8)))
        by_memory = self.local_bytes // (local_bytes + _RESERVED_LOCAL_BYTES)
        return min(resident // warps, by_memory, self.threads // threads, _MOST_GROUPS)


def registers_of_a_thread(threads: int, groups: int = 1) -> int:
    """The most with which so many groups share a unit. Each scheduler has its own."""
    warps = -(-groups * -(-threads // WARP) // SCHEDULERS)
    return min(_MOST_OF_A_THREAD, _REGISTERS // (SCHEDULERS * WARP * warps) // 8 * 8)


_BY_CAPABILITY = {
    (6, 0): Unit(64 * _KIB, 88 * _KIB, 2048, 1.4e9, 7.0, 64, 32),
    (7, 0): Unit(96 * _KIB, 128 * _KIB, 2048, 1.5e9, 6.7, 64, 32),
    (8, 0): Unit(164 * _KIB, 192 * _KIB, 2048, 1.4e9, 11.0, 64, 32, 160, 64, 96 * _KIB),
    (9, 0): Unit(228 * _KIB, 256 * _KIB, 2048, 1.9e9, 12.0, 128, 64, 160, 128, 112 * _KIB),
    (10, 0): Unit(228 * _KIB, 256 * _KIB, 2048, 1.9e9, 24.0, 128, 64, 160, 64, 112 * _KIB),
    (10, 3): Unit(228 * _KIB, 256 * _KIB, 2048, 1.9e9, 24.0, 128, 2, 160, 1, 112 * _KIB),
}
_FOR_GRAPHICS = Unit(100 * _KIB, 128 * _KIB, 1536, 2e9, 5.0, 128, 2, 64, 1)
