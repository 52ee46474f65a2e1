"""The derivative of each elementwise operation, as array code that is linear in a tangent.

A row has one term for each operand. A term takes that operand's tangent `t`, the result `y`, and the operands.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.tracer import core

Term = Callable[..., Any]


def _same(t: Any, *_: Any) -> Any:
    return t


def _negated(t: Any, *_: Any) -> Any:
    return -t


def _only(condition: Any, t: Any) -> Any:
    return np.where(condition, t, 0)


def _share(t: Any, y: Any, own: Any, other: Any) -> Any:
    """The tangent of the operand that a maximum or minimum chose. Each of two equal operands counts half."""
    return _only(own == y, t * core.select(other == y, 0.5, core.literal(1, y.dtype)))


def _sign(x: Any) -> Any:
    """1 at zero, so that code which splits at `x < 0` and uses `abs(x)` has its true derivative there."""
    return core.select(x < 0, -1, core.literal(1, x.dtype))


def _power_of_base(t: Any, y: Any, x: Any, n: Any) -> Any:
    if (fixed := core.literal_value(n)) is not None:
        return None if fixed == 0 else t * (fixed * x ** float(fixed - 1))
    return t * (n * x ** np.where((n == 0) & (x == 0), 1, n - 1))


_CHOICE = (_share, lambda t, y, a, b: _share(t, y, b, a))

TERMS: dict[str, tuple[Term | None, ...]] = {
    "add": (_same, _same),
    "subtract": (_same, _negated),
    "negative": (_negated,),
    "multiply": (lambda t, y, a, b: t * b, lambda t, y, a, b: t * a),
    "divide": (_same, lambda t, y, a, b: -(t * y)),
    "fma": (lambda t, y, a, b, c: t * b, lambda t, y, a, b, c: t * a, _same),
    "absolute": (lambda t, y, x: t * _sign(x),),
    "copysign": (lambda t, y, a, b: t * (np.copysign(1, a) * np.copysign(1, b)), None),
    **dict.fromkeys(("maximum", "minimum", "fmax", "fmin"), _CHOICE),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), (None,)),
    "floor_divide": (None, None),
    "remainder": (_same, lambda t, y, a, b: -(t * (a // b))),
    "fmod": (_same, lambda t, y, a, b: -(t * np.rint((a - y) / b))),
    "nextafter": (_same, None),
    "power": (_power_of_base, lambda t, y, x, n: t * (y * np.log(np.where(x == 0, 1, x)))),
    "sqrt": (lambda t, y, x: t / (2 * y),),
    "cbrt": (lambda t, y, x: t / (3 * y * y),),
    "hypot": (lambda t, y, a, b: t * a, lambda t, y, a, b: t * b),
    "exp": (lambda t, y, x: t * y,),
    "exp2": (lambda t, y, x: t * (y * math.log(2)),),
    "expm1": (lambda t, y, x: t * np.exp(x),),
    "log": (lambda t, y, x: t / x,),
    "log2": (lambda t, y, x: t / (x * math.log(2)),),
    "log10": (lambda t, y, x: t / (x * math.log(10)),),
    "log1p": (lambda t, y, x: t / (1 + x),),
    "sin": (lambda t, y, x: t * np.cos(x),),
    "cos": (lambda t, y, x: -(t * np.sin(x)),),
    "tan": (lambda t, y, x: t * (1 + y * y),),
    "arcsin": (lambda t, y, x: t / np.sqrt((1 - x) * (1 + x)),),
    "arccos": (lambda t, y, x: -(t / np.sqrt((1 - x) * (1 + x))),),
    "arctan": (lambda t, y, x: t / (1 + x * x),),
    "arctan2": (lambda t, y, a, b: t * b, lambda t, y, a, b: -(t * a)),
    "sinh": (lambda t, y, x: t * np.cosh(x),),
    "cosh": (lambda t, y, x: t * np.sinh(x),),
    "tanh": (lambda t, y, x: t * ((1 - y) * (1 + y)),),
    "arcsinh": (lambda t, y, x: t / np.hypot(x, 1),),
    "arccosh": (lambda t, y, x: t / (np.sqrt(x - 1) * np.sqrt(x + 1)),),
    "arctanh": (lambda t, y, x: t / ((1 - x) * (1 + x)),),
    "ldexp": (lambda t, y, x, n: np.ldexp(t, n), None),
    "mantissa": (lambda t, y, x: np.ldexp(t, -core.apply("exponent", x)),),
}

DIVISORS: dict[str, Term] = {
    "divide": lambda y, a, b: b,
    "hypot": lambda y, a, b: np.where(y == 0, 1, y),
    "arctan2": lambda y, a, b: a * a + b * b,
}
"""What the sum of an operation's terms is divided by, so that they share one division."""
