"""Running totals: the `accumulate` of ufuncs, and `cumsum` and its kin."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from plait.ir.routines import Scan
from plait.tracer import core
from plait.tracer.core import as_tracer, cast
from plait.tracer.dispatch import concrete, implements
from plait.tracer.surface.reductions import UFUNC_COMBINERS, accumulator, combiner_of
from plait.tracer.tracer import Tracer


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Tracer:
    x, out = as_tracer(array), out[0] if isinstance(out, tuple) else out
    if not x.shape:
        raise TypeError("cannot accumulate on a scalar")
    axis = normalize_axis_index(concrete(axis), x.ndim)
    dtype = accumulator(ufunc, x.dtype, None if dtype is None else np.dtype(dtype), getattr(out, "dtype", None))
    totals = core.along_axis(functools.partial(Scan, combiner_of(ufunc, dtype)), core.widened(cast(x, dtype)), axis)
    return core.deliver(cast(totals, dtype), out)


def _running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Tracer:
    x = np.ravel(as_tracer(a)) if axis is None else np.atleast_1d(as_tracer(a))
    return ufunc.accumulate(x, concrete(axis) or 0, dtype, out)


for _ufunc in UFUNC_COMBINERS:
    implements(_ufunc.accumulate)(functools.partial(accumulate, _ufunc))
implements(np.cumsum)(functools.partial(_running, np.add))
implements(np.cumprod)(functools.partial(_running, np.multiply))
