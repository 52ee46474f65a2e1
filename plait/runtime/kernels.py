"""Turns kernels' text into code that a device runs, and remembers what it has built."""

import contextlib
import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import pyopencl as cl

from plait.ir.program import SM_90A, Announce, Kernel, Program, link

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

    def __init__(self, context: Any, capacity: int = 4096) -> None:
        self._context = context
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
            return self._builder.submit(self._from_source, kernels, options).result
        except RuntimeError:  # An interpreter that is exiting starts no threads.
            return lambda: self._from_source(kernels, options)

    @contextlib.contextmanager
    def building_ahead(self) -> Iterator[Announce]:
        """Builds the kernels that it is told of in batches, while the caller makes more. `build` does the rest."""
        waiting: dict[bytes, list[Kernel]] = {}
        started: list[tuple[bytes, Callable[[], Module]]] = []
        seen: set[str] = set()

        def announce(kernel: Kernel, build_options: Sequence[str]) -> None:
            options = " ".join(build_options).encode()
            if kernel.name not in seen and (kernel.name, options) not in self._modules:
                seen.add(kernel.name)
                waiting.setdefault(options, []).append(kernel)
                if sum(len(each.body) for each in waiting[options]) >= _BATCH:
                    started.append((options, self._in_builder(waiting.pop(options), options)))

        yield announce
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
                wanted = [name for name in binary.names if name in kernels and name not in found]
                if wanted and (module := self._from_binary(binary, options)):
                    found.update(dict.fromkeys(wanted, module))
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

    # `cl._Program` is pyopencl's program without its own disk cache and its warnings about logs of successful builds.

    def _from_source(self, kernels: list[Kernel], options: bytes) -> Module:
        source = link(kernels)
        handle = cl._Program(self._context, source)
        try:
            handle._build(options)
            if SM_90A in source:
                ptx = bytes(handle.get_info(cl.program_info.BINARIES)[0]).replace(SM_90A.encode(), b"")
                ptx = ptx.replace(b".target sm_90", b".target sm_90a")
                handle = cl._Program(self._context, self._context.devices, [ptx])
                handle._build(options)
        except cl.Error as error:
            report = handle.get_build_info(self._context.devices[0], cl.program_build_info.LOG)
            raise BuildError(f"The OpenCL driver could not build Plait's kernels:\n{report}") from error
        return Module(tuple(kernel.name for kernel in kernels), handle)

    def _from_binary(self, binary: Binary, options: bytes) -> Module | None:
        try:
            handle = cl._Program(self._context, self._context.devices, [binary.code])
            handle._build(options)
        except cl.Error as error:
            log.info("the driver refused a stored binary, so its kernels are built from source: %s", error)
            return None
        return Module(binary.names, handle)
