"""Turns kernels' text into code that a device runs, and remembers what it has built."""

import contextlib
import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, NamedTuple

import pyopencl as cl

from plait.ir.program import SM_90A, Announce, Kernel, Program, link
from plait.runtime import loader

log = logging.getLogger(__name__)

_BATCH = 48 << 10
"""Characters of source that take a driver about ten times as long as an empty program does."""


class BuildError(RuntimeError):
    """The driver refused a program's source."""


class Binary(NamedTuple):
    """A driver's own form of the kernels named."""

    names: tuple[str, ...]
    code: bytes


class Module(NamedTuple):
    """One built OpenCL program."""

    names: tuple[str, ...]
    handle: Any

    def binary(self) -> Binary:
        return Binary(self.names, bytes(self.handle.get_info(cl.program_info.BINARIES)[0]))


class _Batch(NamedTuple):
    kernels: list[Kernel]
    options: bytes


class KernelCache:
    """The most recently used kernels of one device, by name and build options."""

    def __init__(self, context: Any, capacity: int = 4096, is_helped: bool = False) -> None:
        self._context, self._is_helped = context, is_helped
        self._capacity = capacity
        self._modules: OrderedDict[tuple[str, bytes], Module] = OrderedDict()
        self._lock = threading.Lock()
        self._builder = ThreadPoolExecutor(1, "plait-build")
        self._is_warm = False

    def warm_up(self) -> None:
        """A driver's first build takes several times as long as its next. Spend that now, on another thread."""
        if not self._is_warm:
            self._is_warm = True
            idle = Kernel("idle", "__kernel void idle(__global float *x) { x[get_global_id(0)] = exp(*x); }")
            self._in_builder(lambda: _from_source(self._context, [idle], b""))

    def _in_builder[T](self, build: Callable[[], T]) -> Future[T]:
        """Start a build. They share one thread, as Intel's compiler sets itself up anew for each that it is in."""
        try:
            return self._builder.submit(build)
        except RuntimeError:  # An interpreter that is exiting starts no threads.
            (done := Future[T]()).set_result(build())
            return done

    @contextlib.contextmanager
    def building_ahead(self) -> Iterator[Announce]:
        """Builds the kernels that it is told of in batches, while the caller makes more. `build` does the rest."""
        waiting: dict[bytes, list[Kernel]] = {}
        started: list[tuple[_Batch, Future[Module | None], Future[Binary]]] = []
        seen: set[str] = set()
        helper = _Helper(self._context)

        def start(batch: _Batch) -> None:
            offer = helper.offer(batch) if self._is_helped and started else Future[Binary]()
            own = self._in_builder(lambda: _from_source(self._context, *batch) if offer.cancel() else None)
            started.append((batch, own, offer))

        def announce(kernel: Kernel, build_options: Sequence[str]) -> None:
            options = " ".join(build_options).encode()
            if kernel.name not in seen and (kernel.name, options) not in self._modules:
                seen.add(kernel.name)
                waiting.setdefault(options, []).append(kernel)
                if sum(len(each.body) for each in waiting[options]) >= _BATCH:
                    start(_Batch(waiting.pop(options), options))

        try:
            yield announce
            for options, rest in waiting.items() if started else ():
                start(_Batch(rest, options))
            helper.close()
            for batch, own, offer in started:
                module = own.result() or self._handed_over(batch, offer)
                with self._lock:
                    self._remember(dict.fromkeys(module.names, module), batch.options)
        finally:
            # Batches are left only after an error or Ctrl-C. The process could not end before them.
            for _, own, offer in started:
                own.cancel()
                offer.cancel()
            helper.close()

    def _handed_over(self, batch: _Batch, offer: Future[Binary]) -> Module:
        with contextlib.suppress(BuildError):
            return _from_binary(self._context, offer.result(), batch.options)
        return _from_source(self._context, *batch)

    def build(self, program: Program, binaries: Iterable[Binary] = ()) -> dict[str, Module]:
        """The module that holds each kernel. Those that are neither known nor in `binaries` are built as one."""
        kernels = {launch.kernel.name: launch.kernel for launch in program.prepare + program.run}
        options = " ".join(program.build_options).encode()
        with self._lock:
            found = {name: self._modules[name, options] for name in kernels if (name, options) in self._modules}
            for binary in binaries:
                try:
                    if wanted := [name for name in binary.names if name in kernels and name not in found]:
                        found.update(dict.fromkeys(wanted, _from_binary(self._context, binary, options)))
                except BuildError as error:
                    log.info("the driver refused a stored binary, so its kernels are built from source: %s", error)
            if missing := [kernel for name, kernel in kernels.items() if name not in found]:
                module = self._in_builder(lambda: _from_source(self._context, missing, options)).result()
                found.update(dict.fromkeys(module.names, module))
            self._remember(found, options)
        return found

    def _remember(self, modules: dict[str, Module], options: bytes) -> None:
        for name, module in modules.items():
            self._modules[name, options] = module
            self._modules.move_to_end((name, options))
        while len(self._modules) > self._capacity:
            self._modules.popitem(last=False)


class _Helper:
    """A second thread that builds, in a context of its own. The driver's cache hands its results over.

    NVIDIA's driver builds one program at a time in each context. A context costs 100 MiB of the host, so one helps.
    """

    def __init__(self, context: Any) -> None:
        self._context = context
        self._jobs: SimpleQueue[tuple[_Batch, Future[Binary]] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def offer(self, batch: _Batch) -> Future[Binary]:
        """Whoever cancels the result, before the helper has begun on it, takes the batch back."""
        self._jobs.put((batch, done := Future[Binary]()))
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="plait-build")
            with contextlib.suppress(RuntimeError):  # An interpreter that is exiting starts no threads.
                self._thread.start()
        return done

    def _serve(self) -> None:
        # The device may have no memory for one more context. Then every batch is taken back.
        with contextlib.suppress(cl.Error, MemoryError), loader.opening(self._context.devices[0]) as context:
            for batch, done in iter(self._jobs.get, None):
                if done.set_running_or_notify_cancel():
                    try:
                        done.set_result(_from_source(context, *batch).binary())
                    except Exception as error:
                        done.set_exception(error)
            del context

    def close(self) -> None:
        self._jobs.put(None)


def _from_source(context: Any, kernels: list[Kernel], options: bytes) -> Module:
    source = link(kernels)
    module = Module(tuple(kernel.name for kernel in kernels), _built(context, options, source))
    if SM_90A not in source:
        return module
    ptx = module.binary().code.replace(SM_90A.encode(), b"").replace(b".target sm_90", b".target sm_90a")
    return _from_binary(context, Binary(module.names, ptx), options)


def _from_binary(context: Any, binary: Binary, options: bytes) -> Module:
    return Module(binary.names, _built(context, options, context.devices, [binary.code]))


def _built(context: Any, options: bytes, *contents: Any) -> Any:
    handle = None
    try:
        # This is pyopencl's program without its own disk cache and its warnings about logs of successful builds.
        handle = cl._Program(context, *contents)
        handle._build(options)
    except cl.Error as error:
        report = handle.get_build_info(context.devices[0], cl.program_build_info.LOG) if handle else error
        raise BuildError(f"The OpenCL driver could not build Plait's kernels:\n{report}") from error
    return handle
