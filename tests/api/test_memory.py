import gc
import sys

import numpy as np
import pyopencl as cl
import pytest

import plait
from benchmarks.inputs import Size
from benchmarks.workloads import WORKLOADS
from plait.runtime import transfer
from tests.api.functions import UNFUSED, axpy, centre, compiled, ramp, same


@pytest.mark.portable
def test_working_memory_is_allocated_on_use_and_can_be_freed_at_any_moment(device):
    exe = compiled(centre, ramp(300, 300), device=device, options=UNFUSED)
    x = plait.device_put(ramp(300, 300), device)
    memory = exe.working_memory()
    assert exe.auxiliary and memory.nbytes == 0
    for _ in range(2):
        in_flight = exe.execute(x, memory=memory)
        assert plait.memory_stats(device).working >= memory.nbytes >= max(item.size for item in exe.auxiliary)
        exe.free_working_memory()
        assert memory.nbytes == 0
        same(in_flight, centre(ramp(300, 300)))


@pytest.mark.parametrize("name", ["mlp_block", "attention", "heat_8_steps", "harris", "column_stats"])
def test_working_memory_is_near_the_peak_of_live_bytes(name):
    workload, options = WORKLOADS[name], plait.Options(limits=plait.GroupLimits(2, 1))
    specs = [plait.Spec(draw.shape, draw.dtype) for draw in workload.draws(Size())]
    items = compiled(workload.program(np), *specs, options=options).auxiliary
    steps = {item.lifetime[0] for item in items}
    peak = max(sum(item.size for item in items if item.lifetime[0] <= step <= item.lifetime[1]) for step in steps)
    assert max(item.offset + item.size for item in items) <= 1.1 * peak


def test_a_request_that_cannot_fit_leaves_the_device_usable(device):
    f, side = plait.jit(axpy, device=device), 1 << 20
    with pytest.raises(MemoryError, match=r"4 TiB.*Plait uses"):
        f(ramp(side, 1), ramp(side))
    same(f(ramp(5), ramp(5)), 3 * ramp(5))


def test_a_donated_array_gives_its_memory_to_a_result(device):
    def twice(x):
        return x.max(axis=0) * np.ones_like(x) + x.sum(dtype=x.dtype)

    f = plait.jit(twice, donate_argnames="x", options=UNFUSED)
    x = plait.device_put(ramp(64, 64), device)
    block, view = x.storage.block, x[3]
    result = f(x)
    assert result.storage.block is block
    same(result, twice(ramp(64, 64)))
    for use in (lambda: f(x), lambda: np.asarray(view)):
        with pytest.raises(RuntimeError, match="donated"):
            use()


def test_memory_that_is_needed_elsewhere_is_not_donated():
    f, x = plait.jit(axpy, donate_argnames="x"), plait.device_put(ramp(2, 5))
    f(x[0], 1), f(x, x)
    kept = plait.device_put(x)
    f(x, 1), f(kept + 1, 1)
    same(kept, ramp(2, 5))


def test_memory_is_flat_over_100000_calls():
    f, exe, x = plait.jit(axpy), compiled(centre, ramp(8, 8)), ramp(8, 8)
    a = plait.device_put(x)

    def footprint(rounds):
        for _ in range(rounds):
            f(a, a), f(a, 3), f(x, x), exe.execute(a).block_until_ready(), f(a, x)
        gc.collect()
        stats = plait.memory_stats()
        return stats.in_use, stats.cached + stats.pinned, sys.getallocatedblocks()

    before, after = footprint(1_000), footprint(20_000)
    assert after[0] <= before[0] and after[1] < before[1] + (1 << 14) and after[2] < before[2] + 1000


def test_a_read_only_array_is_used_in_place():
    device = plait.devices()[0]
    memory = np.zeros(1 << 20, np.uint8)
    view = memory[(16 - memory.ctypes.data) % 128 :][: 1 << 19]
    frozen, seen = view[:], np.zeros(1, np.uint8)
    frozen.flags.writeable = False
    storage = transfer.wrap(device, frozen)
    assert (storage is None) == device.discrete
    if storage is not None:
        view[0] = 7
        cl.enqueue_copy(device.stream.queue, seen, storage.block.buffer)
        assert seen[0] == 7
