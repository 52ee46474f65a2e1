"""Plait compiles NumPy functions into fused OpenCL kernels."""

import concurrent.futures.thread  # noqa: F401  It cannot be imported once the main thread has ended.
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plait import nn as nn
    from plait import onnx as onnx
    from plait import testing as testing
    from plait.api.array import Array, device_put
    from plait.api.debugging import stop_at_nan
    from plait.api.executable import Executable
    from plait.api.imports import host_array, import_array
    from plait.api.jit import Jitted, jit
    from plait.api.lowered import Lowered
    from plait.api.saving import LoadError, load
    from plait.api.scheduler import Completion, Priority, Scheduler
    from plait.api.transforms import (
        cond,
        custom_vjp,
        fori_loop,
        grad,
        jvp,
        scan,
        stop_gradient,
        value_and_grad,
        vjp,
        vmap,
        while_loop,
    )
    from plait.ir.options import GroupLimits, Options
    from plait.ir.spec import Spec
    from plait.ir.target import Target
    from plait.runtime.devices import Device, devices, memory_stats
    from plait.runtime.execution import WorkingMemory
    from plait.runtime.profiling import profile

__version__ = "0.1.0"

# Each name is imported when it is first used, so that importing Plait, or one stage of it, loads nothing else.
_HOMES = {
    "api.array": ("Array", "device_put"),
    "api.debugging": ("stop_at_nan",),
    "api.executable": ("Executable",),
    "api.imports": ("host_array", "import_array"),
    "api.jit": ("Jitted", "jit"),
    "api.lowered": ("Lowered",),
    "api.saving": ("LoadError", "load"),
    "api.scheduler": ("Completion", "Priority", "Scheduler"),
    "api.transforms": (
        "cond",
        "custom_vjp",
        "fori_loop",
        "grad",
        "jvp",
        "scan",
        "stop_gradient",
        "value_and_grad",
        "vjp",
        "vmap",
        "while_loop",
    ),
    "ir.options": ("GroupLimits", "Options"),
    "ir.spec": ("Spec",),
    "ir.target": ("Target",),
    "runtime.devices": ("Device", "devices", "memory_stats"),
    "runtime.execution": ("WorkingMemory",),
    "runtime.profiling": ("profile",),
}
_PACKAGES = ("nn", "onnx", "testing")

__all__ = [
    "Array",
    "Completion",
    "Device",
    "Executable",
    "GroupLimits",
    "Jitted",
    "LoadError",
    "Lowered",
    "Options",
    "Priority",
    "Scheduler",
    "Spec",
    "Target",
    "WorkingMemory",
    "cond",
    "custom_vjp",
    "device_put",
    "devices",
    "fori_loop",
    "grad",
    "host_array",
    "import_array",
    "jit",
    "jvp",
    "load",
    "memory_stats",
    "profile",
    "scan",
    "stop_at_nan",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"plait.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(importlib.import_module(f"plait.{home}"), name))
    raise AttributeError(f"module 'plait' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_PACKAGES})
