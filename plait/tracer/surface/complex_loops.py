"""The ufuncs of complex numbers, as formulas in the parts of `a + bi` and `c + di`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

Pair = tuple[Any, Any]


def _multiply(a: Any, b: Any, c: Any, d: Any) -> Pair:
    return a * c - b * d, a * d + b * c


def _divide(a: Any, b: Any, c: Any, d: Any) -> Pair:
    """Smith's method: dividing through by the greater of `c` and `d` keeps their squares from overflowing."""
    is_flat = abs(c) >= abs(d)
    great, small = np.where(is_flat, c, d), np.where(is_flat, d, c)
    ratio, by_zero = small / great, (c == 0) & (d == 0)
    scale = np.where(by_zero, np.inf, 1 / (great + small * ratio))
    real, imag = np.where(is_flat, a + b * ratio, a * ratio + b), np.where(is_flat, b - a * ratio, b * ratio - a)
    return np.where(by_zero, a, real) * scale, np.where(by_zero, b, imag) * scale


def _exp(a: Any, b: Any) -> Pair:
    size, has_no_angle = np.exp(a), np.isinf(a) & ~np.isfinite(b)
    imag = np.where((b == 0) & ~np.isfinite(size), b, np.where(has_no_angle & (a < 0), 0, size * np.sin(b)))
    return np.where(has_no_angle, size, size * np.cos(b)), imag


def _log(a: Any, b: Any) -> Pair:
    size, great, small = np.hypot(a, b), np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    near_one = np.log1p((great - 1) * (great + 1) + small * small) / 2
    return np.where(abs(size - 1) < 0.4, near_one, np.log(size)), np.arctan2(b, a)


def _sqrt(a: Any, b: Any) -> Pair:
    great = np.sqrt(abs(a) / 2 + np.hypot(a, b) / 2)
    small = np.where(great == 0, 0, np.where(np.signbit(b), -b, b) / (2 * great))  # The slope of `abs` ignores -0.0.
    real, imag = np.where(a < 0, small, great), np.where(a < 0, great, small)
    return np.where(np.isinf(b), np.inf, real), np.where(np.isinf(b), b, np.copysign(imag, b))


def _power(a: Any, b: Any, c: Any, d: Any) -> Pair:
    real, imag = _exp(*_multiply(*_log(a, b), c, d))
    of_zero, to_zero = (a == 0) & (b == 0), (c == 0) & (d == 0) & (real != 1)
    # A first power of zero is zero too, but keeps its slope.
    at_zero = (np.where(c > 0, np.where((c == 1) & (d == 0), part + 0.0, 0), np.nan) for part in (a, b))
    real, imag = (np.where(of_zero, own, part) for own, part in zip(at_zero, (real, imag), strict=True))
    return np.where(to_zero, 1, real), np.where(to_zero, 0, imag)


def _hyperbolic(a: Any, b: Any, first: Any, second: Any) -> Pair:
    """`first(a) cos b` and `second(a) sin b`. Far out both are half an exponential, which may overflow too soon."""
    is_far, root = abs(a) > 40, np.exp(abs(a) / 2)

    def times(function: Any, factor: Any) -> Any:
        half = np.copysign(root, a) / 2 if function is np.sinh else root / 2
        return np.where(is_far, half * factor * root, function(a) * factor)

    imag = times(second, np.sin(b))
    return times(first, np.cos(b)), np.where((b == 0) & np.isnan(imag), b, imag)


def _sinh(a: Any, b: Any) -> Pair:
    real, imag = _hyperbolic(a, b, np.sinh, np.cosh)
    return np.where(np.isfinite(b), real, np.where(a == 0, a, np.where(np.isinf(a), np.inf, real))), imag


def _cosh(a: Any, b: Any) -> Pair:
    real, imag = _hyperbolic(a, b, np.cosh, np.sinh)
    return np.where(np.isinf(a) & ~np.isfinite(b), np.inf, real), np.where((a == 0) & ~np.isfinite(b), 0, imag)


