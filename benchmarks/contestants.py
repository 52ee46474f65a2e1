"""The libraries that are compared, behind one interface. Each is imported only if it takes part."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.suite import Workload


def as_tuple(results) -> tuple:
    return results if isinstance(results, tuple) else (results,)


QUEUED = 20


class Entry(NamedTuple):
    """One library's run of one workload."""

    function: Callable
    arguments: Sequence
    call: Callable[[], tuple]
    """Runs it once and waits for the results."""
    fetch: Callable[[tuple], tuple]
    """Turns those into NumPy arrays."""
    queue: Callable[[], object] | None = None
    """Runs it `QUEUED` times, and waits only for the last."""


class Contestant:
    """Runs programs on the GPU or on the CPU. Making one raises ImportError or RuntimeError if it cannot."""

    name: str
    version: str

    def __init__(self, gpu: bool) -> None:
        self.gpu = gpu

    def compile(self, workload: Workload, dtypes: set[np.dtype]) -> Callable:
        """Set the library up for these dtypes and wrap the program. The real work is left to the first call."""
        raise NotImplementedError

    def put(self, array: np.ndarray):
        raise NotImplementedError

    def get(self, array) -> np.ndarray:
        return np.asarray(array)

    def wait(self, arrays: tuple) -> None:
        for array in arrays:
            array.block_until_ready()

    def from_numpy(self, function: Callable, inputs: list[np.ndarray]):
        return function(*inputs)

    def prepare(self, workload: Workload, inputs: list[np.ndarray], numpy_io: bool = False) -> Entry:
        function, wait = self.compile(workload, {a.dtype for a in inputs}), self.wait
        if numpy_io:
            return Entry(
                function, inputs, lambda: tuple(map(self.get, as_tuple(self.from_numpy(function, inputs)))), tuple
            )
        arguments = tuple(map(self.put, inputs))
        wait(arguments)

        def call():
            results = as_tuple(function(*arguments))
            wait(results)
            return results

        def queue():
            for _ in range(QUEUED - 1):
                function(*arguments)
            call()

        return Entry(function, arguments, call, lambda results: tuple(map(self.get, results)), queue)


class NumPy(Contestant):
    name, version = "numpy", np.__version__

    def compile(self, workload, dtypes):
        return workload.program(np)

    def put(self, array):
        return array

    def wait(self, arrays):
        pass


class Plait(Contestant):
    name = "plait"

    def __init__(self, gpu):
        import plait

        super().__init__(gpu)
        self.plait, self.version = plait, f"on {plait.devices()[0].name}"

    def compile(self, workload, dtypes):
        return self.plait.jit(workload.program(np))

    def put(self, array):
        return self.plait.device_put(array)


class Jax(Contestant):
    name = "jax"

    def __init__(self, gpu):
        # JAX would take three quarters of a card that it has to share.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax

        super().__init__(gpu)
        if not gpu:
            jax.config.update("jax_platforms", "cpu")
        elif jax.default_backend() != "gpu":
            raise RuntimeError("it sees no GPU")
        self.jax, self.version = jax, jax.__version__

    def compile(self, workload, dtypes):
        self.jax.config.update("jax_enable_x64", any(dtype.itemsize == 8 for dtype in dtypes))
        self.jax.config.update("jax_default_matmul_precision", None if np.dtype(np.float16) in dtypes else "highest")
        return self.jax.jit(workload.program(self.jax.numpy))

    def put(self, array):
        return self.jax.device_put(array)


class Torch(Contestant):
    name = "torch"

    def __init__(self, gpu):
        import torch

        from benchmarks.torch_numpy import Namespace

        super().__init__(gpu)
        if gpu and not torch.cuda.is_available():
            raise RuntimeError("it sees no GPU")
        torch.set_float32_matmul_precision("highest")
        self.torch, self.version, self.xp = torch, torch.__version__, Namespace()

    def compile(self, workload, dtypes):
        # All programs share one wrapper's code, whose earlier compilations would be tried first on every call.
        self.torch.compiler.reset()
        self.torch.cuda.empty_cache()
        return self.torch.compile(workload.program(self.xp), fullgraph=True, dynamic=False)

    def put(self, array):
        return self.torch.from_numpy(array).to("cuda" if self.gpu else "cpu")

    def get(self, array):
        return array.cpu().numpy()

    def wait(self, arrays):
        if self.gpu:
            self.torch.cuda.synchronize()

    def from_numpy(self, function, inputs):
        return function(*map(self.put, inputs))


PEERS = {"jax": Jax, "torch": Torch}
"""The compilers that Plait's ratios are taken against."""


def available(names: list[str], gpu: bool) -> list[Contestant]:
    """Those of NumPy and the peers that can run here. The others get a note."""
    found = []
    for name in names:
        try:
            found.append({"numpy": NumPy, **PEERS}[name](gpu))
        except (ImportError, RuntimeError) as error:
            print(f"Skipping {name}: {error}", flush=True)
    return found


def plait_uses_gpu() -> bool:
    import plait

    return not plait.devices()[0].target.is_cpu
