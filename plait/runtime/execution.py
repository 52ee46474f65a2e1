"""Runs a program: what all its callers share, and the working memory that each has to itself."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.ir.program import Launch, Program
from plait.ir.spec import is_float
from plait.runtime import forks, profiling, transfer
from plait.runtime.devices import Device, Registry
from plait.runtime.launcher import Launcher
from plait.runtime.planning import MemoryPlan, lifetimes, plan_memory
from plait.runtime.shuttle import Shuttle
from plait.runtime.storage import Storage
from plait.runtime.streams import Stream


class LoadedProgram:
    """A program that is built for a device, with a value for each of its constants."""

    def __init__(
        self,
        device: Device,
        program: Program,
        constants: Sequence[Storage | NDArray[Any]] = (),
        outline: profiling.Outline = profiling.Outline("program"),  # noqa: B008
    ) -> None:
        self.device, self.program, self.outline = device, program, outline
        self.modules = device.kernels.build(program)
        self.plan = self._plan(program.run)
        self.memories = Registry()
        self._constants = dict(zip(self.having("constant"), constants, strict=True))
        for position in self.having("table"):
            table = program.buffers[position]
            self._constants[position] = np.frombuffer(table.bits, table.spec.dtype)
        self._shared: dict[int, Storage] | None = None
        self._lock = threading.Lock()

    def having(self, role: str) -> list[int]:
        return [position for position, buffer in enumerate(self.program.buffers) if buffer.role == role]

    def shared(self, stream: Stream) -> dict[int, Storage]:
        """The constant and prepared buffers that a run reads. The first caller makes them, and the others wait."""
        with self._lock:
            if self._shared is None:
                self._shared = self._prepare(stream)
                self._constants = {}
        return self._shared

    def _prepare(self, stream: Stream) -> dict[int, Storage]:
        program, prepared = self.program, self.having("prepared")
        used, needed = lifetimes(program.prepare + program.run), lifetimes(program.run)
        shared = {}
        for buffer, value in self._constants.items():
            if buffer in used:
                # What only the `prepare` launches read is borrowed for as long as they run.
                move = transfer.upload if buffer in needed else transfer.lend
                shared[buffer] = value if isinstance(value, Storage) else move(self.device, stream, value)
        for storage in shared.values():
            storage.wait()
        launcher = Launcher(self, stream, program.prepare, self._plan(program.prepare), shared, [], [], prepared)
        for buffer, storage in zip(prepared, launcher.run([]), strict=True):
            storage.wait()
            shared[buffer] = storage
        return {buffer: storage for buffer, storage in shared.items() if buffer in needed}

    def _plan(self, launches: Sequence[Launch]) -> MemoryPlan:
        return plan_memory(self.program, launches, self.device.offset_alignment, self.device.arena_limit)


class WorkingMemory:
    """One caller's queue, kernel objects and intermediates. Runs with different working memories overlap."""

    def __init__(self, loaded: LoadedProgram, stream: Stream | None = None) -> None:
        """Without a `stream` to share, it has one of its own."""
        self.loaded = loaded
        self.stream = stream or loaded.device.lease_stream(self)
        self.claim = threading.Lock()
        """Held by the thread that is using it."""
        self.ready: Launcher | None = None
        """What `launcher` gives, while the memory is allocated."""
        self.shuttle: Shuttle | None = None
        loaded.memories.add(self)
        loaded.device.memories.add(self)

    @property
    def nbytes(self) -> int:
        """How much it has allocated."""
        return sum(self.loaded.plan.arenas) if self.ready else 0

    def free(self) -> None:
        """Release the intermediates, once the runs that use them are over. The next run allocates them again."""
        if self.loaded.plan.arenas:
            self.ready = None

    def launcher(self) -> Launcher:
        if (launcher := self.ready) is None:
            forks.refuse()
            loaded, program = self.loaded, self.loaded.program
            sizes = [*loaded.plan.arenas, *(program.buffers[buffer].spec.nbytes for buffer in program.outputs)]
            if sum(sizes) > loaded.device.pool.capacity or max(sizes, default=0) > loaded.device.pool.largest:
                loaded.device.pool.require(sum(sizes), max(sizes))
            buffers = loaded.having("array"), loaded.having("scalar"), program.outputs
            shared = loaded.shared(self.stream)
            launcher = self.ready = Launcher(
                loaded, self.stream, program.run, loaded.plan, shared, *buffers, program.flow
            )
        return launcher


def measure(device: Device, program: Program, repeats: int = 5) -> list[float]:
    """The least time that each `run` launch takes, in seconds. Floats are 1, and integers 0, which is any index."""

    def made_up(role: str) -> list[NDArray[Any]]:
        specs = [buffer.spec for buffer in program.buffers if buffer.role == role]
        return [np.broadcast_to(np.array(is_float(spec.dtype), spec.dtype), spec.shape) for spec in specs]

    memory = WorkingMemory(LoadedProgram(device, program, made_up("constant")))
    arrays = [transfer.upload(device, memory.stream, array) for array in made_up("array")]
    scalars, launcher = [array[()] for array in made_up("scalar")], memory.launcher()
    return launcher.time(arrays, scalars, repeats)
