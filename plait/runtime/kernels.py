"""Turns kernels' text into code that a device runs, and remembers what it has built."""

import contextlib
import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue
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


class KernelCache:
    """The most recently used kernels of one device, by name and build options."""

    def __init__(self, context: Any, capacity: int = 4096, helpers: int = 0) -> None:
        """So many `helpers` build in contexts of their own, if the driver takes one program at a time in each."""
        self._context, self._helpers = context, helpers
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
            self._in_builder([idle], b"")

    def _in_builder(self, kernels: list[Kernel], options: bytes) -> Callable[[], Module]:
        """Start a build, and give what waits for it. Intel's compiler sets itself up anew for each thread it is in."""
        try:
            return self._builder.submit(_from_source, self._context, kernels, options).result
        except RuntimeError:  # An interpreter that is exiting starts no threads.
            return lambda: _from_source(self._context, kernels, options)

    @contextlib.contextmanager
    def building_ahead(self) -> Iterator[Announce]:
        """Builds the kernels that it is told of in batches, while the caller makes more. `build` does the rest."""
        waiting: dict[bytes, list[Kernel]] = {}
        started: list[tuple[bytes, Callable[[], Module]]] = []
        seen: set[str] = set()
        helpers = _Helpers(self._context, self._helpers)

        def announce(kernel: Kernel, build_options: Sequence[str]) -> None:
            options = " ".join(build_options).encode()
            if kernel.name not in seen and (kernel.name, options) not in self._modules:
                seen.add(kernel.name)
                waiting.setdefault(options, []).append(kernel)
                if sum(len(each.body) for each in waiting[options]) >= _BATCH:
                    start = helpers.start if self._helpers > 0 and len(started) > 1 else self._in_builder
                    started.append((options, start(waiting.pop(options), options)))

        with contextlib.closing(helpers):
            yield announce
            if started:
                started += [(options, self._in_builder(rest, options)) for options, rest in waiting.items()]
            for options, result in started:
                module = result()
                with self._lock:
                    self._remember(dict.fromkeys(module.names, module), options)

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
                module = self._in_builder(missing, options)()
                found.update(dict.fromkeys(module.names, module))
            self._remember(found, options)
        return found

    def _remember(self, modules: dict[str, Module], options: bytes) -> None:
        for name, module in modules.items():
            self._modules[name, options] = module
            self._modules.move_to_end((name, options))
        while len(self._modules) > self._capacity:
            self._modules.popitem(last=False)


class _Helpers:
    """Threads that build side by side, each in a context of its own. The driver's cache hands their results over."""

    def __init__(self, context: Any, most: int) -> None:
        self._context, self._most, self._count = context, most, 0
        self._jobs: SimpleQueue[tuple[list[Kernel], bytes, Future[Binary]] | None] = SimpleQueue()

    def start(self, kernels: list[Kernel], options: bytes) -> Callable[[], Module]:
        self._jobs.put((kernels, options, done := Future[Binary]()))
        if self._count < self._most:
            with contextlib.suppress(RuntimeError):  # An interpreter that is exiting starts no threads.
                threading.Thread(target=self._serve, name="plait-build").start()
                self._count += 1

        def result() -> Module:
            if self._count and not done.exception():  # Perhaps the device had no memory for one more context.
                with contextlib.suppress(BuildError):
                    return _from_binary(self._context, done.result(), options)
            return _from_source(self._context, kernels, options)

        return result

    def _serve(self) -> None:
        with contextlib.ExitStack() as stack:
            context = None
            for kernels, options, done in iter(self._jobs.get, None):
                try:
                    context = context or stack.enter_context(loader.opening(self._context.devices[0]))
                    done.set_result(_from_source(context, kernels, options).binary())
                except Exception as error:
                    done.set_exception(error)
            del context

    def close(self) -> None:
        """Jobs are left only after an error or Ctrl-C. They are dropped, as the process could not end before them."""
        with contextlib.suppress(Empty):
            while True:
                self._jobs.get_nowait()
        for _ in range(self._most):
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
