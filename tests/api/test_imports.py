import array
import gc
import weakref
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import plait
from tests.api.functions import axpy, bump, compiled, ramp, same


class Tensor:
    """Offers its memory through DLPack alone."""

    def __init__(self, memory):
        self.__dlpack__, self.__dlpack_device__ = memory.__dlpack__, memory.__dlpack_device__


def check_aliases(imported, memory):
    for n in (1, 2):
        memory[...] = n * ramp(*memory.shape)
        same(plait.jit(axpy)(imported, 1), axpy(memory, 1))
        plait.jit(bump)(imported, 5)
        imported.block_until_ready()
        same(memory, n * ramp(*memory.shape) + 5)


@pytest.mark.portable
@pytest.mark.parametrize("kind", ["numpy", "strided", "pinned", "mapped", "buffer", "dlpack"])
def test_an_import_aliases_host_memory(device, kind, tmp_path):
    source = {
        "strided": lambda: ramp(24)[::-2],
        "pinned": lambda: plait.host_array(12, np.int32, device),
        "mapped": lambda: np.memmap(tmp_path / "file", np.int32, "w+", shape=12),
        "buffer": lambda: array.array("i", range(12)),
    }.get(kind, lambda: ramp(12))()
    imported = plait.import_array(Tensor(source) if kind == "dlpack" else source, device=device)
    assert imported.zero_copy != device.discrete
    check_aliases(imported, np.asarray(source))


def test_shared_memory_cannot_be_closed_under_an_import(device):
    shared = SharedMemory(create=True, size=4096)
    try:
        imported = plait.import_array(shared, (3, 4), np.int32, device)
        check_aliases(imported, np.ndarray((3, 4), np.int32, shared.buf))
        with pytest.raises(BufferError):
            shared.close()
        del imported
        shared.close()
    finally:
        shared.unlink()


def test_an_owner_lives_as_long_as_the_work_on_it(device):
    memory = ramp(1 << 20)
    owner, result = weakref.ref(memory), plait.jit(axpy)(plait.import_array(memory, device=device), 1)
    del memory
    same(result, axpy(ramp(1 << 20), 1))
    gc.collect()
    assert owner() is None


def test_read_only_memory_is_read_and_never_written():
    imported = plait.import_array(ramp(12).tobytes(), dtype=np.int32)
    same(imported + 1, ramp(12) + 1)
    with pytest.raises(ValueError, match="read-only"):
        imported += 1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (([1, 2],), "no memory to import"),
        ((ramp(4).astype(">i4"),), "byte order"),
        ((bytearray(8), 3, np.int32), "takes 12 bytes"),
        ((ramp(8)[::2], (2, 2)), "C-contiguous"),
    ],
)
def test_what_cannot_be_aliased_is_refused(args, message):
    with pytest.raises((TypeError, ValueError), match=message):
        plait.import_array(*args)


@pytest.mark.portable
@pytest.mark.parametrize("own_context", [False, True])
def test_pyopencl_arrays_are_used_in_place(device, own_context):
    context = cl.Context([device.handle]) if own_context else device.context
    queue = cl.CommandQueue(context)
    theirs = cl.array.to_device(queue, ramp(16))
    ours = plait.import_array(theirs[4:])
    assert ours.zero_copy and (ours.device is device) != own_context
    theirs.set(2 * ramp(16), async_=True)
    compiled(axpy, ours, ours).execute(ours, ramp(12), out=ours).block_until_ready()
    same(theirs.get()[4:], 4 * ramp(16)[4:] + ramp(12))
    same(plait.import_array(theirs.base_data, (2, 2), np.int32), 2 * ramp(2, 2))


def test_an_array_is_exported_to_pyopencl(device):
    ours = plait.device_put(ramp(12), device) + 1
    theirs, snapshot = ours.to_pyopencl(), plait.device_put(ours)
    theirs.set(theirs.get() * 2, async_=True)
    ours += 1
    ours.block_until_ready()
    same(theirs.get(), 2 * ramp(12) + 3)
    same(snapshot, ramp(12) + 1)


def test_a_snapshot_of_imported_memory_is_taken_before_its_owner_can_write(device):
    host = np.ones(1 << 22, np.int32)
    imported = plait.import_array(host, device=device)
    for value in range(1, 6):
        snapshot = plait.device_put(imported)
        host[-1] += 1
        assert np.asarray(snapshot)[-1] == value


def test_an_array_is_exported_through_dlpack(device):
    ours = plait.device_put(ramp(3, 4), device) + 0
    theirs = np.from_dlpack(ours.T)
    ours += 1
    ours.block_until_ready()
    del ours
    plait.device_put(np.zeros((3, 4), np.int32), device)
    same(theirs, ramp(3, 4).T + (not device.discrete))
