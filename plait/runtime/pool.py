"""Blocks of memory, and the bounded pools that recycle them.

Blocks come back from `__del__`, which the collector may run in any thread and under any lock. So a pool takes no lock:
each of its steps is one operation on a list or a counter.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from plait.runtime import forks

if TYPE_CHECKING:
    from plait.runtime.streams import Stream

Bytes = NDArray[np.uint8]
Allocator = Callable[[int], tuple[Any, Bytes | None]]
"""Gives a buffer of so many bytes, and its memory if the host can reach that."""

ALIGNMENT = 128
_STAGGERED = 64 * 1024
_BUSY_BLOCKS = 8  # With this many free blocks of one size still in flight, waiting for one beats making another.
_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
_serials = itertools.count()


def is_done(event: Any) -> bool:
    return event is None or event.get_info(_STATUS) <= 0


def in_words(nbytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if nbytes < 1024:
            return f"{nbytes:.4g} {unit}"
        nbytes /= 1024
    return f"{nbytes:.4g} TiB"


class Block:
    """One OpenCL buffer, and the commands in flight that use it.

    Commands on its home `stream` are in order, so the last `event` stands for them all. Other streams only read it:
    they start after `written`, and leave their last event in `visitors`.
    """

    __slots__ = ("bin", "buffer", "event", "host", "nbytes", "pool", "serial", "stream", "visitors", "written")

    def __init__(self, buffer: Any, host: Bytes | None, nbytes: int, pool: Pool | None = None) -> None:
        self.buffer, self.host, self.nbytes, self.pool = buffer, host, nbytes, pool
        self.serial = next(_serials)
        self.bin: Bin | None = None
        self.stream: Stream | None = None
        self.event: Any = None
        self.written: Any = None
        self.visitors: dict[Stream, Any] = {}

    def is_idle(self) -> bool:
        return is_done(self.event) and (not self.visitors or all(map(is_done, list(self.visitors.values()))))

    def wait(self) -> None:
        """Until no command uses it."""
        forks.refuse()
        for event in (self.event, *self.visitors.values()):
            if event is not None:
                event.wait()

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if exiting():  # Every queue has finished, and this module's names may be gone.
            return
        # A driver keeps its own memory for the commands in flight, but cannot keep the host's or another pool's.
        if (self.host is not None or self.pool is None) and not forks.forked:
            self.wait()
        if self.pool:
            self.pool.reserved -= self.nbytes


class Bin:
    """The free blocks of one size, the most recently freed last."""

    def __init__(self, pool: Pool, nbytes: int) -> None:
        self.pool, self.nbytes = pool, nbytes
        self.free: list[Block] = []
        self.age = 0

    def take(self, stream: Stream | None) -> Block:
        """A block that `stream`, or the host if that is None, may write at once."""
        try:
            block = self.free.pop()
        except IndexError:
            return self._make()
        if block.stream is not stream or block.visitors or stream is None:
            if not block.is_idle():
                return self._search(block, stream)
            block.visitors.clear()
        self.pool.cached -= self.nbytes
        return block

    def _search(self, first: Block, stream: Stream | None) -> Block:
        busy, found = [first], None
        with contextlib.suppress(IndexError):
            while found is None:
                block = self.free.pop()
                if (stream and block.stream is stream and not block.visitors) or block.is_idle():
                    found = block
                else:
                    busy.append(block)
        if found is None and len(busy) >= _BUSY_BLOCKS:
            found = busy.pop()
        self.free.extend(reversed(busy))
        if found is None:
            return self._make()
        self.pool.cached -= self.nbytes
        if found.stream is not stream or found.visitors:
            found.wait()
            found.visitors.clear()
        return found

    def _make(self) -> Block:
        block = self.pool.allocate(self.nbytes)
        block.bin = self
        return block

    def give(self, block: Block) -> None:
        pool = self.pool
        self.free.append(block)
        self.age = pool.allocations
        pool.cached += self.nbytes
        if pool.cached > pool.cache_limit:
            pool.trim(pool.cache_limit)


class Pool:
    """At most `capacity` bytes, of which at most an eighth are free blocks kept for reuse."""

    def __init__(self, name: str, allocator: Allocator, capacity: int, largest: int, exact: bool = False) -> None:
        self.name, self.capacity, self.largest = name, capacity, min(largest, capacity)
        self.cache_limit = capacity // 8
        self.reserved = self.cached = self.peak = self.allocations = 0
        self.under_pressure: list[Callable[[], None]] = []
        """Each gives up memory that its owner can regain."""
        self._allocator, self._exact = allocator, exact
        self._bins: dict[int, Bin] = {}

    @property
    def in_use(self) -> int:
        return self.reserved - self.cached

    def bin(self, nbytes: int) -> Bin:
        """Sizes are rounded up by at most an eighth, so that arrays of nearly one size share blocks."""
        step = 1 if self._exact else 1 << max(nbytes.bit_length() - 4, 7)
        size = max(-(-nbytes // step) * step, step)
        if size > self.largest:
            size = nbytes
        return self._bins.get(size) or self._bins.setdefault(size, Bin(self, size))

    def allocate(self, nbytes: int) -> Block:
        """A new block that belongs to no bin, so that it is released when it is dropped."""
        self.require(nbytes, nbytes)
        try:
            memory = self._allocator(nbytes)
        except (cl.Error, MemoryError):
            # Other programs share the device, so it can be full before this pool is.
            self._relieve()
            try:
                memory = self._allocator(nbytes)
            except (cl.Error, MemoryError) as error:
                raise self._refusal(nbytes, "the driver has no more") from error
        self.allocations += 1
        self.reserved += nbytes
        self.peak = max(self.peak, self.reserved)
        return Block(*memory, nbytes, self)

    def require(self, total: int, largest: int) -> None:
        """Make room for buffers of `total` bytes, or raise MemoryError."""
        forks.refuse()
        if largest > self.largest:
            raise self._refusal(largest, f"one buffer holds at most {in_words(self.largest)}")
        if self.reserved + total > self.capacity * 3 // 4:
            self._relieve()
        if self.reserved + total > self.capacity:
            raise self._refusal(total, "that does not fit")

    def trim(self, keep: int = 0) -> None:
        """Release free blocks until `keep` bytes are left, beginning with the sizes that were used longest ago."""
        for group in sorted(self._bins.values(), key=lambda group: group.age):
            with contextlib.suppress(IndexError):
                while self.cached > keep:
                    group.free.pop(0)
                    self.cached -= group.nbytes

    def _relieve(self) -> None:
        for release in self.under_pressure:
            release()
        self.trim()

    def _refusal(self, nbytes: int, reason: str) -> MemoryError:
        return MemoryError(
            f"Cannot allocate {in_words(nbytes)} ({nbytes} bytes) of {self.name}: {reason}. "
            f"Plait uses {in_words(self.in_use)} of {in_words(self.capacity)}."
        )


def host_allocator(context: Any) -> Allocator:
    """Host memory that a CPU device uses in place."""
    # Arrays that start at the same place in a page compete for cache sets, which slowed a kernel over seven by a third.
    staggers = itertools.cycle(k * 35 * ALIGNMENT % _STAGGERED for k in range(32))

    def allocate(nbytes: int) -> tuple[Any, Bytes]:
        boundary, stagger = (_STAGGERED, next(staggers)) if nbytes >= 16 * _STAGGERED else (ALIGNMENT, 0)
        raw = np.empty(nbytes + boundary, np.uint8)
        start = (stagger - raw.ctypes.data) % boundary
        host = raw[start : start + nbytes]
        return cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, 0, host), host

    return allocate


def device_allocator(queue: Any) -> Allocator:
    """A device's own memory. Drivers defer allocation to the first use, where failure is too late; this one cannot."""
    allocator = cl.tools.ImmediateAllocator(queue)
    return lambda nbytes: (allocator(nbytes), None)


def pinned_allocator(queue: Any) -> Allocator:
    """Host memory that a discrete device reads and writes at the full speed of its bus."""

    def allocate(nbytes: int) -> tuple[Any, Bytes]:
        buffer = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
        flags = cl.map_flags.READ | cl.map_flags.WRITE
        return buffer, cl.enqueue_map_buffer(queue, buffer, flags, 0, (nbytes,), np.uint8)[0]

    return allocate
