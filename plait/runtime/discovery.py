"""Finds the OpenCL devices of this machine, and says what each can do."""

import os
import platform
import sys
from importlib import metadata
from typing import Any

import pyopencl as cl

from plait.ir.target import Target
from plait.runtime import loader

_INSTALL = {
    "linux": "Install your GPU's OpenCL driver, or PoCL for the CPU: `apt install pocl-opencl-icd`, "
    "`dnf install pocl` or `conda install -c conda-forge pocl`.",
    "darwin": "Install PoCL for the CPU: `conda install -c conda-forge pocl pyopencl`.",
    "win32": "Install your GPU's driver, which includes OpenCL.",
}


class NoDeviceError(RuntimeError):
    """There is no OpenCL device, or none that was asked for."""


def what_to_install(system: str = sys.platform, machine: str = platform.machine()) -> str:
    advice = _INSTALL.get(system, "Install an OpenCL driver for your GPU, or PoCL for the CPU.")
    if system in ("linux", "win32") and machine in ("x86_64", "AMD64"):
        advice += "\nIntel's runtime serves any x86-64 CPU: `pip install intel-opencl-rt intel-cmplr-lib-rt`."
    return advice


def _intel_runtime() -> str | None:
    """The library of Intel's CPU runtime from PyPI, whose own .icd file holds a wrong path."""
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return None
    found = [file for file in files if file.name in ("libintelocl.so", "intelocl64.dll")]
    return os.path.normpath(str(found[0].locate())) if found else None


def _platforms() -> list[Any]:
    # The loader reads this variable once, and adds it to the system's drivers. OCL_ICD_VENDORS would hide them.
    before = os.environ.get("OCL_ICD_FILENAMES")
    if library := _intel_runtime():
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(filter(None, (before, library)))
    try:
        return loader.platforms()
    except cl.Error:
        return []
    finally:
        if before is None:
            os.environ.pop("OCL_ICD_FILENAMES", None)
        else:
            os.environ["OCL_ICD_FILENAMES"] = before


def kind_of(device: Any) -> str:
    """A simulator claims every type, and counts as a GPU."""
    return "cpu" if device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU else "gpu"


def discover() -> list[Any]:
    """Each usable device once, the best first: discrete GPUs, integrated GPUs, Intel's CPU runtime, other CPUs."""
    found: dict[int, Any] = {}
    for driver in _platforms():
        try:
            listed = driver.get_devices(cl.device_type.GPU | cl.device_type.CPU)
        except cl.Error:
            continue
        found.update((device.int_ptr, device) for device in listed if device.available and device.compiler_available)

    def rank(device: Any) -> tuple[int, bool]:
        if kind_of(device) == "gpu":
            return 0, bool(device.host_unified_memory)
        return 1, "Intel" not in device.platform.name

    return sorted(found.values(), key=rank)


def target_of(device: Any) -> Target:
    kind, single = kind_of(device), device.single_fp_config
    nvidia = "cl_nv_device_attribute_query" in device.extensions
    ptx = 10 * device.compute_capability_major_nv + device.compute_capability_minor_nv if nvidia else 0
    return Target(
        kind=kind,
        compute_units=device.max_compute_units,
        vector_bytes=max(16, 4 * device.native_vector_width_float) if kind == "cpu" else 16,
        max_work_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_bytes=device.local_mem_size,
        max_arguments=device.max_parameter_size // 8 - 8,
        float64="cl_khr_fp64" in device.extensions,
        # Intel's CPU runtime reports neither, though it rounds correctly, and every CPU with AVX2 has `fma`.
        exact_divide=kind == "cpu" or bool(single & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        fma=bool(single & cl.device_fp_config.FMA) or (kind == "cpu" and device.native_vector_width_int >= 8),
        ptx=ptx,
        tensor_cores="wgmma" if ptx == 90 else "mma" if ptx >= 80 else "",
    )
