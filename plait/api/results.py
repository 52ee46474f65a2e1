"""Makes what a call returns out of its program's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait.api import strides
from plait.api.array import Array, device_put, form_of
from plait.api.bindings import Binding
from plait.ir.signature import Alias, ArrayType, Computed, Fixed, Host, Signature
from plait.ir.spec import Spec
from plait.runtime.devices import Device


class Results:
    def __init__(
        self, signature: Signature, device: Device, specs: Sequence[Spec], leaves: Mapping[int, Binding], written: Any
    ) -> None:
        """`specs` are the outputs', and `leaves` binds the leaves that are arrays, of which some are `written`."""
        self._signature, self._device, self._leaves, self._written = signature, device, leaves, written
        computed = {position: each for position, each in enumerate(signature.results) if isinstance(each, Computed)}
        specs = list(specs)
        for each in computed.values():
            specs[each.output] = each.memory(specs[each.output])
        self.sources = {position: result.output for position, result in computed.items()}
        """For each computed result, its output."""
        self.bindings = {
            position: Binding(
                device, "out", ArrayType(specs[r.output].dtype, strides.tidy(r.layout), specs[r.output].size)
            )
            for position, r in computed.items()
        }
        """How it lies in that output."""
        self._forms = {
            position: form_of(device, *binding.type[:3], True, computed[position].scalar)
            for position, binding in self.bindings.items()
        }
        self.host_specs = list(specs)
        """The outputs as NumPy arrays: shaped as a result, where that is the whole of one."""
        whole = {self.sources[p]: p for p, binding in self.bindings.items() if binding.is_dense}
        for output, position in whole.items():
            self.host_specs[output] = Spec(computed[position].layout.shape, specs[output].dtype)
        self._whole = set(whole.values())

        # Most functions return one new array, or a tuple of them.
        tree = signature.tree
        is_flat = tree.kind in ("leaf", "tuple") and all(child.kind == "leaf" for child in tree.children)
        is_direct = is_flat and len(computed) == len(signature.results)
        self._direct = list(zip(self.sources.values(), self._forms.values(), strict=True)) if is_direct else []
        self._as_they_are = is_direct and len(whole) == len(computed) and not any(r.scalar for r in computed.values())
        self._is_tuple = tree.kind == "tuple"

    def make(
        self, outputs: Any, on_device: bool, leaves: Sequence[Any], values: Sequence[Any], out: Mapping[int, Any] | None
    ) -> Any:
        """`outputs` holds storage if the results stay `on_device`, and else NumPy arrays of the `host_specs`."""
        if self._direct and not out:
            if on_device:
                if self._is_tuple:
                    return tuple([Array(outputs[output], form) for output, form in self._direct])
                output, form = self._direct[0]
                return Array(outputs[output], form)
            if self._as_they_are:
                return tuple([outputs[k] for k, _ in self._direct]) if self._is_tuple else outputs[self._direct[0][0]]
        made = []
        for position, result in enumerate(self._signature.results):
            if out and position in out:
                made.append(out[position])
            elif type(result) is Computed and on_device:
                made.append(Array(outputs[result.output], self._forms[position]))
            elif type(result) is Computed:
                array = outputs[result.output]
                array = array if position in self._whole else strides.view_of(array, result.layout)
                made.append(array[()] if result.scalar else array)
            elif type(result) is Alias:
                made.append(self._alias(leaves[result.leaf], result, on_device))
            elif type(result) is Host:
                made.append(values[result.step])
            elif type(result) is Fixed:
                made.append(result.value)
        return self._signature.tree.build(iter(made))

    def _alias(self, leaf: Any, result: Alias, on_device: bool) -> Any:
        """A leaf, or a view of it. Unless the call wrote to that, it is moved to where the other results are."""
        view = leaf if result.layout is None else self._leaves[result.leaf].view(leaf, result.layout)
        if result.leaf in self._written or (type(view) is Array) == on_device:
            return view
        return device_put(view, self._device) if on_device else np.asarray(view)
