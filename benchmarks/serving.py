"""What a service sees: `python -m benchmarks.serving [transfers] [concurrency] [scheduling] [start]`."""

import argparse
import contextlib
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl

import plait
from benchmarks import caches
from benchmarks.checking import relative_error
from benchmarks.contestants import PEERS, Plait, available, plait_uses_gpu
from benchmarks.inputs import Size
from benchmarks.overhead import first_result
from benchmarks.timing import medians, timed
from benchmarks.workloads import WORKLOADS
from plait.runtime.devices import find_device


def show(label: str, figure: str, target: str = "") -> None:
    print(f"  {label:<46}{figure:>12}" + f"   (target: {target})" * bool(target), flush=True)


def pinned(array: np.ndarray) -> np.ndarray:
    copy = plait.host_array(array.shape, array.dtype)
    copy[...] = array
    return copy


def bare_transfers(inputs: list[np.ndarray], output: np.ndarray):
    """A call that only moves these pinned arrays, with nothing of Plait's in the way."""
    context = find_device().context
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, 0, max(a.nbytes for a in [*inputs, output]))

    def call():
        for array in inputs:
            cl.enqueue_copy(queue, buffer, array)
        cl.enqueue_copy(queue, output, buffer)

    return call


def transfers(peers: list[str]) -> None:
    gpu = plait_uses_gpu()
    ours, others = Plait(gpu), available(peers, gpu) if gpu else []
    for name in ("bias_gelu", "softmax"):
        workload = WORKLOADS[name]
        inputs = workload.inputs(Size(large=gpu, scale=1 if gpu else 4))
        calls = {each.name: each.prepare(workload, inputs, numpy_io=True).call for each in [ours, *others]}
        resident = ours.prepare(workload, inputs)
        expected = np.asarray(resident.call()[0])
        assert all(relative_error(call()[0], expected) < 2e-4 for call in calls.values())
        if gpu:
            hosts, out, exe = list(map(pinned, inputs)), pinned(expected), resident.function.lower(*inputs).compile()
            calls["plait, host_arrays"] = lambda exe=exe, hosts=hosts, out=out: exe.execute(*hosts, out=out)
            calls["pinned transfers alone"] = bare_transfers(hosts, out)
        else:
            calls["plait, device arrays"] = resident.call
        seconds, nbytes = medians(calls, gpu, rounds=3 if gpu else 9), sum(a.nbytes for a in [*inputs, expected])
        print(f"{name}, NumPy in and out, {nbytes / 1e6:.0f} MB in all")
        for label, each in seconds.items():
            show(f"{label} ({nbytes / each / 1e9:.1f} GB/s)", f"{each * 1e3:.2f} ms")
        if not gpu:
            show(
                "NumPy arrays over device arrays", f"{seconds['plait'] / seconds['plait, device arrays']:.2f}x", "1.05x"
            )
            continue
        if others:
            show("the faster peer over Plait", f"{min(seconds[o.name] for o in others) / seconds['plait']:.2f}x", "3x")
        show(
            "share of the pinned rate",
            f"{seconds['pinned transfers alone'] / seconds['plait, host_arrays']:.0%}",
            "80%",
        )


def euclid(a, b, rounds):
    """Slow on few elements: neighbouring Fibonacci numbers are the worst case of Euclid's algorithm."""
    divisor = np.gcd(a, b)
    for _ in range(rounds - 1):
        divisor = np.gcd(a, b * divisor)
    return divisor


def slow_job(rounds: int = 8) -> tuple[plait.Executable, list[plait.Array]]:
    """Work that keeps one compute unit busy, for about 15 µs a round on a GPU."""
    arguments = [plait.device_put(np.full(128, n)) for n in (7540113804746346429, 4660046610375530309)]
    return plait.jit(lambda a, b: euclid(a, b, rounds)).lower(*arguments).compile(), arguments


