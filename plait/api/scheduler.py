"""Scheduled execution: worker threads, each with its own working memories, take jobs from three queues."""

from __future__ import annotations

import atexit
import enum
import functools
import logging
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, NamedTuple

import numpy as np

from plait.api import strides
from plait.api.array import Array
from plait.api.executable import Executable, Request
from plait.runtime import forks, profiling, transfer
from plait.runtime.devices import Device
from plait.runtime.execution import WorkingMemory
from plait.runtime.streams import Stream

log = logging.getLogger(__name__)

TURNS = 3
"""How many jobs of one priority run before a waiting job of a lower one gets a turn."""


class Priority(enum.IntEnum):
    HIGH = 0
    MEDIUM = 1
    LOW = 2


class Completion(NamedTuple):
    """What a callback is told. Times are seconds of `time.perf_counter`."""

    status: str
    """ "done", "failed" or "cancelled"."""
    result: Any
    exception: BaseException | None
    submitted: float
    start: float
    end: float


class Queues[T]:
    """One FIFO queue for each priority. With all of them full, the order is HHHM HHHM HHHM HHHL."""

    def __init__(self) -> None:
        self.waiting: list[deque[T]] = [deque() for _ in Priority]
        self._streaks = [0] * len(Priority)

    def __len__(self) -> int:
        return sum(map(len, self.waiting))

    def take(self) -> T:
        for level, jobs in enumerate(self.waiting):
            if jobs and (self._streaks[level] < TURNS or not any(self.waiting[level + 1 :])):
                self._streaks[: level + 1] = [0] * level + [self._streaks[level] + 1]
                return jobs.popleft()
        raise IndexError("no job is waiting")


class _Job(Future[Any]):
    """A future that carries its work until that is over."""

    def __init__(
        self, scheduler: Scheduler, work: tuple[Executable, Request], priority: Priority, callback: Any
    ) -> None:
        super().__init__()
        self.work: tuple[Executable, Request] | None = work
        self.scheduler, self.priority, self.callback = scheduler, priority, callback
        self.submitted = time.perf_counter()

    def report(self, status: str, result: Any, error: BaseException | None, start: float, end: float) -> None:
        callback, self.callback, self.work = self.callback, None, None
        if callback:
            try:
                callback(Completion(status, result, error, self.submitted, start, end))
            except BaseException:
                log.exception("a job's callback failed")

    def cancel(self) -> bool:
        if cancelled := super().cancel():
            self.scheduler._withdraw(self)
        return cancelled

    def note_cancelled(self) -> None:
        self.report("cancelled", None, CancelledError(), now := time.perf_counter(), now)

    def result(self, timeout: float | None = None) -> Any:
        forks.refuse()  # A fork has no workers, so this would wait for ever.
        return super().result(timeout)


