"""Arrays in memory that the user owns."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from plait.api import dlpack, strides
from plait.api.array import Array, form_of
from plait.api.strides import Host
from plait.ir.spec import DType, Layout, Spec
from plait.runtime import interop, transfer
from plait.runtime.devices import Device, find_device


def host_array(shape: Iterable[int] | int, dtype: DTypeLike, device: Device | str | None = None) -> Host:
    """An empty NumPy array in the memory that the device reaches fastest: pinned for a GPU, aligned for a CPU."""
    spec = Spec(shape, strides.native(np.dtype(dtype)))
    return transfer.host_empty(find_device(device), spec.shape, spec.dtype)


def import_array(
    source: Any,
    shape: Iterable[int] | int | None = None,
    dtype: DTypeLike | None = None,
    device: Device | str | None = None,
) -> Array:
    """A `plait.Array` that aliases `source`: each call sees its current contents, and writes show on completion.

    `source` is a NumPy array or memory map, a `SharedMemory`, anything with the buffer protocol or DLPack in host
    memory, or a pyopencl buffer or array. `shape` and `dtype` say how to read contiguous memory from its start.
    """
    if isinstance(source, Array):
        raise TypeError("This is a plait.Array already.")
    if interop.is_opencl(source):
        storage, own, layout = interop.import_opencl(source)
        if device is not None and find_device(device) is not storage.device:
            raise ValueError("The buffer belongs to another context. Make it in the device's own `context`.")
        writeable = storage.writeable
    else:
        array = _as_numpy(source)
        found = strides.type_of(array)
        own, layout, writeable = array.dtype, found.layout, found.writeable
        if not own.isnative or strides.unit(array) != own.itemsize:
            raise ValueError(
                "An array in another byte order, or with strides of part of an element, cannot be imported."
            )
        memory = strides.view_beside(array, layout, strides.flat(found.span))
        storage = interop.import_host(find_device(device), memory)
    if shape is not None or dtype is not None:
        own, layout = _reinterpreted(own, layout, shape, own if dtype is None else np.dtype(dtype))
    if strides.native(own) != own:
        raise ValueError(f"Memory cannot be imported as {own}, which is not in this machine's byte order.")
    return Array(storage, form_of(storage.device, own, layout, storage.nbytes // own.itemsize, writeable))


def _as_numpy(source: Any) -> Host:
    if isinstance(source, np.ndarray):
        strides.require_plain(source)
        return source
    if hasattr(source, "__dlpack__"):
        try:
            return dlpack.receive(source)
        except (BufferError, RuntimeError) as error:
            raise BufferError(f"Only host memory can be imported through DLPack: {error}") from error
    try:
        # A memoryview is an export, so its owner cannot be closed or resized under the device.
        return np.asarray(memoryview(getattr(source, "buf", source)))
    except TypeError:
        raise TypeError(f"A {type(source).__name__} has no memory to import. plait.device_put makes a copy.") from None


def _reinterpreted(own: DType, layout: Layout, shape: Iterable[int] | int | None, dtype: DType) -> tuple[DType, Layout]:
    nbytes, start = math.prod(layout.shape) * own.itemsize, layout.offset * own.itemsize
    if shape is None and dtype.itemsize == own.itemsize:
        return dtype, layout
    if strides.tidy(layout).strides != Layout.dense(layout.shape).strides or start % dtype.itemsize:
        raise ValueError("Only C-contiguous memory can be given another shape or dtype.")
    spec = Spec(nbytes // dtype.itemsize if shape is None else shape, dtype)
    if spec.nbytes > nbytes:
        raise ValueError(f"{spec} takes {spec.nbytes} bytes, but the memory has {nbytes}.")
    return dtype, Layout.dense(spec.shape)._replace(offset=start // dtype.itemsize)
