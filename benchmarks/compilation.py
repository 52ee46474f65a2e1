"""Times the compiler on many shapes and on long traces, with empty caches: `python -m benchmarks.compilation`."""

import argparse
import hashlib
import time
from collections.abc import Callable

import numpy as np

import plait
from benchmarks import caches

STEPS = (
    lambda a, b, c: a + b,
    lambda a, b, c: a - b,
    lambda a, b, c: a * c,
    lambda a, b, c: c - a,
    lambda a, b, c: np.maximum(a, b),
    lambda a, b, c: np.minimum(a, c),
    lambda a, b, c: np.abs(a),
    lambda a, b, c: np.tanh(a),
)


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias


def shapes(count: int) -> Callable[[], object]:
    rng, jitted = np.random.default_rng(0), plait.jit(layer_norm)
    sizes = [divmod(int(n), 1000) for n in rng.choice(500_000, count, replace=False)]
    calls = [(rng.random((1 + rows, 8 + n), np.float32), *rng.random((2, 8 + n), np.float32)) for rows, n in sizes]
    return lambda: [jitted(*arguments).shape for arguments in calls]


def irregular(count: int) -> Callable[[], object]:
    """Operations in a random order, each of the last value and of a recent one, so that no stretch repeats."""

    def function(x):
        values = [x] * 8
        for k in range(count):
            step, back, fraction = hashlib.sha256(b"%d of %d" % (k, count)).digest()[:3]
            values.append(STEPS[step % len(STEPS)](values[-1], values[-2 - back % 7], fraction / 257))
        return values[-1]

    return lambda: plait.jit(function)(np.ones(1000))


def regular(count: int) -> Callable[[], object]:
    def function(x):
        for _ in range(count // 4):
            x = np.tanh(x) * 0.5 + x * 0.25
        return x

    return lambda: plait.jit(function)(np.ones(1000))


CASES = {
    "shapes": ("a layer norm on {} shapes", shapes, [200]),
    "regular": ("a loop of {} operations", regular, [10_000, 100_000]),
    "irregular": ("{} operations that do not repeat", irregular, [10_000, 100_000]),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compilation", description=__doc__)
    parser.add_argument("select", nargs="*", metavar="NAME", help=f"some of {', '.join(CASES)}")
    options = parser.parse_args()
    if unknown := set(options.select) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    plait.jit(lambda x: x + 1)(np.ones(3))  # What a first call costs is for `benchmarks.overhead` to say.
    print(f"{plait.devices()[0]}\n{'':<42}{'seconds':>9}{'of CPU':>9}")
    for title, case, counts in (CASES[name] for name in options.select or CASES):
        for count in counts:
            work = case(count)
            start, cpu = time.perf_counter(), time.process_time()
            work()
            seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
            print(f"{title.format(f'{count:,}'):<42}{seconds:9.2f}{cpu:9.2f}", flush=True)


if __name__ == "__main__":
    with caches.cold():
        main()
