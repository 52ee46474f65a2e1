"""What callers of the tracer give and get."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from plait.ir.graph import Graph
from plait.ir.signature import ArrayType, Signature


class DeviceArray(Protocol):
    """An array on a device, which the tracer may find in captured state.

    Its own operators and NumPy protocols must return NotImplemented if an operand `is_tracer`.
    """

    def __plait_type__(self) -> ArrayType:
        """Its layout in its buffer; the span is the whole buffer."""

    def __plait_version__(self) -> Hashable:
        """A value that changes whenever the buffer is written, or None if it can change unseen."""


@dataclass(frozen=True)
class Traced:
    graph: Graph
    signature: Signature
    constants: tuple[Any, ...]
    """For each constant input, a C-contiguous NumPy array of its spec, or a `DeviceArray` whose whole buffer it is."""
    static: frozenset[int]
    """The leaves, other than arrays, whose values the graph depends on."""
    captured: Callable[[], tuple[Any, ...] | None]
    """Gives None if captured state has changed so that the trace is stale, and else the current "captured" leaves.

    Each is a NumPy array or a `DeviceArray`, and has the `ArrayType` that its `Leaf` holds, `packed` included.
    """


def static_key(value: Any) -> Any:
    """A cache key that tells 1, 1.0 and True apart, and 0.0 from -0.0. Objects count by identity, and are held."""
    if isinstance(value, float | complex | np.generic | slice):
        return type(value), repr(value)
    if value is None or isinstance(value, int | str | bytes | np.dtype | range | frozenset):
        return type(value), value
    if hasattr(value, "__self__") and hasattr(value, "__func__"):
        return value  # A bound method is made anew on each look-up, and compares its object by identity.
    return id(value), _Held(value)


class _Held:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Held) and self.value is other.value


def is_tracer(value: Any) -> bool:
    """Whether `value` stands for an array or a Python scalar of a function that is being traced."""
    return hasattr(type(value), "__plait_traced__")
