"""The contents of an array: a lease on a block, which goes back to its pool when the last view is gone."""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from plait.runtime import forks
from plait.runtime.pool import Block, Bytes, is_done
from plait.runtime.streams import Stream

if TYPE_CHECKING:
    from plait.runtime.devices import Device

_sharing = threading.RLock()


class Storage:
    """`nbytes` on a device.

    Managed storage is written by taking over a new block, so snapshots cost nothing. Exposed storage is memory that
    others can see, so it stays where it is and is written by a copy.
    """

    owner: Any = None
    """What keeps the memory, if this storage does not lease the block alone."""
    plain = True
    """Whether a kernel can be given the block with no further ado. Otherwise `read` says what to give it."""
    exposed = False
    zero_copy = True
    writeable = True
    donated = False
    version = 0
    checks: tuple[Any, ...] = ()
    """Each, when it is called, raises if the run that made these contents failed one of its checks."""
    foreign_queue: Any = None
    """Someone else's queue that uses the block."""

    def __init__(self, device: Device, block: Block, nbytes: int) -> None:
        self.device = device
        self.block = block
        self.nbytes = nbytes

    def __del__(self) -> None:
        if self.owner is None and (block := self.block).bin:
            block.bin.give(block)

    @staticmethod
    def empty(device: Device, nbytes: int, stream: Stream | None) -> Storage:
        """Managed storage that `stream`, or the host if that is None, may write at once."""
        return Storage(device, device.pool.bin(nbytes).take(stream), nbytes)

    @property
    def host(self) -> Bytes | None:
        """The host memory that holds it, if there is any."""
        return None if self.block.host is None else self.block.host[: self.nbytes]

    def place(self) -> tuple[int, int]:
        """An address space, which is 0 for the host's, and where the contents start in it."""
        if not self.exposed:
            return id(self), 0
        if (host := self.host) is not None:
            return 0, host.ctypes.data
        buffer = self.block.buffer
        parent = buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
        return (parent or buffer).int_ptr, buffer.get_info(cl.mem_info.OFFSET)

    def is_ready(self) -> bool:
        forks.refuse()
        return is_done(self.block.written)

    def wait(self) -> None:
        """Until the contents are there. Raises if they come from a run that failed a check."""
        if forks.forked or not self.plain:
            if forks.forked or self.donated or self.exposed:
                self._require_alive()
            for check in self.checks:
                check()
            if self.exposed:
                self.block.wait()
        # The results of one run share an event, and are often waited for one after another.
        if (event := self.block.written) is not self.device.awaited and event is not None:
            event.wait()
            self.device.awaited = event

    def read(self, stream: Stream, start: int, nbytes: int) -> Storage:
        """Storage whose block starts with these bytes."""
        self._require_alive()
        if start == 0:
            return self
        part = Storage.empty(self.device, nbytes, stream)
        _copy(stream, self.block, start, part.block, 0, nbytes)
        return part

    def write(self, stream: Stream, start: int, source: Storage, skip: int, nbytes: int) -> None:
        """Replace `nbytes` from `start` on with those of `source` from `skip` on. That may use `source` up."""
        self._require_alive()
        if nbytes == self.nbytes == source.nbytes and not self.exposed:
            self._exchange(source)
            self.checks, self.plain = (), True
        else:
            self._own(stream)
            _copy(stream, source.block, skip, self.block, start, nbytes)
        self.version += 1

    def snapshot(self) -> Storage:
        """Managed storage's present contents, which later writes leave alone."""
        self._require_alive()
        with _sharing:
            if self.owner is None:
                self.owner = Storage(self.device, self.block, self.nbytes)
            twin = Storage(self.device, self.block, self.nbytes)
            twin.owner, twin.checks, twin.plain = self.owner, self.checks, self.plain
        return twin

    def is_unshared(self) -> bool:
        """Whether no snapshot of the present contents is alive. Each would hold a reference to the owner."""
        return self.owner is None or sys.getrefcount(self.owner) == 2

    def expose(self) -> None:
        """Fix the contents where they are, and take their block out of the pool, so that others may keep it."""
        self._own(self.device.stream)
        self.wait()
        self.block.bin, self.exposed, self.plain = None, True, False

    def donate(self) -> Storage:
        """Hand the contents over to new storage. Views of this one remain, and raise when they are used."""
        heir = Storage.empty(self.device, 0, None)
        self._exchange(heir)
        heir.nbytes, heir.checks, heir.plain = self.nbytes, self.checks, self.plain
        self.donated, self.plain = True, False
        self.version += 1
        return heir

    def _require_alive(self) -> None:
        forks.refuse()
        if self.donated:
            raise RuntimeError("This array was donated to a call (donate_argnames), and its contents are gone.")
        if self.foreign_queue is not None:
            self.foreign_queue.finish()

    def _own(self, stream: Stream) -> None:
        """Stop sharing the block with snapshots."""
        if isinstance(self.owner, Storage):
            mine = Storage.empty(self.device, self.nbytes, stream)
            _copy(stream, self.block, 0, mine.block, 0, self.nbytes)
            self._exchange(mine)

    def _exchange(self, other: Storage) -> None:
        with _sharing:
            self.block, self.owner, other.block, other.owner = other.block, other.owner, self.block, self.owner


def _copy(stream: Stream, source: Block, start: int, target: Block, offset: int, nbytes: int) -> None:
    def command(queue: Any) -> Any:
        return cl._cl._enqueue_copy_buffer(queue, source.buffer, target.buffer, nbytes, start, offset)

    if nbytes:
        stream.transfer("device to device", nbytes, command, source, target)
