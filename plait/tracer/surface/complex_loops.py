"""The ufuncs of complex numbers, as formulas in the parts of `a + bi` and `c + di`."""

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
    imag = np.where(b == 0, b, np.where(has_no_angle & (a < 0), 0, size * np.sin(b)))
    return np.where(has_no_angle, size, size * np.cos(b)), imag


def _log(a: Any, b: Any) -> Pair:
    size, great, small = np.hypot(a, b), np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    near_one = np.log1p((great - 1) * (great + 1) + small * small) / 2
    return np.where(abs(size - 1) < 0.4, near_one, np.log(size)), np.arctan2(b, a)


def _sqrt(a: Any, b: Any) -> Pair:
    great = np.sqrt(abs(a) / 2 + np.hypot(a, b) / 2)
    small = np.where(great == 0, 0, abs(b) / (2 * great))
    real, imag = np.where(a < 0, small, great), np.where(a < 0, great, small)
    return np.where(np.isinf(b), np.inf, real), np.where(np.isinf(b), b, np.copysign(imag, b))


def _power(a: Any, b: Any, c: Any, d: Any) -> Pair:
    real, imag = _exp(*_multiply(*_log(a, b), c, d))
    of_zero, to_zero = (a == 0) & (b == 0), (c == 0) & (d == 0)
    real, imag = (np.where(of_zero & (c > 0), 0, np.where(of_zero, np.nan, part)) for part in (real, imag))
    return np.where(to_zero, 1, real), np.where(to_zero, 0, imag)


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
    np.sqrt: _sqrt,
    np.equal: lambda a, b, c, d: (a == c) & (b == d),
    np.not_equal: lambda a, b, c, d: (a != c) | (b != d),
    np.isnan: lambda a, b: np.isnan(a) | np.isnan(b),
    np.isinf: lambda a, b: np.isinf(a) | np.isinf(b),
    np.isfinite: lambda a, b: np.isfinite(a) & np.isfinite(b),
}
