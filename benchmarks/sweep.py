"""Times every supported function and layer beside NumPy on a CPU and JAX on a GPU: python -m benchmarks.sweep

A ratio is the peer's time over Plait's, so the lowest are the worst. Results are checked before they are timed.
"""

import argparse
import contextlib
import fcntl
import itertools
import json
import math
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import optree
import scipy.special

import plait
from benchmarks.checking import TOLERANCES
from benchmarks.contestants import Jax
from benchmarks.sweep_cases import DTYPES, Case, cases
from benchmarks.timing import medians
from plait.ir.spec import is_float

_TOLERANCES = TOLERANCES | {"bfloat16": 6e-2, "complex64": TOLERANCES["float32"]}
_SIDES = {"small": (32, 32), "large": (2048, 4096)}
"""The extent of a matrix on a CPU, and on a GPU."""


def _agrees(actual: list[np.ndarray], expected: list[np.ndarray], tolerance: float) -> bool:
    def close(got: np.ndarray, wanted: np.ndarray) -> bool:
        if got.shape != wanted.shape or got.dtype.kind in "biu":
            return np.array_equal(got, wanted)
        room = max(tolerance, _TOLERANCES.get(got.dtype.name, 0))
        got, wanted = (x.astype(np.promote_types(x.dtype, np.float32)) for x in (got, wanted.astype(got.dtype)))
        typical = np.abs(wanted[np.isfinite(wanted)]).mean(dtype=float) if np.isfinite(wanted).any() else 0
        return np.allclose(got, wanted, room, room * typical, equal_nan=True)

    return len(actual) == len(expected) and all(map(close, actual, expected))


def _arrays(results) -> list[np.ndarray]:
    return [np.asarray(leaf) for leaf in optree.tree_leaves(results)]


def is_right(actual: list[np.ndarray], function: Callable, arguments: list[np.ndarray], dtype: str) -> bool:
    """Whether it is what NumPy gives in float64, where sums are accurate, or else in the dtype, where ties are."""
    wide = [x.astype(np.float64) if is_float(x.dtype) else x for x in arguments]
    return any(_agrees(actual, _arrays(function(*each)), _TOLERANCES.get(dtype, 1e-10)) for each in (wide, arguments))


def _waiting(function: Callable, arguments: list) -> Callable:
    def call():
        results = function(*arguments)
        for result in results if isinstance(results, tuple | list) else (results,):
            if hasattr(result, "block_until_ready"):
                result.block_until_ready()
        return results

    return call


def _processor_seconds(call: Callable) -> float:
    """The least processor time of a call, over all threads. Other load disturbs that less than it does the clock."""
    times, start = [], time.process_time()
    while len(times) < 2 or (time.process_time() - start < 0.05 and len(times) < 200):
        before = time.process_time()
        call()
        times.append(time.process_time() - before)
    return min(times)


class Sweep:
    def __init__(self, peer: str | None, processor_time: bool, lock: Path) -> None:
        self.gpu, self.processor_time, self.lock = plait.devices()[0].kind == "gpu", processor_time, lock
        self.peer = peer or ("jax" if self.gpu else "numpy")
        self.jax = Jax(self.gpu).jax if self.peer == "jax" else None

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """No other shard runs or times anything meanwhile. They go on compiling and checking."""
        with self.lock.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _jax_function(self, case: Case, transposed: bool, arguments: list[np.ndarray], dtype: str) -> Callable:
        jax = self.jax
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_default_matmul_precision", None if "16" in dtype else "highest")
        modules = {"np": jax.numpy, "special": jax.scipy.special, "nn": jax.nn, "lax": jax.lax, "jax": jax}
        return jax.jit(case.function(case.jax, transposed, **modules)).lower(*arguments).compile()

    def measure(self, case: Case, size: str, dtype: str, transposed: bool) -> dict:
        """The seconds of each side, or a `problem` of Plait's, or why there is `no_peer`."""
        arguments = case.arguments(_SIDES[size][self.gpu], dtype, transposed)
        function = case.function(case.numpy, transposed, special=scipy.special, nn=plait.nn)
        try:
            function(*case.arguments(_SIDES["small"][0], dtype, transposed))
        except (TypeError, ValueError) as error:
            return {"no_peer": f"NumPy refuses it: {error}"}
        record: dict = {}
        try:
            compiled = plait.jit(function).lower(*arguments).compile()
            with self.alone():
                calls = {"plait": _waiting(compiled, plait.device_put(arguments))}
                actual = _arrays(calls["plait"]())
        except Exception as error:
            return {"problem": f"{type(error).__name__}: {error}"}
        if not is_right(actual, function, arguments, dtype):
            return {"problem": "the result differs from NumPy's"}
        if self.jax is None:
            calls["peer"] = _waiting(function, arguments)
        elif not case.jax:
            record["no_peer"] = "JAX has no such function"
        else:
            try:
                theirs = self._jax_function(case, transposed, arguments, dtype)
                with self.alone():
                    calls["peer"] = _waiting(theirs, self.jax.block_until_ready(self.jax.device_put(arguments)))
                    calls["peer"]()
            except Exception as error:
                record["no_peer"] = f"{type(error).__name__}: {error}"[:200]
                calls.pop("peer", None)
        with self.alone():
            if self.processor_time:
                record |= {name: _processor_seconds(call) for name, call in calls.items()}
            else:
                record |= medians(calls, self.gpu, rounds=3)
        return record | ({"ratio": record["peer"] / record["plait"]} if "peer" in record else {})


