"""Times every supported function and layer beside NumPy on a CPU and JAX on a GPU: python -m benchmarks.sweep

A ratio is the peer's time over Plait's, so the lowest are the worst. Results are checked before they are timed.
"""

import argparse
import contextlib
import itertools
import json
import math
import multiprocessing
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import optree
import scipy.special

import plait
from benchmarks.checking import TOLERANCES
from benchmarks.contestants import Jax
from benchmarks.sweep_cases import DTYPES, Case, cases, variable
from benchmarks.timing import medians
from plait.ir.spec import is_float

_TOLERANCES = TOLERANCES | {"bfloat16": 6e-2, "complex64": TOLERANCES["float32"]}
_SIDES = {"small": (32, 32), "large": (2048, 4096)}
"""The extent of a matrix on a CPU, and on a GPU."""
_SPELL = 50
"""For this many seconds all workers compile and check. Then each times its cases while the others are idle."""
_MOST_COMPARED = 300_000


def _agrees(actual: list[np.ndarray], expected: list[np.ndarray], tolerance: float) -> bool:
    def close(got: np.ndarray, wanted: np.ndarray) -> bool:
        if got.shape != wanted.shape or got.dtype.kind in "biu":
            return np.array_equal(got, wanted)
        room, step = max(tolerance, _TOLERANCES.get(got.dtype.name, 0)), got.size // _MOST_COMPARED | 1
        got, wanted = got.flat[::step], wanted.flat[::step].astype(got.dtype)
        got, wanted = (x.astype(np.promote_types(x.dtype, np.float32)) for x in (got, wanted))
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


class Job(NamedTuple):
    case: Case
    size: str
    dtype: str
    layout: str

    @property
    def title(self) -> dict[str, str]:
        return self._asdict() | {"case": self.case.numpy}


class Worker:
    def __init__(self, peer: str | None) -> None:
        self.gpu = plait.devices()[0].kind == "gpu"
        self.peer = peer or ("jax" if self.gpu else "numpy")
        self.jax = Jax(self.gpu).jax if self.peer == "jax" else None
        self.prepared: list[tuple[dict, dict[str, Callable]]] = []
        self.variables: dict[tuple, tuple] = {}

    def _arguments(self, job: Job) -> list[list]:
        """The arguments of NumPy, of Plait and of the peer. Cases share them."""
        keys = [(name, *job[1:]) for name in job.case.variables]
        for key in keys:
            if key not in self.variables:
                x = variable(key[0], _SIDES[job.size][self.gpu], job.dtype, job.layout == "transposed")
                self.variables[key] = x, plait.device_put(x), self.jax.device_put(x) if self.jax else x
        return [[self.variables[key][side] for key in keys] for side in range(3)]

    def _jax_function(self, job: Job, arguments: list) -> Callable:
        jax = self.jax
        jax.config.update("jax_default_matmul_precision", None if "16" in job.dtype else "highest")
        modules = {"np": jax.numpy, "special": jax.scipy.special, "nn": jax.nn, "lax": jax.lax, "jax": jax}
        function = job.case.function(job.case.jax, job.layout == "transposed", **modules)
        return jax.jit(function).lower(*arguments).compile()

    def _prepare(self, job: Job) -> tuple[dict, dict[str, Callable]]:
        """The calls of each side, or a `problem` of Plait's, or why there is `no_peer`."""
        case, transposed = job.case, job.layout == "transposed"
        function = case.function(case.numpy, transposed, special=scipy.special, nn=plait.nn)
        if self.jax and not case.jax:
            return {"no_peer": "JAX has no such function"}, {}
        try:
            function(*(variable(name, _SIDES["small"][0], job.dtype, transposed) for name in case.variables))
        except (TypeError, ValueError) as error:
            return {"no_peer": f"NumPy refuses it: {error}"}, {}
        arguments, ours, theirs = self._arguments(job)
        try:
            calls = {"plait": _waiting(plait.jit(function).lower(*arguments).compile(), ours)}
            actual = _arrays(calls["plait"]())
        except Exception as error:
            return {"problem": f"{type(error).__name__}: {error}"}, {}
        try:
            calls["peer"] = _waiting(self._jax_function(job, theirs) if self.jax else function, theirs)
            record, agreed = {}, _agrees(actual, _arrays(calls["peer"]()), _TOLERANCES.get(job.dtype, 1e-10))
        except Exception as error:
            record, agreed, calls = {"no_peer": f"{type(error).__name__}: {error}"[:200]}, False, {}
        if not (agreed or is_right(actual, function, arguments, job.dtype)):
            return {"problem": "the result differs from NumPy's"}, {}
        return record, calls

    def prepare(self, jobs: list[Job]) -> int:
        """Compile and check as many of the jobs as one spell allows, and say how many."""
        deadline = time.monotonic() + _SPELL
        for job in itertools.takewhile(lambda _: time.monotonic() < deadline, jobs):
            record, calls = self._prepare(job)
            self.prepared.append((job.title | record | {"against": self.peer}, calls))
        return len(self.prepared)

    def time(self, seconds: float) -> list[dict]:
        records = []
        while self.prepared:
            record, calls = self.prepared.pop(0)
            if calls:
                record |= medians(calls, self.gpu, rounds=3, seconds=seconds * (1 if self.gpu else 4))
                record["ratio"] = record["peer"] / record["plait"]
            records.append(record)
        self.variables = {key: kept for key, kept in self.variables.items() if key[2] == records[-1]["dtype"]}
        return records


