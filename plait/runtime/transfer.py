"""Moves NumPy arrays to and from a device, each in the fastest way that its memory allows."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from plait.ir.spec import DType, Shape
from plait.runtime import profiling
from plait.runtime.pool import Block, Bytes
from plait.runtime.storage import Storage
from plait.runtime.streams import Stream

if TYPE_CHECKING:
    from plait.runtime.devices import Device

SMALL = 32 << 10
"""Up to here, a copy costs less than the objects that would avoid it."""
CHUNK = 4 << 20
THREADS = min(8, os.cpu_count() or 1)
"""One thread copies at a fraction of the speed of the bus."""

_helpers = ThreadPoolExecutor(THREADS, "plait-transfer")


class _Lease:
    """The base of a NumPy array that lies in a block, which it keeps out of its pool."""

    def __init__(self, storage: Storage, shape: Shape, dtype: DType) -> None:
        assert storage.block.host is not None
        self.storage = storage
        address = storage.block.host.ctypes.data
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": shape, "typestr": dtype.str}


def _leased(storage: Storage, shape: Shape, dtype: DType) -> NDArray[Any]:
    array = np.asarray(_Lease(storage, shape, dtype))
    return array if array.dtype == dtype else array.view(dtype)  # The array interface has no name for bfloat16.


def host_empty(device: Device, shape: Shape, dtype: DType) -> NDArray[Any]:
    """A NumPy array from the pool of the host memory that the device reaches fastest."""
    nbytes = math.prod(shape) * dtype.itemsize
    return _leased(Storage(device, device.host_pool.bin(nbytes).take(None), nbytes), shape, dtype)


def scratch(device: Device, shape: Shape, dtype: DType) -> NDArray[Any]:
    """As `host_empty` where that pays. A caller may keep any number of these, so they fill only half of that pool."""
    nbytes, pool = math.prod(shape) * dtype.itemsize, device.host_pool
    if nbytes > SMALL and pool.in_use + nbytes <= pool.capacity // 2:
        with contextlib.suppress(MemoryError):
            return host_empty(device, shape, dtype)
    return np.empty(shape, dtype)


def as_bytes(array: NDArray[Any]) -> Bytes:
    """The memory of a C-contiguous array."""
    return array.reshape(-1).view(np.uint8)


def _is_raw(array: NDArray[Any]) -> bool:
    return array.flags.c_contiguous and array.dtype.isnative


def _is_pinned(device: Device, array: Any) -> bool:
    while array is not None and not isinstance(array, _Lease):
        array = getattr(array, "base", None)
    return array is not None and array.storage.block.pool is device.host_pool


def wrap(device: Device, array: NDArray[Any]) -> Storage | None:
    """The array's own memory as storage, if the device can use it in place."""
    flags, alignment = array.flags, device.target.alignment
    if device.discrete or not (array.size and flags.aligned and _is_raw(array)):
        return None
    if alignment > 1 and array.ctypes.data % alignment:
        return None
    host = as_bytes(array)
    # Intel's runtime copies memory that is declared READ_ONLY, unless it happens to be aligned to 128 bytes.
    buffer = cl.Buffer(device.context, cl.mem_flags.USE_HOST_PTR, 0, host)
    storage = Storage(device, Block(buffer, host, host.size), host.size)
    storage.exposed, storage.plain, storage.writeable = True, False, flags.writeable
    return storage


def lend(device: Device, stream: Stream, array: NDArray[Any]) -> Storage:
    """The array's elements in row-major order, for one run. If that is `exposed`, the array is borrowed until then."""
    return (array.nbytes > SMALL and wrap(device, array)) or upload(device, stream, array)


def send(stream: Stream, memory: Bytes, target: Block, start: int, staging: Block | None = None) -> Any:
    """Begin to copy host memory, which may lie in the block `staging`, to the device. Gives the event."""

    def command(queue: Any) -> Any:
        return cl._cl._enqueue_write_buffer(queue, target.buffer, memory, start, None, False)

    return stream.transfer("host to device", memory.size, command, staging, target)


