"""Calls into the OpenCL loader that pyopencl uses, for what pyopencl cannot do. Off Linux, each is pyopencl's own.

Loading drivers and opening a context take a quarter of a second, and pyopencl stops every thread meanwhile.
On an H100 an event costs 1.8 µs of the host's time and 1.7 µs of the device's: a fifth of a small kernel.
"""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pyopencl as cl
import pyopencl._cl

Launch = Callable[[Any], Any]
"""Enqueues one kernel on a queue."""

# Linux finds a symbol in the libraries that a module has loaded. Other threads run during a call through a CDLL.
_quick, _slow = (
    kind(pyopencl._cl.__file__) if sys.platform == "linux" else None for kind in (ctypes.PyDLL, ctypes.CDLL)
)
_enqueue = getattr(_quick, "clEnqueueNDRangeKernel", None)


def platforms() -> list[Any]:
    if count := getattr(_slow, "clGetPlatformIDs", None):
        count(0, None, ctypes.byref(ctypes.c_uint()))
    return cl.get_platforms()


@contextlib.contextmanager
def opening(device: Any) -> Iterator[Any]:
    """A new context. If nothing refers to it when the block ends, it is closed while other threads run."""
    address = None
    if create := getattr(_slow, "clCreateContext", None):
        create.restype = ctypes.c_void_p
        address = create(None, 1, ctypes.byref(ctypes.c_void_p(device.int_ptr)), None, None, None)
    try:
        yield cl.Context.from_int_ptr(address) if address else cl.Context([device])
    finally:
        if _slow and address:
            _slow.clReleaseContext(ctypes.c_void_p(address))


def without_event(kernel: Any, total: tuple[int], group: tuple[int]) -> Launch:
    def with_event(queue: Any) -> Any:
        return cl.enqueue_nd_range_kernel(queue, kernel, total, group)

    if (enqueue := _enqueue) is None:
        return with_event
    handle, sizes = ctypes.c_void_p(kernel.int_ptr), [(ctypes.c_size_t * 1)(*each) for each in (total, group)]
    arguments = (handle, 1, None, *sizes, 0, None, None)
    # A launch that fails has done nothing, and is made again for pyopencl's error.
    return lambda queue: enqueue(ctypes.c_void_p(queue.int_ptr), *arguments) and with_event(queue)
