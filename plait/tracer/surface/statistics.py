"""Statistics that are made of other reductions, and comparisons of whole arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.ir.spec import FLOAT64, is_float, kind_of
from plait.tracer import core
from plait.tracer.core import as_tracer
from plait.tracer.dispatch import ON_COMPLEX, implements
from plait.tracer.surface.reductions import axes_in, reduce
from plait.tracer.tracer import Tracer

_MOST_COMPARED = 128
_BYTES = np.arange(256)
"""Up to here, comparing with every element of a table is as quick as searching it."""


def _numbers(x: Tracer, where: Any) -> Any:
    """A `where=` that also leaves out NaN."""
    if x.dtype.kind != "f":
        return where
    return x == x if where is True else (x == x) & where


@implements(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Tracer:
    return np.mean(x := as_tracer(a), axis, dtype, out, keepdims, where=_numbers(x, where))


def _nan_spread(function: Callable[..., Any]) -> Callable[..., Tracer]:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
    ) -> Tracer:
        counted = _numbers(x := as_tracer(a), where)
        result = function(x, axis, dtype, None, ddof, keepdims, where=counted)
        if x.dtype.kind == "f":
            result = core.select(np.count_nonzero(counted, axis, keepdims=keepdims) <= ddof, np.nan, result)
        return core.deliver(result, out)

    return spread


def _nan_extreme(ufunc: np.ufunc) -> Callable[..., Tracer]:
    def extreme(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Tracer:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    return extreme


def _nan_position(function: Callable[..., Any], worst: float) -> Callable[..., Tracer]:
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Tracer:
        if (x := as_tracer(a)).dtype.kind == "f" and x.size:
            core.check(np.all(x != x, axis), ValueError, "All-NaN slice encountered")
            x = core.select(x != x, worst, x)
        return function(x, axis, out, keepdims=keepdims)

    return position


implements(np.nanvar)(_nan_spread(np.var))
implements(np.nanstd)(_nan_spread(np.std))
implements(np.nanmax)(_nan_extreme(np.fmax))
implements(np.nanmin)(_nan_extreme(np.fmin))
implements(np.nanargmax)(_nan_position(np.argmax, -np.inf))
implements(np.nanargmin)(_nan_position(np.argmin, np.inf))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    x = as_tracer(a)
    if weights is None:
        result = np.mean(x, axis, keepdims=keepdims)
        total = as_tracer(x.size / result.size, result.dtype)
    else:
        w, axes = as_tracer(weights), axes_in(x, axis)
        if w.shape != x.shape:
            if axis is None:
                raise TypeError("Axis must be specified when shapes of a and weights differ.")
            if w.shape != tuple(x.shape[k] for k in axes):
                raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
            w = np.moveaxis(w[(..., *[None] * (x.ndim - w.ndim))], range(w.ndim), axes)
        dtype = np.result_type(x.dtype, w.dtype, *[FLOAT64] * (not is_float(x.dtype)))
        total = np.sum(w, axis, dtype, keepdims=keepdims)
        core.check(total == 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        result = np.sum(np.multiply(x, w, dtype=dtype), axis, keepdims=keepdims) / total
    return (result, core.fresh(np.broadcast_to(total, result.shape))) if returned else result


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tracer:
    return np.all(np.isclose(a, b, rtol, atol, equal_nan))


ON_COMPLEX[np.allclose] = allclose


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = as_tracer(a1), as_tracer(a2)
    return a.shape == b.shape and np.all((a == b) | ((a != a) & (b != b)) if equal_nan else a == b)


@implements(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Tracer:
    x, table = as_tracer(element), np.ravel(as_tracer(test_elements))
    if x.dtype.kind in "iu" and x.dtype.itemsize == 1 and x.size > _BYTES.size**2 and table.size > 8:
        found = core.gather(isin(_BYTES.astype(x.dtype), table), [x.astype(np.uint8).astype(np.int32)])
    elif min(x.size, table.size) > _MOST_COMPARED and kind_of(x.dtype) == kind_of(table.dtype):
        table = np.sort(table)
        found = core.gather(table, [np.searchsorted(table, x)]) == x
    else:
        found = np.any(x[..., None] == table, axis=-1)
    return core.copy(~found if invert else found, "C")