def fetch(stream: Stream, source: Block, start: int, memory: Bytes) -> None:
    """Fill host memory from the device, and wait for that."""

    def command(queue: Any) -> Any:
        return cl._cl._enqueue_read_buffer(queue, source.buffer, memory, start, None, False)

    stream.transfer("device to host", memory.size, command, source, None).wait()


def upload(device: Device, stream: Stream, array: NDArray[Any]) -> Storage:
    """A copy of the array's elements, in row-major order and native byte order. The array is free on return."""
    nbytes, dtype = array.nbytes, array.dtype
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    if not device.discrete:
        began = profiling.active and time.perf_counter()
        block = device.pool.bin(nbytes).take(None)
        block.stream, block.written = stream, None
        storage = Storage(device, block, nbytes)
        np.ndarray(array.shape, dtype, block.host)[...] = array
        if began:
            profiling.note_span("transfer", "host to host", began, nbytes)
        return storage
    storage = Storage.empty(device, nbytes, stream)
    if not _is_raw(array):
        array, loose = scratch(device, array.shape, dtype), array
        array[...] = loose
    source, target = as_bytes(array), storage.block

    def stage(staging: Block, memory: Bytes, start: int) -> Any:
        memory[:] = source[start : start + memory.size]
        return send(stream, memory, target, start, staging)

    if nbytes > SMALL and _is_pinned(device, array):
        send(stream, source, target, 0).wait()
    elif nbytes:
        _in_chunks(device, stream, nbytes, stage)
    return storage


def download(stream: Stream, source: Storage, start: int, array: NDArray[Any]) -> None:
    """Fill the array, in row-major order, with the bytes of `source` from `start` on."""
    if (host := source.host) is not None:
        source.wait()
        array[...] = np.ndarray(array.shape, array.dtype.newbyteorder("="), host, start)
        return
    device, block = source.device, source.block
    if not _is_raw(array):
        dense = scratch(device, array.shape, array.dtype.newbyteorder("="))
        download(stream, source, start, dense)
        array[...] = dense
        return
    target = as_bytes(array)

    def stage(staging: Block, memory: Bytes, offset: int) -> None:
        fetch(stream, block, start + offset, memory)
        target[offset : offset + memory.size] = memory

    if target.size and (not device.discrete or _is_pinned(device, array)):
        fetch(stream, block, start, target)
    elif target.size:
        _in_chunks(device, stream, target.size, stage)


def to_numpy(stream: Stream, source: Storage, shape: Shape, dtype: DType) -> NDArray[Any]:
    """A result as a NumPy array. `source` is used up, so on a CPU a large one is handed over as it is."""
    block = source.block
    if block.host is None:
        array = scratch(source.device, shape, dtype)
        download(stream, source, 0, array)
        return array
    source.wait()
    if source.nbytes > SMALL:
        return _leased(source, shape, dtype)
    return np.ndarray(shape, dtype, block.host).copy()


def _in_chunks(device: Device, stream: Stream, nbytes: int, move: Callable[[Block, Bytes, int], Any]) -> None:
    """Call `move(pinned block, its memory, offset)` for each chunk. Several threads keep the bus and the host busy."""
    starts = iter(range(0, nbytes, CHUNK))

    def work() -> None:
        staging = Storage(device, device.host_pool.bin(min(nbytes, CHUNK)).take(None), min(nbytes, CHUNK))
        block, in_flight = staging.block, None
        assert block.host is not None
        block.stream, block.written = stream, None
        for start in starts:
            if in_flight is not None:
                in_flight.wait()
            in_flight = move(block, block.host[: min(CHUNK, nbytes - start)], start)

    helpers = []
    with contextlib.suppress(RuntimeError):  # An interpreter that is exiting starts no threads.
        for _ in range(min(THREADS, -(-nbytes // CHUNK)) - 1):
            helpers.append(_helpers.submit(work))
    try:
        work()
    finally:
        if started := [helper for helper in helpers if not helper.cancel()]:
            wait(started)
    for helper in started:
        helper.result()
