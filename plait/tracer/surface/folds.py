"""`reduce` and `accumulate` where kernels have no combiner: a loop that takes the elements in NumPy's own order."""

import functools
import math
from typing import Any

import numpy as np

from plait.tracer import core
from plait.tracer.dispatch import IMPLEMENTATIONS, ON_COMPLEX, concrete, dispatch, name_of, not_yet
from plait.tracer.surface.complex_loops import COMPLEX_LOOPS
from plait.tracer.surface.complex_numbers import lift
from plait.tracer.surface.loops import LOOPS
from plait.tracer.surface.reductions import UFUNC_COMBINERS, axes_in
from plait.tracer.transforms.control import scan

# NumPy's `ldexp` takes operands of two types, so it cannot be given its own result.
FOLDED = [f for f in LOOPS if (f.nin, f.nout) == (2, 1) and f not in (*UFUNC_COMBINERS, np.ldexp)]


def _operand(method: Any, array: Any, axis: Any, dtype: Any, out: Any, **keywords: Any) -> Any:
    """The array in the dtype of the result. NumPy says which that is, or raises, when it is given one element."""
    if out is not None:
        raise not_yet(f"{name_of(method)} with `out=`")
    x = array if hasattr(array, "dtype") else dispatch(np.array, (array,), {})
    with np.errstate(all="ignore"):
        dtype = method(np.ones([min(n, 1) for n in x.shape], x.dtype), concrete(axis), dtype, **keywords).dtype
    return lift(x, dtype) if "c" in (dtype.kind, x.dtype.kind) else core.cast(core.as_tracer(x), dtype)


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = np._NoValue,
) -> Any:
    initial = ufunc.identity if initial is np._NoValue else initial
    x = _operand(ufunc.reduce, array, axis, dtype, out, initial=None if initial is None else 1)
    axes = sorted(axes_in(x, axis))
    kept = [n for k, n in enumerate(x.shape) if k not in axes]
    rows = np.moveaxis(x, axes, range(len(axes))).reshape(math.prod(x.shape[k] for k in axes), *kept)
    if initial is None:
        first, rows = rows[0, ...], rows[1:]
    else:
        first = np.full_like(rows, initial, shape=kept)
    total = scan(lambda total, row: (ufunc(total, row), None), first, rows, None, False)[0]
    total = total.reshape([1 if k in axes else n for k, n in enumerate(x.shape)] if keepdims else kept)
    return total if total.shape else total[()]


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    rows = np.moveaxis(_operand(ufunc.accumulate, array, axis, dtype, out), axis := concrete(axis) or 0, 0)
    if len(rows) > 1:
        later = scan(lambda total, row: (ufunc(total, row),) * 2, rows[0, ...], rows[1:], None, False)[1]
        rows = np.concatenate([rows[:1], later])
    return np.moveaxis(rows, 0, axis).copy()


def _complex_cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return accumulate(np.multiply, np.ravel(a) if axis is None else np.atleast_1d(a), axis, dtype, out)


def _complex_extreme(ufunc: np.ufunc, a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return reduce(ufunc, a, axis, None, out, keepdims)


def _register(table: dict[Any, Any], ufuncs: list[np.ufunc]) -> None:
    for ufunc in ufuncs:
        table[ufunc.reduce] = functools.partial(reduce, ufunc)
        table[ufunc.accumulate] = functools.partial(accumulate, ufunc)


_register(IMPLEMENTATIONS, FOLDED)
_register(ON_COMPLEX, [f for f in COMPLEX_LOOPS if "DD->D" in f.types and f is not np.add])
ON_COMPLEX[np.prod] = lambda a, axis=None, dtype=None, out=None, keepdims=False: reduce(
    np.multiply, a, axis, dtype, out, keepdims
)
ON_COMPLEX[np.max] = ON_COMPLEX[np.amax] = functools.partial(_complex_extreme, np.maximum)
ON_COMPLEX[np.min] = ON_COMPLEX[np.amin] = functools.partial(_complex_extreme, np.minimum)
ON_COMPLEX[np.cumprod] = _complex_cumprod