class Scheduler:
    """Runs executables on `workers` threads. At most `max_pending` jobs wait; then `submit` does."""

    def __init__(self, workers: int = 1, max_pending: int = 1024) -> None:
        for name, count in (("workers", workers), ("max_pending", max_pending)):
            if not isinstance(count, int) or count < 1:
                raise ValueError(f"{name} must be a positive integer, not {count!r}")
        self._workers, self._max_pending = workers, max_pending
        self._queues = Queues[_Job]()
        self._lock = threading.Lock()
        self._has_work, self._has_room = threading.Condition(self._lock), threading.Condition(self._lock)
        self._threads: list[threading.Thread] = []
        self._closed = False

    def submit(
        self,
        executable: Executable,
        /,
        *args: Any,
        priority: Priority = Priority.MEDIUM,
        callback: Callable[[Completion], Any] | None = None,
        out: Any = None,
        timeout: float | None = None,
        **kwargs: Any,
    ) -> Future[Any]:
        """Check the arguments, take a snapshot of them, and queue the job.

        Imported arrays, `out` and arguments that are written are borrowed until the job is over. The future is resolved
        when the device has finished, and then `callback` runs. Raises `queue.Full` after `timeout` without room.
        """
        forks.refuse()
        if not isinstance(executable, Executable):
            raise TypeError(f"A scheduler runs executables, not {executable!r}. Use jitted.lower(...).compile().")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, not {callback!r}")
        request = executable.request(args, kwargs, out)
        _take_snapshot(executable, request.leaves)
        job = _Job(self, (executable, request), Priority(priority), callback)
        with self._lock:
            # A callback that waited for room would wait for its own worker.
            full = len(self._queues) >= self._max_pending and threading.current_thread() not in self._threads
            if full and not self._has_room.wait_for(self._can_proceed, timeout):
                raise queue.Full(f"{self._max_pending} jobs are waiting already.")
            if self._closed:
                raise RuntimeError("This scheduler has been shut down.")
            if not self._threads:
                self._start()
            self._queues.waiting[job.priority].append(job)
            self._has_work.notify()
        return job

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more jobs. Those that are waiting still run, unless they are cancelled."""
        if forks.forked:
            return
        with self._lock:
            self._closed = True
            waiting = [job for jobs in self._queues.waiting for job in jobs] if cancel_futures else []
            self._has_work.notify_all()
            self._has_room.notify_all()
        for job in waiting:
            job.cancel()
        if wait and threading.current_thread() not in self._threads:
            try:
                for thread in self._threads:
                    thread.join()
            except KeyboardInterrupt:
                self.shutdown(wait=False, cancel_futures=True)
                raise
            atexit.unregister(self.shutdown)

    def __enter__(self) -> Scheduler:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        self.shutdown(cancel_futures=kind is KeyboardInterrupt)

    def _can_proceed(self) -> bool:
        return self._closed or len(self._queues) < self._max_pending

    def _start(self) -> None:
        # Python joins other threads before it runs `atexit`, which is what tells these to stop.
        atexit.register(self.shutdown)
        for number in range(self._workers):
            thread = threading.Thread(target=self._work, name=f"plait-worker-{number}", daemon=True)
            thread.start()
            self._threads.append(thread)

    def _withdraw(self, job: _Job) -> None:
        with self._lock:
            if job not in (jobs := self._queues.waiting[job.priority]):
                return
            jobs.remove(job)
            self._has_room.notify()
        job.set_running_or_notify_cancel()
        job.note_cancelled()

    def _work(self) -> None:
        worker = _Worker()
        while True:
            with self._lock:
                while not self._queues:
                    if self._closed:
                        return
                    self._has_work.wait()
                job = self._queues.take()
                self._has_room.notify()
            worker.run(job)
            del job


class _Worker:
    """One queue for each device, and one working memory for each executable that is still in use."""

    def __init__(self) -> None:
        self._streams: dict[Device, Stream] = {}
        self._memories = weakref.WeakKeyDictionary[Executable, WorkingMemory]()

    def run(self, job: _Job) -> None:
        if not job.set_running_or_notify_cancel():
            return job.note_cancelled()
        assert job.work
        start, result, error = time.perf_counter(), None, None
        profiling.note_span("wait", job.priority.name, job.submitted)
        try:
            result = self._execute(*job.work)
        except BaseException as caught:
            error = caught
        end = time.perf_counter()
        try:
            job.set_result(result) if error is None else job.set_exception(error)
        except BaseException:
            log.exception("a future's callback failed")
        job.report("done" if error is None else "failed", result, error, start, end)

    def _execute(self, executable: Executable, request: Request) -> Any:
        if (memory := self._memories.get(executable)) is None:
            device = executable.device
            stream = self._streams[device] = self._streams.get(device) or device.lease_stream(self)
            memory = self._memories[executable] = WorkingMemory(executable.call.loaded, stream)
        results = executable.run(request, memory)
        if request.on_device or request.out:
            written = [request.leaves[position] for position in executable.call.written]
            for leaf in (*executable.call.signature.tree.leaves(results), *written):
                if type(leaf) is Array:
                    leaf.storage.wait()
        return results


def _take_snapshot(executable: Executable, leaves: list[Any]) -> None:
    call = executable.call
    for position in call.bindings:
        leaf = leaves[position]
        if position in call.written:
            continue
        if type(leaf) is Array:
            if not leaf.storage.exposed and position not in call.donated:
                leaves[position] = leaf.snapshot()
        elif isinstance(leaf, np.ndarray):
            leaves[position] = _copy(executable.device, leaf)


def _copy(device: Device, array: strides.Host) -> strides.Host:
    """A copy with the same strides, in memory that the device reaches quickly."""
    if array.nbytes <= transfer.SMALL and array.flags.c_contiguous:
        return array.copy()
    own = strides.type_of(array)
    memory = (np.empty if own.packed else functools.partial(transfer.scratch, device))((own.span,), own.dtype)
    copy = strides.view_of(memory, own.layout)
    copy[...] = array
    return copy
