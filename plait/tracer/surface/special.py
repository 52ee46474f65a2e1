"""The functions of `scipy.special` that are short formulas. They are registered once the program has imported SciPy."""

import decimal
import functools
import math
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from plait.tracer import core
from plait.tracer.core import as_tracer, select
from plait.tracer.dispatch import IMPLEMENTATIONS, LATE, implements
from plait.tracer.surface.loops import Loop
from plait.tracer.surface.ufuncs import register
from plait.tracer.tracer import Tracer

_PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459230781640628620899862803482534211706798")
_ERFC_IS_ZERO = 28
_STIRLING = (1, 12), (-1, 360), (1, 1260), (-1, 1680), (1, 1188), (-691, 360360), (1, 156), (-3617, 122400)
"""The coefficients of Stirling's series, as fractions."""
_LARGE_GAMMA = 8


def _scaled_series(square: Decimal) -> Decimal:
    """`erf(x) * exp(x**2) / x`, whose series has no negative term."""
    total = term = 2 / _PI.sqrt()
    for n in range(1, 200):
        term *= 2 * square / (2 * n + 1)
        total += term
    return total


def _near(t: Decimal) -> Decimal:
    """`erf(x) / x - 1` at `t = x**2`."""
    return _scaled_series(t) * (-t).exp() - 1


def _far(t: Decimal) -> Decimal:
    """`erfc(x) * exp(x**2) * (1 + 2*x)` at `t = (x - 3) / (x + 3)`. It stays between 1 and 1.3."""
    x = 3 * (1 + t) / (1 - t)
    if x < 5:
        return ((x * x).exp() - x * _scaled_series(x * x)) * (1 + 2 * x)
    fraction = x
    for n in range(200, 0, -1):
        fraction = x + n / (2 * fraction)
    return (1 + 2 * x) / (fraction * _PI.sqrt())


@functools.cache
def _fit(function: Callable[[Decimal], Decimal], low: float, high: float, terms: int) -> list[float]:
    """The coefficients, highest first, of the polynomial that meets a function at Chebyshev's points."""
    with decimal.localcontext(decimal.Context(prec=60)):
        angles = [math.pi * (k + 0.5) / terms for k in range(terms)]
        points = [Decimal(low + (high - low) * (1 + math.cos(angle)) / 2) for angle in angles]
        differences = list(map(function, points))
        for level in range(1, terms):
            for k in range(terms - 1, level - 1, -1):
                differences[k] = (differences[k] - differences[k - 1]) / (points[k] - points[k - level])
        coefficients: list[Decimal] = []
        for point, difference in zip(points[::-1], differences[::-1], strict=True):
            shifted = zip([*coefficients, difference], [Decimal(0), *coefficients], strict=True)
            coefficients = [a - point * b for a, b in shifted]
        return list(map(float, coefficients))


def _horner(coefficients: list[float], t: Tracer) -> Tracer:
    return functools.reduce(lambda total, c: total * t + c, coefficients[1:], as_tracer(coefficients[0], t.dtype))


def _erf_near(x: Tracer) -> Tracer:
    """For `abs(x) <= 1`."""
    return x + x * _horner(_fit(_near, 0, 1, 7 if x.itemsize == 4 else 13), x * x)


def _erfc_far(x: Tracer, exact_square: bool) -> Tracer:
    """For `x >= 0.5`."""
    x = np.minimum(x, _ERFC_IS_ZERO)
    scaled = _horner(_fit(_far, -0.72, 0.81, 11 if x.itemsize == 4 else 24), (x - 3) / (x + 3)) / (1 + 2 * x)
    if not exact_square:
        return np.exp(-x * x) * scaled
    # The exponential magnifies the rounding of x*x, so x is split into a part whose square is exact and the rest.
    head = np.rint(x * 128) * (1 / 128)
    return np.exp(-head * head) * (scaled + scaled * np.expm1((head - x) * (head + x)))


def erf(x: Tracer) -> Tracer:
    return select(abs(x) <= 1, _erf_near(x), np.copysign(1 - _erfc_far(abs(x), False), x))


def erfc(x: Tracer) -> Tracer:
    tail = _erfc_far(abs(x), True)
    return select(abs(x) < 0.5, 1 - _erf_near(x), select(x < 0, 2 - tail, tail))