def rate(exe: plait.Executable, arguments: list, threads: int, each: int, calls: int = 300) -> float:
    """Calls a second. Every thread has so many working memories, and waits for each one's result before its next."""

    def client(memories):
        running = [None] * each
        for k in list(range(each)) * calls:
            if running[k] is not None:
                running[k].block_until_ready()
            running[k] = exe.execute(*arguments, memory=memories[k])
        return [result.block_until_ready() for result in running]

    shares = [[exe.working_memory() for _ in range(each)] for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        times = [timed(lambda: list(pool.map(client, shares)))[0] for _ in range(3)]
    return threads * each * calls / statistics.median(times)


def concurrency(peers: list[str]) -> None:
    for job in map(slow_job, (8, 16, 32)):
        one = rate(*job, 1, 1)
        print(f"A kernel that fills a small part of the device, at {1e6 / one:.0f} us a call with one working memory")
        show("four working memories, in one thread", f"{rate(*job, 1, 4) / one:.2f}x", "2.5x on a GPU")
        show("four, with a thread for each", f"{rate(*job, 4, 1) / one:.2f}x", "2.5x on a GPU")


def scheduling(peers: list[str], jobs: int = 2000) -> None:
    x = plait.device_put(np.ones(1000, np.float32))
    exe = plait.jit(WORKLOADS["axpy_1000"].program(np)).lower(x, x).compile()

    def per_job(run) -> float:
        return statistics.median(timed(run)[0] for _ in range(5)) / jobs * 1e6

    with plait.Scheduler() as scheduler:
        direct = per_job(lambda: [exe.execute(x, x).block_until_ready() for _ in range(jobs)])
        queued = per_job(lambda: [job.result() for job in [scheduler.submit(exe, x, x) for _ in range(jobs)]])
        alone = per_job(lambda: [scheduler.submit(exe, x, x).result() for _ in range(jobs)])
    print("A small job")
    show("executed and waited for", f"{direct:.1f} us")
    show("added by scheduling, many in the queue", f"{queued - direct:.1f} us", "50 us")
    show("added by scheduling, one at a time", f"{alone - direct:.1f} us")
    latency_under_flood(exe, x)


def latency_under_flood(exe: plait.Executable, x: plait.Array, backlog: int = 200, probes: int = 500) -> None:
    (slow, arguments), lows, highs = slow_job(), [], []

    def flood(done: plait.Completion | None = None) -> None:
        lows.extend([done] if done else [])
        with contextlib.suppress(RuntimeError):  # The flood ends when the scheduler is shut down.
            scheduler.submit(slow, *arguments, priority=plait.Priority.LOW, callback=flood)

    with plait.Scheduler(workers=4) as scheduler:
        for _ in range(backlog):
            flood()
        for _ in range(probes):
            time.sleep(0.002)
            highs.append(timed(lambda: scheduler.submit(exe, x, x, priority=plait.Priority.HIGH).result())[0])
    print(f"Four workers, with {backlog} LOW jobs always waiting")
    show("a LOW job runs for, p50", f"{statistics.median(low.end - low.start for low in lows) * 1e6:,.0f} us")
    show(
        "LOW, from submit to result, p50", f"{statistics.median(low.end - low.submitted for low in lows) * 1e6:,.0f} us"
    )
    for percent in (50, 99):
        show(f"HIGH, from submit to result, p{percent}", f"{np.percentile(highs, percent) * 1e6:,.0f} us")


def start(peers: list[str]) -> None:
    with caches.cold() as root:
        runs = [first_result(root) for _ in range(6)][1:]
    assert not any(run.compiled for run in runs)
    print("A new process with a warm cache")
    show("to its first result, imports included", f"{statistics.median(r.total for r in runs):.3f} s", "0.4 s on a CPU")


PARTS = {part.__name__: part for part in (transfers, concurrency, scheduling, start)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    print(f"On {find_device()!r}")
    for name in options.parts or PARTS:
        PARTS[name](options.peers)


if __name__ == "__main__":
    main()
