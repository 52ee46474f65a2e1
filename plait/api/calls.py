"""Makes a call as its signature describes: leaves in, a run of the program, and results out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from plait.api import strides, verdicts
from plait.api.array import Array, device_put, form_of
from plait.api.bindings import Binding
from plait.api.leaves import overlapping
from plait.ir.signature import Alias, ArrayType, Computed, Fixed, Host, Memory, Scalar, Signature
from plait.ir.spec import Layout
from plait.runtime import transfer
from plait.runtime.execution import LoadedProgram, WorkingMemory
from plait.runtime.planning import reusable_inputs
from plait.runtime.storage import Storage
from plait.runtime.streams import Stream

Observer = Callable[[Stream, Sequence[Storage]], None]
"""Sees all the outputs of a run."""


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
        device, program = loaded.device, loaded.program
        self._device, self._specs = device, [program.buffers[buffer].spec for buffer in program.outputs]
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

        results = signature.results
        self.computed = {
            position: Binding(device, "out", ArrayType(spec.dtype, strides.tidy(result.layout), spec.size))
            for position, result in enumerate(results)
            if isinstance(result, Computed) and (spec := self._specs[result.output])
        }
        """How each computed result lies in its output."""
        self._forms = {position: form_of(device, *binding.type[:3]) for position, binding in self.computed.items()}
        self._sources = {p: result.output for p, result in enumerate(results) if isinstance(result, Computed)}
        self._used = list(self._sources.values())
        kept = {*self.written, *(result.leaf for result in results if isinstance(result, Alias))}
        self.donated = [leaf for leaf in donated if leaf in self.bindings and leaf not in kept]
        heirs = reusable_inputs(program, [memories[leaf] for leaf in self.donated if leaf in memories])
        self._heirs = {list(memories.values()).index(buffer): output for output, buffer in heirs.items()}
        """For the position of an array that is donated, the output that can take its memory."""

        self._plain = not (self.written or signature.checks or self.donated or observer)
        flat = all(child.kind == "leaf" for child in signature.tree.children) and signature.tree.kind in (
            "leaf",
            "tuple",
        )
        direct = flat and len(self.computed) == len(results)
        self._direct = list(zip(self._used, self._forms.values(), strict=True)) if direct else []
        self._is_tuple = signature.tree.kind == "tuple"

    def run(
        self, leaves: Sequence[Any], memory: WorkingMemory, on_device: bool, out: Mapping[int, Any] | None = None
    ) -> Any:
        """The nested results, as `Array`s if `on_device`. Those whose positions are in `out` are put there."""
        plain, device = self._plain, self._device
        arrays = []
        for position, offset in self._arrays:
            leaf = leaves[position]
            if type(leaf) is Array and leaf.form.offset == offset:
                storage = leaf.storage
                if storage.plain and storage.device is device:
                    arrays.append(storage)
                    continue
            arrays.append(storage := self.bindings[position].read(leaf, memory.stream))
            plain = plain and storage.plain
        values: Sequence[Any] = ()
        scalars: Sequence[Any] = ()
        if self.signature.steps:
            values = self.signature.host_values(leaves)
            scalars = [scalar.convert(values) for scalar in self._scalars]
        if plain and not out:
            outputs = (memory.ready or memory.launcher()).run(arrays, scalars)
        else:
            outputs = self._run_with_effects(leaves, memory, arrays, scalars, on_device, out or {})
        if on_device and self._direct and not out:
            if self._is_tuple:
                return tuple([Array(outputs[output], form) for output, form in self._direct])
            output, form = self._direct[0]
            return Array(outputs[output], form)
        return self.signature.tree.build(iter(self._results(leaves, values, memory, outputs, on_device, out or {})))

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
        outputs = launcher.run(arrays, scalars, into)
        for (position, _), storage in zip(self._arrays, arrays, strict=True):
            if storage.exposed and type(leaves[position]) is not Array:
                storage.block.wait()
        if self._observer:
            self._observer(stream, outputs)
        if self.signature.checks:
            pending.append(verdicts.Verdict(stream, self.signature.checks, outputs))
        if self.written or out or not on_device:
            for verdict in pending:
                verdict()
        elif pending:
            for output in self._used:
                outputs[output].checks, outputs[output].plain = tuple(pending), False
        for position, output in self.written.items():
            self.bindings[position].write(leaves[position], stream, outputs[output].snapshot())
        for position, target in out.items():
            source = outputs[self._sources[position]]
            if source.exposed:
                if type(target) is not Array:
                    source.wait()
            else:
                self.computed[position].write(target, stream, source.snapshot())
        return outputs

    def _destinations(self, leaves: Sequence[Any], out: Mapping[int, Any]) -> dict[int, Storage]:
        """The outputs that kernels can write straight to the caller's memory, since nothing else needs either."""
        if not out:
            return {}
        groups = overlapping([*out.values(), *leaves], range(len(out)))
        entangled, into = {member for group in groups for member in group}, {}
        for number, (position, target) in enumerate(out.items()):
            output = self._sources[position]
            alone = number not in entangled and self._used.count(output) == 1
            if alone and (storage := self.computed[position].in_place(target)):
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

    def _results(
        self,
        leaves: Sequence[Any],
        values: Sequence[Any],
        memory: WorkingMemory,
        outputs: list[Storage],
        on_device: bool,
        out: Mapping[int, Any],
    ) -> list[Any]:
        results: list[Any] = []
        fetched: dict[int, Any] = {}
        for position, result in enumerate(self.signature.results):
            if position in out:
                results.append(out[position])
            elif type(result) is Computed and on_device:
                results.append(Array(outputs[result.output], self._forms[position]))
            elif type(result) is Computed:
                spec, binding = self._specs[result.output], self.computed[position]
                if result.output not in fetched:
                    shape = result.layout.shape if binding.is_dense else spec.shape
                    fetched[result.output] = transfer.to_numpy(memory.stream, outputs[result.output], shape, spec.dtype)
                array = fetched[result.output]
                if not (binding.is_dense and array.shape == result.layout.shape):
                    array = strides.view_of(array, result.layout)
                results.append(array[()] if result.scalar else array)
            elif type(result) is Alias:
                results.append(self._alias(leaves[result.leaf], result.leaf, result.layout, on_device))
            elif type(result) is Host:
                results.append(values[result.step])
            elif type(result) is Fixed:
                results.append(result.value)
        return results

    def _alias(self, leaf: Any, position: int, layout: Layout | None, on_device: bool) -> Any:
        view = leaf if layout is None else self.bindings[position].view(leaf, layout)
        if position not in self.bindings or position in self.written or (type(view) is Array) == on_device:
            return view
        return device_put(view, self._device) if on_device else np.asarray(view)
