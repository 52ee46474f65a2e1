"""Enqueues kernels without making events, which pyopencl cannot do.

On an H100 an event costs 1.8 µs of the host's time and 1.7 µs of the device's: a fifth of a small kernel.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import pyopencl as cl
import pyopencl._cl

Launch = Callable[[Any], Any]
"""Enqueues one kernel on a queue."""

# Linux finds a symbol in the libraries that a module has loaded, and so in the loader that pyopencl itself uses.
_library = ctypes.PyDLL(pyopencl._cl.__file__) if sys.platform == "linux" else None
_enqueue = getattr(_library, "clEnqueueNDRangeKernel", None)


def without_event(kernel: Any, total: tuple[int], group: tuple[int]) -> Launch:
    def with_event(queue: Any) -> Any:
        return cl.enqueue_nd_range_kernel(queue, kernel, total, group)

    if (enqueue := _enqueue) is None:
        return with_event
    handle, sizes = ctypes.c_void_p(kernel.int_ptr), [(ctypes.c_size_t * 1)(*each) for each in (total, group)]
    arguments = (handle, 1, None, *sizes, 0, None, None)
    # A launch that fails has done nothing, and is made again for pyopencl's error.
    return lambda queue: enqueue(ctypes.c_void_p(queue.int_ptr), *arguments) and with_event(queue)