def line(record: dict) -> str:
    title = f"{record['size']:5} {record['dtype']:9} {record['layout']:10} {record['case']}"
    if "ratio" not in record:
        return (
            f"{'WRONG' if 'problem' in record else 'no peer':>8} {title}: {record.get('problem') or record['no_peer']}"
        )
    return f"{record['ratio']:7.2f}x {record['plait'] * 1e6:10.1f} us  {title}"


def report(records: list[dict], worst: int) -> None:
    for size in _SIDES:
        timed = sorted((r for r in records if "ratio" in r and r["size"] == size), key=lambda r: r["ratio"])
        if timed:
            mean, slow = math.exp(np.mean([math.log(r["ratio"]) for r in timed])), sum(r["ratio"] < 0.5 for r in timed)
            print(f"\n{len(timed)} {size} cases: geometric mean {mean:.2f}x, {slow} under 0.5x. The worst:")
            print("\n".join(map(line, timed[:worst])))
    print(f"\n{sum('no_peer' in r for r in records)} have no peer, {sum('problem' in r for r in records)} are wrong.")
    for record in records:
        if "problem" in record:
            print(line(record))


def _shard(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)/(\d+)", text)) or int(found[1]) >= int(found[2]):
        raise argparse.ArgumentTypeError("a shard is i/n, with i from 0 to n - 1")
    return int(found[1]), int(found[2])


def main(argv: list[str] | None = None) -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", type=re.compile, help="a regular expression for the cases' text")
    add("--sizes", nargs="+", choices=_SIDES, default=list(_SIDES))
    add("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    add("--layouts", nargs="+", choices=["contiguous", "transposed"], default=["contiguous", "transposed"])
    add("--peer", choices=["numpy", "jax"], help="by default, NumPy on a CPU and JAX on a GPU")
    add("--shard", type=_shard, default=(0, 1), metavar="I/N", help="take every Nth case, from the Ith on")
    add("--lock", type=Path, default=Path(tempfile.gettempdir(), "plait-sweep.lock"), help="the file that shards lock")
    add("--processor-time", action="store_true", help="count processor time; a rough guide on one core of a busy CPU")
    add("--json", type=Path, help="write a line of JSON for each case, as soon as it is done")
    add("--report", nargs="+", type=Path, metavar="JSON", help="measure nothing, and report on these files")
    add("--worst", type=int, default=30, help="how many cases of each size to list")
    options = parser.parse_args(argv)
    records = [json.loads(text) for path in options.report or () for text in path.read_text().splitlines()]
    if not options.report:
        sweep, chosen = Sweep(options.peer, options.processor_time, options.lock), cases()
        jobs = [
            (case, size, dtype, layout)
            for size, dtype, layout, case in itertools.product(options.sizes, options.dtypes, options.layouts, chosen)
            if options.pattern.search(case.numpy) and case.takes(dtype) and (layout == "contiguous" or case.matrices)
        ]
        with options.json.open("w") if options.json else contextlib.nullcontext() as file:
            for case, size, dtype, layout in jobs[options.shard[0] :: options.shard[1]]:
                with warnings.catch_warnings(action="ignore"):
                    found = sweep.measure(case, size, dtype, layout == "transposed")
                records.append({"case": case.numpy, "size": size, "dtype": dtype, "layout": layout, **found})
                if file:
                    print(json.dumps({**records[-1], "against": sweep.peer}), file=file, flush=True)
    report(records, options.worst)
    return any("problem" in record for record in records)


if __name__ == "__main__":
    raise SystemExit(main())
