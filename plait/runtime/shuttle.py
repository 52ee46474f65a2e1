"""Calls on small NumPy arrays, where making objects and commands would cost more than the kernels."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ir.spec import Spec
from plait.runtime import transfer
from plait.runtime.devices import Device
from plait.runtime.launcher import Launcher
from plait.runtime.pool import Block
from plait.runtime.storage import Storage
from plait.runtime.streams import Stream

CAPACITY = 256 << 10


def fits(device: Device, specs: Sequence[Spec]) -> bool:
    return _ends(device, specs)[-1] <= min(CAPACITY, device.arena_limit) and bool(specs)


def _ends(device: Device, specs: Sequence[Spec]) -> list[int]:
    step = device.offset_alignment
    return [0, *itertools.accumulate(-(-max(spec.nbytes, 1) // step) * step for spec in specs)]


class Shuttle:
    """One block that holds all of a program's inputs and outputs, so no kernel argument is ever set again.

    A discrete device gets the inputs in one transfer, and returns the outputs in one.
    """

    def __init__(self, device: Device, stream: Stream, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> None:
        ends, count = _ends(device, [*inputs, *outputs]), len(inputs)
        self._stream, whole = stream, device.pool.allocate(ends[-1])
        self._pinned = device.host_pool.allocate(ends[-1]) if device.discrete else None
        host = (self._pinned or whole).host
        assert host is not None
        self._up, self._down = host[: ends[count]], host[ends[count] :]
        storages, views = [], []
        for spec, (start, end) in zip([*inputs, *outputs], itertools.pairwise(ends), strict=True):
            block = Block(whole.buffer.get_sub_region(start, end - start), host[start:end], end - start)
            block.stream = stream
            storages.append(Storage(device, block, spec.nbytes))
            views.append(np.ndarray(spec.shape, spec.dtype, host, start))
        self._arrays, self._into, self._last = storages[:count], dict(enumerate(storages[count:])), storages[-1]
        self.inputs: list[NDArray[Any]] = views[:count]
        """Fill these before a run."""
        self.outputs: list[NDArray[Any]] = views[count:]
        """Copy these after it."""
        self.claim = threading.Lock()
        """Held from the one to the other."""
        self._block = whole  # Set last, so that it is released after its parts.

    def run(self, launcher: Launcher, scalars: Sequence[Any]) -> None:
        if self._pinned and self._arrays:
            transfer.send(self._stream, self._up, self._block, 0, self._pinned)
        launcher.run(self._arrays, scalars, self._into)
        if self._pinned:
            transfer.fetch(self._stream, self._block, self._up.size, self._down)
        elif (event := self._last.block.written) is not None:
            event.wait()
