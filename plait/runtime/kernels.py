"""Turns kernels' text into code that a device runs, and remembers what it has built."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, NamedTuple

import pyopencl as cl

from plait.ir.program import Kernel, Program, link

log = logging.getLogger(__name__)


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
                module = self._from_source(missing, options)
                found.update(dict.fromkeys(module.names, module))
            for name, module in found.items():
                self._modules[name, options] = module
                self._modules.move_to_end((name, options))
            while len(self._modules) > self._capacity:
                self._modules.popitem(last=False)
        return found

    # `cl._Program` is pyopencl's program without its own disk cache and its warnings about logs of successful builds.

    def _from_source(self, kernels: list[Kernel], options: bytes) -> Module:
        handle = cl._Program(self._context, link(kernels))
        try:
            handle._build(options)
        except cl.Error as error:
            report = handle.get_build_info(self._context.devices[0], cl.program_build_info.LOG)
            raise RuntimeError(f"The OpenCL driver could not build Plait's kernels:\n{report}") from error
        return Module(tuple(kernel.name for kernel in kernels), handle)

    def _from_binary(self, binary: Binary, options: bytes) -> Module | None:
        try:
            handle = cl._Program(self._context, self._context.devices, [binary.code])
            handle._build(options)
        except cl.Error as error:
            log.info("the driver refused a stored binary, so its kernels are built from source: %s", error)
            return None
        return Module(binary.names, handle)
