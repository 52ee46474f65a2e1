"""Calling a ufunc as NumPy does: promotion, `out=` and `where=`. Also the functions that act as ufuncs do."""

import functools
import operator
from typing import Any

import numpy as np

from plait.ir.spec import BOOL, FLOAT16, FLOAT64, INT64, DType, is_bfloat16, is_float
from plait.tracer import core, layouts
from plait.tracer.core import as_tracer
from plait.tracer.dispatch import concrete, dispatch, implements
from plait.tracer.scalars import HostScalar, operand, result_type, type_of
from plait.tracer.state import current
from plait.tracer.surface.loops import LOOPS, Loop
from plait.tracer.tracer import Tracer

_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}


@functools.lru_cache(maxsize=4096, typed=True)
def loop_dtypes(ufunc: np.ufunc, dtype: DType | None, casting: Any, *types: Any) -> tuple[DType, ...]:
    """The dtypes of the loop that NumPy picks for operands and outputs of these types, or NumPy's error."""
    signature: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    return tuple(map(core.supported, ufunc.resolve_dtypes(types, casting=casting, **signature)))


def _comparable(x: Any, other: Any) -> Any:
    """A Python int is compared by its value, even with integers whose dtype cannot hold it."""
    if type_of(x) is not int or type_of(other) is float or result_type(other).kind not in "iu":
        return x
    if type(x) is not int:
        return as_tracer(x, INT64)
    limits = np.iinfo(result_type(other))
    if limits.min <= x <= limits.max:
        return as_tracer(x, limits.dtype)
    return core.literal(np.inf if x > 0 else -np.inf, np.dtype(np.float32))


def mask_of(where: Any) -> Tracer | None:
    """The `where=` keyword as an array, or None if it picks everything."""
    if where is True:
        return None
    if (mask := as_tracer(where)).dtype != BOOL and type(where) in (Tracer, np.ndarray):
        raise TypeError(f"Cannot cast array data from {mask.dtype!r} to dtype('bool') according to the rule 'safe'")
    return core.cast(mask, BOOL)


def register(ufunc: np.ufunc, loop: Loop) -> None:
    """Trace a ufunc, and its `outer`, through this loop."""

    @implements(ufunc)
    def call(
        *inputs: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: str = "same_kind",
        order: str = "K",
        subok: bool = True,
    ) -> Any:
        inputs, out = (
            inputs[: ufunc.nin],
            inputs[ufunc.nin :] or (out if isinstance(out, tuple) else (out,) * ufunc.nout),
        )
        if out[0] is ...:  # Asks for an array, even a 0-d one.
            result = call(*inputs, where=where, dtype=dtype, casting=casting, order=order)
            return tuple(part[...] for part in result) if ufunc.nout > 1 else result[...]
        operands = list(map(operand, inputs))
        if ufunc in _COMPARISONS:
            operands = [_comparable(*operands), _comparable(*operands[::-1])]
        targets = [None if target is None else core.require_writeable(target) for target in out]
        types = [*map(type_of, operands), *[None if target is None else target.dtype for target in targets]]
        dtypes = loop_dtypes(ufunc, None if dtype is None else np.dtype(dtype), casting, *types)
        arrays = list(map(as_tracer, operands, dtypes))
        if (mask := mask_of(where)) is None:
            results = loop(*arrays)
        else:
            with current().only(mask):
                results = loop(*arrays)
        if ufunc.nout == 1:
            return _store(results, targets[0], mask, order)
        return tuple(_store(result, target, mask, order) for result, target in zip(results, targets, strict=True))

    def outer(a: Any, b: Any, **keywords: Any) -> Any:
        a, b = as_tracer(a), as_tracer(b)
        return dispatch(ufunc, (a[(..., *[None] * b.ndim)], b), keywords)

    if ufunc.nin == 2:
        implements(ufunc.outer)(outer)


def _store(result: Tracer, target: Tracer | None, mask: Tracer | None, order: str) -> Tracer:
    if target is None:
        if mask is not None:  # NumPy leaves the other elements undefined.
            result = core.select(~mask, 0, result)
        return result if order == "K" or not result.shape else core.copy(result, order)
    layouts.broadcast(result.layout, target.shape)
    core.assign(target, result if mask is None else core.select(mask, result, target))
    return target


for _ufunc, _loop in LOOPS.items():
    register(_ufunc, _loop)


@implements(operator.pow)
def power(x: Any, exponent: Any) -> Any:
    """An array's `**` takes short cuts, which show in the dtype of a square and at the square root of -0.0."""
    if x.scalar:
        return np.power(x, exponent)
    if type(exponent) is HostScalar and x.dtype == BOOL:
        exponent = exponent.value()
    if type(exponent) is int and exponent == 2:
        return np.square(x)
    if x.dtype == FLOAT16 and exponent.__class__ is float:  # For wider floats the ufunc takes the same short cut.
        return core.select(as_tracer(exponent == 0.5), np.sqrt(x), np.power(x, exponent))
    return np.power(x, exponent)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(as_tracer(condition))
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    operands = list(map(operand, choices))
    # Its promotion of bfloat16 depends on the order, and so is not `result_type`'s.
    dtype = np.where(
        True, *(kind() if isinstance(kind, type) else np.zeros(1, kind) for kind in map(type_of, operands))
    ).dtype
    # Unlike a ufunc, it wraps a Python int that does not fit.
    arrays = [as_tracer(as_tracer(x) if type_of(x) is int and dtype.kind in "iu" else x, dtype) for x in operands]
    result = core.apply("where", core.cast(as_tracer(condition), BOOL), *arrays)
    return result if result.shape else result.snapshot()


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Tracer:
    x = as_tracer(a)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if x.dtype.kind in "iu":  # A Python int beyond the dtype's range is no limit.
        limits = np.iinfo(x.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    x = core.cast(x, result_type(x, *[operand(limit) for limit in (low, high) if limit is not None]))
    if low is not None and high is not None and is_bfloat16(x.dtype):
        x = core.widened(x)  # NumPy's own clip has no loop for it.
    if low is not None:
        x = np.maximum(x, low)
    return np.positive(x, out=out) if high is None and out is not None else _at_most(x, high, out)


def _at_most(x: Tracer, high: Any, out: Any) -> Tracer:
    return core.fresh(x) if high is None else np.minimum(x, high, out=out)


@implements(np.round, np.around)
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Tracer:
    x, decimals = as_tracer(a), operator.index(concrete(decimals))
    if x.dtype.kind in "iu" and decimals >= 0:
        return core.deliver(core.fresh(x), out)
    if decimals == 0:
        return np.rint(x, out=out)
    scale, wide = 10.0 ** abs(decimals), x if is_float(x.dtype) else core.cast(x, FLOAT64)
    rounded = np.rint(wide * scale) / scale if decimals > 0 else np.rint(wide / scale) * scale
    return core.deliver(core.cast(rounded, x.dtype), out)


implements(np.fix)(lambda x, out=None: np.trunc(x, out=out))