_worker: Worker


def _start(peer: str | None, workers: int) -> None:
    global _worker
    warnings.simplefilter("ignore")
    # Neither library gives memory back by itself, and the workers share a device.
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = str(0.5 / workers)
    plait.devices()[0].pool.cache_limit //= workers
    _worker = Worker(peer)
    if _worker.jax:
        _worker.jax.config.update("jax_enable_x64", True)


def _ask(method: str, *args):
    return getattr(_worker, method)(*args)


def measure(jobs: list[Job], peer: str | None, workers: int, seconds: float) -> Iterator[dict]:
    """A record for each job. Each worker takes a run of neighbours, which share their arguments."""
    context, shares = multiprocessing.get_context("spawn"), [jobs] + [[] for _ in range(workers - 1)]
    with contextlib.ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, context, _start, (peer, workers))) for _ in shares]
        while any(shares):
            for share in shares:
                if not share and len(longest := max(shares, key=len)) > 1:
                    share += longest[len(longest) // 2 :]
                    del longest[len(longest) // 2 :]
            busy = [(pool, share) for pool, share in zip(pools, shares, strict=True) if share]
            counts = [pool.submit(_ask, "prepare", share) for pool, share in busy]
            for (pool, share), count in zip(busy, [count.result() for count in counts], strict=True):
                del share[:count]
                yield from pool.submit(_ask, "time", seconds).result()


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


def _read(paths: list[Path]) -> dict[tuple, dict]:
    """The last record of each case."""
    records = [json.loads(text) for path in paths for text in path.read_text().splitlines()]
    return {tuple(record[field] for field in Job._fields): record for record in records}


def main(argv: list[str] | None = None) -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", type=re.compile, help="a regular expression for the cases' text")
    add("--sizes", nargs="+", choices=_SIDES, default=list(_SIDES))
    add("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    add("--layouts", nargs="+", choices=["contiguous", "transposed"], default=["contiguous", "transposed"])
    add("--peer", choices=["numpy", "jax"], help="by default, NumPy on a CPU and JAX on a GPU")
    add("--workers", type=int, default=1, help="how many processes compile and check at once")
    add("--json", type=Path, help="write a line of JSON for each case, as soon as it is done")
    add("--after", nargs="+", type=Path, default=[], metavar="JSON", help="keep these files' cases, and do the rest")
    add("--again", type=float, default=0, metavar="RATIO", help="of those, retime for longer any under this ratio")
    add("--worst", type=int, default=30, help="how many cases of each size to list")
    options = parser.parse_args(argv)
    records, jobs = _read(options.after), []
    for dtype, layout, case, size in itertools.product(options.dtypes, options.layouts, cases(), options.sizes):
        known = records.get((case.numpy, size, dtype, layout))
        is_due = not known or known.get("ratio", 0 if "problem" in known else math.inf) < options.again
        applies = case.takes(dtype) and (layout == "contiguous" or case.matrices)
        jobs += [Job(case, size, dtype, layout)] if is_due and applies and options.pattern.search(case.numpy) else []
    with options.json.open("w") if options.json else contextlib.nullcontext() as file:
        for record in measure(jobs, options.peer, options.workers, 0.01 if options.again else 0.001):
            records[tuple(record[field] for field in Job._fields)] = record
            if file:
                print(json.dumps(record), file=file, flush=True)
    report(list(records.values()), options.worst)
    return any("problem" in record for record in records.values())


if __name__ == "__main__":
    raise SystemExit(main())
