"""Functions that choose among arrays or positions, and conversions between flat and nested positions."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from plait.ir.spec import BOOL, INT64
from plait.tracer import core, layouts
from plait.tracer.core import as_tracer
from plait.tracer.dispatch import Symbolic, concrete, implements
from plait.tracer.scalars import operand, result_type
from plait.tracer.state import current
from plait.tracer.surface.creation import array
from plait.tracer.surface.shapes import along, shape_of
from plait.tracer.tracer import Tracer


def _within(index: Tracer, extent: int, message: str) -> Tracer:
    index = index.astype(INT64, casting="same_kind", copy=False)
    core.check((index < 0) | (index >= extent), ValueError, message)
    return index


@implements(np.choose)
def choose(a: Any, choices: Sequence[Any]) -> Tracer:
    index = _within(as_tracer(a), len(choices), "invalid entry in choice array")
    dtype = result_type(*map(operand, choices))
    arrays = [as_tracer(choice, dtype) for choice in choices]
    chosen = functools.reduce(lambda rest, k: core.select(index == k, arrays[k], rest), range(len(arrays)), arrays[0])
    return core.deliver(chosen, None)


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Tracer:
    x = as_tracer(x)
    conditions = as_tracer(condlist, BOOL)
    masks = list(conditions if conditions.ndim > x.ndim else conditions[None])
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(as_tracer(masks), axis=0))
    result = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = current().calls.convert(piece)(x[mask], *args, **kw) if callable(piece) else piece
    return result


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Tracer:
    edges, side = as_tracer(bins), "left" if right else "right"
    rises, falls = np.any(edges[1:] > edges[:-1]), np.any(edges[1:] < edges[:-1])
    core.check(rises & falls, ValueError, "bins must be monotonically increasing or decreasing")
    found = np.searchsorted(np.where(falls, edges[::-1], edges), as_tracer(x), side)
    return core.select(falls, edges.size - found, found)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Tracer, ...]:
    shape = shape_of(shape)
    flat = _within(as_tracer(indices), math.prod(shape), f"an index is out of bounds for the shape {shape}")
    return tuple(flat // stride % n for n, stride in zip(shape, layouts.dense(shape).strides, strict=True))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any) -> Tracer:
    shape = shape_of(dims)
    parts = zip(multi_index, shape, layouts.dense(shape).strides, strict=True)
    return sum(_within(as_tracer(i), n, "invalid entry in coordinates array") * stride for i, n, stride in parts)


def _runs(x: Tracer, axis: int, positions: Any) -> Tracer:
    """`np.take` for known positions. A few runs of neighbours are slices, which fuse better than a look-up."""
    runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
    if len(runs) > 4 or not len(positions):
        return np.take(x, positions, axis)
    return core.concatenate([along(x, axis, slice(run[0], run[-1] + 1)) for run in runs], axis)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Tracer:
    x = np.ravel(as_tracer(arr)) if axis is None else as_tracer(arr)
    axis = normalize_axis_index(concrete(axis) or 0, x.ndim)
    return _runs(x, axis, np.delete(np.arange(x.shape[axis]), concrete(obj)))


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Tracer:
    x = np.ravel(as_tracer(arr)) if axis is None else as_tracer(arr)
    axis, at = normalize_axis_index(concrete(axis) or 0, x.ndim), concrete(obj)
    new, n = array(as_tracer(values, x.dtype), ndmin=x.ndim), x.shape[axis]
    if np.ndim(at) == 0 and not isinstance(at, slice):
        new = np.moveaxis(new, 0, axis)
    places = np.arange(n)[at] if isinstance(at, slice) else np.ravel(at)
    count = new.shape[axis] if len(places) == 1 else len(places)
    both = np.concatenate([x, np.broadcast_to(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))], axis)
    return _runs(both, axis, np.insert(np.arange(n), at, np.arange(n, n + count)))


class Flat(Symbolic):
    """`a.flat`."""

    def __init__(self, array: Tracer) -> None:
        self.array = array

    def as_array(self, dtype: Any) -> Tracer:
        return self.array.ravel()

    def knowable(self) -> bool:
        return self.array.knowable()

    def value(self) -> Any:
        return self.array.value().flat

    def __len__(self) -> int:
        return self.array.size

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self.array.ravel()[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        elements = self.array.flatten()
        elements[key] = value
        self.array[...] = elements.reshape(self.array.shape)


implements(np.ndarray.flat)(Flat)
