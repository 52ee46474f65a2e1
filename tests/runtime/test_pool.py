import pytest

from plait.runtime.pool import Pool

MB = 1 << 20


def pool_of(capacity, allocator=lambda nbytes: (object(), None)):
    return Pool("test memory", allocator, capacity, capacity // 2)


def test_a_freed_block_serves_the_next_array_of_nearly_its_size():
    pool = pool_of(64 * MB)
    block = pool.bin(MB - 100).take(None)
    block.bin.give(block)
    assert pool.bin(MB - 5000).take(None) is block
    assert (pool.allocations, pool.cached) == (1, 0)


def test_free_blocks_are_bounded():
    pool = pool_of(64 * MB)
    blocks = [pool.bin(MB).take(None) for _ in range(40)]
    while blocks:
        pool.bin(MB).give(blocks.pop())
    assert pool.reserved == pool.cached == 8 * MB


def test_pressure_takes_back_free_blocks_and_working_memory():
    pool = pool_of(64 * MB)
    working = [pool.allocate(30 * MB)]
    pool.under_pressure.append(working.clear)
    pool.bin(4 * MB).give(pool.bin(4 * MB).take(None))
    blocks = [pool.allocate(32 * MB) for _ in range(2)]
    assert pool.reserved == pool.in_use == sum(block.nbytes for block in blocks)


def test_a_request_that_cannot_fit_names_the_sizes():
    pool = pool_of(64 * MB)
    with pytest.raises(MemoryError, match=r"33 MiB.*at most 32 MiB"):
        pool.allocate(33 * MB)
    held = [pool.allocate(30 * MB) for _ in range(2)]
    with pytest.raises(MemoryError, match=r"8 MiB.*60 MiB of 64 MiB"):
        pool.allocate(8 * MB)
    held.pop()
    assert pool.allocate(8 * MB)


def test_the_drivers_refusal_is_a_memory_error():
    def refuse(nbytes):
        raise MemoryError

    with pytest.raises(MemoryError, match="the driver has no more"):
        pool_of(64 * MB, refuse).allocate(MB)
