"""Makes a call as its signature describes: leaves in, a run of the program, and results out."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from plait.api import verdicts
from plait.api.array import Array
from plait.api.bindings import Binding
from plait.api.leaves import overlapping
from plait.api.results import Results
from plait.ir.signature import Alias, Memory, Scalar, Signature
from plait.runtime import forks, shuttle, transfer
from plait.runtime.execution import LoadedProgram, WorkingMemory
from plait.runtime.planning import reusable_inputs, updated_inputs
from plait.runtime.storage import Storage
from plait.runtime.streams import Stream

Observer = Callable[[Stream, Sequence[Storage]], None]
"""Sees all the outputs of a run."""
_TURNS = [threading.RLock() for _ in range(64)]
"""Each array has one of these by its identity, so that making an array makes no lock."""


class Call:
    """A signature joined to its program. All that can be worked out before the leaves are known is worked out here."""

    def __init__(
        self,
        signature: Signature,
        loaded: LoadedProgram,
        donated: Collection[int] = (),
        observer: Observer | None = None,
    ) -> None:
        self.signature, self.loaded, self._observer = signature, loaded, observer
        self._device = device = loaded.device
        program = loaded.program
        self.memory = WorkingMemory(loaded, device.stream)
        """The working memory of single calls, which the lock of the device's stream guards."""
        self.bindings = {
            position: Binding(device, leaf.name, leaf.type)
            for position, leaf in enumerate(signature.leaves)
            if leaf.type
        }
        memories = {source.leaf: buffer for buffer, source in enumerate(signature.inputs) if isinstance(source, Memory)}
        self._arrays = [(leaf, self.bindings[leaf].type.layout.offset) for leaf in memories]
        self._scalars = [source for source in signature.inputs if isinstance(source, Scalar)]
        self.written = {
            position: write.output
            for write in signature.writes
            for position, binding in self.bindings.items()
            if write.leaf in (position, binding.type.shares) and binding.type.writeable
        }
        """For each leaf that is written, the output that holds its memory."""

        specs = [program.buffers[buffer].spec for buffer in program.outputs]
        self.results = Results(signature, device, specs, self.bindings, self.written)

        kept = {*self.written, *(result.leaf for result in signature.results if isinstance(result, Alias))}
        self.donated = [leaf for leaf in donated if leaf in self.bindings and leaf not in kept]
        heirs = reusable_inputs(program, [memories[leaf] for leaf in self.donated if leaf in memories])
        self._heirs = {list(memories.values()).index(buffer): output for output, buffer in heirs.items()}
        """For the position of an array that is donated, the output that can take its memory."""

        updated = updated_inputs(program, list(memories.values()))
        self._updated = {
            list(memories).index(write.leaf): write
            for write in signature.writes
            if write.leaf in memories and updated.get(write.output) == memories[write.leaf]
            if not (signature.checks or observer or write.output in self.results.sources.values())
            if list(self.written.values()).count(write.output) == 1 and self.bindings[write.leaf].order is not None
        }
        """By the position of an array, the write that kernels can make in the argument's own memory."""

        self._has_effects = bool(self.written or self.donated or observer)
        self._plain = not (self._has_effects or signature.checks)
        self._host_inputs = [self.bindings[leaf].spec for leaf in memories]
        self._small = self._plain and bool(specs) and shuttle.fits(device, self._host_inputs + specs)

    def run(
        self, leaves: Sequence[Any], memory: WorkingMemory, on_device: bool, out: Mapping[int, Any] | None = None
    ) -> Any:
        """The nested results, as `Array`s if `on_device`. Those whose positions are in `out` are put there."""
        if not self.written:
            return self._run(leaves, memory, on_device, out)
        # Calls that write the same device array take turns, or one would overwrite what the other has added.
        storages = {id(leaf.storage) for position in self.written if type(leaf := leaves[position]) is Array}
        forks.refuse()
        with contextlib.ExitStack() as turns:
            for number in sorted({hash((storage,)) % len(_TURNS) for storage in storages}):
                turns.enter_context(_TURNS[number])
            return self._run(leaves, memory, on_device, out)

    def _run(self, leaves: Sequence[Any], memory: WorkingMemory, on_device: bool, out: Mapping[int, Any] | None) -> Any:
        values: Sequence[Any] = ()
        scalars: Sequence[Any] = ()
        if self.signature.steps:
            values = self.signature.host_values(leaves)
            scalars = [scalar.convert(values) for scalar in self._scalars]
        if not on_device and self._small and not out and (fetched := self._run_small(leaves, memory, scalars)):
            return self.results.make(fetched, False, leaves, values, None)
        plain, has_effects, device, arrays = self._plain, self._has_effects, self._device, []
        for position, offset in self._arrays:
            leaf = leaves[position]
            if type(leaf) is Array and leaf.form.offset == offset:
                storage = leaf.storage
                if storage.plain and storage.device is device:
                    arrays.append(storage)
                    continue
                if storage.device is device and not (storage.exposed or storage.donated):
                    arrays.append(storage)
                    plain = False
                    continue
            arrays.append(storage := self.bindings[position].read(leaf, memory.stream))
            plain, has_effects = plain and storage.plain, has_effects or storage.exposed
        outputs: Any
        if has_effects or out:
            outputs = self._run_with_effects(leaves, memory, arrays, scalars, on_device, out or {})
        else:
            outputs = (memory.ready or memory.launcher()).run(arrays, scalars)
            if not plain:
                self._judge(verdicts.inherited(arrays), memory.stream, outputs, not on_device)
        if not on_device:
            specs = self.results.host_specs
            wanted = {output for position, output in self.results.sources.items() if not out or position not in out}
            outputs = {k: transfer.to_numpy(memory.stream, outputs[k], specs[k].shape, specs[k].dtype) for k in wanted}
        return self.results.make(outputs, on_device, leaves, values, out)

    def _run_small(self, leaves: Sequence[Any], memory: WorkingMemory, scalars: Sequence[Any]) -> list[Any] | None:
        """The outputs as NumPy arrays; or None, if another thread has the shuttle or a leaf is on the device."""
        launcher = memory.ready or memory.launcher()
        if (carrier := memory.shuttle) is None:
            specs = self._host_inputs, self.results.host_specs
            carrier = memory.shuttle = shuttle.Shuttle(self._device, memory.stream, *specs)
        if carrier.claim.locked():
            return None
        with carrier.claim:
            for (position, _), view in zip(self._arrays, carrier.inputs):  # noqa: B905
                leaf, binding = leaves[position], self.bindings[position]
                if type(leaf) is Array:
                    return None
                view[...] = leaf if binding.is_dense else binding.memory(leaf)
            carrier.run(launcher, scalars)
            return [view.copy() for view in carrier.outputs]

    def _run_with_effects(
        self,
        leaves: Sequence[Any],
        memory: WorkingMemory,
        arrays: list[Storage],
        scalars: Sequence[Any],
        on_device: bool,
        out: Mapping[int, Any],
    ) -> list[Storage]:
        stream, launcher = memory.stream, memory.launcher()
        into = self._destinations(leaves, out)
        into = self._take_donations(leaves, arrays) | into
        pending = verdicts.inherited(arrays)
        own = {} if pending else self._own_memories(leaves, arrays)
        into |= own
        outputs = launcher.run(arrays, scalars, into)
        for (position, _), storage in zip(self._arrays, arrays, strict=True):
            if storage.exposed and type(leaves[position]) is not Array:
                storage.block.wait()
        if self._observer:
            self._observer(stream, outputs)
        self._judge(pending, stream, outputs, bool(self.written or out or not on_device))
        for position, output in self.written.items():
            if output in own:
                own[output].version += 1
            else:
                self.bindings[position].write(leaves[position], stream, outputs[output].snapshot())
        for position, target in out.items():
            source = outputs[self.results.sources[position]]
            if source.exposed:
                if type(target) is not Array:
                    source.wait()
            else:
                self.results.bindings[position].write(target, stream, source.snapshot())
        return outputs

    def _judge(self, pending: list[verdicts.Verdict], stream: Stream, outputs: Sequence[Storage], now: bool) -> None:
        """Raise what this run or an earlier one has found, either `now` or when a result is read."""
        if self.signature.checks:
            pending.append(verdicts.Verdict(stream, self.signature.checks, outputs))
        if now:
            for verdict in pending:
                verdict()
        elif checks := tuple(pending):
            for output in self.results.sources.values():
                storage = outputs[output]
                storage.checks, storage.plain = checks, False

    def _own_memories(self, leaves: Sequence[Any], arrays: Sequence[Storage]) -> dict[int, Storage]:
        """The outputs that are written where their arguments lie: nothing else may still need the old contents."""
        own = {}
        for index, write in self._updated.items():
            leaf, storage = leaves[write.leaf], arrays[index]
            if type(leaf) is not Array:
                is_own = storage.exposed
            else:
                is_whole = storage is leaf.storage and leaf.nbytes == storage.nbytes
                is_own = is_whole and storage.plain and arrays.count(storage) == 1 and storage.is_unshared()
            if is_own:
                own[write.output] = storage
        return own

    def _destinations(self, leaves: Sequence[Any], out: Mapping[int, Any]) -> dict[int, Storage]:
        """The outputs that kernels can write straight to the caller's memory, since nothing else needs either."""
        if not out:
            return {}
        groups = overlapping([*out.values(), *leaves], range(len(out)))
        entangled, into = {member for group in groups for member in group}, {}
        for number, (position, target) in enumerate(out.items()):
            output = self.results.sources[position]
            alone = number not in entangled and list(self.results.sources.values()).count(output) == 1
            if alone and (storage := self.results.bindings[position].in_place(target)):
                into[output] = storage
        return into

    def _take_donations(self, leaves: Sequence[Any], arrays: list[Storage]) -> dict[int, Storage]:
        """Take the memory of each donated array that is the whole of managed storage, and pair it with an output."""
        into = {}
        for position in self.donated:
            leaf = leaves[position]
            if type(leaf) is not Array or leaf.storage.exposed or leaf.nbytes != leaf.storage.nbytes:
                continue
            if sum(type(other) is Array and other.storage is leaf.storage for other in leaves) > 1:
                continue
            heir = leaf.storage.donate()
            if leaf.storage in arrays:
                arrays[index := arrays.index(leaf.storage)] = heir
                if index in self._heirs and heir.owner is None:
                    into[self._heirs[index]] = heir
        return into
