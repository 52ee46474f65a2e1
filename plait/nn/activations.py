"""Activations. None overflows on its way to a finite result."""

import math

import numpy as np

from plait.ir.spec import is_float
from plait.nn.arrays import Tensor, rounds_once
from plait.tracer import is_tracer
from plait.tracer.surface import special


@rounds_once
def erf(x: Tensor) -> Tensor:
    """The error function, which NumPy lacks."""
    x = x if is_float(x.dtype) else x.astype(np.float64)
    return special.erf(x) if is_tracer(x) else np.vectorize(math.erf, [x.dtype])(x)


def relu(x: Tensor) -> Tensor:
    return np.maximum(x, 0)


def relu6(x: Tensor) -> Tensor:
    return np.minimum(relu(x), 6)


def leaky_relu(x: Tensor, slope: Tensor = 0.01) -> Tensor:
    return np.where(x < 0, x * slope, x)


@rounds_once
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


@rounds_once
def sigmoid(x: Tensor) -> Tensor:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@rounds_once
def silu(x: Tensor) -> Tensor:
    return x * sigmoid(x)


@rounds_once
def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution function of `x`, or with `approximate` the usual stand-in made of tanh."""
    if approximate:
        # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
        return x * sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@rounds_once
def softplus(x: Tensor) -> Tensor:
    return np.where(x < 0, 0, x) + np.log1p(np.exp(-abs(x)))


@rounds_once
def mish(x: Tensor) -> Tensor:
    return x * np.tanh(softplus(x))


@rounds_once
def hard_sigmoid(x: Tensor, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    return np.minimum(relu(x * slope + offset), 1)


@rounds_once
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)
