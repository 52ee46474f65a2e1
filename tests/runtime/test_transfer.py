import numpy as np
import pytest

from plait.runtime import transfer
from plait.runtime.devices import find_device
from tests.runtime.programs import discrete_device


@pytest.mark.portable
@pytest.mark.parametrize("find", [find_device, discrete_device])
@pytest.mark.parametrize("size", [0, 1, 10_000, 3 * transfer.CHUNK // 4 + 7])
@pytest.mark.parametrize("memory", ["plain", "pinned", "strided", "swapped"])
def test_an_array_survives_the_round_trip(find, size, memory):
    device, dtype = find(), np.dtype(np.int32)

    def empty():
        if memory == "pinned":
            return transfer.host_empty(device, (size,), dtype)
        return (
            np.empty(2 * size, dtype)[::-2]
            if memory == "strided"
            else np.empty(size, ">i4" if memory == "swapped" else dtype)
        )

    source, target = empty(), empty()
    source[:] = np.arange(size)
    storage = transfer.upload(device, device.stream, source)
    source[:] = -1
    transfer.download(device.stream, storage, 0, target)
    np.testing.assert_array_equal(target, np.arange(size))
