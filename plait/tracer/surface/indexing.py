"""`a[key]` and `a[key] = value`, with slices, integer arrays and masks."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from plait.ir.node import Node
from plait.ir.spec import BOOL, INT32, INT64, Layout, is_float
from plait.tracer import core, layouts
from plait.tracer.core import as_tracer
from plait.tracer.dispatch import Symbolic, concrete, data_dependent_shape, implements
from plait.tracer.memory import Window, index_dtype, strided
from plait.tracer.scalars import HostScalar
from plait.tracer.tracer import Tracer

_INVALID = "only integers, slices (`:`), ellipsis (`...`), None and integer or boolean arrays are valid indices"

Picks = dict[int, Tracer]
"""The index arrays of a key, each under the first axis that it applies to."""


def _entry(item: Any) -> Any:
    """One part of a key as None, an ellipsis, a slice, an int, or a tracer of integers or booleans."""
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if type(item) is HostScalar:
        item = item.value()
    if not isinstance(item, Symbolic | bool | np.bool_ | np.ndarray) and hasattr(item, "__index__"):
        return as_tracer(item) if hasattr(item, "__plait_type__") else operator.index(item)
    if isinstance(item, str):
        raise IndexError(_INVALID)
    index = as_tracer(item, INT64 if isinstance(item, list | tuple) and not len(item) else None)
    if is_float(index.dtype):
        raise IndexError(_INVALID)
    return int(index.value()) if index.scalar and index.dtype != BOOL and index.fixed() else index


def _width(entry: Any) -> int:
    """How many axes of the array a part of a key uses up."""
    if entry is None or entry is ...:
        return 0
    return entry.ndim if type(entry) is Tracer and entry.dtype == BOOL else 1


class Key:
    """A key taken apart: the `view` that its slices and integers give, and the index arrays that apply to that."""

    def __init__(self, x: Tracer, key: Any) -> None:
        entries = [_entry(item) for item in (key if isinstance(key, tuple) else (key,))]
        spare, ellipses = x.ndim - sum(map(_width, entries)), sum(entry is ... for entry in entries)
        if ellipses > 1:
            raise IndexError("an index can only have a single ellipsis ('...')")
        if spare < 0:
            raise IndexError(
                f"too many indices for array: array is {x.ndim}-dimensional, but {x.ndim - spare} were indexed"
            )
        self.picks: Picks = {}
        self.gives_scalar = not ellipses
        self.view = x.at(self._walk(x.layout, entries if ellipses else [*entries, ...], spare))
        advanced = [k for k, entry in enumerate(entries) if type(entry) in (int, Tracer)]
        adjacent = not advanced or advanced[-1] - advanced[0] == len(advanced) - 1
        self.place = min(self.picks, default=0) if adjacent else 0
        """Where the axes of the index arrays go in the result."""

    def _walk(self, layout: Layout, entries: Sequence[Any], spare: int) -> Layout:
        axes: list[tuple[int, int]] = []
        axis, offset = 0, layout.offset
        for entry in entries:
            width = spare if entry is ... else _width(entry)
            taken = list(zip(layout.shape[axis : axis + width], layout.strides[axis : axis + width], strict=True))
            if type(entry) is int:
                ((n, stride),), taken = taken, []
                if not -n <= entry < n:
                    raise IndexError(f"index {entry} is out of bounds for axis {axis} with size {n}")
                offset += entry % n * stride
            elif type(entry) is slice:
                ((n, stride),) = taken
                picked = range(*entry.indices(n))
                offset, taken = offset + picked.start * stride * bool(picked), [(len(picked), stride * picked.step)]
            elif entry is None:
                taken = [(1, 0)]
            elif entry is not ...:
                if entry.dtype == BOOL and entry.shape != (shape := tuple(n for n, _ in taken)):
                    raise IndexError(f"boolean index of shape {entry.shape} did not match axes of shape {shape}")
                self.picks[len(axes)], taken = entry if taken else entry[None], taken or [(1, 0)]
            axes += taken
            axis += width
        return Layout(tuple([n for n, _ in axes]), tuple([stride for _, stride in axes]), offset)

    @property
    def mask(self) -> tuple[int, Tracer] | None:
        """The axis and the mask, if the only index array is a mask."""
        if len(self.picks) == 1 and next(iter(self.picks.values())).dtype == BOOL:
            return next(iter(self.picks.items()))
        return None

    def positions(self) -> Picks:
        """The index arrays, with each mask as the positions that it picks."""
        picks = {}
        for axis, index in self.picks.items():
            if index.dtype != BOOL:
                picks[axis] = index
            elif index.knowable():
                picks.update(enumerate(map(as_tracer, np.nonzero(index.value())), axis))
            else:
                raise data_dependent_shape("a selection by a mask and other index arrays")
        return picks


def in_range(index: Tracer, extent: int) -> Tracer:
    """Indices checked against an axis, with the negative ones counted from its end."""
    if index.dtype.kind not in "iu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    unsigned = index.dtype.kind == "u" and index.itemsize < 8
    index = core.cast(index, index_dtype(extent) if np.can_cast(index.dtype, INT32) else INT64)
    message = f"an index is out of bounds for an axis with size {extent}"
    if extent == 0 and index.size:
        raise IndexError(message)
    core.check((index < -extent) | (index >= extent), IndexError, message)
    if unsigned or (index.fixed() and not (index.value() < 0).any()):
        return index
    return core.select(index < 0, index + extent, index)


def _spelled_out(x: Tracer, picks: Picks, place: int) -> tuple[list[Tracer], list[int]]:
    """An index array for every axis, and where each axis of NumPy's result is among theirs."""
    try:
        shape = np.broadcast_shapes(*[index.shape for index in picks.values()])
    except ValueError:
        shapes = " ".join(str(index.shape) for index in picks.values())
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None
    rest = [axis for axis in layouts.iteration_order([x.layout]) if axis not in picks]
    rank = len(shape) + len(rest)
    indices = {axis: core.iota(x.shape[axis], len(shape) + k, rank) for k, axis in enumerate(rest)}
    for axis, index in picks.items():
        checked = np.broadcast_to(index, shape) if 0 in shape else index
        indices[axis] = in_range(checked[(..., *[None] * len(rest))], x.shape[axis])
    order = [len(shape) + rest.index(axis) for axis in sorted(rest)]
    order[place:place] = range(len(shape))
    return [indices[axis] for axis in range(x.ndim)], order


