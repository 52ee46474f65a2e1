import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from plait.ir.program import Kernel
from plait.runtime import profiling, transfer
from plait.runtime.devices import find_device
from plait.runtime.execution import LoadedProgram, WorkingMemory, measure
from plait.runtime.kernels import Binary, KernelCache
from tests.runtime.programs import ADD, chain, run

X = np.arange(64, dtype=np.int32)


@pytest.mark.portable
@pytest.mark.parametrize("amounts", [[5], [1, 1, 1], [3, -(2**33), 2**33, 3], list(range(3000))])
def test_launches_of_one_kernel_each_get_their_own_arguments(amounts):
    memory = WorkingMemory(LoadedProgram(find_device(), chain(amounts)))
    for scale in (1, 2, 3):
        np.testing.assert_array_equal(run(memory, X * scale), X * scale + sum(amounts))


def test_a_long_chain_needs_room_for_two_intermediates():
    loaded = LoadedProgram(find_device(), chain([1] * 100, size=4096))
    assert sum(loaded.plan.arenas) == 2 * 4096 * 4


def test_new_sizes_cost_no_build():
    device = find_device()
    first, second = (LoadedProgram(device, chain([n], size=n)) for n in (10, 20))
    assert first.modules[ADD.name] is second.modules[ADD.name]


def test_prepare_runs_once_under_racing_first_calls():
    loaded, gate = LoadedProgram(find_device(), chain([1, 10, 100], prepared=2), [X]), threading.Barrier(8)

    def first_call(_):
        gate.wait()
        return run(WorkingMemory(loaded))

    with profiling.profile() as profile, ThreadPoolExecutor(8) as threads:
        for result in threads.map(first_call, range(8)):
            np.testing.assert_array_equal(result, X + 111)
    assert sum(record.kind == "kernel" for record in profile.records) == 2 + 8


@pytest.mark.portable
def test_a_block_is_ordered_between_queues():
    device, size = find_device(), 1 << 14
    loaded = LoadedProgram(device, chain([1, 1], size))
    memories = [WorkingMemory(loaded) for _ in range(3)]
    storage = transfer.upload(device, device.stream, np.zeros(size, np.int32))
    for step in range(150):
        (storage,) = memories[step % 3].launcher().run([storage])
    assert (transfer.to_numpy(device.stream, storage, (size,), X.dtype) == 300).all()


def test_measure_times_each_launch():
    seconds = measure(find_device(), chain([1, 2, 3]))
    assert len(seconds) == 3 and min(seconds) >= 0


def test_a_binary_that_the_driver_refuses_is_built_from_source():
    assert ADD.name in KernelCache(find_device().context).build(chain([1]), [Binary((ADD.name,), b"not a binary")])


def test_a_failed_build_shows_the_log():
    program = chain([1])
    broken = replace(program.run[0], kernel=Kernel("broken", "__kernel void broken() { undeclared_name; }"))
    with pytest.raises(RuntimeError, match="undeclared_name"):
        LoadedProgram(find_device(), replace(program, run=(broken,)))
