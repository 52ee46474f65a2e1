"""Updates happen in place where nothing needs the old contents, and are never seen where something does."""

import logging

import numpy as np
import pytest

import plait
from tests.passes.harness import exact

SIDE = 600


def write_row(a, row):
    a[7] += row


def bytes_moved(function, *args):
    with plait.profile() as profile:
        function(*args)
    return sum(record.nbytes for record in profile.records if record.kind == "kernel")


def test_writing_one_row_costs_one_row():
    function, side = plait.jit(write_row), 3000
    a, row = plait.device_put(np.zeros((side, side), np.float32)), np.ones(side, np.float32)
    kept = a.copy()
    function(a, row)
    assert bytes_moved(function, a, row) <= 3 * row.nbytes
    assert (np.asarray(a).sum(), np.asarray(a)[7].min(), np.asarray(kept).any()) == (2 * side, 2, False)


def test_a_numpy_argument_is_written_where_it_lies():
    a, row = np.zeros((SIDE, SIDE)), np.ones(SIDE)
    moved = bytes_moved(plait.jit(write_row), a, row)
    assert (a.sum(), a[7].min()) == (SIDE, 1)
    assert moved <= 3 * row.nbytes or plait.devices()[0].kind != "cpu"


def test_an_argument_that_is_only_read_is_left_alone():
    def changed(a):
        b = a.copy()
        b[3] = 1
        return b

    exact(changed, np.zeros((SIDE, SIDE)))


def swap_rows(a):
    a[2], a[5] = a[5].copy(), a[2].copy()


def keep_the_old(a):
    old = a * 1
    a[3] *= 2
    return old, a - old


def shift_along_a_row(a):
    a[3, 1:] += a[3, :-1]


def centre_a_row(a):
    a[3] -= a[3].sum()


def ragged_edges(a):
    a[1:4, 1:] *= 3
    a[:, 2] += a[:, 3]


@pytest.mark.gpu_schedules
@pytest.mark.parametrize("function", [swap_rows, keep_the_old, shift_along_a_row, centre_a_row, ragged_edges])
@pytest.mark.parametrize("target", ["own eager", "gpu eager"])
def test_an_update_reads_what_was_there_before(function, target):
    exact(function, np.random.default_rng(0).integers(0, 99, (19, 301), np.int32), target=target)


def test_the_log_says_why_a_call_is_traced_again(caplog):
    function = plait.jit(lambda x, mode: x)
    with caplog.at_level(logging.INFO, "plait.retrace"):
        function(np.ones(2), "a"), function(np.ones(2), "a"), function(np.ones(3), "a"), function(np.ones(3), "b")
    first, second = caplog.messages
    assert "`x` is float64[3]" in first
    assert "`mode` is 'b', and was 'a'" in second