def pick(x: Tracer, picks: Picks, place: int) -> Tracer:
    """Advanced indexing. As in NumPy, the axes of the index arrays go to `place`, and are the slowest in memory."""
    indices, order = _spelled_out(x, picks, place)
    result = core.gather(x, indices)
    return result.at(layouts.transposed(result.layout, order))


def placed(parts: Key, value: Tracer) -> tuple[list[Tracer], Tracer]:
    """The indices and values of a scatter that puts `value` at a key."""
    indices, order = _spelled_out(parts.view, parts.positions(), parts.place)
    shape = np.broadcast_shapes(*[index.shape for index in indices])
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value[0]
    spread = layouts.broadcast(value.layout, tuple(shape[axis] for axis in order))
    return indices, value.at(layouts.transposed(spread, layouts.inverse(tuple(order))))


def _window(x: Tracer, picks: Picks) -> Tracer:
    """The view that traced scalar indices give."""
    picks = {axis: index.snapshot(scalar=True) for axis, index in picks.items()}
    kept = tuple(1 if axis in picks else n for axis, n in enumerate(x.shape))

    def store(node: Node) -> None:
        hits = [core.iota(x.shape[axis], axis, x.ndim) == in_range(i, x.shape[axis]) for axis, i in picks.items()]
        for hit in hits[1:]:
            hits[0] = hits[0] & hit
        core.assign(x, core.select(hits[0], Tracer.of(strided(node, layouts.dense(kept))), x))

    window = Window(x.memory, lambda: pick(x, picks, 0).node, store)
    return Tracer(window, layouts.dense(window.node.shape), writeable=x.writeable)


def read(parts: Key) -> Tracer:
    if not parts.picks:
        result = parts.view
    elif all(index.scalar for index in parts.picks.values()):
        result = _window(parts.view, parts.picks)
    else:
        result = pick(parts.view, parts.positions(), parts.place)
    is_scalar = parts.gives_scalar and not result.shape
    return result.snapshot(is_scalar) if is_scalar or result.scalar else result


def write(parts: Key, value: Any) -> None:
    if not parts.picks:
        core.assign(parts.view, value)
    elif not any(index.shape for index in parts.picks.values()):
        core.assign(_window(parts.view, parts.picks), value)
    elif all(index.fixed() for index in parts.picks.values()):
        _assign_known(parts, as_tracer(value, parts.view.dtype))
    else:
        core.assign(parts.view, core.scatter("set", parts.view, *placed(parts, as_tracer(value, parts.view.dtype))))


def _assign_known(parts: Key, value: Tracer) -> None:
    """With indices that are known, each element can look up what is written to it. Unlike a scatter, that fuses."""
    picks, x = parts.positions(), parts.view
    sources = np.full(x.shape, -1, index_dtype(value.size))
    front = np.moveaxis(sources, list(picks), range(len(picks)))
    key = tuple(index.value() for index in picks.values())
    shape, depth = list(front[key].shape), front[key].ndim - (x.ndim - len(picks))
    shape[: depth + parts.place] = shape[depth : depth + parts.place] + shape[:depth]
    numbers = np.empty(shape, sources.dtype)
    numbers[...] = np.arange(value.size).reshape(value.shape)
    front[key] = np.moveaxis(numbers, range(parts.place, parts.place + depth), range(depth))
    if numbers.size:
        found = as_tracer(sources)
        core.assign(x, core.select(found >= 0, core.gather(np.ravel(value), [found]), x))


def in_mode(index: Tracer, extent: int, mode: str) -> Tracer:
    """Indices as `take` and `put` understand them."""
    if index.dtype == BOOL or mode != "raise" or not index.size:
        index = index.astype(INT64, casting="same_kind" if index.size else "unsafe")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    return index if mode == "raise" else index % extent if mode == "wrap" else np.clip(index, 0, extent - 1)


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Tracer:
    x, index = np.ravel(as_tracer(a)) if axis is None else as_tracer(a), as_tracer(indices)
    axis = normalize_axis_index(concrete(axis) or 0, x.ndim)
    index = in_mode(index, x.shape[axis], mode)
    rank = x.ndim - 1 + index.ndim
    indices = [core.iota(n, k if k < axis else k + index.ndim - 1, rank) for k, n in enumerate(x.shape) if k != axis]
    indices.insert(axis, in_range(index[(..., *[None] * (x.ndim - axis - 1))], x.shape[axis]))
    return core.deliver(core.gather(x, indices), out)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tracer:
    x, index = np.ravel(as_tracer(arr)) if axis is None else as_tracer(arr), as_tracer(indices)
    axis = normalize_axis_index(concrete(axis) or 0, x.ndim)
    if index.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return core.gather(x, [in_range(index, n) if k == axis else core.iota(n, k, x.ndim) for k, n in enumerate(x.shape)])
