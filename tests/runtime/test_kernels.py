"""Building in other threads and contexts."""

import threading
from unittest import mock

import pyopencl as cl
import pytest

from plait.ir.program import Kernel
from plait.runtime import kernels
from plait.runtime.devices import find_device

KERNELS = [Kernel(f"k{n}", f"__kernel void k{n}(__global int *x) {{ *x = {n}; }}") for n in range(8)]


@pytest.fixture
def cache(monkeypatch):
    monkeypatch.setattr(kernels, "_BATCH", 1)
    return kernels.KernelCache(find_device().context, is_helped=True)


@pytest.mark.parametrize(
    ("name", "error"), [("threading.Thread.start", RuntimeError), ("plait.runtime.loader.opening", MemoryError)]
)
def test_the_caller_builds_what_a_helper_cannot(cache, name, error):
    with mock.patch(name, side_effect=error), cache.building_ahead() as announce:
        for kernel in KERNELS[:3]:
            announce(kernel, ())
    assert [name for name, _ in cache._modules] == ["k0", "k1", "k2"]


def test_the_helper_takes_no_more_work_after_ctrl_c(cache, monkeypatch):
    begun, interrupted, before = [], threading.Event(), set(threading.enumerate())
    monkeypatch.setattr(kernels, "_from_source", lambda _, batch, options: begun.extend(batch) or interrupted.wait())
    with pytest.raises(KeyboardInterrupt), cache.building_ahead() as announce:
        for kernel in KERNELS:
            announce(kernel, ())
        raise KeyboardInterrupt
    interrupted.set()
    cache._builder.shutdown()
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert set(begun) <= set(KERNELS[:3])


@pytest.mark.parametrize("is_refused", [False, True])
def test_the_helper_takes_batches_while_the_builder_is_busy(cache, monkeypatch, is_refused):
    helped, build = threading.Event(), kernels._from_source

    def watched(context, *batch):
        if context is not cache._context:
            helped.set()
        return build(context, *batch)

    monkeypatch.setattr(kernels, "_from_source", watched)
    if is_refused:
        monkeypatch.setattr(kernels, "_from_binary", mock.Mock(side_effect=kernels.BuildError))
    cache._builder.submit(helped.wait, 60)
    with cache.building_ahead() as announce:
        for kernel in KERNELS[:3]:
            announce(kernel, ())
    assert helped.is_set()
    assert [name for name, _ in cache._modules] == ["k0", "k1", "k2"]
    assert all(module.handle.get_info(cl.program_info.CONTEXT) == cache._context for module in cache._modules.values())
