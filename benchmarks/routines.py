"""Times sorts, scans, histograms, gathers and scatters: `python -m benchmarks.routines`.

The libraries spell these differently, so each runs its own idiom, on arrays that are already on the device. PyTorch
runs eagerly, as these are single library kernels. Its and JAX's scatters on a GPU differ from run to run.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import plait
from benchmarks.contestants import Plait, available, plait_uses_gpu
from benchmarks.timing import medians, timed


class Case(NamedTuple):
    arguments: str
    """x: uniform float32; d: float64; r, s, c: x in rows of 1000, 50 and 2000; i: int32 indices; b: those below 256."""
    numpy: Callable
    jax: Callable | None = None
    """Takes `jax.numpy` first. Without it the NumPy function is used, through the array's own methods."""
    torch: Callable | None = None


def assigned(x, i):
    y = np.zeros_like(x)
    y[i] = x
    return y


def added(x, i):
    y = np.zeros_like(x)
    np.add.at(y, i, x)
    return y


def _sort(name: str) -> Case:
    return Case(name, lambda x: np.sort(x), lambda xp, x: xp.sort(x), lambda x: x.sort().values)


CASES = {
    "sort": _sort("x"),
    "sort_float64": _sort("d"),
    "sort_rows": _sort("r"),
    "sort_short_rows": _sort("s"),
    "argsort": Case("x", lambda x: x.argsort(stable=True)),
    "cumsum": Case("x", lambda x: x.cumsum(0)),
    "cumsum_rows": Case("r", lambda x: x.cumsum(1)),
    "cumsum_short_rows": Case("s", lambda x: x.cumsum(1)),
    "cumsum_columns": Case("c", lambda x: x.cumsum(0)),
    "histogram": Case(
        "x",
        lambda x: np.histogram(x, 256, (0, 1))[0],
        lambda xp, x: xp.histogram(x, 256, (0, 1))[0],
        lambda x: x.histc(256, 0, 1),
    ),
    "bincount": Case(
        "b", lambda b: np.bincount(b, minlength=256), lambda xp, b: xp.bincount(b, length=256), lambda b: b.bincount()
    ),
    "gather": Case("xi", lambda x, i: x[i]),
    "scatter": Case(
        "xi",
        assigned,
        lambda xp, x, i: xp.zeros_like(x).at[i].set(x),
        lambda x, i: x.new_zeros(x.shape).index_put_((i,), x),
    ),
    "scatter_add": Case(
        "xi",
        added,
        lambda xp, x, i: xp.zeros_like(x).at[i].add(x),
        lambda x, i: x.new_zeros(x.shape).index_add_(0, i, x),
    ),
}


def _inputs(size: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    x, i = rng.random(size, np.float32), rng.integers(0, size, size, np.int32)
    rows = {name: x[: size - size % n].reshape(-1, n) for name, n in {"r": 1000, "s": 50, "c": 2000}.items()}
    return {"x": x, "d": rng.random(size), "i": i, "b": i % 256, **rows}


def _call(contestant, case: Case, inputs: list[np.ndarray]) -> Callable:
    function = case.numpy
    if contestant.name == "plait":
        function = plait.jit(function)
    elif contestant.name == "jax":
        contestant.jax.config.update("jax_enable_x64", "d" in case.arguments)
        function = contestant.jax.jit(partial(case.jax, contestant.jax.numpy) if case.jax else function)
    elif contestant.name == "torch":
        function = case.torch or function
    arguments = list(map(contestant.put, inputs))

    def call():
        contestant.wait((result := function(*arguments),))
        return result

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="case", help=", ".join(CASES))
    parser.add_argument("--size", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--against", nargs="*", help="numpy, jax or torch")
    parser.add_argument("--profile", action="store_true", help="also list the times of Plait's kernels")
    options, gpu = parser.parse_args(), plait_uses_gpu()
    contestants = [Plait(gpu), *available(options.against or (["jax", "torch"] if gpu else ["numpy"]), gpu)]
    print(", ".join(f"{c.name} {c.version}" for c in contestants), f"\nMilliseconds for {options.size:,} elements:")
    arrays = _inputs(options.size)
    for name in options.cases:
        case, inputs = CASES[name], [arrays[letter] for letter in CASES[name].arguments]
        calls = {c.name: _call(c, case, inputs) for c in contestants}
        first, result = timed(calls["plait"])
        exact = [x.astype(float) if name.startswith("cumsum") else x for x in inputs]
        np.testing.assert_allclose(np.asarray(result), case.numpy(*exact), rtol=1e-6 * (result.dtype.kind == "f"))
        times = medians(calls, gpu, options.rounds)
        ratio = min(seconds for who, seconds in times.items() if who != "plait") / times["plait"]
        columns = "".join(f"{who} {seconds * 1e3:8.3f}   " for who, seconds in times.items())
        print(f"{name:18} {columns}{ratio:5.2f}x the fastest other; first call {first:.1f} s", flush=True)
        if options.profile:
            with plait.profile() as profile:
                calls["plait"]()
            print(profile.table())


if __name__ == "__main__":
    main()
