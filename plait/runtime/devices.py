"""A device, with the state that all work on it shares, and the choice of one."""

from __future__ import annotations

import atexit
import functools
import os
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from plait.ir.target import Target
from plait.runtime import forks, loader
from plait.runtime.discovery import NoDeviceError, discover, kind_of, target_of, what_to_install
from plait.runtime.kernels import KernelCache
from plait.runtime.pool import ALIGNMENT, Pool, device_allocator, host_allocator, pinned_allocator
from plait.runtime.streams import Stream

_lock = threading.RLock()
_devices: list[Device] = []
_open: dict[int, Device] = {}
"""By the address of its context."""


class Device:
    """An OpenCL device. The attributes declared here appear when one of them is first used."""

    context: Any
    """Its `pyopencl.Context`."""
    kernels: KernelCache
    stream: Stream
    """The queue of plain calls. They share one, so that a chain of them needs no events."""
    pool: Pool
    host_pool: Pool
    """Pinned memory for a discrete device, and `pool` itself for any other."""

    def __init__(self, handle: Any, target: Target | None = None, discrete: bool = False) -> None:
        self.handle = handle
        self.name: str = handle.name.strip()
        self.platform: str = handle.platform.name
        self.kind = kind_of(handle)
        self.target = target or target_of(handle)
        self.discrete = discrete or self.kind == "gpu"
        """Whether host memory must be transferred before the device can use it."""
        self.offset_alignment: int = max(handle.mem_base_addr_align // 8, ALIGNMENT)
        # The simulator sees an access out of bounds only if each array has a buffer of its own, of its exact size.
        self._simulated = self.platform == "Oclgrind"
        self.arena_limit: int = 0 if self._simulated else handle.max_mem_alloc_size
        # PoCL compiles everything a second time to make a binary, and has a disk cache of its own.
        self.offers_binaries = self.platform != "Portable Computing Language"
        self.is_nvidia = self.platform == "NVIDIA CUDA"
        self.memories = Registry()
        self.awaited: Any = None
        """An event that is known to be over."""
        self._twins = {(self.target, self.discrete): self}
        self._streams: list[Stream] = []
        self._spare_streams: list[Stream] = []

    def with_target(self, target: Target, *, discrete: bool = False) -> Device:
        """The same hardware, given another target's schedules. `discrete=True` makes a CPU transfer as a GPU does."""
        key = (target, self.discrete or discrete)
        return self._twins.setdefault(key, Device(self.handle, *key))

    @staticmethod
    def of_context(context: Any) -> Device:
        """The device that works in a `pyopencl.Context`. For one that is not Plait's own, that is a new device."""
        with _lock:
            return _open.get(context.int_ptr) or Device(context.devices[0])._start(context)

    @functools.cached_property
    def fingerprint(self) -> str:
        """All that a binary depends on. That includes a CPU's extensions, which its name does not show."""
        features = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
        flags = [name for name, present in features.items() if present and self.kind == "cpu"]
        handle = self.handle
        return repr((self.platform, handle.platform.version, self.name, handle.driver_version, self.target, flags))

    def lease_stream(self, holder: object) -> Stream:
        """A stream that nothing else uses as long as `holder` lives."""
        forks.refuse()
        with _lock:
            stream = self._spare_streams.pop() if self._spare_streams else self._new_stream()
        weakref.finalize(holder, self._spare_streams.append, stream)
        return stream

    def _new_stream(self) -> Stream:
        context = self.context
        self._streams.append(Stream(context, f"{self.name}, queue {len(self._streams)}"))
        return self._streams[-1]

    def __getattr__(self, name: str) -> Any:
        if name not in Device.__annotations__:
            raise AttributeError(name)
        forks.refuse()
        with _lock:
            if name not in vars(self):
                with loader.opening(self.handle) as context:
                    self._start(context)
        return vars(self)[name]

    def _start(self, context: Any) -> Device:
        forks.watch()
        self.context = context
        self.kernels = KernelCache(context, is_helped=self.is_nvidia and (os.cpu_count() or 1) > 2)
        self.stream = self._new_stream()
        name, largest = f"memory on {self.name}", self.handle.max_mem_alloc_size
        queue = cl.CommandQueue(context)
        allocator = device_allocator(queue) if self.discrete else host_allocator(context)
        self.pool = pool = Pool(name, allocator, self.handle.global_mem_size, largest, self._simulated)
        pool.under_pressure.append(self.memories.free)
        pinned = Pool("pinned host memory", pinned_allocator(queue), _host_memory() // 4, largest)
        self.host_pool = pinned if self.discrete else pool
        _open[context.int_ptr] = self
        return self

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r} on {self.platform}>"


class Registry:
    """The working memories that are alive. Unlike a WeakSet, it can be read while other threads add to it."""

    def __init__(self) -> None:
        self._references: set[weakref.ref[Any]] = set()

    def add(self, memory: Any) -> None:
        self._references.add(weakref.ref(memory, self._references.discard))

    def alive(self) -> list[Any]:
        return [memory for reference in self._references.copy() if (memory := reference())]

    def free(self) -> None:
        for memory in self.alive():
            memory.free()


def _host_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8 << 30


@atexit.register
def _finish() -> None:
    """A CPU runtime crashes if the process ends under its kernels."""
    if forks.forked:
        return forks.abandon(list(_open.values()))
    for device in list(_open.values()):
        for stream in device._streams:
            stream.queue.finish()


class MemoryStats(NamedTuple):
    """Bytes of one device's memory. Imported memory is not counted."""

    in_use: int
    """Arrays, constants and working memory."""
    working: int
    """The part of `in_use` that is working memory."""
    cached: int
    """Free blocks that are kept for reuse."""
    peak: int
    """The most that `in_use + cached` has been."""
    capacity: int
    pinned: int
    """Host memory that is pinned for a discrete device, in use or cached."""
    allocations: int
    """How many times the driver has been asked for the device's memory."""


def memory_stats(device: Device | str | None = None) -> MemoryStats:
    device = find_device(device)
    pool, working = device.pool, sum(memory.nbytes for memory in device.memories.alive())
    pinned = device.host_pool.reserved if device.discrete else 0
    return MemoryStats(pool.in_use, working, pool.cached, pool.peak, pool.capacity, pinned, pool.allocations)


def drivers_are_loaded() -> bool:
    return bool(_devices)


def devices() -> list[Device]:
    """Every device, the best first."""
    forks.refuse()
    with _lock:
        if not _devices:
            forks.watch()
            _devices.extend(map(Device, discover()))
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
