"""Memory that belongs to others as storage, and storage as memory that others can use."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from plait.ir.spec import DType, Layout
from plait.runtime import transfer
from plait.runtime.devices import Device
from plait.runtime.pool import Block, Bytes
from plait.runtime.storage import Storage
from plait.runtime.streams import Stream

DLPACK_CPU = (1, 0)


class Mirrored(Storage):
    """Host memory that the device cannot use where it is. Each read uploads it, and each write waits for a download."""

    plain, exposed, zero_copy = False, True, False

    def __init__(self, device: Device, memory: Bytes) -> None:
        super().__init__(device, Block(None, memory, memory.size), memory.size)
        self._memory = memory

    def read(self, stream: Stream, start: int, nbytes: int) -> Storage:
        return transfer.upload(self.device, stream, self._memory[start : start + nbytes])

    def write(self, stream: Stream, start: int, source: Storage, skip: int, nbytes: int) -> None:
        transfer.download(stream, source, skip, self._memory[start : start + nbytes])


def import_host(device: Device, memory: NDArray[Any]) -> Storage:
    """Storage that aliases a flat array."""
    return transfer.wrap(device, memory) or Mirrored(device, transfer.as_bytes(memory))


def export_host(storage: Storage) -> Bytes:
    """The host memory of storage that has some. It stays valid for as long as the result lives."""
    storage.expose()
    assert storage.host is not None
    return storage.host


def is_opencl(value: Any) -> bool:
    """Whether it is a pyopencl buffer or array."""
    arrays = sys.modules.get("pyopencl.array")
    return isinstance(value, cl.MemoryObjectHolder) or (arrays is not None and isinstance(value, arrays.Array))


def import_opencl(value: Any) -> tuple[Storage, DType, Layout]:
    """Storage that aliases a pyopencl buffer or array, and where the elements lie. A buffer holds bytes."""
    if isinstance(value, cl.MemoryObjectHolder):
        buffer, dtype, layout = value, np.dtype(np.uint8), Layout.dense((value.size,))
    else:
        buffer, dtype, size = value.base_data, value.dtype, value.dtype.itemsize
        if not isinstance(buffer, cl.MemoryObjectHolder) or any(n % size for n in (value.offset, *value.strides)):
            raise ValueError("A pyopencl array must lie in a buffer, at whole elements, to be imported.")
        layout = Layout(value.shape, tuple(stride // size for stride in value.strides), value.offset // size)
        for event in value.events:
            event.wait()
    device = Device.of_context(buffer.context)
    in_host = buffer.flags & cl.mem_flags.USE_HOST_PTR and not device.discrete
    host = buffer.get_host_array((buffer.size,), np.uint8) if in_host and isinstance(buffer, cl.Buffer) else None
    storage = Storage(device, Block(buffer, host, buffer.size), buffer.size)
    storage.exposed, storage.plain = True, False
    storage.writeable = not buffer.flags & cl.mem_flags.READ_ONLY
    storage.foreign_queue = getattr(value, "queue", None)
    return storage, dtype, layout


def export_opencl(storage: Storage, dtype: DType, layout: Layout) -> Any:
    """A pyopencl array in the storage's buffer. Plait waits for that array's queue before it uses the memory again."""
    from pyopencl import array  # Importing this takes as long as a first call may.

    if not storage.zero_copy:
        raise BufferError("This array lies in host memory that has no OpenCL buffer. Export a plait.device_put copy.")
    storage.expose()
    storage.foreign_queue = queue = storage.foreign_queue or cl.CommandQueue(storage.device.context)
    strides, offset = tuple(stride * dtype.itemsize for stride in layout.strides), layout.offset * dtype.itemsize
    return array.Array(queue, layout.shape, dtype, strides=strides, data=storage.block.buffer, offset=offset)
