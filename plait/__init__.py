"""Plait compiles NumPy functions into fused OpenCL kernels."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plait.ir.options import GroupLimits, Options
    from plait.ir.spec import Spec
    from plait.runtime.devices import Device, devices

__version__ = "0.1.0"

# Each name is imported when it is first used, so that importing Plait, or one stage of it, loads nothing else.
_HOMES = {
    "ir.options": ("GroupLimits", "Options"),
    "ir.spec": ("Spec",),
    "runtime.devices": ("Device", "devices"),
}

__all__ = ["Device", "GroupLimits", "Options", "Spec", "devices"]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(importlib.import_module(f"plait.{home}"), name))
    raise AttributeError(f"module 'plait' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
