"""What each ufunc computes, given operands that already have the dtypes of one of its loops."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.ir.elementwise import OPERATIONS
from plait.ir.spec import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, is_bfloat16, is_float
from plait.tracer import core
from plait.tracer.core import apply, cast, select
from plait.tracer.tracer import Tracer

Loop = Callable[..., Any]


def _row(name: str, **others: Loop) -> Loop:
    """An operation of the IR, with `others` for the kinds of dtype that it does not take."""
    by_kind = {kind: loop for kinds, loop in others.items() for kind in kinds}
    return lambda *xs: by_kind[xs[0].dtype.kind](*xs) if xs[0].dtype.kind in by_kind else apply(name, *xs)


def rounded_once(loop: Loop) -> Loop:
    """A loop of several steps, which a half takes in float32."""
    return lambda *xs: cast(loop(*map(core.widened, xs)), xs[0].dtype)


def _never(x: Tracer) -> Tracer:
    return x != x


def _logical(name: str) -> Loop:
    return lambda *xs: apply(name, *[cast(x, BOOL) for x in xs])


def _comparison(ufunc: np.ufunc) -> Loop:
    def compare(a: Tracer, b: Tracer) -> Tracer:
        if a.dtype == b.dtype:
            return apply(ufunc.__name__, a, b)
        # No dtype holds both int64 and uint64. A negative number is less than any of the other kind.
        signed, if_negative = (a, ufunc(-1, 0)) if a.dtype == INT64 else (b, ufunc(0, -1))
        return select(signed < 0, if_negative, compare(cast(a, np.dtype(np.uint64)), cast(b, np.dtype(np.uint64))))

    return compare


def _power(x: Tracer, y: Tracer) -> Tracer:
    exponent = None if y.shape else core.literal_value(y)
    if exponent in (1, 2, 3, 4):
        return core.fresh(x) if exponent == 1 else x * x if exponent == 2 else _small_power(x, exponent)
    if is_float(x.dtype) and exponent == -1:
        return 1 / x
    if x.dtype.kind == "i":
        core.check(y < 0, ValueError, "Integers to negative integer powers are not allowed.")
        y = np.maximum(y, 0) if exponent is None else y
    # NumPy takes a square root for a scalar exponent of 0.5, which differs from pow at -0.0 and -inf.
    if x.dtype in (FLOAT32, FLOAT64) and not y.shape and exponent in (None, 0.5):
        return np.sqrt(x) if exponent else select(y == 0.5, np.sqrt(x), apply("power", x, y))
    return apply("power", x, y)


def _small_power(x: Tracer, exponent: int) -> Tracer:
    wide = core.widened(x)
    square = wide * wide
    return cast(square * (wide if exponent == 3 else square), x.dtype)


def _sign(x: Tracer) -> Tracer:
    if x.dtype.kind == "u":
        return np.minimum(x, 1)
    return select(x > 0, 1, select(x < 0, -1, x if is_bfloat16(x.dtype) else abs(x)))  # ml_dtypes keeps -0.0.


def _reciprocal(x: Tracer) -> Tracer:
    return 1 / x if is_float(x.dtype) else cast(1.0 / x, x.dtype)


def _log_of_sum(exp: Loop, scale: float) -> Loop:
    def loop(x: Tracer, y: Tracer) -> Tracer:
        tail = np.log1p(exp(-abs(x - y)))
        # Equal infinities have no difference.
        return np.maximum(x, y) + select(x == y, math.log(2) * scale, tail if scale == 1 else tail * scale)

    return rounded_once(loop)


def _lcm(x: Tracer, y: Tracer) -> Tracer:
    a, b = (cast(abs(v), np.dtype(f"u{x.itemsize}")) for v in (x, y))
    return cast(a // np.gcd(a, b) * b, x.dtype)


def _ldexp(x: Tracer, n: Tracer) -> Tracer:
    return apply("ldexp", x, n if n.dtype == INT32 else cast(np.minimum(np.maximum(n, -(1 << 20)), 1 << 20), INT32))


def _modf(x: Tracer) -> tuple[Tracer, Tracer]:
    whole = np.trunc(x)
    fraction = select(np.signbit(x), -(whole - x), x - whole)  # `copysign` would turn the slope round at a zero.
    return select(np.isinf(x), np.copysign(core.literal(0, x.dtype), x), fraction), whole


def _spacing(x: Tracer) -> Tracer:
    is_negative = np.signbit(x) if is_bfloat16(x.dtype) else x < 0
    away = math.inf if x.dtype == FLOAT16 else select(is_negative, -math.inf, core.literal(math.inf, x.dtype))
    return select(np.isinf(x), math.nan, np.nextafter(x, away) - x)


def _scaled(numerator: float, denominator: float) -> Loop:
    return rounded_once(lambda x: x * (x.dtype.type(numerator) / x.dtype.type(denominator)))


_or, _and, _maximum, _minimum = (
    functools.partial(apply, n) for n in ("bitwise_or", "bitwise_and", "maximum", "minimum")
)

LOOPS: dict[np.ufunc, Loop] = {
    **{row.meaning: _row(name) for name, row in OPERATIONS.items() if isinstance(row.meaning, np.ufunc)},
    **{f: _comparison(f) for f in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)},
    **{f: _row(f.__name__, biu=core.fresh) for f in (np.floor, np.ceil, np.trunc)},
    **{f: _row(f.__name__, biu=_never) for f in (np.isnan, np.isinf)},
    **dict.fromkeys((np.positive, np.conjugate), core.fresh),
    **dict.fromkeys((np.deg2rad, np.radians), _scaled(math.pi, 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), _scaled(180, math.pi)),
    np.add: _row("add", b=_or),
    np.multiply: _row("multiply", b=_and),
    np.maximum: _row("maximum", b=_or),
    np.minimum: _row("minimum", b=_and),
    np.fmax: _row("fmax", b=_or, iu=_maximum),
    np.fmin: _row("fmin", b=_and, iu=_minimum),
    np.absolute: _row("absolute", b=core.fresh),
    np.fabs: _row("absolute"),
    np.logical_and: _logical("bitwise_and"),
    np.logical_or: _logical("bitwise_or"),
    np.logical_xor: _logical("bitwise_xor"),
    np.logical_not: _logical("invert"),
    np.isfinite: lambda x: abs(x) < math.inf if is_float(x.dtype) else operator.eq(x, x),
    np.square: lambda x: x * x,
    np.power: _power,
    np.float_power: _row("power"),
    np.reciprocal: _reciprocal,
    np.sign: _sign,
    np.heaviside: lambda x, at_zero: select(x == 0, at_zero, select(x < 0, 0, _sign(x))),
    np.logaddexp: _log_of_sum(np.exp, 1),
    np.logaddexp2: _log_of_sum(np.exp2, 1 / math.log(2)),
    np.lcm: _lcm,
    np.ldexp: _ldexp,
    np.spacing: _spacing,
    np.divmod: lambda x, y: (x // y, x % y),
    np.frexp: lambda x: (apply("mantissa", x), apply("exponent", x)),
    np.modf: _modf,
}
