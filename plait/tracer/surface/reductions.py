"""Reductions: the `reduce` of ufuncs, and the sums, extremes and moments that are made of it."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from plait.ir.combiners import COMBINERS
from plait.ir.node import Node
from plait.ir.primitives import Reduce, Result
from plait.ir.spec import BOOL, FLOAT32, FLOAT64, INT64, DType, Layout, is_float, kind_of, wide_dtype
from plait.tracer import core, layouts
from plait.tracer.core import as_tracer, cast, deliver
from plait.tracer.dispatch import concrete, implements, recent
from plait.tracer.state import current
from plait.tracer.surface.ufuncs import mask_of
from plait.tracer.tracer import Tracer

# The combiner of each ufunc for booleans, for integers and for floats.
UFUNC_COMBINERS: dict[np.ufunc, tuple[str, str, str]] = {
    np.add: ("or", "sum", "sum"),
    np.multiply: ("and", "prod", "prod"),
    np.maximum: ("or", "max", "max"),
    np.minimum: ("and", "min", "min"),
    np.fmax: ("or", "max", "fmax"),
    np.fmin: ("and", "min", "fmin"),
    **dict.fromkeys((np.logical_and, np.bitwise_and), ("and", "and", "and")),
    **dict.fromkeys((np.logical_or, np.bitwise_or), ("or", "or", "or")),
    **dict.fromkeys((np.logical_xor, np.bitwise_xor), ("xor", "xor", "xor")),
}


def combiner_of(ufunc: np.ufunc, dtype: DType) -> str:
    return UFUNC_COMBINERS[ufunc]["bif".find(kind_of(dtype).replace("u", "i"))]


def axes_in(x: Tracer, axis: Any) -> tuple[int, ...]:
    axis = concrete(axis)
    if axis is None or (not x.shape and axis in (0, -1)):
        return tuple(range(x.ndim))
    return normalize_axis_tuple(axis, x.ndim)


def _without(x: Tracer, axes: tuple[int, ...], keepdims: bool) -> Tracer:
    return x if keepdims else x.at(layouts.transposed(x.layout, [k for k in range(x.ndim) if k not in axes]))


@functools.cache
def accumulator(ufunc: np.ufunc, source: DType, dtype: DType | None, out: DType | None) -> DType:
    dtypes = ufunc.resolve_dtypes((out, source, None), signature=(dtype, None, None), casting="unsafe", reduction=True)
    return core.supported(dtypes[0])


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tracer:
    x, mask, out = as_tracer(array), mask_of(where), out[0] if isinstance(out, tuple) else out
    axes = axes_in(x, axis)
    dtype = accumulator(ufunc, x.dtype, None if dtype is None else np.dtype(dtype), getattr(out, "dtype", None))
    if ufunc.identity is None and initial is None:
        if mask is not None:
            raise ValueError(f"reduction operation '{ufunc.__name__}' has no identity, so `where` needs `initial`")
        if any(x.shape[k] == 0 for k in axes):
            raise ValueError(f"zero-size array to reduction operation {ufunc.__name__} which has no identity")
    combiner, x = combiner_of(ufunc, dtype), core.widened(cast(x, dtype))
    if mask is not None:
        layouts.broadcast(mask.layout, x.shape)
        x = core.apply("where", mask, x, core.literal(COMBINERS[combiner].identity[0](x.dtype), x.dtype))
    total = core.reduce(combiner, x, axes)
    if initial is not None:
        total = ufunc(as_tracer(initial, dtype), total)
    return deliver(_without(cast(total, dtype), axes, keepdims), out)


for _ufunc in UFUNC_COMBINERS:
    implements(_ufunc.reduce)(functools.partial(reduce, _ufunc))
implements(np.sum)(lambda a, axis=None, *rest, **keywords: np.add.reduce(as_tracer(a), axis, *rest, **keywords))
implements(np.prod)(lambda a, axis=None, *rest, **keywords: np.multiply.reduce(as_tracer(a), axis, *rest, **keywords))


def _in_dtype(ufunc: np.ufunc, dtype: DType | None) -> Callable[..., Tracer]:
    """A reduction that takes no `dtype=`."""

    def function(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Tracer:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    return function


implements(np.max, np.amax)(_in_dtype(np.maximum, None))
implements(np.min, np.amin)(_in_dtype(np.minimum, None))
implements(np.all)(_in_dtype(np.logical_and, BOOL))
implements(np.any)(_in_dtype(np.logical_or, BOOL))


def _position(combiner: str, a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Tracer:
    x = as_tracer(a)
    if axis is None or not x.shape:
        found = _position(combiner, np.ravel(x), axis or 0)
        return deliver(found.at(layouts.dense((1,) * x.ndim)) if keepdims else found, out)
    axis = normalize_axis_index(concrete(axis), x.ndim)
    if x.shape[axis] == 0:
        raise ValueError(f"attempt to get {combiner} of an empty sequence")
    x, order = cast(x, np.dtype(np.uint8)) if x.dtype == BOOL else core.widened(x), layouts.iteration_order([x.layout])
    positions = core.iota(x.shape[axis], axis, x.ndim)
    both: Node = current().emit(Reduce(combiner, (order.index(axis),)), x.in_order(order), positions.in_order(order))
    node = current().emit(Result(1), both)
    layout: Layout = layouts.transposed(layouts.dense(node.shape), layouts.inverse(order))
    return deliver(core.copy(_without(cast(Tracer.of(node, layout), INT64), (axis,), keepdims), "C"), out)


implements(np.argmax)(functools.partial(_position, "argmax"))
implements(np.argmin)(functools.partial(_position, "argmin"))


def _count(x: Tracer, axis: Any, keepdims: bool, where: Any) -> Any:
    """How many elements each result of a reduction covers."""
    if where is True:
        return math.prod(x.shape[k] for k in axes_in(x, axis))
    return reduce(np.add, np.broadcast_to(as_tracer(where), x.shape), axis, INT64, None, keepdims)


def _divided(total: Tracer, count: Any) -> Tracer:
    divisor = as_tracer(count, total.dtype if total.dtype in (FLOAT32, FLOAT64) else FLOAT64)
    return cast(total / divisor, total.dtype)


def _working_dtypes(x: Tracer, dtype: Any) -> tuple[DType, DType]:
    """The dtype in which a moment is computed, and the one in which it is given."""
    if dtype is not None:
        return np.dtype(dtype), np.dtype(dtype)
    given = x.dtype if is_float(x.dtype) else FLOAT64
    return wide_dtype(given), given


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Tracer:
    working, given = _working_dtypes(x := as_tracer(a), dtype)
    total = reduce(np.add, x, axis, working, None, keepdims, None, where)
    return deliver(cast(_divided(total, _count(x, axis, keepdims, where)), given), out)


_mean = mean


def _spread(
    finish: Callable[[Tracer], Tracer],
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Tracer:
    working, given = _working_dtypes(x := as_tracer(a), dtype)
    if correction is not None and concrete(ddof) != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    deviation = x - (_mean(x, axis, working, None, True, where=where) if mean is None else mean)
    total = reduce(np.add, deviation * deviation, axis, working, None, keepdims, None, where)
    freedom = np.maximum(_count(x, axis, keepdims, where) - (ddof if correction is None else correction), 0)
    return deliver(cast(finish(_divided(total, freedom)), given), out)


implements(np.var)(functools.partial(_spread, core.fresh))
implements(np.std)(functools.partial(_spread, np.sqrt))


@implements(*recent("minmax"))
def minmax(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> tuple[Tracer, ...]:
    if not isinstance(out, tuple | None):
        raise TypeError("'out' must be a tuple of arrays")
    outs, initials = (pair if isinstance(pair, tuple) else (pair, pair) for pair in (out, initial))
    if len(outs) != 2 or len(initials) != 2:
        raise ValueError("a tuple for 'out' or 'initial' has two entries: the minimum's and the maximum's")
    # The minimum may be written over what the maximum reads.
    a, where, *firsts = (x.snapshot(x.scalar) if type(x) is Tracer else x for x in (as_tracer(a), where, *initials))
    return tuple(
        reduce(ufunc, a, axis, None, into, keepdims, first, where)
        for ufunc, into, first in zip((np.minimum, np.maximum), outs, firsts, strict=True)
    )


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Tracer:
    a = as_tracer(a)
    return np.subtract(np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims), out=out)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    return reduce(np.add, cast(as_tracer(a), BOOL), axis, INT64, None, keepdims)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Tracer:
    return reduce(np.add, np.diagonal(as_tracer(a), offset, axis1, axis2), -1, dtype, out)
