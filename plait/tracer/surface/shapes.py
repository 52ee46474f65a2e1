"""Views, copies and joins: the functions that move elements and compute nothing."""

import math
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from plait.ir.primitives import Cast
from plait.ir.spec import Layout, Shape
from plait.tracer import core, layouts
from plait.tracer.core import as_tracer
from plait.tracer.dispatch import concrete, implements, not_yet
from plait.tracer.memory import Window
from plait.tracer.state import current
from plait.tracer.tracer import Tracer


def shape_of(shape: Any) -> Shape:
    """A shape that is given as an integer or a sequence of them."""
    shape = concrete(shape)
    return tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)


def _one_or_many(values: tuple[Any, ...]) -> Any:
    """The argument of a method that takes `f(1, 2)` and `f((1, 2))` alike."""
    return values[0] if len(values) == 1 else values


def _blank(a: Any) -> Any:
    """An array of the same shape and no size in memory, about which NumPy can answer questions."""
    return np.broadcast_to(False, as_tracer(a).shape)


@implements(np.broadcast)
def broadcast(*args: Any) -> SimpleNamespace:
    """Its measures only: it cannot be iterated over."""
    both = np.broadcast(*map(_blank, args))
    return SimpleNamespace(shape=both.shape, ndim=both.ndim, size=both.size)


implements(np.shape)(lambda a: as_tracer(a).shape)
implements(np.ndim)(lambda a: as_tracer(a).ndim)
implements(np.size)(lambda a, axis=None: np.size(_blank(a), concrete(axis)))


@implements(np.transpose, np.ndarray.T)
def transpose(a: Any, axes: Any = None) -> Tracer:
    x = as_tracer(a)
    order = range(x.ndim)[::-1] if axes is None else normalize_axis_tuple(concrete(axes), x.ndim)
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    return x.at(layouts.transposed(x.layout, order))


implements(np.ndarray.transpose)(lambda a, *axes: transpose(a, _one_or_many(axes) if axes else None))


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Tracer:
    order = list(range(np.ndim(a)))
    i, j = (normalize_axis_index(concrete(axis), len(order)) for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(a, order)


implements(np.ndarray.mT, np.matrix_transpose, np.linalg.matrix_transpose)(lambda x: swapaxes(x, -1, -2))


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Tracer:
    x = as_tracer(a)
    shape = np.broadcast_to(False, x.size).reshape(shape_of(shape)).shape
    if layouts.copy_order(x.true_layout, layouts.letter(order, "CFA", "C")) != tuple(range(x.ndim)) or order == "F":
        return transpose(reshape(transpose(x), shape[::-1], copy=copy))
    if not copy and layouts.reshaped(x.true_layout, shape) and (layout := layouts.reshaped(x.layout, shape)):
        return x.at(layout)
    if copy is False:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return core.copy(x, "C").at(layouts.dense(shape))


implements(np.ndarray.reshape)(
    lambda a, *shape, order="C", copy=None: reshape(a, _one_or_many(shape), order, copy=copy)
)


@implements(np.ravel)
def ravel(a: Any, order: str | None = "C") -> Tracer:
    x = as_tracer(a)
    x = transpose(x, layouts.copy_order(x.true_layout, order or "C"))
    return reshape(x, -1, copy=not layouts.is_contiguous(x.true_layout))


implements(np.ndarray.flatten)(lambda a, order="C": core.copy(ravel(a, order)))


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tracer:
    x = as_tracer(a)
    return reshape(x, _blank(x).squeeze(concrete(axis)).shape)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Tracer:
    x = as_tracer(array)
    return x.at(layouts.broadcast(x.layout, shape_of(shape)), writeable=False)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tracer, ...]:
    arrays = list(map(as_tracer, args))
    shape = np.broadcast_shapes(*[x.shape for x in arrays])
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in arrays)


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    x, offset = as_tracer(a), concrete(offset)
    axes = normalize_axis_tuple(concrete((axis1, axis2)), x.ndim)
    shape, strides, start = layouts.transposed(x.layout, [*[k for k in range(x.ndim) if k not in axes], *axes])
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(shape[-2] - row, shape[-1] - column), 0)
    start += row * strides[-2] + column * strides[-1]
    return x.at(Layout((*shape[:-2], count), (*strides[:-2], strides[-2] + strides[-1]), start), writeable=False)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Tracer:
    x, window, axis = as_tracer(x), shape_of(window_shape), concrete(axis)
    shape = np.lib.stride_tricks.sliding_window_view(_blank(x), window, axis).shape
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    _, strides, offset = x.layout
    return x.at(Layout(shape, (*strides, *[strides[k] for k in axes]), offset), writeable=False)


