"""Two solvers with Python loops and updates in place. The decorator is the only change from plain NumPy."""

import time

import numpy as np

import plait


@plait.jit
def solve(a, b):
    """Gaussian elimination, for a matrix that needs no pivoting. It overwrites both arguments."""
    n = len(b)
    for k in range(n - 1):
        factors = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(factors, a[k, k + 1 :])
        b[k + 1 :] -= factors * b[k]
    for i in range(n - 1, -1, -1):
        b[i] = (b[i] - a[i, i + 1 :] @ b[i + 1 :]) / a[i, i]


@plait.jit
def cool(plate, steps):
    """Heat spreads through a plate whose edges are insulated."""
    for _ in range(steps):
        around = plate[2:, 1:-1] + plate[:-2, 1:-1] + plate[1:-1, 2:] + plate[1:-1, :-2]
        plate[1:-1, 1:-1] += 0.2 * (around - 4 * plate[1:-1, 1:-1])
        plate[0], plate[-1] = plate[1], plate[-2]
        plate[:, 0], plate[:, -1] = plate[:, 1], plate[:, -2]


def compare(jitted, *arguments):
    seconds, written = [], []
    for function in (jitted, jitted, jitted.__wrapped__):
        own = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
        start = time.perf_counter()
        function(*own)
        seconds.append(time.perf_counter() - start)
        written.append(own)
    for ours, theirs in zip(written[1], written[2], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)
    first, later, numpy = seconds
    print(f"{jitted.__name__}: first call {first:.1f} s, then {later * 1e3:.1f} ms; NumPy {numpy * 1e3:.1f} ms")


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    compare(solve, rng.random((400, 400)) + 400 * np.eye(400), rng.random(400))
    compare(cool, rng.random((400, 400)), 200)
