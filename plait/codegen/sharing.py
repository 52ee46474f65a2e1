"""Shares kernels by structure.

The skeletons that one formula gives at different sizes are a lineage. Its first few kernels get their numbers baked in,
which lets the driver fold them. After that, only numbers that all of them had stay baked and the rest are arguments,
so that a function that is called on ever new sizes stops compiling. Its small CPU kernels are then *general* too:
they keep the loops and masks that other sizes need, and so have fewer skeletons. The schedule, and so every bit of
every result, is the same either way.
"""

from __future__ import annotations

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from plait.codegen import arithmetic
from plait.codegen.ctext import signed
from plait.codegen.library import outlined
from plait.codegen.statements import Skeleton
from plait.ir.program import Kernel, Size
from plait.ir.target import Target

_BAKED_VERSIONS = 3
_MOST_SKELETONS = 512
_MOST_VERSIONS = 64
_PLACEHOLDER = "kernel_name"

Numbers = tuple[np.generic, ...]


class Instance(NamedTuple):
    kernel: Kernel
    numbers: Numbers
    """Those that it takes as arguments."""
    statements: Mapping[int, int]
    """For each line of the kernel's body that holds a statement, which of the skeleton's that is."""
    loopy: Callable[[], Any]
    """Makes the loopy kernel that it was generated from."""

    @property
    def sizes(self) -> tuple[Size, ...]:
        return tuple([Size(int(number.view(signed(number.dtype))), number.dtype.itemsize) for number in self.numbers])


class _Version(NamedTuple):
    slots: tuple[Any, ...]
    """For each number, its baked value or the position of its argument."""
    kernel: Kernel
    statements: Mapping[int, int]

    def arguments(self, numbers: Numbers) -> Numbers | None:
        """The arguments that make this version stand for `numbers`, if there are any."""
        pairs = list(zip(self.slots, numbers, strict=True))
        if any(not isinstance(slot, int) and slot.tobytes() != number.tobytes() for slot, number in pairs):
            return None
        return tuple([number for slot, number in pairs if isinstance(slot, int)])


@dataclass
class _Lineage:
    rendered: int = 0
    steady: set[tuple[str, bytes]] | None = None
    """The numbers that every one of its kernels has had."""
    first_shapes: list[Hashable] = field(default_factory=list)

    def slots(self, numbers: Numbers, sizes: Sequence[int], room: int) -> tuple[Any, ...]:
        keys = {k: (number.dtype.char, number.tobytes()) for k, number in enumerate(numbers) if k not in sizes}
        self.rendered += 1
        self.steady = {key for key in keys.values() if self.steady is None or key in self.steady}
        passed = [k for k in range(len(numbers)) if keys.get(k) not in self.steady]
        if (self.rendered <= _BAKED_VERSIONS and not sizes) or len(passed) > room:
            return numbers
        arguments = {k: position for position, k in enumerate(passed)}
        return tuple(arguments.get(k, number) for k, number in enumerate(numbers))


_versions: OrderedDict[Hashable, list[_Version]] = OrderedDict()
_lineages: OrderedDict[Hashable, _Lineage] = OrderedDict()
_lock = threading.Lock()


def _recent[T](table: OrderedDict[Hashable, T], key: Hashable, default: T) -> T:
    found = table.setdefault(key, default)
    table.move_to_end(key)
    if len(table) > _MOST_SKELETONS:
        table.popitem(last=False)
    return found


def keeps_changing(lineage: Hashable, shapes: Hashable, target: Target) -> bool:
    """Whether the lineage had a few other shapes before it first met these."""
    with _lock:
        first = _recent(_lineages, (lineage, target), _Lineage()).first_shapes
        if shapes not in first and len(first) < _BAKED_VERSIONS:
            first.append(shapes)
        return shapes not in first


def _rendering(name: str, skeleton: Skeleton, slots: Sequence[Any]) -> Any:
    from plait.codegen.render import Rendering  # It imports loopy, which a cached program does without.

    return Rendering(name, skeleton, slots)


def _render(title: str, skeleton: Skeleton, slots: tuple[Any, ...], target: Target) -> _Version:
    body, statements = _rendering(_PLACEHOLDER, skeleton, slots).text()
    body, helpers = outlined(body, skeleton.helpers) if skeleton.outlines else (body, skeleton.helpers)
    preamble = arithmetic.pragmas(target) + helpers
    digest = hashlib.blake2b("\n".join((*preamble, body)).encode(), digest_size=6).hexdigest()
    name = f"{title}_{digest}"
    return _Version(slots, Kernel(name, body.replace(_PLACEHOLDER, name), preamble), statements)


def instantiate(
    title: str, lineage: Hashable, skeleton: Skeleton, numbers: Numbers, target: Target, bake: bool
) -> Instance:
    with _lock:
        versions = _recent(_versions, (skeleton, target), [])
        version = next(
            (v for v in versions if (v.arguments(numbers) == () if bake else v.arguments(numbers) is not None)), None
        )
        if version is None:
            room = target.max_arguments - sum(
                d.space in ("in", "out", "shared", "value") for d in skeleton.declarations
            )
            slots = (
                numbers
                if bake
                else _recent(_lineages, (lineage, target), _Lineage()).slots(numbers, skeleton.sizes, room)
            )
            versions.append(version := _render(title, skeleton, slots, target))
            del versions[:-_MOST_VERSIONS]
    slots, kernel, statements = version
    return Instance(
        kernel, version.arguments(numbers) or (), statements, lambda: _rendering(kernel.name, skeleton, slots).kernel
    )
