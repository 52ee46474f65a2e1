"""Launches without events: what happens when one fails, and how far the host runs ahead of the device."""

import numpy as np
import pyopencl as cl
import pytest

import plait
from plait.runtime import loader, streams
from tests.api.functions import UNFUSED, centre, ramp, same


def powers(x):
    return plait.fori_loop(0, 50, lambda _, y: y @ x, x)


@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")
def test_a_launch_that_the_driver_refuses_raises():
    device = plait.devices()[0]
    kernel = cl.Kernel(cl.Program(device.context, "__kernel void k(__global int *x) {}").build(), "k")
    with pytest.raises(cl.Error, match="INVALID_KERNEL_ARGS"):
        loader.without_event(kernel, (1,), (1,))(device.stream.queue)


@pytest.mark.skipif(loader._enqueue is None, reason="Every launch has an event here.")
@pytest.mark.parametrize("function", [centre, powers])
def test_calls_go_on_after_an_interrupt_between_launches(function, monkeypatch):
    real, countdown = loader._enqueue, [-1]

    def interrupted(*arguments):
        status = real(*arguments)
        countdown[0] -= 1
        if not countdown[0]:
            raise KeyboardInterrupt
        return status

    monkeypatch.setattr(loader, "_enqueue", interrupted)
    f, x = plait.jit(function, options=UNFUSED), np.eye(256)[::-1].copy()
    expected, countdown[0] = f(x), 1
    with pytest.raises(KeyboardInterrupt):
        f(plait.device_put(x * 0))
    same(f(plait.device_put(x)), expected)


def test_every_launch_of_a_loop_counts_towards_the_bound_on_a_queue(monkeypatch):
    f, x, waits = plait.jit(powers), plait.device_put(np.eye(256)), []
    f(x)
    throttle = streams.Stream.throttle
    monkeypatch.setattr(streams, "RUN_AHEAD", 100)
    monkeypatch.setattr(streams.Stream, "throttle", lambda *arguments: waits.append(throttle(*arguments)))
    x.device.stream.credit = 100
    for _ in range(6):
        y = f(x)
    same(y, np.eye(256))
    assert len(waits) >= 3


def test_an_error_follows_results_that_are_fed_back(device):
    step = plait.jit(lambda i, a, b: (a + b[i], b + 1), device=device)
    state = plait.device_put((ramp(3), ramp(3)), device)
    for index in [0, 1, 3, *[2] * 40]:
        state = step(np.array(index), *state)
    for result in (*state, plait.jit(lambda a: a * 2)(state[1])):
        with pytest.raises(IndexError):
            result.block_until_ready()
