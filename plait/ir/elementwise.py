"""The elementwise operations, one row each: what it means in NumPy, and how it is written in OpenCL C.

The C serves scalars and vectors alike. `{0}` is an operand, `$T` and other capitals are spelled for the type at hand,
and `$name` is a helper function; `plait.codegen.library` defines both. The result is converted to its dtype afterwards.
Where a target has a helper with the operation's own name, such as a quicker `$exp`, that takes the row's place.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from plait.ir.spec import BOOL, INT32, DType

FLOAT, INT, NUMBER, BITS, ANY = "f", "iu", "iuf", "biu", "biuf"
SIGNED, UNSIGNED, LOGICAL = "i", "u", "b"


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
    c: Mapping[str, str] = field(default_factory=dict, compare=False)
    """An OpenCL C expression for each set of kinds."""
    rounds: bool = True
    """Whether a float result can fall between two values of the operands' dtype."""
    approximate: bool = False
    """Whether the last bits of a float result depend on the algorithm."""


def _row(
    ufunc: np.ufunc, c: dict[str, str], result: DType | None = None, cost: int = 1, rounds: bool = True
) -> Operation:
    kinds = "".join(kind for kind in ANY if kind in "".join(c))
    return Operation(ufunc.__name__, ufunc, (None,) * ufunc.nin, kinds, result, cost, c, rounds)


def _builtin(ufunc: np.ufunc, cost: int) -> Operation:
    """A function that C has too, where `arcsin` is spelled `asin`."""
    operands = "({0})" if ufunc.nin == 1 else "({0}, {1})"
    return replace(_row(ufunc, {FLOAT: ufunc.__name__.replace("arc", "a") + operands}, cost=cost), approximate=True)


def _fma(a: Any, b: Any, c: Any) -> Any:
    wide = np.longdouble if a.dtype == np.float64 else np.float64
    return (a.astype(wide) * b + c).astype(a.dtype)


def _first(*operands: Any) -> Any:
    return np.broadcast_arrays(*operands)[0]


