"""An executable's parameters: their names and types, and whether the arguments of a call suit them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from plait.api import strides
from plait.api.array import Array
from plait.api.leaves import NUMPY_SCALARS, common_device
from plait.ir.signature import Leaf, Signature, static_text
from plait.ir.spec import Spec
from plait.runtime.devices import Device
from plait.tracer import static_key


class Ports(Sequence[Spec]):
    """The specs of an executable's inputs or outputs, by position and by name."""

    def __init__(self, specs: Mapping[str, Spec]) -> None:
        self._specs = dict(specs)
        self.names = tuple(specs)

    def __getitem__(self, key: Any) -> Any:
        return self._specs[key] if isinstance(key, str) else tuple(self)[key]

    def __iter__(self) -> Iterator[Spec]:
        return iter(self._specs.values())

    def __len__(self) -> int:
        return len(self._specs)

    def __repr__(self) -> str:
        return f"({', '.join(f'{name}: {spec}' for name, spec in self._specs.items())})"


def spec_of(leaf: Leaf) -> Spec:
    return Spec(leaf.type.layout.shape, leaf.type.dtype) if leaf.type else Spec((), leaf.kind)


class _Omitted:
    """In place of a static argument that was left out."""


class Parameters:
    """Takes arguments apart into the leaves of a signature. Those that are wholly static may be left out."""

    def __init__(self, function: str, signature: Signature, statics: Mapping[int, Any]) -> None:
        """`statics` holds the values of static leaves. A file does not: it has only their text."""
        self._function, self._signature, self._statics = function, signature, dict(statics)
        for step in signature.steps:
            if step.function == "leaf" and (leaf := signature.leaves[step.operands[0]]).kind == "static":
                self._statics[step.operands[0]] = (int if leaf.text.lstrip("-").isdecimal() else float)(leaf.text)
        self._is_flat = all(tree.kind == "leaf" for tree in signature.arguments)
        self._sizes = [len(list(tree.names(""))) for tree in signature.arguments]
        kinds = iter(leaf.kind for leaf in signature.leaves)
        found = [{next(kinds) for _ in range(size)} for size in self._sizes]
        self._needed = [name for name, kinds in zip(signature.parameters, found, strict=True) if kinds != {"static"}]
        self.by_value = any(leaf.kind == "static" for leaf in signature.leaves)
        """Whether the values of arguments must be checked, and not only their types."""

    def leaves(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any]:
        every = self._signature.parameters
        if self._is_flat and len(args) == len(every) and not kwargs:
            return list(args)
        names = every if len(args) + len(kwargs) == len(every) else self._needed
        given = dict(zip(names, args, strict=False))
        problems = [f"got {len(args)} by position"] * (len(args) > len(names))
        problems += [f"got `{name}` twice" for name in kwargs if name in given]
        problems += [f"has no `{name}`" for name in kwargs if name not in every]
        given.update(kwargs)
        problems += [f"`{name}` is missing" for name in self._needed if name not in given]
        if problems:
            raise TypeError(f"{self._function} takes ({', '.join(self._needed)}), but {problems[0]}.")
        leaves: list[Any] = []
        for name, tree, size in zip(every, self._signature.arguments, self._sizes, strict=True):
            omitted = (self._statics.get(position, _Omitted) for position in range(len(leaves), len(leaves) + size))
            leaves += tree.leaves(given[name], name) if name in given else list(omitted)
        return leaves

    def check(self, leaves: Sequence[Any], device: Device, written: Mapping[int, int]) -> None:
        for position, (value, leaf) in enumerate(zip(leaves, self._signature.leaves, strict=False)):
            if leaf.type:
                check_array(leaf.name, value, spec_of(leaf), device, position in written)
            elif leaf.kind != "static" and type(value).__name__ != leaf.kind:
                raise TypeError(f"`{leaf.name}` must be a Python {leaf.kind}, not a {type(value).__name__}.")
            elif leaf.kind == "static" and value is not _Omitted and not self._is_as_traced(position, value):
                raise ValueError(
                    f"{self._function} was compiled for `{leaf.name}` = {leaf.text}, not {value!r}. It can be left out."
                )

    def _is_as_traced(self, position: int, value: Any) -> bool:
        if position in self._statics:
            return static_key(value) == static_key(self._statics[position])
        # Nothing shows whether an object without a text of its own is the one that a file has a snapshot of.
        is_anonymous = type(value).__repr__ is object.__repr__
        return not is_anonymous and static_text(value) == self._signature.leaves[position].text


def check_array(name: str, value: Any, spec: Spec, device: Device, written: bool) -> None:
    """Raise unless `value` is an array of this spec that the device can use."""
    if isinstance(value, np.ndarray):
        strides.require_plain(value)
    elif type(value) is not Array and (written or type(value) not in NUMPY_SCALARS):
        raise TypeError(f"`{name}` must be an array of {spec}, not a {type(value).__name__}.")
    if value.shape != spec.shape or value.dtype.newbyteorder("=") != spec.dtype:
        kind = TypeError if value.shape == spec.shape else ValueError
        raise kind(f"`{name}` must be {spec}, not {Spec(value.shape, value.dtype)}.")
    if written and not (value.form.type if type(value) is Array else value.flags).writeable:
        raise ValueError(f"`{name}` is read-only, and the call writes to it.")
    common_device([(name, value)], device)