@implements(np.lib.stride_tricks.as_strided)
def as_strided(x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True) -> Tracer:
    x = as_tracer(x)
    steps = x.strides if strides is None else shape_of(strides)
    layout = Layout(
        x.shape if shape is None else shape_of(shape), tuple(s // x.itemsize for s in steps), x.layout.offset
    )
    lowest = layouts.flipped(layout, [axis for axis, step in enumerate(steps) if step < 0]).offset
    inside = lowest >= x.layout.offset and lowest + layouts.span(layout) <= x.layout.offset + x.size
    if not (inside and x.flags.c_contiguous and x.memory.original is None) or any(s % x.itemsize for s in steps):
        raise not_yet("as_strided, other than to whole elements of a C-contiguous array,")
    return x.at(layout, writeable)


implements(np.copy)(lambda a, order="K", subok=False: core.copy(as_tracer(a), order))
implements(np.ndarray.copy)(lambda a, order="C": a if a.scalar else core.copy(a, order))


@implements(np.ndarray.astype)
def astype(
    a: Tracer, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Tracer:
    dtype = core.supported(dtype)
    if not np.can_cast(a.dtype, dtype, casting):
        raise TypeError(f"Cannot cast array data from {a.dtype!r} to {dtype!r} according to the rule {casting!r}")
    if not copy and dtype == a.dtype and is_in_order(a, order):
        return a
    result = core.copy(core.cast(a, dtype), layouts.copy_order(a.true_layout, order))
    return core.fresh(result) if a.scalar else result


implements(np.astype)(lambda x, dtype, copy=True: astype(x, dtype, copy=copy))


def is_in_order(x: Tracer, order: str | None) -> bool:
    """Whether an array meets an `order=` keyword without being copied."""
    order = layouts.letter(order, "CFAK", "K")
    return order in "AK" or layouts.is_contiguous(x.true_layout, order)


@implements(np.ndarray.view)
def view(a: Tracer, dtype: Any = None) -> Tracer:
    if dtype is None or dtype is np.ndarray or (dtype := core.supported(dtype)) == a.dtype:
        return a.at(a.layout)
    if dtype.itemsize != a.itemsize or not {dtype.kind, a.dtype.kind} <= set("iu"):
        raise not_yet("A view with another dtype, other than between signed and unsigned,")
    parent, emit = a.memory, current().emit
    window = Window(
        parent, lambda: emit(Cast(dtype), parent.contents()), lambda node: parent.replace(emit(Cast(a.dtype), node))
    )
    window.original = parent.original
    return Tracer(window, a.layout, a.scalar, a.writeable)


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[Any], axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Tracer:
    parts = list(map(as_tracer, arrays))
    if axis is None:
        parts, axis = list(map(ravel, parts)), 0
    # Empty stand-ins let NumPy check the ranks and the casts, and choose the dtype.
    models = [np.empty((0,) * part.ndim, part.dtype) for part in parts]
    wanted = dtype if out is None else out.dtype
    dtype = np.concatenate(models, concrete(axis), dtype=wanted, casting=casting).dtype
    axis = normalize_axis_index(concrete(axis), parts[0].ndim)
    if len({(part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise ValueError(f"all the input array dimensions except for the concatenation axis must match: {shapes}")
    return core.deliver(core.concatenate([core.cast(part, dtype) for part in parts], axis), out)


implements(np.append)(lambda arr, values, axis=None: np.concatenate([as_tracer(arr), values], axis))


@implements(np.block)
def block(arrays: Any) -> Tracer:
    def joined(item: Any) -> tuple[Tracer, int]:
        """The array that nested lists make, and how deep they are."""
        if type(item) is not list:
            return as_tracer(item), 0
        parts, depths = zip(*map(joined, item), strict=True)
        if len(set(depths)) > 1:
            raise ValueError("List depths are mismatched.")
        rank = max(depths[0] + 1, *[part.ndim for part in parts])
        return concatenate([part.at(layouts.with_rank(part.layout, rank)) for part in parts], -1 - depths[0]), depths[
            0
        ] + 1

    return core.copy(joined(arrays)[0])


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Tracer:
    x = as_tracer(a)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    rolled = x
    for step, k in np.broadcast(concrete(shift), normalize_axis_tuple(concrete(axis), x.ndim, allow_duplicate=True)):
        cut = -int(step) % max(x.shape[k], 1)
        rolled = core.concatenate([along(rolled, k, slice(cut, None)), along(rolled, k, slice(cut))], int(k))
    return core.copy(rolled, layouts.copy_order(x.true_layout, "K"))


def along(x: Tracer, axis: int, key: Any) -> Tracer:
    """`x` indexed on one axis."""
    return x[(*[slice(None)] * axis, key)]


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Tracer:
    x, repeats = ravel(a) if axis is None or not np.ndim(a) else as_tracer(a), concrete(repeats)
    axis = normalize_axis_index(concrete(axis) or 0, x.ndim)
    if np.size(repeats) != 1:
        return np.take(x, np.repeat(np.arange(x.shape[axis]), repeats), axis)
    before, after, count = x.shape[: axis + 1], x.shape[axis + 1 :], operator.index(np.ravel(repeats)[0])
    spread = broadcast_to(along(x, axis + 1, None), (*before, count, *after))
    return reshape(spread, (*before[:-1], before[-1] * count, *after), copy=True)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Tracer:
    x, counts = as_tracer(A), shape_of(reps)
    rank = max(x.ndim, len(counts))
    pairs = list(zip((1,) * (rank - len(counts)) + counts, layouts.with_rank(x.layout, rank).shape, strict=True))
    spread = broadcast_to(reshape(x, [n for _, extent in pairs for n in (1, extent)]), sum(pairs, ()))
    return reshape(spread, list(map(math.prod, pairs)), copy=True)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Tracer:
    rows = np.moveaxis(as_tracer(arr), axis, -1)
    results = [as_tracer(func1d(rows[at], *args, **kwargs)) for at in np.ndindex(rows.shape[:-1])]
    if not results:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first, axis = results[0], normalize_axis_index(concrete(axis), rows.ndim)
    stacked = reshape(as_tracer(results, first.dtype), rows.shape[:-1] + first.shape)
    return np.moveaxis(stacked, range(rows.ndim - 1, stacked.ndim), range(axis, axis + first.ndim))
