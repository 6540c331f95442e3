"""OpenCL's devices: finding them, and describing one."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import pyopencl as cl

from facemass.cache import remember
from facemass.device import TENSOR_CORES_SINCE, WARP, Device
from facemass.errors import FacemassError
from facemass.paths import why_unwritable
from facemass.runtime.opencl.pocl_wheel import name_unknown_cpu
from facemass.silence import thread_filter

POCL_ADVICE = (
    "conda-forge's PoCL (conda install -c conda-forge pocl-cpu), with OCL_ICD_VENDORS set to the "
    "folder etc/OpenCL/vendors of its environment"
)

# NVIDIA's driver reports 48 KiB, yet builds and runs kernels that declare more. That is
# undocumented, so it is used only on the architecture where it was tried.
_UNREPORTED_LOCAL_MEMORY: dict[tuple[int, int] | None, int] = {(9, 0): 227 * 1024}

_AMD_ATTRIBUTES = "cl_amd_device_attribute_query"
# Like all of the PTX that facemass emits, this needs a compiler for compute capability 8.0.
_RECENT_PTX = """
__kernel void probe(__global float *x)
{
  uint pair;
  __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x[0]), "f"(x[1]));
  x[0] = as_float(pair);
}
"""


@cache
def describe(device: cl.Device) -> Device:
    name_unknown_cpu(device)  # PyOpenCL and loopy build for this device too.
    capability = _usable_capability(device)
    is_amd_gpu = device.type & cl.device_type.GPU and _AMD_ATTRIBUTES in device.extensions
    return Device(
        name=device.name.strip(),
        vendor=device.vendor.strip(),
        type="cpu" if device.type & cl.device_type.CPU else "gpu",
        platform=device.platform.name,
        driver=device.driver_version,
        compute_units=device.max_compute_units,
        warp=device.wavefront_width_amd if is_amd_gpu else WARP,
        max_group_size=device.max_work_group_size,
        max_group_shape=tuple(device.max_work_item_sizes),
        local_memory=_UNREPORTED_LOCAL_MEMORY.get(capability, device.local_mem_size),
        argument_bytes=device.max_parameter_size,
        vector_bytes=4 * max(4, device.native_vector_width_float),
        fp64=device.native_vector_width_double > 0,
        capability=capability,
        address=str(all_devices().index(device)) if device in all_devices() else "",
        memory=device.global_mem_size,
        largest_array=device.max_mem_alloc_size,
        cache=device.global_mem_cache_size,
        portable_local_memory=device.local_mem_size,
    )


def _usable_capability(device: cl.Device) -> tuple[int, int] | None:
    """PoCL's CUDA back end reports the card's capability, but compiles for an older card."""
    if "cl_nv_device_attribute_query" not in device.extensions:
        return None
    capability = (device.compute_capability_major_nv, device.compute_capability_minor_nv)

    def probe() -> None:
        context = cl.Context([device])
        with thread_filter("ignore", cl.CompilerWarning):
            cl.Program(context, _RECENT_PTX).build(cache_dir=False)

    if capability >= TENSOR_CORES_SINCE:
        try:
            remember("probes", (capability, device.platform.version, device.driver_version), probe)
        except cl.Error:
            return None
    return capability


@cache
def all_devices() -> list[cl.Device]:
    """Every device, best first: discrete GPUs, other GPUs, then CPUs."""
    devices = []
    # The loader raises where there is no platform, and a platform where it has no device.
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                devices += platform.get_devices()
    if not devices:
        if (folder := os.environ.get("POCL_CACHE_DIR")) and (cause := why_unwritable(Path(folder))):
            raise FacemassError(f"PoCL cannot start: POCL_CACHE_DIR is {folder} ({cause})")
        raise FacemassError(
            "no OpenCL device found. Install your GPU vendor's OpenCL driver or, to run on the "
            f"CPU, the extra facemass[cpu] or {POCL_ADVICE}"
        )
    return sorted(
        devices,
        key=lambda d: (d.type & cl.device_type.CPU, d.host_unified_memory, -d.max_compute_units),
    )


def find_device(wanted: str | None = None) -> cl.Device:
    """The device with this number or part of a name; by default the best."""
    devices = all_devices()
    if wanted is None:
        return devices[0]
    for number, device in enumerate(devices):
        if wanted == str(number) if wanted.isdigit() else wanted.lower() in device.name.lower():
            return device
    known = ", ".join(f"{number} ({device.name})" for number, device in enumerate(devices))
    raise FacemassError(f"no device {wanted!r}; available: {known}")
