"""Many threads, and random sequences of everything that a service does."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, consumes, initialize, rule

import plait
from plait.runtime.devices import find_device
from tests.api.functions import UNFUSED, axpy, centre, compiled, ramp, same
from tests.runtime.programs import discrete_device

SHAPE = (12, 16)


@pytest.mark.parametrize(("find", "jobs"), [(find_device, 20_000), (discrete_device, 4_000)])
def test_eight_threads_lose_no_job_and_get_every_result_right(find, jobs):
    device, base = find(), ramp(*SHAPE)
    jitted, exe = plait.jit(centre, device=device), compiled(centre, base, device=device, options=UNFUSED)
    inputs = [base * n + n for n in range(1, 50)]
    expected = list(map(centre, inputs))
    on_device, reports = [plait.device_put(x, device) for x in inputs], []

    def client(seed):
        choose, memory, pending = random.Random(seed), exe.working_memory(), []
        for _ in range(jobs // 8):
            n, mode = choose.randrange(len(inputs)), choose.randrange(5)
            x = choose.choice([inputs, on_device])[n]
            if mode == 0:
                priority = choose.choice(list(plait.Priority))
                pending.append((n, scheduler.submit(exe, x, priority=priority, callback=reports.append)))
            else:
                result = (jitted, exe, exe.execute)[mode - 1](x) if mode < 4 else exe.execute(x, memory=memory)
                assert np.array_equal(np.asarray(result), expected[n])
            if choose.random() < 0.02:
                exe.free_working_memory()
                on_device[n] = plait.device_put(inputs[n], device)
        assert all(np.array_equal(np.asarray(future.result()), expected[n]) for n, future in pending)
        return len(pending)

    with plait.Scheduler(3, max_pending=16) as scheduler, ThreadPoolExecutor(8) as threads:
        submitted = sum(threads.map(client, range(8)))
    assert [report.status for report in reports] == ["done"] * submitted


@pytest.mark.portable
def test_arrays_in_flight_are_handed_between_threads(device):
    x = ramp(1 << 16)
    exe, zero = compiled(lambda a: a + 1, x, device=device), plait.device_put(x, device)
    memories = [exe.working_memory() for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        arrays = [zero] * 4
        for step in range(50):
            turn = itertools.islice(itertools.cycle(memories), step, None)
            arrays = list(threads.map(lambda a, memory: exe.execute(a, memory=memory), arrays, turn))
    for array in arrays:
        same(array, x + 50)


def test_racing_first_calls_agree():
    f, gate = plait.jit(centre), threading.Barrier(8)

    def first_call(n):
        gate.wait()
        same(f(ramp(*SHAPE) + n), centre(ramp(*SHAPE) + n))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(first_call, range(8)))


class Service(RuleBasedStateMachine):
    """Each array is paired with the NumPy array that it should equal."""

    arrays = Bundle("arrays")

    @initialize(find=st.sampled_from([find_device, discrete_device]))
    def start(self, find):
        self.device, x = find(), ramp(*SHAPE)
        self.centre = compiled(centre, x, device=self.device, options=UNFUSED)
        self.axpy = compiled(axpy, x, x, device=self.device)
        self.memories = [None, self.centre.working_memory(), self.centre.working_memory()]
        self.scheduler, self.jobs = plait.Scheduler(2), []

    @rule(target=arrays, n=st.integers(0, 9), wrap=st.sampled_from([plait.device_put, plait.import_array, None]))
    def create(self, n, wrap):
        x = ramp(*SHAPE) + n
        return (wrap(x.copy(), device=self.device) if wrap else x.copy()), x

    @rule(target=arrays, x=arrays, memory=st.integers(0, 2))
    def execute(self, x, memory):
        return self.centre.execute(x[0], memory=self.memories[memory]), centre(x[1])

    @rule(x=arrays, y=arrays, out=arrays)
    def write(self, x, y, out):
        self.axpy.execute(x[0], y[0], out=out[0])
        out[1][...] = axpy(x[1], y[1])

    @rule(x=arrays, priority=st.sampled_from(plait.Priority), cancel=st.booleans())
    def submit(self, x, priority, cancel):
        future = self.scheduler.submit(self.centre, x[0], priority=priority)
        if not (cancel and future.cancel()):
            self.jobs.append((future, centre(x[1])))
        if isinstance(x[0], plait.Array) and x[0].storage.exposed and not future.cancelled():
            future.result()  # Imported memory is borrowed until then.

    @rule(x=arrays)
    def export(self, x):
        if isinstance(x[0], plait.Array):
            same(np.from_dlpack(x[0]), x[1])

    @rule(x=consumes(arrays))
    def drop(self, x):
        same(*x)

    @rule()
    def free(self):
        self.centre.free_working_memory()
        self.device.pool.trim()

    @rule()
    def restart(self):
        self.teardown()
        self.scheduler = plait.Scheduler(2)

    def teardown(self):
        self.scheduler.shutdown()
        while self.jobs:
            future, expected = self.jobs.pop()
            same(future.result(0), expected)


TestService = Service.TestCase


def test_threads_that_add_to_one_array_lose_nothing():
    def add(total, step):
        total += step

    total, step = plait.device_put(np.zeros(1000, np.float32)), np.ones(1000, np.float32)
    executable = plait.jit(add).lower(total, step).compile()
    with plait.Scheduler(workers=4) as scheduler:
        for _ in range(500):
            scheduler.submit(executable, total, step)
    np.testing.assert_array_equal(np.asarray(total), 500)
