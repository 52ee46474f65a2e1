"""Shares kernels by structure.

A skeleton's first few uses get their numbers baked in, which lets the driver fold them. After that, the numbers that
have been seen to differ become arguments, so that a function that is called on ever new sizes stops compiling.
"""

from __future__ import annotations

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from plait.codegen import arithmetic
from plait.codegen.ctext import signed
from plait.codegen.statements import Skeleton
from plait.ir.program import Kernel, Size
from plait.ir.target import Target

_BAKED_VERSIONS = 3
_MOST_SKELETONS = 512
_MOST_VERSIONS = 64
_PLACEHOLDER = "kernel_name"

Numbers = tuple[np.generic, ...]


class Compiled(NamedTuple):
    kernel: Kernel
    sizes: tuple[Size, ...]
    loopy: Callable[[], Any]
    """Makes the loopy kernel that it was generated from."""


class _Version(NamedTuple):
    slots: tuple[Any, ...]
    """For each number, its baked value or the position of its argument."""
    kernel: Kernel

    def sizes(self, numbers: Numbers) -> tuple[Size, ...] | None:
        """The arguments that make this version stand for `numbers`, if there are any."""
        given: dict[int, Size] = {}
        for slot, number in zip(self.slots, numbers, strict=True):
            if isinstance(slot, int):
                size = Size(int(number.view(signed(number.dtype))), number.dtype.itemsize)
                if given.setdefault(slot, size) != size:
                    return None
            elif slot.tobytes() != number.tobytes():
                return None
        return tuple(given.values())


@dataclass
class _Family:
    seen: list[Numbers] = field(default_factory=list)
    versions: list[_Version] = field(default_factory=list)


_families: OrderedDict[tuple[Skeleton, Target], _Family] = OrderedDict()
_lock = threading.Lock()


def _generalise(seen: Sequence[Numbers], room: int) -> tuple[Any, ...]:
    """Slots that fit all of `seen`. Numbers that have always been equal share an argument."""
    arguments: dict[tuple[bytes, ...], int] = {}
    slots = []
    for column in zip(*seen, strict=True):
        history = tuple(number.tobytes() for number in column)
        slots.append(column[0] if len(set(history)) == 1 else arguments.setdefault(history, len(arguments)))
    return tuple(slots) if len(arguments) <= room else seen[-1]


def _rendering(name: str, skeleton: Skeleton, slots: Sequence[Any]) -> Any:
    from plait.codegen.render import Rendering  # It imports loopy, which a cached program does without.

    return Rendering(name, skeleton, slots)


def _render(title: str, skeleton: Skeleton, slots: Sequence[Any], target: Target) -> Kernel:
    body, preamble = _rendering(_PLACEHOLDER, skeleton, slots).text(), arithmetic.pragmas(target) + skeleton.helpers
    digest = hashlib.blake2b("\n".join((*preamble, body)).encode(), digest_size=6).hexdigest()
    name = f"{title}_{digest}"
    return Kernel(name, body.replace(_PLACEHOLDER, name), preamble)


def instantiate(title: str, skeleton: Skeleton, numbers: Numbers, target: Target, bake: bool) -> Compiled:
    with _lock:
        family = _families.setdefault((skeleton, target), _Family())
        _families.move_to_end((skeleton, target))
        if len(_families) > _MOST_SKELETONS:
            _families.popitem(last=False)
        version = next(
            (v for v in family.versions if (v.sizes(numbers) == () if bake else v.sizes(numbers) is not None)), None
        )
        if version is None:
            family.seen += [] if bake else [numbers]
            room = target.max_arguments - sum(d.space in ("in", "out", "value") for d in skeleton.declarations)
            slots = numbers if bake or len(family.seen) <= _BAKED_VERSIONS else _generalise(family.seen, room)
            family.versions.append(version := _Version(slots, _render(title, skeleton, slots, target)))
            del family.versions[:-_MOST_VERSIONS], family.seen[:-_MOST_VERSIONS]
    slots, kernel = version
    return Compiled(kernel, version.sizes(numbers) or (), lambda: _rendering(kernel.name, skeleton, slots).kernel)