_ROWS = [
    _row(np.add, {FLOAT: "{0} + {1}", INT: "$MODULAR({0}) + $MODULAR({1})"}),
    _row(np.subtract, {FLOAT: "{0} - {1}", INT: "$MODULAR({0}) - $MODULAR({1})"}),
    _row(np.multiply, {FLOAT: "{0} * {1}", INT: "$MODULAR({0}) * $MODULAR({1})"}),
    _row(np.divide, {FLOAT: "{0} / {1}"}, cost=8),
    _row(np.negative, {FLOAT: "-{0}", INT: "-$MODULAR({0})"}, cost=0, rounds=False),
    _row(np.absolute, {FLOAT: "fabs({0})", INT: "$magnitude({0})"}, rounds=False),
    _row(np.maximum, {FLOAT: "{0} != {0} ? {0} : {0} > {1} ? {0} : {1}", INT: "max({0}, {1})"}, cost=2, rounds=False),
    _row(np.minimum, {FLOAT: "{0} != {0} ? {0} : {0} < {1} ? {0} : {1}", INT: "min({0}, {1})"}, cost=2, rounds=False),
    _row(np.fmax, {FLOAT: "{1} != {1} ? {0} : {0} > {1} ? {0} : {1}"}, rounds=False),
    _row(np.fmin, {FLOAT: "{1} != {1} ? {0} : {0} < {1} ? {0} : {1}"}, rounds=False),
    _row(np.floor_divide, {NUMBER: "$floor_divide({0}, {1})"}, cost=30),
    _row(np.remainder, {NUMBER: "$remainder({0}, {1})"}, cost=30),
    _row(np.fmod, {FLOAT: "$fmod({0}, {1})", INT: "{0} % $safe_divisor({1})"}, cost=30, rounds=False),
    replace(_row(np.power, {FLOAT: "$pow({0}, {1})", INT: "$power({0}, {1})"}, cost=30), approximate=True),
    _row(np.equal, {ANY: "{0} == {1}"}, BOOL),
    _row(np.not_equal, {ANY: "{0} != {1}"}, BOOL),
    # True is 1 in a scalar and -1 in a vector, so booleans have no order in C.
    _row(np.less, {NUMBER: "{0} < {1}", LOGICAL: "(!{0}) & {1}"}, BOOL),
    _row(np.less_equal, {NUMBER: "{0} <= {1}", LOGICAL: "(!{0}) | {1}"}, BOOL),
    _row(np.greater, {NUMBER: "{0} > {1}", LOGICAL: "{0} & (!{1})"}, BOOL),
    _row(np.greater_equal, {NUMBER: "{0} >= {1}", LOGICAL: "{0} | (!{1})"}, BOOL),
    _row(np.bitwise_and, {BITS: "{0} & {1}"}),
    _row(np.bitwise_or, {BITS: "{0} | {1}"}),
    _row(np.bitwise_xor, {BITS: "{0} ^ {1}"}),
    _row(np.invert, {INT: "~{0}", LOGICAL: "!{0}"}),
    _row(np.left_shift, {INT: "$MODULAR({1}) < ($M)$BITS ? $MODULAR({0}) << {1} : ($M)0"}, cost=2),
    _row(
        np.right_shift,
        {SIGNED: "{0} >> min($MODULAR({1}), ($M)($BITS - 1))", UNSIGNED: "{1} < ($T)$BITS ? {0} >> {1} : ($T)0"},
        cost=2,
    ),
    _row(np.gcd, {INT: "$gcd({0}, {1})"}, cost=100),
    _row(np.bitwise_count, {INT: "popcount($magnitude({0}))"}, np.dtype(np.uint8), cost=4),
    _row(np.isnan, {FLOAT: "{0} != {0}"}, BOOL),
    _row(np.isinf, {FLOAT: "fabs({0}) == INFINITY"}, BOOL),
    _row(np.signbit, {FLOAT: "as_$I({0}) < 0"}, BOOL),
    _row(np.copysign, {FLOAT: "copysign({0}, {1})"}, rounds=False),
    _row(np.nextafter, {FLOAT: "nextafter({0}, {1})"}, cost=8, rounds=False),
    _row(np.sqrt, {FLOAT: "sqrt({0})"}, cost=8),
    *(_row(f, {FLOAT: f.__name__ + "({0})"}, rounds=False) for f in (np.floor, np.ceil, np.trunc, np.rint)),
    *(_builtin(f, cost=12) for f in (np.exp, np.exp2)),
    *(_builtin(f, cost=20) for f in (np.expm1, np.log, np.log2, np.log10, np.log1p, np.tanh, np.cbrt, np.hypot)),
    *(_builtin(f, cost=30) for f in (np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan, np.arctan2)),
    *(_builtin(f, cost=30) for f in (np.sinh, np.cosh, np.arcsinh, np.arccosh, np.arctanh)),
    Operation("ldexp", np.ldexp, (None, INT32), FLOAT, cost=8, c={FLOAT: "$ldexp({0}, {1})"}),
    Operation("mantissa", lambda x: np.frexp(x)[0], (None,), FLOAT, cost=8, c={FLOAT: "$mantissa({0})"}, rounds=False),
    Operation("exponent", lambda x: np.frexp(x)[1], (None,), FLOAT, INT32, cost=8, c={FLOAT: "$exponent({0})"}),
    Operation("where", np.where, (BOOL, None, None), ANY, c={ANY: "{0} ? {1} : {2}"}, rounds=False),
    # Attention's scores, with the first and the last key of their row that can have any weight.
    Operation("within", _first, (None, INT32, INT32), FLOAT, cost=0, c={FLOAT: "{0}"}, rounds=False),
    Operation("fma", _fma, (None, None, None), FLOAT, c={FLOAT: "fma({0}, {1}, {2})"}),
]

OPERATIONS: dict[str, Operation] = {row.name: row for row in _ROWS}
