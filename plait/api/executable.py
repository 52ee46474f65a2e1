"""A compiled function with fixed types, which a service calls: singly, concurrently, or through a scheduler."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from plait.api import saving, strides
from plait.api.array import Array, form_of
from plait.api.bindings import Binding
from plait.api.calls import Call
from plait.api.leaves import key_of, overlap_error, overlapping
from plait.api.ports import Parameters, Ports, check_array, spec_of
from plait.api.programs import Built
from plait.ir.signature import Alias, Computed
from plait.ir.spec import Spec
from plait.runtime import forks
from plait.runtime.devices import Device
from plait.runtime.execution import WorkingMemory
from plait.runtime.planning import Auxiliary
from plait.runtime.storage import Storage

if TYPE_CHECKING:
    from plait.api.lowered import Lowered

MOST_KEPT = 256


class Request(NamedTuple):
    """The checked arguments of one call."""

    leaves: list[Any]
    on_device: bool
    misfits: tuple[int, ...]
    """The leaves whose strides are not those that the program was compiled for."""
    out: dict[int, Any]
    """By the position of the result."""


class Executable:
    """What `lowered.compile()` and `plait.load` give."""

    def __init__(self, lowered: Lowered, call: Call, built: Built) -> None:
        self.lowered, self.call, self.built = lowered, call, built
        self.name, self.guid = lowered.name, lowered.graph.guid
        self.device: Device = call.loaded.device
        signature = call.signature
        self.inputs = Ports({x.name: spec_of(x) for x in signature.leaves if x.kind not in ("static", "captured")})
        self._result_names = list(signature.tree.names("out"))
        self._result_specs: dict[int, Spec] = {}
        for position, result in enumerate(signature.results):
            if isinstance(result, Computed):
                self._result_specs[position] = Spec(result.layout.shape, call.results.bindings[position].type.dtype)
            elif isinstance(result, Alias) and (own := signature.leaves[result.leaf].type):
                self._result_specs[position] = Spec((result.layout or own.layout).shape, own.dtype)
        self.outputs = Ports({self._result_names[position]: spec for position, spec in self._result_specs.items()})
        self._parameters = Parameters(self.name, signature, lowered.statics)
        self._accepted: dict[Hashable, tuple[bool, tuple[int, ...]]] = {}
        self._spare_memories: list[WorkingMemory] = []

    @property
    def auxiliary(self) -> tuple[Auxiliary, ...]:
        """The intermediates that a working memory holds, each with its size, alignment, lifetime and offset."""
        return self.call.loaded.plan.auxiliary

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run in the executable's own working memory. Calls from several threads take turns."""
        return self.run(self.request(args, kwargs), self.call.memory)

    def working_memory(self) -> WorkingMemory:
        """A queue, and room for the intermediates, for one thread at a time. It allocates when it is first used."""
        return WorkingMemory(self.call.loaded)

    def free_working_memory(self) -> None:
        """Release the intermediates of all working memories. Calls in flight finish first, and later ones allocate."""
        forks.refuse()
        self.call.loaded.memories.free()

    def execute(self, /, *args: Any, memory: WorkingMemory | None = None, out: Any = None, **kwargs: Any) -> Any:
        """Run alongside other calls: in `memory`, or else in a working memory that no other thread is using.

        `out` is nested as the results are, with an array to fill, or None, for each.
        """
        request = self.request(args, kwargs, out)
        if memory is None:
            try:
                memory = self._spare_memories.pop()
            except IndexError:
                memory = self.working_memory()
            try:
                return self.run(request, memory)
            finally:
                self._spare_memories.append(memory)
        if not isinstance(memory, WorkingMemory) or memory.loaded is not self.call.loaded:
            raise ValueError(f"`memory` must come from working_memory() of this executable, {self.name}.")
        if not memory.claim.acquire(blocking=False):
            raise RuntimeError("Another thread is using this working memory. Give each thread one of its own.")
        try:
            return self.run(request, memory)
        finally:
            memory.claim.release()

    def request(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], out: Any = None) -> Request:
        """Check the arguments of a call, and raise an error that names the first that is wrong."""
        call, leaves = self.call, self._parameters.leaves(args, kwargs)
        if (accepted := self._accepted.get(key := tuple(map(key_of, leaves)))) is None or self._parameters.by_value:
            self._parameters.check(leaves, self.device, call.written)
            misfits = [p for p, binding in call.bindings.items() if p < len(leaves) and not _fits(leaves[p], binding)]
            if len(self._accepted) >= MOST_KEPT:
                self._accepted = {}
            accepted = self._accepted[key] = any(type(leaf) is Array for leaf in leaves), tuple(misfits)
        leaves += self.lowered.captured()
        if call.written and (groups := overlapping(leaves, call.written)):
            names = [call.signature.leaves[position].name for position in groups[0]]
            raise overlap_error(names, "Pass a copy of one, or call the jitted function, which compiles for that.")
        return Request(leaves, *accepted, {} if out is None else self._targets(out))

    def _targets(self, out: Any) -> dict[int, Any]:
        given = self.call.signature.tree.leaves(out, "out")
        targets = {position: target for position, target in enumerate(given) if target is not None}
        for position, target in targets.items():
            if position not in self._result_specs:
                raise TypeError(f"`{self._result_names[position]}` must be None, since that result is not an array.")
            check_array(self._result_names[position], target, self._result_specs[position], self.device, True)
        if len(targets) > 1 and (groups := overlapping(list(targets.values()), range(len(targets)))):
            raise overlap_error([self._result_names[list(targets)[k]] for k in groups[0]], "Give each its own.")
        return targets

    def run(self, request: Request, memory: WorkingMemory) -> Any:
        leaves, on_device, misfits, out = request
        call = self.call
        if not (misfits or out):
            return call.run(leaves, memory, on_device)
        fitted = list(leaves)
        for position in misfits:
            fitted[position] = _refitted(leaves[position], call.bindings[position])
        direct = {
            p: target
            for p, target in out.items()
            if p in call.results.bindings and _takes(target, call.results.bindings[p])
        }
        results = call.run(fitted, memory, on_device, direct)
        for position in misfits:
            if position in call.written:
                leaves[position][...] = fitted[position]
        if len(direct) == len(out):
            return results
        flat = list(call.signature.tree.leaves(results))
        for position in out.keys() - direct.keys():
            out[position][...] = flat[position]
        return call.signature.tree.build(out.get(position, result) for position, result in enumerate(flat))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `plait.load` opens on any device. If that fails, an older file there is left whole."""
        saving.save(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return saving.restore, (saving.members(self, with_program=False),)

    def __repr__(self) -> str:
        return f"<executable {self.name}{self.inputs} -> {self.outputs} on {self.device!r}>"


def _fits(array: Any, binding: Binding) -> bool:
    own = array.form.type if type(array) is Array else strides.type_of(np.asarray(array))
    return own.layout.strides == binding.type.layout.strides and not own.packed


def _takes(target: Any, binding: Binding) -> bool:
    """Whether the binding can write to it. NumPy follows any strides."""
    return type(target) is not Array or (binding.order is not None and _fits(target, binding))


def _refitted(array: Any, binding: Binding) -> Any:
    """A copy with the strides of the binding."""
    dtype, layout, span = binding.type[:3]
    if type(array) is Array:
        device = array.device
        copy: Any = Array(Storage.empty(device, span * dtype.itemsize, None), form_of(device, dtype, layout, span))
    else:
        copy = strides.view_of(np.empty(span, dtype), layout)
    copy[...] = array
    return copy
