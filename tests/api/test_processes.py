"""Exits, signals, forks and other processes."""

import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import plait
from tests.api.functions import output_of

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")

BUSY = """
x = plait.device_put(np.ones(1 << 22, np.int32))
exe = plait.jit(lambda x: 2 * x + 1).lower(x).compile()
"""


@pytest.mark.portable
def test_a_process_exits_cleanly_with_work_in_flight_and_drains_its_scheduler(python):
    script = """
scheduler = plait.Scheduler()
for _ in range(20):
    scheduler.submit(exe, x, callback=lambda report: print(report.status))
results = [exe(x), exe.execute(x), exe(plait.import_array(np.ones(1 << 22, np.int32)))]
"""
    assert output_of(python(BUSY + script)) == ["done"] * 20


def test_a_file_is_loaded_after_the_main_thread_has_ended(python, tmp_path):
    plait.jit(lambda x: x + 1).lower(np.ones(4, np.int32)).compile().save(tmp_path / "saved")
    script = """
import threading

def serve():
    threading.main_thread().join()
    print(plait.load(os.environ["SAVED"])(np.ones(4, np.int32))[0])

threading.Thread(target=serve).start()
"""
    assert output_of(python(script, SAVED=str(tmp_path / "saved"))) == ["2"]


@posix
def test_ctrl_c_stops_a_busy_process_and_leaves_the_device_usable(python):
    script = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with plait.Scheduler(max_pending=4) as scheduler:
        print("busy", flush=True)
        while True:
            scheduler.submit(exe, exe(x))
except KeyboardInterrupt:
    print(np.asarray(exe(x)).min())
"""
    process = python(BUSY + script)
    assert process.stdout.readline() == "busy\n"
    process.send_signal(signal.SIGINT)
    assert output_of(process) == ["3"]


@posix
@pytest.mark.portable
def test_a_fork_works_before_the_first_call_and_raises_after_it(python):
    script = """
f, host = plait.jit(lambda x: x + 1), np.ones(4, np.int32)
if not os.fork():
    print(f(host)[0])
    sys.exit()
assert os.wait()[1] == 0
"""
    after = """
f(host)
scheduler = plait.Scheduler()
future, result = scheduler.submit(exe, x), exe(x)
if not os.fork():
    uses = [future.result, result.block_until_ready, exe.working_memory, lambda: exe(x), lambda: np.asarray(x)]
    uses += [lambda: f(host), lambda: f(host[1:]), lambda: scheduler.submit(exe, x), lambda: plait.device_put(host)]
    for use in uses:
        try:
            use()
        except RuntimeError as error:
            print("spawn" in str(error), flush=True)
    sys.exit()
assert os.wait()[1] == 0
"""
    assert output_of(python(script + BUSY + after)) == ["2"] + ["True"] * 9


def test_functions_of_the_main_script_reach_spawned_workers(python):
    script = """
import multiprocessing

@plait.jit
def double(x):
    return 2 * x

if __name__ == "__main__":
    x = np.ones(3, np.int32)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(double, [x])[0], pool.apply(double.lower(x).compile(), [x])[0])
"""
    assert output_of(python(script)) == ["2", "2"]


def test_the_serving_example_runs(python):
    example = Path(__file__).parents[2] / "examples" / "serving.py"
    assert "agree." in output_of(python(f"import runpy\nrunpy.run_path({str(example)!r})['main'](requests=40)"))


def test_dask_maps_blocks_on_a_cluster_of_processes():
    distributed = pytest.importorskip("distributed")
    import dask.array

    from examples.dask_blocks import standardise

    x = np.random.default_rng(0).normal(size=(40, 16)).astype(np.float32)
    blocks, expected = dask.array.from_array(x, (10, 16)), standardise.__wrapped__(x)
    by_value = plait.jit(lambda x: (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True))
    gain = np.ones(16, np.float32)
    calling = plait.jit(lambda x: standardise(x) * gain)
    functions = [standardise, standardise.lower(x[:10]).compile(), by_value, calling]
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster):
        for function in functions:
            np.testing.assert_allclose(blocks.map_blocks(function, meta=x[:0]).compute(), expected, atol=1e-5)