def _tanh(a: Any, b: Any) -> Pair:
    """With a denominator that is a sum of squares, and so never cancels."""
    is_far, sine, cosine = abs(a) > 20, np.sin(b), np.cos(b)
    size = np.sinh(a) ** 2 + cosine**2
    real = np.where(is_far & (np.isfinite(b) | np.isinf(a)), np.sign(a), np.sinh(a) * np.cosh(a) / size)
    imag = sine * cosine * np.where(is_far, 4 * np.exp(-2 * abs(a)), 1 / size)
    return np.where((a == 0) & ~np.isfinite(b), a, real), np.where(
        (b == 0) & np.isnan(a), b, np.where(np.isinf(a) & ~np.isfinite(b), 0, imag)
    )


def _turned(function: Callable[[Any, Any], Pair], a: Any, b: Any) -> Pair:
    """A circular function from an odd hyperbolic one, which is the same with the parts exchanged."""
    return function(b, a)[::-1]


def _reciprocal(a: Any, b: Any) -> Pair:
    is_flat = abs(b) <= abs(a)
    great, small = np.where(is_flat, a, b), np.where(is_flat, b, a)
    size = great + small * (ratio := small / great)
    real = np.where(is_flat & (a == 0), np.inf, np.where(is_flat, 1, ratio) / size)
    return real, np.where(is_flat, -ratio, -1) / size


def _sign(a: Any, b: Any) -> Pair:
    size = np.hypot(a, b)

    def part(own: Any, other: Any) -> Any:
        far = np.where(np.isinf(own), np.where(np.isinf(other), np.nan, np.sign(own)), 0)
        return np.where(size == 0, 0, np.where(np.isinf(size), far, own / size))

    return part(a, b), part(b, a)


def _less(a: Any, b: Any, c: Any, d: Any, compare: Any = np.less) -> Any:
    """By the real parts, and then by the imaginary ones."""
    return ((a < c) & (b == b) & (d == d)) | ((a == c) & compare(b, d))


def _either(first: Any, a: Any, b: Any, c: Any, d: Any) -> Pair:
    first = first | (a != a) | (b != b)
    return np.where(first, a, c), np.where(first, b, d)


COMPLEX_LOOPS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: lambda a, b, c, d: (a + c, b + d),
    np.subtract: lambda a, b, c, d: (a - c, b - d),
    np.multiply: _multiply,
    np.divide: _divide,
    np.power: _power,
    np.positive: lambda a, b: (+a, +b),
    np.negative: lambda a, b: (-a, -b),
    np.conjugate: lambda a, b: (+a, -b),
    np.square: lambda a, b: _multiply(a, b, a, b),
    np.absolute: np.hypot,
    np.exp: _exp,
    np.log: _log,
    np.exp2: lambda a, b: _exp(a * math.log(2), b * math.log(2)),
    np.expm1: lambda a, b: (np.expm1(a) * np.cos(b) - 2 * np.sin(b / 2) ** 2, np.exp(a) * np.sin(b)),
    np.log2: lambda a, b: tuple(part * (1 / math.log(2)) for part in _log(a, b)),
    np.log10: lambda a, b: tuple(part * (1 / math.log(10)) for part in _log(a, b)),
    np.log1p: lambda a, b: (np.log(np.hypot(a + 1, b)), np.arctan2(b, a + 1)),
    np.sqrt: _sqrt,
    np.sinh: _sinh,
    np.cosh: _cosh,
    np.tanh: _tanh,
    np.sin: functools.partial(_turned, _sinh),
    np.cos: lambda a, b: _cosh(-b, a),
    np.tan: functools.partial(_turned, _tanh),
    np.reciprocal: _reciprocal,
    np.sign: _sign,
    np.rint: lambda a, b: (np.rint(a), np.rint(b)),
    np.less: _less,
    np.less_equal: functools.partial(_less, compare=np.less_equal),
    np.greater: lambda a, b, c, d: _less(c, d, a, b),
    np.greater_equal: lambda a, b, c, d: _less(c, d, a, b, np.less_equal),
    np.maximum: lambda a, b, c, d: _either(_less(c, d, a, b, np.less_equal), a, b, c, d),
    np.minimum: lambda a, b, c, d: _either(_less(a, b, c, d, np.less_equal), a, b, c, d),
    np.equal: lambda a, b, c, d: (a == c) & (b == d),
    np.not_equal: lambda a, b, c, d: (a != c) | (b != d),
    np.isnan: lambda a, b: np.isnan(a) | np.isnan(b),
    np.isinf: lambda a, b: np.isinf(a) | np.isinf(b),
    np.isfinite: lambda a, b: np.isfinite(a) & np.isfinite(b),
}
