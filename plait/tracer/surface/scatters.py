"""Scatters other than by a subscript: `ufunc.at`, `reduceat`, `put` and `put_along_axis`."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from plait.ir.spec import INT64, is_float
from plait.tracer import core
from plait.tracer.core import as_tracer
from plait.tracer.dispatch import concrete, implements, name_of, not_yet
from plait.tracer.memory import index_dtype
from plait.tracer.surface.indexing import Key, in_mode, in_range, placed
from plait.tracer.surface.masks import unmasked
from plait.tracer.surface.reductions import UFUNC_COMBINERS, accumulator, combiner_of
from plait.tracer.surface.ufuncs import loop_dtypes
from plait.tracer.tracer import Tracer


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> None:
    key, b, where = unmasked(whole := core.require_writeable(a), indices, b)
    parts, values = Key(whole, key), as_tracer(b)
    x = parts.view
    dtype = loop_dtypes(ufunc, None, "unsafe", x.dtype, values.dtype, None)[-1]
    # NumPy converts back after each update. That can wait only if it merely rounds, or wraps as the operation does.
    wraps = {x.dtype.kind, dtype.kind} <= {"i", "u"} and ufunc not in (np.maximum, np.minimum, np.fmax, np.fmin)
    if not (dtype == x.dtype or wraps or (is_float(dtype) and is_float(x.dtype))):
        raise not_yet(f"{name_of(ufunc)}.at of {values.dtype} into {x.dtype}")
    values = core.widened(core.cast(values, x.dtype))
    if ufunc is np.subtract:
        ufunc, values = np.add, -values
    if not parts.picks:
        return core.assign(x, ufunc(x, values))
    return core.assign(x, core.scatter(combiner_of(ufunc, x.dtype), core.widened(x), *placed(parts, values), where))


def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Tracer:
    """Each result starts as the first element of its range, and the others are scattered onto it."""
    x, starts = as_tracer(array), as_tracer(indices).astype(INT64, casting="same_kind")
    axis = normalize_axis_index(concrete(axis), x.ndim)
    if starts.ndim != 1:
        raise ValueError("the indices of reduceat must be one-dimensional")
    core.check(starts < 0, IndexError, "the indices of reduceat cannot be negative")
    if (falls := starts[1:] < starts[:-1]).fixed() and falls.value().any():
        raise not_yet("reduceat with indices that decrease")
    core.check(falls, ValueError, "Plait's reduceat takes only indices that do not decrease")
    dtype = accumulator(ufunc, x.dtype, None if dtype is None else np.dtype(dtype), None)
    x = core.widened(core.cast(x, dtype))
    totals, steps = np.take(x, starts, axis), [core.iota(n, k, x.ndim) for k, n in enumerate(x.shape)]
    if starts.size:
        begun = core.tally(starts, core.literal(1, index_dtype(starts.size + 1)), x.shape[axis])
        later = begun.reshape(steps[axis].shape) == 0
        steps[axis] = np.cumsum(begun, dtype=begun.dtype).reshape(later.shape) - 1
        later &= steps[axis] >= 0
        totals = core.scatter(combiner_of(ufunc, dtype), totals, steps, x, later)
    return core.deliver(core.cast(totals, dtype), out)


for _ufunc in UFUNC_COMBINERS:
    implements(_ufunc.reduceat)(functools.partial(reduceat, _ufunc))
for _ufunc in (*UFUNC_COMBINERS, np.subtract):
    implements(_ufunc.at)(functools.partial(at, _ufunc))


def _put_flat(x: Tracer, index: Tracer, values: Tracer) -> None:
    core.assign(x, core.scatter("set", np.ravel(x), [in_range(index, x.size)], values).reshape(x.shape))


@implements(np.put, np.ndarray.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    x = core.require_writeable(a)
    index, values = in_mode(np.ravel(as_tracer(ind)), x.size, mode), as_tracer(v, x.dtype)
    if values.size and index.size:
        _put_flat(x, index, np.resize(values, index.size))


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x, index = core.require_writeable(arr), as_tracer(indices)
    if index.ndim != (1 if axis is None else x.ndim):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    if index.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if axis is None:
        return _put_flat(x, index, np.broadcast_to(as_tracer(values, x.dtype), index.shape))
    axis = normalize_axis_index(concrete(axis), x.ndim)
    x[tuple(index if k == axis else core.iota(n, k, x.ndim) for k, n in enumerate(x.shape))] = values
    return None
