"""Padding, convolution and look-ups in sorted tables."""

from typing import Any

import numpy as np

from plait.ir.spec import FLOAT64, INT64, is_float
from plait.tracer import core, layouts
from plait.tracer.core import as_tracer, cast
from plait.tracer.dispatch import concrete, implements, not_yet
from plait.tracer.memory import index_dtype
from plait.tracer.surface.shapes import along
from plait.tracer.tracer import Tracer


def _margins(x: Tracer, axis: int, before: int, after: int, mode: str) -> tuple[Tracer, Tracer]:
    """What goes before and after an axis, for a mode that repeats the array's own elements."""
    n, mirror = x.shape[axis], np.flip(x, axis)
    if mode == "edge" and n:
        return np.repeat(along(x, axis, slice(1)), before, axis), np.repeat(along(mirror, axis, slice(1)), after, axis)
    source, skip = x if mode == "wrap" else mirror, int(mode == "reflect")
    if max(before, after) + skip <= n:
        return along(source, axis, slice(n - skip - before, n - skip)), along(source, axis, slice(skip, skip + after))
    positions = np.pad(np.arange(n), (before, after), mode)
    return np.take(x, positions[:before], axis), np.take(x, positions[before + n :], axis)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Tracer:
    x = original = as_tracer(array)
    if mode not in ("constant", "empty", "edge", "wrap", "reflect", "symmetric") or isinstance(pad_width, dict):
        raise not_yet(f"np.pad with mode={mode!r}, or with a dict of widths,")
    if constant_values is not None and mode != "constant":
        raise ValueError(f"unsupported keyword arguments for mode {mode!r}: {{'constant_values'}}")
    if (widths := np.asarray(concrete(pad_width))).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if (widths < 0).any():
        raise ValueError("index can't contain negative values")
    values = np.broadcast_to(as_tracer(0 if constant_values is None else constant_values, x.dtype), (x.ndim, 2))
    for axis, (before, after) in enumerate(np.broadcast_to(widths, (x.ndim, 2)).tolist()):
        if not before and not after:
            continue
        if mode in ("constant", "empty"):
            shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in (before, after)]
            first, last = (np.broadcast_to(values[axis, side], shape) for side, shape in enumerate(shapes))
        else:
            first, last = _margins(x, axis, before, after, mode)
        x = core.concatenate([first, x, last], axis)
    return core.copy(x, layouts.copy_order(original.true_layout, "A"))


def _signals(a: Any, v: Any) -> tuple[Tracer, Tracer]:
    a, v = np.atleast_1d(as_tracer(a), as_tracer(v))
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        raise ValueError("both arrays must be one-dimensional, and not empty")
    return a, v


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Tracer:
    a, v = _signals(a, v)
    if (n := v.size) > a.size:
        return core.copy(correlate(v, a, mode)[::-1])
    widths = {"valid": (0, 0), "same": (n // 2, (n - 1) // 2), "full": (n - 1, n - 1)}
    if mode not in widths:
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    windows = np.lib.stride_tricks.sliding_window_view(pad(a, widths[mode]), n)
    dtype = np.result_type(a.dtype, v.dtype)
    products = core.widened(cast(windows, dtype)) * core.widened(cast(v, dtype))
    if mode != "valid" and is_float(dtype):  # Padding adds nothing, even against an infinite weight.
        inside = pad(core.full(a.shape, True, np.dtype(bool)), widths[mode])
        products = core.select(~np.lib.stride_tricks.sliding_window_view(inside, n), 0, products)
    return cast(np.sum(products, axis=1, dtype=products.dtype), dtype)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Tracer:
    long, short = sorted(_signals(a, v), key=lambda x: -x.size)
    return correlate(long, short[::-1], mode)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tracer:
    """A binary search, which finds one bit of the position at each step. NaN sorts last."""
    table, x = as_tracer(a) if sorter is None else as_tracer(a)[sorter], as_tracer(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError("the table must be one-dimensional, and side must be 'left' or 'right'")
    dtype, n = np.result_type(table.dtype, x.dtype), table.size
    table, x = cast(table, dtype), cast(x, dtype)

    def less(p: Tracer, q: Tracer) -> Tracer:
        return (p < q) | ((q != q) & (p == p)) if is_float(dtype) else p < q

    count = core.full(x.shape, 0, index_dtype(2 * n))
    for bit in reversed(range(n.bit_length())):
        trial = count + (1 << bit)
        entry = core.gather(table, [trial - 1])
        count = core.select((trial <= n) & (less(entry, x) if side == "left" else ~less(x, entry)), trial, count)
    return core.deliver(core.copy(cast(count, INT64), "C"), None)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tracer:
    x, xp, fp = (as_tracer(each, FLOAT64) for each in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("fp and xp must be one-dimensional, of the same length, and not empty")
    j = searchsorted(xp, x, "right") - 1
    x0, x1, y0, y1 = (core.gather(table, [k]) for table in (xp, fp) for k in (j, j + 1))
    slope = (y1 - y0) / (x1 - x0)
    y = slope * (x - x0) + y0
    # An infinite end makes NaN from one side only.
    y = core.select(y != y, slope * (x - x1) + y1, y)
    # At a knot the line is kept if it gives the knot's own value, since that has the slope for a derivative.
    misses = (y != y0) | (np.signbit(y) != np.signbit(y0))
    y = core.select(((x == x0) & misses) | ((y != y) & (y0 == y1)), y0, y)
    y = core.select(x > xp[-1], fp[-1] if right is None else right, y)
    y = core.select(x < xp[0], fp[0] if left is None else left, y)
    return core.deliver(core.select(x != x, x, y) if xp.size > 1 else y, None)
