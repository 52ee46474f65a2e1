"""Compilation caches: empty ones for honest first calls, or the peers' filled in parallel for a quick run."""

import contextlib
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np

from benchmarks.contestants import PEERS
from benchmarks.inputs import Size
from benchmarks.suite import Workload
from benchmarks.unseen import UNSEEN
from benchmarks.workloads import WORKLOADS


@contextlib.contextmanager
def cold() -> Iterator[str]:
    """Point every cache, the drivers' too, at a new directory. Enter this before any library is imported."""
    with tempfile.TemporaryDirectory(prefix="plait-bench-", ignore_cleanup_errors=True) as root:
        for name in ("PLAIT_CACHE_DIR", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"):
            os.environ[name] = os.path.join(root, name.lower())
        os.environ["PYOPENCL_NO_CACHE"] = "1"
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        _point_torch_at(root)
        yield root


def _point_torch_at(root: str) -> None:
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[name] = os.path.join(root, name.lower())


def keep_peers_in(root: str) -> None:
    """Have the peers store all that they compile under `root`, and look for it there."""
    root = os.path.abspath(root)
    _point_torch_at(root)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.path.join(root, "jax")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


def _compile(peer: str, name: str, transposed: bool, size: Size, gpu: bool) -> None:
    workload = replace((WORKLOADS | UNSEEN)[name], transposed=transposed)
    PEERS[peer](gpu).prepare(workload, [np.zeros(draw.shape, draw.dtype) for draw in workload.draws(size)]).call()


@contextlib.contextmanager
def filling(peers: list[str], workloads: list[Workload], size: Size, gpu: bool) -> Iterator[None]:
    """Compile for the peers in other processes, which have ended when the block has.

    Their errors are dropped: what they failed to compile is compiled, and reported, when it is measured.
    """
    # Every core is busy already, and each process would start a pool of its own.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    workers = max(1, min(len(workloads), (os.cpu_count() or 1) // max(len(peers), 1)))
    with contextlib.ExitStack() as pools:
        for peer in peers:
            pool = pools.enter_context(ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")))
            for workload in workloads:
                pool.submit(_compile, peer, workload.name, workload.transposed, size, gpu)
        yield
