"""A device, with the state that all work on it shares, and the choice of one."""

from __future__ import annotations

import os
import threading
from typing import Any

import pyopencl as cl

from plait.ir.target import Target
from plait.runtime import forks
from plait.runtime.discovery import NoDeviceError, discover, kind_of, target_of, what_to_install
from plait.runtime.kernels import KernelCache

_lock = threading.RLock()
_devices: list[Device] = []


class Device:
    """An OpenCL device. It is opened when it is first used."""

    context: Any
    """Its `pyopencl.Context`."""
    kernels: KernelCache

    def __init__(self, handle: Any, target: Target, discrete: bool) -> None:
        self.handle = handle
        self.target = target
        self.discrete = discrete
        """Whether the device has memory of its own, so that host memory must be transferred."""
        self.name: str = handle.name.strip()
        self.platform: str = handle.platform.name
        self.kind = kind_of(handle)
        self._twins = {(target, discrete): self}

    def with_target(self, target: Target, *, discrete: bool | None = None) -> Device:
        """The same hardware, given another target's schedules. `discrete=True` makes a CPU transfer as a GPU does."""
        key = (target, self.discrete or bool(discrete))
        return self._twins.setdefault(key, Device(self.handle, *key))

    def __getattr__(self, name: str) -> Any:
        if name not in Device.__annotations__:
            raise AttributeError(name)
        forks.refuse()
        with _lock:
            if name not in vars(self):
                self.context = cl.Context([self.handle])
                self.kernels = KernelCache(self.context)
        return vars(self)[name]

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r} on {self.platform}>"


def devices() -> list[Device]:
    """Every device, the best first."""
    forks.refuse()
    with _lock:
        if not _devices:
            forks.watch()
            _devices.extend(Device(handle, target_of(handle), kind_of(handle) == "gpu") for handle in discover())
        return list(_devices)


def find_device(wanted: Device | str | None = None) -> Device:
    """The best device that is a "gpu" or "cpu" or has `wanted` in its name. By default PLAIT_DEVICE says which."""
    if isinstance(wanted, Device):
        return wanted
    if not isinstance(wanted, str | None):
        raise TypeError(f"a device is one of plait.devices(), 'gpu', 'cpu' or part of a name, not {wanted!r}")
    found = devices()
    if not found:
        raise NoDeviceError(f"Plait found no OpenCL device.\n{what_to_install()}")
    word = (wanted or os.environ.get("PLAIT_DEVICE", "")).strip().lower()
    for device in found:
        names = f"{device.name} {device.platform} {device.handle.platform.version}".lower()
        if word == device.kind if word in ("gpu", "cpu") else word in names:
            return device
    listing = "\n".join(f"  {device!r}" for device in found)
    raise NoDeviceError(f"No device matches {'' if wanted else 'PLAIT_DEVICE='}{word!r}. There are:\n{listing}")
