"""Arithmetic, logic, casts and activations."""

import functools

import numpy as np

from plait import nn
from plait.ir.spec import is_float
from plait.nn.arrays import Tensor, rounds_once
from plait.onnx.registry import operator, operators
from plait.onnx.values import chosen, dtype_of, is_known, number

_UNARY = {
    "Abs": np.abs, "Neg": np.negative, "Sign": np.sign, "Reciprocal": np.reciprocal, "Sqrt": np.sqrt,
    "Ceil": np.ceil, "Floor": np.floor, "Round": np.rint,
    "Exp": np.exp, "Expm1": np.expm1, "Log": np.log, "Log1p": np.log1p,
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan,
    "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh, "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh,
    "Not": np.logical_not, "BitwiseNot": np.invert, "IsNaN": np.isnan,
    "Relu": nn.relu, "Sigmoid": nn.sigmoid, "Softplus": nn.softplus, "Mish": nn.mish, "HardSwish": nn.hard_swish,
}  # fmt: skip
_FOLDED = {
    "Add": np.add, "Sum": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum, "Min": np.minimum,
    "Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal,
    "Greater": np.greater, "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor,
    "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor,
}  # fmt: skip
_SHIFTS = {"LEFT": np.left_shift, "RIGHT": np.right_shift}

operators(**{name: lambda x, f=f: f(x) for name, f in _UNARY.items()})
operators(**{name: lambda *xs, f=f: functools.reduce(f, xs) for name, f in _FOLDED.items()})
operators(
    Mean=lambda *xs: functools.reduce(np.add, xs) / len(xs),
    Mod=lambda a, b, *, fmod: np.fmod(a, b) if fmod else np.remainder(a, b),
    BitShift=lambda a, b, *, direction: chosen(_SHIFTS, direction, "direction")(a, b),
    BitCast=lambda x, *, to: x.view(dtype_of(to)),
    Where=lambda condition, a, b: np.where(condition, a, b),
    Erf=lambda x: nn.erf(x).astype(x.dtype),
    Gelu=lambda x, *, approximate: nn.gelu(x, chosen({"none": False, "tanh": True}, approximate, "approximate")),
    Elu=lambda x, *, alpha: nn.elu(x, alpha),
    Selu=lambda x, *, alpha, gamma: gamma * nn.elu(x, alpha),
    Celu=rounds_once(lambda x, *, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha))),
    LeakyRelu=lambda x, *, alpha: nn.leaky_relu(x, alpha),
    PRelu=lambda x, slope: nn.leaky_relu(x, slope),
    ThresholdedRelu=lambda x, *, alpha: np.where(x > alpha, x, 0),
    HardSigmoid=lambda x, *, alpha, beta: nn.hard_sigmoid(x, alpha, beta),
    Softsign=lambda x: x / (1 + abs(x)),
    Shrink=lambda x, *, bias, lambd: np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)).astype(x.dtype),
)

# These attributes concern only 8-bit floats.
operator("Cast", ignored=["saturate", "round_mode"])(lambda x, *, to: x.astype(dtype_of(to)))
operator("CastLike", ignored=["saturate", "round_mode"])(lambda x, like: x.astype(like.dtype))


@operator("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers round towards zero."""
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


@operator("Pow")
def power(x: Tensor, exponent: Tensor) -> Tensor:
    """Squares and cubes, as in exported norms and GELU, are products."""
    if exponent.size == 1 and exponent.ndim <= x.ndim and is_known(exponent) and number(exponent) in (2, 3):
        return rounds_once(lambda x: functools.reduce(np.multiply, [x] * int(number(exponent))))(x)
    if is_float(x.dtype):
        return rounds_once(lambda x: np.power(x, exponent.astype(x.dtype)))(x)
    if is_float(exponent.dtype):
        return np.power(x, exponent).astype(x.dtype)
    whole = np.power(x, abs(exponent).astype(x.dtype))
    return np.where((exponent >= 0) | (abs(x) == 1), whole, 0)


@operator("Clip")
def clip(x: Tensor, min: Tensor = None, max: Tensor = None) -> Tensor:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return ((x == np.inf) & bool(detect_positive)) | ((x == -np.inf) & bool(detect_negative))
