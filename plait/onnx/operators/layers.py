"""Products and normalisations."""

from collections.abc import Callable

import numpy as np

from plait import nn
from plait.nn.arrays import Tensor, einsum, matmul, padded, rounds_once, widened
from plait.nn.norms import inverse_rms
from plait.onnx.registry import operator, operators
from plait.onnx.values import chosen

operators(
    MatMul=lambda a, b: matmul(a, b),
    Einsum=lambda *xs, equation: einsum(equation.replace(" ", ""), *xs),
    InstanceNormalization=lambda x, scale, bias, *, epsilon: nn.group_norm(x, x.shape[1], scale, bias, eps=epsilon),
    Softmax=lambda x, *, axis, opset: _on_rows(nn.softmax, x, axis, opset),
    LogSoftmax=lambda x, *, axis, opset: _on_rows(nn.log_softmax, x, axis, opset),
)


def _from(axis: int, x: Tensor) -> tuple[int, ...]:
    return tuple(range(x.ndim))[axis:]


def _on_rows(layer: Callable[..., Tensor], x: Tensor, axis: int, opset: int) -> Tensor:
    return layer(x, axis if opset >= 13 else _from(axis, x)) if x.size else x


@operator("Gemm")
def gemm(a: Tensor, b: Tensor, c: Tensor = None, *, alpha: float, beta: float, transA: int, transB: int) -> Tensor:
    y = (a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    y = y if alpha == 1 else y * alpha
    return (y if c is None or beta == 0 else y + (c if beta == 1 else c * beta)).astype(a.dtype)


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
) -> Tensor:
    if not training_mode:
        return nn.batch_norm(x, mean, variance, scale, bias, eps=epsilon).astype(x.dtype)
    axes = (0, *range(2, x.ndim))
    seen = widened(x).mean(axes), widened(x).var(axes)
    pairs = zip((mean, variance), seen, strict=True)
    running = [(old * momentum + new * (1 - momentum)).astype(old.dtype) for old, new in pairs]
    return nn.batch_norm(x, seen[0], seen[1], scale, bias, eps=epsilon).astype(x.dtype), *running


@operator("LayerNormalization", ignored=["stash_type"])
def layer_norm(x: Tensor, scale: Tensor, bias: Tensor = None, *, axis: int, epsilon: float, outputs: int) -> Tensor:
    axes = _from(axis, x)
    y = nn.layer_norm(x, scale, bias, axis=axes, eps=epsilon)
    if outputs == 1:
        return y
    mean = np.mean(widened(x), axes, keepdims=True)
    return y, mean.astype(np.float32), inverse_rms(widened(x) - mean, axes, epsilon).astype(np.float32)


@operator("RMSNormalization", ignored=["stash_type"])
def rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float) -> Tensor:
    return nn.rms_norm(x, scale, axis=_from(axis, x), eps=epsilon).astype(scale.dtype)


@operator("GroupNormalization", ignored=["stash_type"])
def group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float) -> Tensor:
    # Before opset 21, the parameters are those of groups and not of channels.
    scale, bias = (np.repeat(p, x.shape[1] // p.size) for p in (scale, bias))
    return nn.group_norm(x, num_groups, scale, bias, eps=epsilon)


@operator("LpNormalization")
@rounds_once
def lp_norm(x: Tensor, *, axis: int, p: int) -> Tensor:
    total = np.sum(chosen({1: np.abs, 2: np.square}, p, "p")(x), axis, keepdims=True)
    return np.where(total == 0, 0, x / (total if p == 1 else np.sqrt(total)))


@operator("LRN")
@rounds_once
def local_response_norm(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    squares = padded(x * x, {1: ((size - 1) // 2, size // 2)})
    return x / (bias + alpha * np.lib.stride_tricks.sliding_window_view(squares, size, 1).mean(-1)) ** beta
