"""Checks Plait's results, then times it beside NumPy, jax.jit and torch.compile on the device PLAIT_DEVICE chooses."""

import argparse
import contextlib
import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from benchmarks import caches
from benchmarks.contestants import PEERS, Plait, available, plait_uses_gpu
from benchmarks.inputs import Size
from benchmarks.measure import Bench
from benchmarks.products import PRODUCTS
from benchmarks.report import Table, print_means
from benchmarks.suite import KINDS, Workload
from benchmarks.unseen import UNSEEN
from benchmarks.workloads import WORKLOADS

SUITES = {"public": WORKLOADS, "unseen": UNSEEN, "products": PRODUCTS}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("select", nargs="*", metavar="NAME", help=f"workloads, or kinds ({', '.join(KINDS)}); the default is all")
    add("--suite", choices=[*SUITES, "all"], default="public")
    add("--peers", default="numpy,jax,torch", help="some of %(default)s, or none; NumPy is timed only on a CPU")
    add("--scale", type=float, default=1.0, help="multiply the extents that grow with the problem")
    add("--odd", action="store_true", help="make every extent above 16 odd")
    add("--transposed", action="store_true", help="store inputs with their last two axes swapped")
    add("--numpy", action="store_true", help="pass and return NumPy arrays, so that transfers are timed")
    add("--rounds", type=int, default=5, help="turns for each contestant (default: %(default)s)")
    add(
        "--overlap",
        action="store_true",
        help="compile for the peers in parallel first. For quick looks: "
        "their first calls go unreported, and they autotune on a busy device",
    )
    add(
        "--peer-cache", metavar="DIR", help="keep the peers' compilations between runs; their first calls go unreported"
    )
    add("--json", type=Path, metavar="FILE", help="also write the figures there, after every row")
    options = parser.parse_args()

    options.peers = [] if options.peers == "none" else list(dict.fromkeys(options.peers.split(",")))
    options.suites = {name: suite for name, suite in SUITES.items() if options.suite in (name, "all")}
    if unknown := set(options.peers) - {"numpy", *PEERS}:
        parser.error(f"unknown peers: {', '.join(sorted(unknown))}")
    if unknown := set(options.select).difference(KINDS, *options.suites.values()):
        parser.error(f"not in --suite {options.suite}: {', '.join(sorted(unknown))}")
    if not (options.scale > 0 and options.rounds > 0):
        parser.error("--scale and --rounds must be positive")
    return options


def selected(suite: dict[str, Workload], options: argparse.Namespace) -> list[Workload]:
    wanted = set(options.select or KINDS)
    return [replace(w, transposed=options.transposed) for w in suite.values() if wanted & {w.name, w.kind}]


def run(options: argparse.Namespace, scratch: str) -> bool:
    """Whether Plait ran everything correctly."""
    gpu = plait_uses_gpu()
    size = Size(gpu, np.float16 if gpu else np.float32, options.scale, options.odd)
    suites = {name: chosen for name, suite in options.suites.items() if (chosen := selected(suite, options))}
    others = [name for name in options.peers if name in PEERS or not gpu]
    peers_cached = options.overlap or options.peer_cache
    if peers_cached:
        caches.keep_peers_in(options.peer_cache or scratch)
    with contextlib.ExitStack() as background:
        if options.overlap:
            workloads = [workload for chosen in suites.values() for workload in chosen]
            background.enter_context(caches.filling([name for name in others if name in PEERS], workloads, size, gpu))
        contestants = [*available(others, gpu), Plait(gpu)]

    versions = {contestant.name: contestant.version for contestant in contestants}
    print(", ".join(f"{name} {version}" for name, version in versions.items()), flush=True)
    bench = Bench(contestants, size, gpu, options.numpy, options.rounds)
    cold = [name for name in versions if name == "plait" or (name in PEERS and not peers_cached)]
    table = Table(list(versions), cold, bench.copy_rate())
    table.legend()

    records = []
    for suite, chosen in suites.items():
        table.header(suite)
        rows = []
        for workload in chosen:
            rows.append(row := bench.measure(workload))
            row.first_call = {name: time for name, time in row.first_call.items() if name in cold}
            table.row(row)
            records.append({"suite": suite, **asdict(row), "ratio": row.ratio, "above_floor": table.above_floor(row)})
            if options.json:
                document = {"arguments": sys.argv[1:], "versions": versions, "copy_rate": table.copy_rate}
                options.json.write_text(json.dumps({**document, "rows": records}, indent=1))
        print_means(rows)
    return not any("plait" in record["problems"] for record in records)


if __name__ == "__main__":
    with caches.cold() as directory:
        sys.exit(0 if run(parse(), directory) else 1)
