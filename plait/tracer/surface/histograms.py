"""Counting into bins. Each element finds its bin, or -1, and a scatter adds them up."""

import math
import operator
from typing import Any

import numpy as np

from plait.ir.spec import BOOL, FLOAT64, INT64
from plait.tracer import core
from plait.tracer.core import as_tracer, cast, select
from plait.tracer.dispatch import concrete, data_dependent_shape, holds_symbolic, implements, not_yet
from plait.tracer.memory import index_dtype
from plait.tracer.state import current
from plait.tracer.surface.masks import with_mask
from plait.tracer.tracer import Tracer


def _totals(bins: Tracer, count: int, weights: Tracer | None) -> Tracer:
    """How many elements each bin has, or the sum of their weights."""
    values = core.literal(1, index_dtype(bins.size + 1)) if weights is None else core.widened(weights)
    # The bins are stored between two kernels, so the narrower the better.
    totals = core.tally(cast(bins, np.min_scalar_type(-count - 1)), values, count)
    return cast(totals, INT64 if weights is None else weights.dtype)


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Tracer:
    counted, x, weights = with_mask(x, weights) if concrete(minlength) else (None, x, weights)
    bins, count = as_tracer(x), operator.index(concrete(minlength))
    if bins.ndim != 1 or count < 0 or (weights is not None and np.shape(weights) != bins.shape):
        raise ValueError("bincount takes one dimension, weights of the same length, and a minlength of at least 0")
    bins = bins.astype(INT64, casting="same_kind", copy=False)
    if (bins.fixed() and counted is None) or not count:
        if bins.size and not bins.knowable():
            raise data_dependent_shape("np.bincount without `minlength`")
        count = max(count, int(bins.value().max()) + 1) if bins.size else count
    message = "np.bincount takes only values in range(minlength) here, since the length of its result is fixed"
    with current().only(counted):
        core.check((bins < 0) | (bins >= count), ValueError, message)
    bins = bins if counted is None else select(~counted, -1, bins)
    return _totals(bins, count, None if weights is None or not bins.size else as_tracer(weights, FLOAT64))


def _even_edges(x: Tracer, count: int, limits: Any, dtype: np.dtype[Any]) -> Tracer:
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    if not holds_symbolic(limits) and (limits is not None or not x.size):
        return as_tracer(np.histogram_bin_edges(np.empty(0, dtype), count, limits))
    low, high = (x.min(), x.max()) if limits is None else limits
    message = "the range of a histogram must be finite, and must not fall"
    core.check(as_tracer(~(np.isfinite(low) & np.isfinite(high) & (low <= high))), ValueError, message)
    margin = (low == high) * 0.5 if limits is not None else cast(low == high, (low * 0.5).dtype) * 0.5
    return np.linspace(low - margin, high + margin, count + 1, dtype=dtype)


def _edges(x: Tracer, bins: Any, limits: Any, dtype: np.dtype[Any]) -> Tracer:
    if isinstance(bins, str):
        raise data_dependent_shape(f"a histogram with bins={bins!r}")
    if np.ndim(bins) == 0:
        return _even_edges(x, operator.index(concrete(bins)), limits, dtype)
    if (edges := core.copy(as_tracer(bins))).ndim != 1:
        raise ValueError("`bins` must be 1d, when an array")
    core.check(edges[:-1] > edges[1:], ValueError, "`bins` must increase monotonically, when an array")
    return edges


def _bins(x: Tracer, edges: Tracer, even: bool) -> Tracer:
    """The bin of each element. The last bin holds its upper edge too."""
    count, inside = edges.size - 1, (x >= edges[0]) & (x <= edges[-1])
    if not even:
        return select(~inside, -1, np.minimum(np.searchsorted(edges, x, "right"), count) - 1)
    core.check(edges[:-1] >= edges[1:], ValueError, "Too many bins for the range of the data")
    # The estimate can be off by one next to an edge.
    wide, first, last = (core.widened(cast(value, edges.dtype)) for value in (x, edges[0], edges[-1]))
    found = np.minimum(cast(select(~inside, 0, (wide - first) / (last - first) * count), index_dtype(count)), count - 1)
    found += cast(wide >= core.gather(edges, [found + 1]), found.dtype) - (wide < core.gather(edges, [found]))
    return select(~inside, -1, np.minimum(found, count - 1))


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Tracer:
    x = np.ravel(as_tracer(a))
    dtype = np.result_type(np.uint8 if x.dtype == BOOL else x.dtype, *(() if range is None else range))
    return _edges(cast(x, np.dtype(np.uint8)) if x.dtype == BOOL else x, bins, range, (np.empty(0, dtype) * 0.5).dtype)


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    counted, a, weights = with_mask(a, weights) if range is not None or np.ndim(bins) else (None, a, weights)
    x, edges = as_tracer(a), histogram_bin_edges(a, bins, range)
    if weights is not None and (weights := as_tracer(weights)).shape != x.shape:
        raise ValueError("weights should have the same shape as a.")
    if weights is not None and weights.dtype == BOOL:
        raise not_yet("A histogram with boolean weights")
    found = _bins(np.ravel(x), edges, np.ndim(bins) == 0)
    found = found if counted is None else select(~counted, -1, found)
    totals = _totals(found, edges.size - 1, None if weights is None else np.ravel(weights))
    return totals / cast(np.diff(edges), FLOAT64) / totals.sum() if density else totals, edges


@implements(np.histogramdd)
def histogramdd(sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    points = as_tracer(sample)
    axes = list(points.T if hasattr(sample, "shape") and points.ndim == 2 else np.atleast_2d(points))
    each = list(bins) if np.iterable(bins) else [bins] * len(axes)
    edges, found = [], core.full(axes[0].shape, 0, INT64)
    for x, own, limits in zip(axes, each, [None] * len(axes) if range is None else range, strict=True):
        dtype = np.result_type(*([x.dtype] if limits is None else limits), 0.5)
        edges.append(_edges(x, own, limits, dtype))
        place = _bins(x, edges[-1], False)
        found = select((found < 0) | (place < 0), -1, found * (edges[-1].size - 1) + place)
    shape = [own.size - 1 for own in edges]
    counts = _totals(found, math.prod(shape), None if weights is None else as_tracer(weights, FLOAT64))
    result = totals = cast(counts, FLOAT64).reshape(shape)
    for axis, own in enumerate(edges if density else ()):
        result = result / np.diff(own)[(..., *[None] * (len(shape) - axis - 1))]
    return result / totals.sum() if density else result, edges


@implements(np.histogram2d)
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    each = [bins, bins] if np.iterable(bins) and len(bins) > 2 else bins
    totals, edges = histogramdd([x, y], each, range, density, weights)
    return totals, *edges
