"""Sorting, and the medians and quantiles that are read from a sorted array."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from plait.ir.routines import Sort
from plait.ir.spec import BOOL, INT64, is_float
from plait.tracer import core
from plait.tracer.core import as_tracer
from plait.tracer.dispatch import concrete, holds_symbolic, implements, not_yet, recent
from plait.tracer.surface.masks import with_mask
from plait.tracer.surface.reductions import axes_in
from plait.tracer.tracer import Tracer


def _turned(x: Tracer) -> Tracer:
    """Keys in the opposite order, with NaN still last."""
    return -x if is_float(x.dtype) else ~x


def _sorted(a: Any, axis: Any, positions: bool, descending: Any) -> Tracer:
    x = np.ravel(as_tracer(a)) if axis is None else as_tracer(a)
    if concrete(descending):
        result = _sorted(_turned(x), axis, positions, False)
        return result if positions else _turned(result)
    axis = normalize_axis_index(concrete(axis) or 0, x.ndim)
    if positions and (x.shape[axis] == 1 or not x.size):
        return core.full(x.shape, 0, INT64)
    return core.along_axis(lambda own: Sort(own, positions), x, axis)


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **keywords: Any) -> Tracer:
    """Every kind of sort is the stable one. NumPy judges the keywords."""
    np.sort([0], -1, kind, order, **keywords)
    return _sorted(a, axis, False, keywords.get("descending"))


@implements(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **keywords: Any) -> Tracer:
    np.sort([0], -1, kind, order, **keywords)
    return core.copy(_sorted(np.atleast_1d(as_tracer(a)), axis, True, keywords.get("descending")), "C")


@implements(*recent("top_k"))
def top_k(a: Any, k: Any, /, *, axis: Any = -1, mode: str = "largest", sorted: bool = True) -> tuple[Tracer, Tracer]:
    """They are always sorted, and the first of equals wins."""
    x, axis = (np.ravel(as_tracer(a)), 0) if axis is None else (as_tracer(a), concrete(axis))
    order, k = argsort(x, axis, descending=mode == "largest"), operator.index(concrete(k))
    if mode not in ("largest", "smallest") or k < 0 or k > x.shape[axis]:
        raise ValueError(f'mode must be "largest" or "smallest", and k from 0 to {x.shape[axis]}, not {mode!r} and {k}')
    order = np.take(order, np.arange(k), axis)
    return np.take_along_axis(x, order, axis), order


@implements(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Tracer:
    first, *others = map(as_tracer, keys)
    if any(key.shape != first.shape for key in others):
        raise ValueError("all keys need to be the same shape")
    order = argsort(first, axis)
    for key in others:
        order = np.take_along_axis(order, argsort(np.take_along_axis(key, order, axis), axis), axis)
    return order


def _partition(
    function: Callable[..., Tracer],
    a: Any,
    kth: Any,
    axis: Any = -1,
    kind: Any = "introselect",
    order: Any = None,
    descending: Any = None,
) -> Tracer:
    """A sorted array is partitioned at every place."""
    np.partition([0], 0, -1, kind, order)
    result, places = function(a, axis, descending=descending), as_tracer(kth)
    if places.dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    if result.size:
        length = result.shape[concrete(axis) or 0]
        core.check((places < -length) | (places >= length), ValueError, "kth is out of bounds")
    return result


implements(np.partition)(functools.partial(_partition, sort))
implements(np.argpartition)(functools.partial(_partition, argsort))
implements(np.ndarray.sort)(lambda a, *args, **keywords: core.assign(a, np.sort(a, *args, **keywords)))
implements(np.ndarray.partition)(lambda a, *args, **keywords: core.assign(a, np.partition(a, *args, **keywords)))


class _Samples:
    """An array whose reduced axes are one sorted axis, the last. `count` of its elements take part."""

    def __init__(self, a: Any, axis: Any, skips_nan: bool) -> None:
        mask, whole = with_mask(a)
        axes = axes_in(x := as_tracer(whole), axis)
        if mask is not None:
            highest = np.nan if is_float(x.dtype) else True if x.dtype == BOOL else np.iinfo(x.dtype).max
            x = core.select(~mask, highest, x)
        self.shape = tuple(n for k, n in enumerate(x.shape) if k not in axes)
        self.kept = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
        self.length, self.skips_nan = math.prod(x.shape[k] for k in axes), skips_nan and is_float(x.dtype)
        lines = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*self.shape, self.length)
        self.sorted = sort(lines)
        self.count: Any = np.sum(lines == lines, -1) if self.skips_nan else self.length if mask is None else mask.sum()

    def at(self, position: Any) -> Tracer:
        rows = [core.iota(n, k, len(self.shape)) for k, n in enumerate(self.shape)]
        return core.gather(self.sorted, [*rows, as_tracer(np.maximum(np.minimum(position, self.count - 1), 0), INT64)])

    def deliver(self, result: Tracer, leading: tuple[int, ...], out: Any, keepdims: bool) -> Tracer:
        if is_float(self.sorted.dtype) and self.length and not self.skips_nan:
            last = self.at(self.count - 1)
            result = core.select(last != last, last, result)
        return core.deliver(core.copy(result, "C").reshape(leading + (self.kept if keepdims else self.shape)), out)


def _median(
    skips_nan: bool, a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Tracer:
    samples = _Samples(a, axis, skips_nan)
    if not samples.length:
        return samples.deliver(np.mean(samples.sorted, -1), (), out, keepdims)
    low, high = samples.at((samples.count - 1) // 2), samples.at(samples.count // 2)
    middle = core.select(as_tracer(samples.count % 2 == 1), low, np.mean(np.stack([low, high], -1), -1))
    return samples.deliver(core.select(as_tracer(samples.count == 0), np.nan, middle), (), out, keepdims)


def _plotting(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    """Hyndman and Fan's family of continuous quantiles."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


