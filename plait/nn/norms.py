"""Normalisations, softmax among them."""

import operator

import numpy as np

from plait.nn.arrays import Tensor, along, channel_axis, rounds_once, widened

Axes = int | tuple[int, ...]


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def inverse_rms(x: Tensor, axis: Axes, eps: float) -> Tensor:
    return 1 / np.sqrt(np.mean(x * x, axis, keepdims=True) + eps)


@rounds_once
def rms_norm(x: Tensor, weight: Tensor | None = None, *, axis: Axes = -1, eps: float = 1e-6) -> Tensor:
    """Divide by the root mean square along `axis`, and multiply by `weight`, which broadcasts against `x`."""
    return _affine(x * inverse_rms(x, axis, eps), weight, None)


@rounds_once
def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, axis: Axes = -1, eps: float = 1e-5
) -> Tensor:
    """Bring `axis` to mean 0 and variance 1, and apply `weight` and `bias`, which broadcast against `x`."""
    return _affine(rms_norm(x - np.mean(x, axis, keepdims=True), axis=axis, eps=eps), weight, bias)


@rounds_once
def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    channels_last: bool = False,
) -> Tensor:
    """Normalise each sample over space and each group of channels. With a group for each, it is instance norm."""
    channel, groups = channel_axis(x, channels_last), operator.index(groups)
    if groups < 1 or x.shape[channel] % groups:
        raise ValueError(f"{x.shape[channel]} channels do not divide into {groups} groups.")
    grouped = x.reshape(*x.shape[:channel], groups, x.shape[channel] // groups, *x.shape[channel + 1 :])
    y = layer_norm(grouped, axis=tuple(axis for axis in range(1, grouped.ndim) if axis != channel), eps=eps)
    weight, bias = (None if p is None else along(p, channel, x.ndim) for p in (weight, bias))
    return _affine(y.reshape(x.shape), weight, bias)


@rounds_once
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    channels_last: bool = False,
) -> Tensor:
    """Normalise each channel with given statistics. That is one scale and one shift, prepared once if constant."""
    scale = _affine(1 / np.sqrt(widened(variance) + eps), weight, None)
    shift = _affine(-mean, scale, bias)
    channel = channel_axis(x, channels_last)
    return _affine(x, along(scale, channel, x.ndim), along(shift, channel, x.ndim))


@rounds_once
def softmax(x: Tensor, axis: Axes = -1) -> Tensor:
    weights = np.exp(x - np.max(x, axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


@rounds_once
def log_softmax(x: Tensor, axis: Axes = -1) -> Tensor:
    """The greatest term of the sum, which is 1, is kept out of it, so that a probability near 1 keeps its digits."""
    shifted = x - np.max(x, axis, keepdims=True)
    greatest = (shifted == 0).astype(x.dtype)
    ties = np.sum(greatest, axis, keepdims=True) - 1
    return shifted - np.log1p(np.sum(np.exp(shifted) - greatest, axis, keepdims=True) + ties)
