"""New arrays, conversions to arrays, and the functions that write to one."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.ir.spec import BOOL, DTYPES, FLOAT64, INT64, Layout, finfo, is_float
from plait.tracer import core, layouts
from plait.tracer.core import as_tracer, cast
from plait.tracer.dispatch import CREATORS, concrete, holds_symbolic, implements, not_yet
from plait.tracer.scalars import PythonScalar, operand, result_type, type_of
from plait.tracer.surface.shapes import is_in_order, shape_of
from plait.tracer.surface.ufuncs import mask_of
from plait.tracer.tracer import ArrayLike, Tracer


def creates[F: Callable[..., Any]](*functions: Any) -> Callable[[F], F]:
    CREATORS.update(functions)
    return implements(*functions)


@creates(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Any:
    dtype = None if dtype is None else np.dtype(dtype)
    if isinstance(object, np.ndarray) and not holds_symbolic(object) and not copy:
        return np.array(object, dtype, copy=copy, order=order, subok=subok, ndmin=ndmin)  # It may be the same memory.
    x = as_tracer(object, dtype if dtype is None else core.supported(dtype))
    if x is not object or copy or x.scalar or not is_in_order(x, order):
        if copy is False:
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        x = core.copy(x, order)
    return x if x.ndim >= ndmin else x.at(layouts.with_rank(x.layout, ndmin))


@creates(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Any:
    return array(a, dtype, copy=copy, order=order, subok=False)


creates(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
creates(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))


def _scalar(dtype: Any, value: Any) -> Tracer:
    return core.fresh(as_tracer(value, dtype))


for _dtype in DTYPES:
    implements(_dtype.type)(functools.partial(_scalar, _dtype))


@creates(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Tracer:
    value = as_tracer(fill_value, None if dtype is None else core.supported(dtype))
    if min(shape := shape_of(shape), default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    return core.copy(value.at(layouts.broadcast(value.layout, shape)), layouts.letter(order, "CF", "C"))


@implements(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Tracer:
    x = as_tracer(a)
    filled = full(x.shape if shape is None else shape, fill_value, x.dtype if dtype is None else dtype)
    return core.copy(filled, layouts.copy_order(x.true_layout, order) if filled.ndim == x.ndim else order)


def _filled(value: int) -> Callable[..., Tracer]:
    return lambda shape, dtype=None, order="C": full(shape, value, FLOAT64 if dtype is None else dtype, order)


def _filled_like(value: int) -> Callable[..., Tracer]:
    return lambda a, dtype=None, order="K", subok=True, shape=None: full_like(a, value, dtype, order, subok, shape)


creates(np.zeros, np.empty)(_filled(0))
creates(np.ones)(_filled(1))
creates(np.ndarray)(lambda shape, dtype=FLOAT64, *, order="C": full(shape, 0, dtype, order))
implements(np.zeros_like, np.empty_like)(_filled_like(0))
implements(np.ones_like)(_filled_like(1))


@creates(np.arange)
def arange(*bounds: Any, dtype: Any = None, **named: Any) -> Tracer:
    bounds, named = concrete(bounds), {name: concrete(value) for name, value in named.items()}
    if (
        named
        or not 0 < len(bounds) < 4
        or any(type(n) is not int or abs(n) >= 2**62 for n in bounds)
        or 0 in bounds[2:]
    ):
        return as_tracer(np.arange(*bounds, dtype=dtype, **named))
    steps, dtype = range(*bounds), INT64 if dtype is None else core.supported(dtype)
    exact = 2 ** finfo(dtype).nmant if is_float(dtype) else 0 if dtype == BOOL else np.iinfo(dtype).max
    if (
        len(steps) < 2
        or max(abs(steps[0]), abs(steps[-1])) > exact
        or (dtype.kind == "u" and min(steps[0], steps[-1]) < 0)
    ):
        return as_tracer(np.arange(*bounds, dtype=dtype))
    x = core.iota(len(steps))
    x = x if steps.step == 1 else cast(x, INT64) * steps.step
    return cast(x if steps.start == 0 else cast(x, INT64) + steps.start, dtype)


@creates(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    if (num := operator.index(num)) < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    working = result_type(operand(start), operand(stop), 0.0)
    first, last, gaps = as_tracer(start, working), as_tracer(stop, working), num - 1 if endpoint else num
    delta = last - first
    step, counter = delta / gaps if gaps > 0 else delta, core.iota(num, 0, delta.ndim + 1)
    x = cast(counter, working) * step
    if gaps > 0 and not step.fixed():  # As NumPy does for a step that underflows.
        x = core.select(step == 0, cast(counter, working) / gaps * delta, x)
    x = x + first
    if endpoint and num > 1:
        x = core.select(counter == gaps, last, x)
    x = np.moveaxis(x, 0, axis)
    if dtype is not None:
        x = cast(np.floor(x) if np.dtype(dtype).kind in "iu" else x, np.dtype(dtype))
    return (x, step if gaps > 0 else math.nan) if retstep else x


@creates(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C") -> Tracer:
    rows, columns = full((N, N if M is None else M), 0).shape
    on_diagonal = core.iota(columns, 1, 2) - core.iota(rows, 0, 2) == concrete(k)
    return core.copy(cast(on_diagonal, np.dtype(dtype)), order)


creates(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Tracer:
    x, k = as_tracer(v), concrete(k)
    if x.ndim == 2:
        return np.diagonal(x, k)
    if x.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    padded = np.pad(x, (0, abs(k)))
    return core.copy(core.select(~eye(padded.size, k=k, dtype=BOOL), 0, padded[:, None] if k > 0 else padded), "C")


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, value, mask = core.require_writeable(dst), operand(src), mask_of(where)
    kind = type_of(value)
    if not np.can_cast(result_type(target, value) if isinstance(kind, type) else kind, target.dtype, casting):
        raise TypeError(f"Cannot cast {kind} to {target.dtype!r} according to the rule {casting!r}")
    core.assign(target, value if mask is None else core.select(mask, value, target))


@implements(np.ndarray.fill)
def fill(a: Tracer, value: Any) -> None:
    core.assign(a, as_tracer(value, a.dtype).reshape(()))


@implements(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    if np.size(value := as_tracer(values, a.dtype)) not in (1, a.size):
        raise not_yet("np.putmask with values that repeat")
    copyto(a, value.reshape(a.shape if value.size > 1 else ()), where=cast(as_tracer(mask), BOOL).reshape(a.shape))


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    target, value = core.require_writeable(a), np.ravel(as_tracer(val, a.dtype))
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError("array must be at least 2-d, and with more dimensions they must be of equal length")
    _, strides, offset = target.layout
    count = min(a.shape)
    if value.size == 1 and a.ndim == 2:  # A choice for each element fuses with its neighbours, unlike a strided write.
        core.assign(target, core.select(eye(len(a), a.shape[1], dtype=BOOL), value, target))
    elif value.size:
        core.assign(target.at(Layout((count,), (sum(strides),), offset)), np.resize(value, count))


def _model(value: Any) -> Any:
    """What stands for a value in a question about types."""
    if not holds_symbolic(value):
        return value
    return (
        value.kind()
        if isinstance(value, PythonScalar)
        else np.empty(0, value.dtype if isinstance(value, ArrayLike) else as_tracer(value).dtype)
    )


def _about_types(function: Callable[..., Any]) -> None:
    implements(function)(lambda *args, **keywords: function(*map(_model, args), **keywords))


for _function in (np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj, np.common_type, np.finfo, np.iinfo):
    _about_types(_function)
implements(np.isscalar)(np.isscalar)
implements(np.iterable)(np.iterable)
implements(np.real, np.ndarray.real)(lambda val: val)
implements(np.imag, np.ndarray.imag)(lambda val: core.deliver(np.broadcast_to(np.zeros_like(val), np.shape(val)), None))
implements(np.diagflat)(lambda v, k=0: diag(np.ravel(as_tracer(v)), k))