_PICKED: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
}
"""The position of the quantile `q` among `n` samples, for the methods that pick one of them."""
_INTERPOLATED: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "interpolated_inverted_cdf": _plotting(0, 1),
    "hazen": _plotting(0.5, 0.5),
    "weibull": _plotting(0, 0),
    "median_unbiased": _plotting(1 / 3, 1 / 3),
    "normal_unbiased": _plotting(3 / 8, 3 / 8),
}


def _between(samples: _Samples, position: Any, dtype: np.dtype[Any]) -> Tracer:
    """Interpolated from the nearer neighbour, so that it is exact at both."""
    below = np.floor(position)
    low, high, part = samples.at(below), samples.at(below + 1), position - below
    rising = low + (high - low) * as_tracer(part, dtype)
    return core.select(as_tracer(part >= 0.5), high - (high - low) * as_tracer(1 - part, dtype), rising)


def _quantile(
    scale: int,
    skips_nan: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Tracer:
    samples, levels = _Samples(a, axis, skips_nan), as_tracer(q) if holds_symbolic(q) else np.asarray(q)
    # NumPy's versions differ in the dtype, so it is asked.
    model = kind(0) if (kind := q.__class__) in (int, float) else np.zeros((1,) * levels.ndim, levels.dtype)
    function = np.percentile if scale > 1 else np.quantile
    dtype = function(np.zeros(1, samples.sorted.dtype), model, method=method).dtype
    if method not in _PICKED | _INTERPOLATED or not samples.length:
        raise not_yet(f"A quantile by the method {method!r}, or of no elements,")
    core.check(~as_tracer((levels >= 0) & (levels <= scale), BOOL), ValueError, f"q must be in the range [0, {scale}]")
    if not samples.skips_nan:
        core.check(as_tracer(samples.count == 0), IndexError, "a quantile of no elements")
    fractions = (levels / scale)[(..., *[None] * len(samples.shape))]
    position = (_PICKED | _INTERPOLATED)[method](samples.count, fractions)
    is_picked = method in _PICKED or (method == "linear" and scale == 1 and not is_float(levels.dtype))
    result = samples.at(position) if is_picked else _between(samples, position, dtype)
    return samples.deliver(core.cast(result, dtype), levels.shape, out, keepdims)


implements(np.median)(functools.partial(_median, False))
implements(np.nanmedian)(functools.partial(_median, True))
implements(np.quantile)(functools.partial(_quantile, 1, False))
implements(np.nanquantile)(functools.partial(_quantile, 1, True))
implements(np.percentile)(functools.partial(_quantile, 100, False))
implements(np.nanpercentile)(functools.partial(_quantile, 100, True))
