"""In-order command queues, and the order of commands that use one block from several of them."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from plait.runtime import forks, profiling
from plait.runtime.pool import Block, is_done

RUN_AHEAD = 1024
"""The host waits once it is between this many and twice this many launches ahead, which bounds a queue's memory."""


class Stream:
    """A queue. Its `lock` is held while commands are enqueued and noted in their blocks."""

    def __init__(self, context: Any, name: str) -> None:
        self.name = name
        self.lock = threading.Lock()
        self.queue = cl.CommandQueue(context)
        self.profile: profiling.Profile | None = None
        self.credit = RUN_AHEAD
        self._milestone: Any = None

    def follow(self, profile: profiling.Profile | None) -> None:
        """Start or stop timing. A queue that times its commands is slower, so it is used only for that."""
        self.queue.finish()
        timed = cl.command_queue_properties.PROFILING_ENABLE if profile else 0
        self.queue, self.profile = cl.CommandQueue(self.queue.context, properties=timed), profile

    def throttle(self, event: Any) -> None:
        if self._milestone is not None:
            self._milestone.wait()
        self._milestone, self.credit = event, RUN_AHEAD

    def before_read(self, block: Block) -> None:
        if block.stream is not self and not is_done(block.written):
            cl.enqueue_barrier(self.queue, [block.written])

    def before_write(self, block: Block) -> None:
        """Also makes this stream the block's home."""
        if block.stream is not self or block.visitors:
            if pending := [event for event in (block.event, *block.visitors.values()) if not is_done(event)]:
                block.event = cl.enqueue_barrier(self.queue, pending)
            block.stream = self
            block.visitors.clear()

    def transfer(
        self, name: str, nbytes: int, command: Callable[[Any], Any], read: Block | None, written: Block | None
    ) -> Any:
        """Enqueue `command(queue)`, which moves bytes from one block to another, and give its event."""
        forks.refuse()
        with self.lock:
            if self.profile is not profiling.active:
                self.follow(profiling.active)
            if read:
                self.before_read(read)
            if written:
                self.before_write(written)
            event = command(self.queue)
            if read and read.stream is self:
                read.event = event
            elif read:
                read.visitors[self] = event
            if written:
                written.event = written.written = event
            self.queue.flush()
            if self.profile:
                self.profile.note_transfer(name, nbytes, self.name, event)
        return event
