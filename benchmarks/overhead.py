"""What a call costs apart from its kernels: `python -m benchmarks.overhead`."""

import os
import statistics
import subprocess
import sys
import tempfile
from typing import NamedTuple

from benchmarks import caches
from benchmarks.contestants import Plait, available, plait_uses_gpu
from benchmarks.inputs import Size
from benchmarks.timing import medians
from benchmarks.workloads import WORKLOADS

AXPY = WORKLOADS["axpy_1000"]
PROCESSES = 5

SCRIPT = """
import sys, time
start = time.perf_counter()
import numpy as np
from plait import jit
imported = time.perf_counter()
x = np.ones(1000, np.float32)
assert jit(lambda x, y: 2 * x + y)(x, x)[0] == 3
end = time.perf_counter()
print(end - imported, end - start, "loopy" in sys.modules)
"""


class FirstResult(NamedTuple):
    after_import: float
    """Seconds from `from plait import jit` having ended: finding the device, compiling and running."""
    total: float
    compiled: bool


def first_result(bytecode: str) -> FirstResult:
    """Of a one-kernel function in a new process. Python keeps its `bytecode` there, as an installed package has it."""
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    output = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE, check=True)
    after_import, total, compiled = output.stdout.split()
    return FirstResult(float(after_import), float(total), compiled == b"True")


def first_calls() -> None:
    runs = []
    with tempfile.TemporaryDirectory() as bytecode:
        for _ in range(1 + PROCESSES):
            with caches.cold():
                runs.append(first_result(bytecode))
    after_import, total = (statistics.median(run[k] for run in runs[1:]) for k in (0, 1))
    print("First call of a one-kernel function, new process, empty caches:")
    print(f"  {after_import:.3f} s after the imports, {total:.3f} s with them", flush=True)


def cached_calls() -> None:
    gpu, inputs = plait_uses_gpu(), AXPY.inputs(Size())
    contestants = [*available(["jax"], gpu), Plait(gpu)]
    for numpy_io, arrays in [(False, "device arrays, waited for"), (True, "NumPy arrays, in and out")]:
        seconds = medians({c.name: c.prepare(AXPY, inputs, numpy_io).call for c in contestants}, gpu, rounds=15)
        print(f"Cached call on small {arrays}, {contestants[-1].version}:")
        for name, time in seconds.items():
            print(f"  {name:<6}{time * 1e6:8.1f} microseconds")
        if "jax" in seconds:
            print(f"  Plait costs {seconds['plait'] / seconds['jax']:.2f} times what JAX does.", flush=True)


if __name__ == "__main__":
    with caches.cold():
        cached_calls()
    first_calls()