def _stirling(x: Any, number: Callable[[int], Any]) -> Any:
    """`gammaln(x) - (x - 1/2) * log(x) + x - log(2 * pi) / 2` for large `x`, in arithmetic on that kind of number."""
    total, inverse = number(0), 1 / x
    for above, below in reversed(_STIRLING):
        total = total * (inverse * inverse) + number(above) / below
    return total * inverse


def _gammaln_slope(start: int, z: Decimal) -> Decimal:
    """`gammaln(start + z) / z`, where `start` is a zero of the function."""
    x = start + z + 60
    far = (x - Decimal("0.5")) * x.ln() - x + (2 * _PI).ln() / 2 + _stirling(x, Decimal)
    return (far - Decimal(math.prod(start + z + k for k in range(60))).ln()) / z


_SLOPES = functools.partial(_gammaln_slope, 1), functools.partial(_gammaln_slope, 2)


def gammaln(x: Tracer) -> Tracer:
    """Small arguments are moved next to 1 or 2 by the recurrence, and negative ones are reflected."""
    y = select(x < -0.5, -x, x)
    whole = np.rint(y)
    z, terms = y - whole, (14, 10) if x.itemsize == 4 else (30, 20)
    first, second = (z * _horner(_fit(slope, -0.5, 0.5, n), z) for slope, n in zip(_SLOPES, terms, strict=True))
    steps = [select(whole <= k, 1, z + k) for k in range(2, _LARGE_GAMMA - 1)]
    factors = select(whole == 0, abs(z), functools.reduce(np.multiply, steps))
    logarithm = np.log(select(whole >= _LARGE_GAMMA, y, factors))
    large = (y - 0.5) * (logarithm - 1) + (_stirling(y, float) + (math.log(2 * math.pi) - 1) / 2)
    result = select(whole >= _LARGE_GAMMA, large, select(whole < 2, first - logarithm, second + logarithm))
    result = select(x < -0.5, math.log(math.pi) - np.log(abs(y * np.sin(math.pi * z))) - result, result)
    return select(np.isinf(x), x, result)


def _times_log(x: Tracer, y: Tracer, log: Tracer) -> Tracer:
    """+0.0 where `x` is zero. That comes from the product if it can, so that it has a derivative."""
    product = x * log
    return select((x == 0) & (y == y), select(~np.isfinite(log), 0, product + 0.0), product)


def _logit(x: Tracer) -> Tracer:
    """Near a half, the odds are one plus a small excess, and what their rounding lost is added to the logarithm."""
    is_near = abs(x - 0.5) < 0.2
    excess = select(is_near, 2 * x - 1, x) / (1 - x)
    odds = select(is_near, 1 + excess, excess)
    return np.log(odds) + select(~is_near, 0, excess - (odds - 1))


_LOOPS: dict[str, Loop] = {
    "erf": erf,
    "erfc": erfc,
    "gammaln": gammaln,
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "log_expit": lambda x: select(x < 0, x - np.log1p(np.exp(x)), -np.log1p(np.exp(-x))),
    "logit": _logit,
    "xlogy": lambda x, y: _times_log(x, y, np.log(y)),
    "xlog1py": lambda x, y: _times_log(x, y, np.log1p(y)),
    "entr": lambda x: select(x == 0, 0, select(x < 0, -np.inf, -x * np.log(x))),
}


def _shifted(x: Any, axis: Any) -> tuple[Tracer, Tracer]:
    """An array less its greatest element, if that is finite, and what was subtracted."""
    top = np.max(x, axis, keepdims=True)
    top = select(~np.isfinite(top), 0, top)
    return x - top, top


def softmax(x: Any, axis: Any = None) -> Tracer:
    weights = np.exp(as_tracer(x) - np.max(as_tracer(x), axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


def log_softmax(x: Any, axis: Any = None) -> Tracer:
    shifted, _ = _shifted(as_tracer(x), axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    shifted, top = _shifted(np.atleast_1d(as_tracer(a) * 1.0), axis)
    total = np.log(np.sum(np.exp(shifted), axis, keepdims=True)) + top
    return core.deliver(total if keepdims else np.squeeze(total, axis), None)


@LATE.append
def _register() -> None:
    if (special := sys.modules.get("scipy.special")) and special.erf not in IMPLEMENTATIONS:
        for function in (softmax, log_softmax, logsumexp):
            implements(getattr(special, function.__name__))(function)
        for name, loop in _LOOPS.items():
            register(getattr(special, name), loop)
