"""Resizing, one axis at a time: each output is a weighted sum of a few inputs, and the weights are constants."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait.ir.spec import is_float
from plait.nn.arrays import Tensor, along, spatial_axes, widened
from plait.nn.windows import Sizes, each, sizes

Positions = NDArray[Any]


class Filter(NamedTuple):
    """The weight of an input as a function of its distance, which is zero from `radius` on."""

    radius: int
    weight: Callable[[Positions], Positions]


LINEAR = Filter(1, lambda d: 1 - d)


def cubic(a: float) -> Filter:
    """Keys' filter, whose slope at distance 1 is `a`."""
    return Filter(2, lambda d: np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) ** 2))


def pick(x: Tensor, axis: int, indices: Positions) -> Tensor:
    """The elements at these indices, clamped to the edges. Plain repetition is a view, which needs no table."""
    extent = x.shape[axis]
    indices, times = np.clip(indices, 0, extent - 1).astype(np.int32), len(indices) // extent
    if np.array_equal(indices, np.arange(extent).repeat(times)):
        return np.repeat(x, times, axis)
    return np.take(x, indices, axis)


def interpolate(
    x: Tensor, axis: int, positions: Positions, filter: Filter, stretch: float = 1, inside_only: bool = False
) -> Tensor:
    """`x` at fractional positions. Beyond the edges it repeats them, or with `inside_only` it has no weight."""
    reach = math.ceil(filter.radius * stretch)
    taps = np.floor(positions) + np.arange(1 - reach, reach + 1)[:, None]
    distances = abs(taps - positions) / stretch
    counts = (distances < filter.radius) & (((taps >= 0) & (taps < x.shape[axis])) | (not inside_only))
    weights = np.where(counts, filter.weight(distances), 0)
    totals = weights.sum(axis=0)
    weights = (weights / np.where(totals == 0, 1, totals)).astype(x.dtype)
    terms = [pick(x, axis, at) * along(w, axis, x.ndim) for at, w in zip(taps, weights, strict=True) if w.any()]
    return functools.reduce(operator.add, terms or [pick(x, axis, taps[0]) * 0])


def resize(
    x: Tensor,
    size: Sizes | None = None,
    *,
    scale: float | Sequence[float] | None = None,
    method: str = "nearest",
    align_corners: bool = False,
    antialias: bool = False,
    channels_last: bool = False,
) -> Tensor:
    """Resize the spatial axes to `size`, or by `scale`, with the method "nearest", "linear" or "cubic"."""
    axes = spatial_axes(x, channels_last)
    if (size is None) == (scale is None):
        raise ValueError("Give either `size` or `scale`.")
    if method not in ("nearest", "linear", "cubic"):
        raise ValueError(f"`method` must be 'nearest', 'linear' or 'cubic', not {method!r}.")
    if method != "nearest" and not is_float(x.dtype):
        raise TypeError(f"{method} resizing needs floats, not {x.dtype}.")
    if size is None:
        size = [int(x.shape[axis] * float(s)) for axis, s in zip(axes, each(scale, len(axes), "scale"), strict=True)]
    y = x if method == "nearest" else widened(x)
    for axis, new in zip(axes, sizes(size, len(axes), "size"), strict=True):
        old, steps = x.shape[axis], np.arange(new)
        positions = steps * (old - 1) / max(new - 1, 1) if align_corners else (steps + 0.5) * old / new - 0.5
        if method == "nearest":
            y = pick(y, axis, np.floor(positions + 0.5))
        else:
            filter = LINEAR if method == "linear" else cubic(-0.5 if antialias else -0.75)
            y = interpolate(y, axis, positions, filter, max(old / new, 1) if antialias else 1, antialias)
    return y.astype(x.dtype, copy=False)
