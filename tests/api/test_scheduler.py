import asyncio
import concurrent.futures
import contextlib
import queue
import threading

import numpy as np
import pytest

import plait
from plait import Priority
from tests.api.functions import axpy, bump, compiled, pick, ramp, same

X = ramp(5)


@pytest.fixture(scope="module")
def exe():
    return compiled(axpy, X, X)


@contextlib.contextmanager
def held(scheduler, exe):
    """Keeps the scheduler's only worker in a callback."""
    inside, release = threading.Event(), threading.Event()
    scheduler.submit(exe, X, X, priority=Priority.LOW, callback=lambda _: (inside.set(), release.wait()))
    assert inside.wait(60)
    try:
        yield
    finally:
        release.set()


def test_lower_priorities_get_their_turns_and_each_queue_is_in_order(exe):
    order = []
    with plait.Scheduler() as scheduler, held(scheduler, exe):
        for priority, count in [(Priority.LOW, 3), (Priority.MEDIUM, 7), (Priority.HIGH, 28)]:
            for n in range(count):
                scheduler.submit(exe, X, X, priority=priority, callback=lambda _, job=(priority, n): order.append(job))
    assert "".join(priority.name[0] for priority, _ in order) == "HHHMHHHMHHHMHHHL" * 2 + "HHHMHL"
    assert sorted(order, key=lambda job: job[0]) == sorted(order)


@pytest.mark.portable
@pytest.mark.parametrize("size", [5, 1 << 17])
def test_submit_takes_a_snapshot_and_borrows_only_what_is_written(exe, device, size):
    x, a, total, out = ramp(size), plait.device_put(ramp(size), device), ramp(size), ramp(size)
    add, accumulate = (compiled(f, x, x, device=device) for f in (axpy, bump))
    with plait.Scheduler() as scheduler, held(scheduler, exe):
        futures = [scheduler.submit(add, x, a), scheduler.submit(add, x[::-1], y=x, out=out)]
        scheduler.submit(accumulate, total, a)
        x[:], a[:] = 0, 0
    assert futures[0].result().is_ready() and futures[1].result() is out
    same(futures[0].result(), 3 * ramp(size))
    same(out, axpy(ramp(size)[::-1], ramp(size)))
    same(total, 2 * ramp(size))


@pytest.mark.parametrize("put", [np.array, plait.device_put])
def test_a_failing_job_or_callback_fails_alone(put, caplog):
    exe, reports = compiled(pick, X, X), []
    with plait.Scheduler() as scheduler:
        bad = scheduler.submit(exe, put(X), X + 1, callback=reports.append)
        scheduler.submit(exe, put(X), X, callback=lambda _: 1 / 0)
        good = scheduler.submit(exe, put(X), X, callback=reports.append)
    assert isinstance(bad.exception(), IndexError) and "ZeroDivisionError" in caplog.text
    same(good.result(), X)
    assert [(report.status, report.exception) for report in reports] == [("failed", bad.exception()), ("done", None)]
    assert reports[0].submitted <= reports[0].start <= reports[0].end <= reports[1].start


def test_a_full_queue_pushes_back_until_a_job_is_cancelled(exe):
    reports = []
    with plait.Scheduler(max_pending=2) as scheduler, held(scheduler, exe):
        futures = [scheduler.submit(exe, X, X, callback=reports.append) for _ in range(2)]
        with pytest.raises(queue.Full):
            scheduler.submit(exe, X, X, timeout=0)
        assert futures[0].cancel() and futures[0].cancel()
        futures.append(scheduler.submit(exe, X, X, timeout=0))
    assert not concurrent.futures.wait(futures, timeout=0).not_done
    assert [report.status for report in reports] == ["cancelled", "done"]


def test_a_callback_can_submit_to_a_full_queue(exe):
    done = threading.Semaphore(0)
    with plait.Scheduler(max_pending=1) as scheduler:

        def more(_):
            for _ in range(3):
                scheduler.submit(exe, X, X, callback=lambda _: done.release())

        scheduler.submit(exe, X, X, callback=more)
        assert all(done.acquire(timeout=60) for _ in range(3))


def test_shutdown_can_cancel_what_waits(exe):
    with plait.Scheduler() as scheduler, held(scheduler, exe):
        future = scheduler.submit(exe, X, X)
        scheduler.shutdown(wait=False, cancel_futures=True)
    assert future.cancelled()
    with pytest.raises(RuntimeError, match="shut down"):
        scheduler.submit(exe, X, X)


def test_asyncio_awaits_a_job(exe):
    async def serve(scheduler):
        return await asyncio.wrap_future(scheduler.submit(exe, X, X))

    with plait.Scheduler(2) as scheduler:
        same(asyncio.run(serve(scheduler)), 3 * X)


def test_mistakes_are_raised_by_submit(exe):
    with plait.Scheduler() as scheduler:
        with pytest.raises(ValueError, match="`y` must be"):
            scheduler.submit(exe, X, ramp(6))
        with pytest.raises(TypeError, match="compile"):
            scheduler.submit(plait.jit(axpy), X, X)
    with pytest.raises(ValueError, match="workers"):
        plait.Scheduler(0)
