"""What a trace and a cache need to know of a call's leaves: their types, and which of them share memory."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from plait.api import strides
from plait.api.array import Array
from plait.errors import UnsupportedError
from plait.ir.signature import ArrayType, is_scalar_type
from plait.ir.spec import Spec
from plait.runtime.devices import Device
from plait.tracer import static_key


class _ScalarTypes:
    """NumPy's scalars, which bfloat16 joins whenever ml_dtypes is imported, and some other types."""

    def __init__(self, *others: type) -> None:
        self._others = others

    def __contains__(self, cls: Any) -> bool:
        return cls in self._others or is_scalar_type(cls)


NUMPY_SCALARS, FREE_SCALARS = _ScalarTypes(), _ScalarTypes(int, float)
"""The second are the types of scalar that a trace serves whatever their values."""


def key_of(leaf: Any) -> Hashable:
    """Leaves with equal keys have equal descriptions."""
    cls: Any = type(leaf)
    if cls is Array:
        return leaf.form.key
    if cls is np.ndarray or cls is np.memmap:
        return leaf.shape, leaf.strides, leaf.dtype, leaf.flags.writeable
    return cls if cls is float or cls is int or cls in NUMPY_SCALARS else static_key(leaf)


def describe(leaf: Any) -> Any:
    """What `trace` is given for a leaf."""
    if isinstance(leaf, Array):
        return leaf.form.argument
    if isinstance(leaf, np.ndarray):
        strides.require_plain(leaf)
        return strides.type_of(leaf)
    if isinstance(leaf, Spec):
        raise TypeError("A Spec has no contents, so it can be given to `lower` but not to a call.")
    if type(leaf) in NUMPY_SCALARS:
        return ArrayType.dense(Spec((), strides.native(leaf.dtype)))._replace(scalar=True)
    if not isinstance(leaf, np.generic) and any(hasattr(type(leaf), name) for name in ("__array__", "__dlpack__")):
        raise UnsupportedError(
            f"A {type(leaf).__name__} cannot be an argument.", "Convert it with np.asarray or plait.import_array."
        )
    return leaf


def describe_alone(leaf: Any) -> Any:
    """As `describe`, for a program that must serve any array of the leaf's shape. Only the order of axes is kept."""
    own = ArrayType.dense(Spec(leaf.shape, strides.native(leaf.dtype))) if isinstance(leaf, Spec) else describe(leaf)
    if not isinstance(own, ArrayType) or (not own.packed and strides.dense_order(own.layout, own.span) is not None):
        return own
    return ArrayType.dense(Spec(own.layout.shape, own.dtype))._replace(writeable=own.writeable)


def common_device(leaves: Iterable[tuple[str, Any]], device: Device | None) -> Device | None:
    """The device that all these named leaves are on, which must be `device` if that is given."""
    for name, leaf in leaves:
        if isinstance(leaf, Array):
            device = device or leaf.device
            if leaf.device is not device:
                raise ValueError(
                    f"`{name}` is on {leaf.device!r}, but the call runs on {device!r}. Move it with plait.device_put."
                )
    return device


def _bounds(leaf: Any) -> tuple[int, int, int]:
    """An address space, and the bytes in it from which and up to which an array lies."""
    if not isinstance(leaf, Array):
        return 0, *byte_bounds(leaf)
    (space, start), (lowest, span) = leaf.storage.place(), strides.reach(leaf.form.type.layout)
    return space, start + lowest * leaf.itemsize, start + (lowest + span) * leaf.itemsize


def _owner(leaf: Any) -> int | None:
    """The identity of what holds an array's memory, unless that is unknown."""
    if isinstance(leaf, Array):
        return None if leaf.storage.exposed else id(leaf.storage)
    base = leaf if leaf.base is None else leaf.base
    return id(base) if type(base) is np.ndarray and base.flags.owndata else None


def _meet(a: Any, b: Any) -> bool:
    """Whether two arrays whose bounds overlap may have an element in common."""
    return isinstance(a, Array) or isinstance(b, Array) or np.may_share_memory(a, b, max_work=1000)


def overlapping(leaves: Sequence[Any], written: Collection[int]) -> list[list[int]]:
    """The groups of leaves in which a write to one may show in another."""
    arrays = [position for position, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray | Array)]
    owners = {_owner(leaves[position]) for position in arrays}
    if len(arrays) < 2 or (len(owners) == len(arrays) and None not in owners):
        return []
    groups: list[list[int]] = []
    end = (-1, 0)
    for (space, low, high), position in sorted((_bounds(leaves[p]), p) for p in arrays if leaves[p].size):
        if (space, low) >= end:
            groups.append([])
        groups[-1].append(position)
        end = max(end, (space, high))
    return [
        sorted(group)
        for group in groups
        if any(_meet(leaves[a], leaves[b]) for a in group if a in written for b in group if b != a)
    ]


def shared_types(leaves: Sequence[Any], group: Sequence[int]) -> dict[int, ArrayType] | None:
    """The types that place a group of leaves in one memory, if they are views of one array's elements."""
    members = [leaves[position] for position in group]
    if len({(each.dtype, id(each.storage) if isinstance(each, Array) else None) for each in members}) > 1:
        return None
    bounds, size = [_bounds(each) for each in members], members[0].itemsize
    start, end = min(low for _, low, _ in bounds), max(high for _, _, high in bounds)
    types = {}
    for position, leaf, (_, low, _) in zip(group, members, bounds, strict=True):
        own = describe(leaf)
        if (low - start) % size or (own.packed and strides.unit(leaf) != size):
            return None
        layout = own.layout._replace(offset=own.layout.offset - strides.reach(own.layout)[0] + (low - start) // size)
        first = None if position == group[0] else group[0]
        types[position] = own._replace(layout=layout, span=(end - start) // size, shares=first, packed=False)
    return types


def overlap_error(names: Iterable[str], advice: str = "Pass a copy of one.") -> ValueError:
    listing = " and ".join(f"`{name}`" for name in names)
    return ValueError(f"{listing} share memory, and the function writes to it. {advice}")
