"""The elementwise operations, one row each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.ir.spec import BOOL, INT32, DType

FLOAT, INT, NUMBER, BITS, ANY = "f", "iu", "iuf", "biu", "biuf"


@dataclass(frozen=True)
class Operation:
    """`meaning` applied to operands of one dtype, whose kind is among `kinds`."""

    name: str
    meaning: Callable[..., Any]
    operands: tuple[DType | None, ...]
    """A fixed dtype for each operand, or None for the common one."""
    kinds: str
    result: DType | None = None
    cost: int = 1
    """Roughly how many instructions it takes, for weighing recomputation against memory traffic."""


def _row(ufunc: np.ufunc, kinds: str, result: DType | None = None, cost: int = 1) -> Operation:
    return Operation(ufunc.__name__, ufunc, (None,) * ufunc.nin, kinds, result, cost)


def _fma(a: Any, b: Any, c: Any) -> Any:
    wide = np.longdouble if a.dtype == np.float64 else np.float64
    return (a.astype(wide) * b + c).astype(a.dtype)


_ROWS = [
    *(_row(f, NUMBER) for f in (np.add, np.subtract, np.multiply, np.negative, np.absolute)),
    *(_row(f, NUMBER, cost=2) for f in (np.maximum, np.minimum)),
    *(_row(f, NUMBER, cost=30) for f in (np.floor_divide, np.remainder, np.fmod, np.power)),
    *(_row(f, ANY, BOOL) for f in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)),
    *(_row(f, BITS) for f in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)),
    *(_row(f, INT, cost=2) for f in (np.left_shift, np.right_shift)),
    _row(np.gcd, INT, cost=100),
    _row(np.bitwise_count, INT, np.dtype(np.uint8), cost=4),
    *(_row(f, FLOAT, BOOL) for f in (np.isnan, np.isinf, np.signbit)),
    *(_row(f, FLOAT) for f in (np.floor, np.ceil, np.trunc, np.rint, np.copysign, np.fmax, np.fmin)),
    *(_row(f, FLOAT, cost=8) for f in (np.divide, np.sqrt, np.nextafter)),
    *(_row(f, FLOAT, cost=12) for f in (np.exp, np.exp2)),
    *(_row(f, FLOAT, cost=20) for f in (np.expm1, np.log, np.log2, np.log10, np.log1p, np.tanh, np.cbrt, np.hypot)),
    *(_row(f, FLOAT, cost=30) for f in (np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2)),
    *(_row(f, FLOAT, cost=30) for f in (np.sinh, np.cosh, np.arcsinh, np.arccosh, np.arctanh)),
    Operation("ldexp", np.ldexp, (None, INT32), FLOAT, cost=8),
    Operation("mantissa", lambda x: np.frexp(x)[0], (None,), FLOAT, cost=8),
    Operation("exponent", lambda x: np.frexp(x)[1], (None,), FLOAT, INT32, cost=8),
    Operation("where", np.where, (BOOL, None, None), ANY),
    Operation("fma", _fma, (None, None, None), FLOAT),
]

OPERATIONS: dict[str, Operation] = {row.name: row for row in _ROWS}
