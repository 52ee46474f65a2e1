"""What a call costs apart from its kernels: `python -m benchmarks.overhead`."""

import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks import caches
from benchmarks.contestants import Plait, available, plait_uses_gpu
from benchmarks.inputs import Size
from benchmarks.timing import medians, timed
from benchmarks.workloads import WORKLOADS

AXPY = WORKLOADS["axpy_1000"]
PROCESSES = 3


def first_call() -> float:
    """Seconds from `import plait` having ended to the first result: finding the device, compiling and running."""
    with caches.cold():
        import plait

        inputs = AXPY.inputs(Size())
        return timed(lambda: plait.jit(AXPY.program(np))(*inputs))[0]


def main() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        first = [fresh.submit(first_call).result() for _ in range(PROCESSES)]
    print(
        f"First call of a one-kernel function, new process, empty caches: {statistics.median(first):.3f} s", flush=True
    )

    gpu, inputs = plait_uses_gpu(), AXPY.inputs(Size())
    contestants = [*available(["jax"], gpu), Plait(gpu)]
    seconds = medians({c.name: c.prepare(AXPY, inputs).call for c in contestants}, gpu, rounds=15)
    print(f"Cached call on small device arrays, waited for, {contestants[-1].version}:")
    for name, time in seconds.items():
        print(f"  {name:<6}{time * 1e6:8.1f} microseconds")
    if "jax" in seconds:
        print(f"  Plait costs {seconds['plait'] / seconds['jax']:.2f} times what JAX does.")


if __name__ == "__main__":
    main()
