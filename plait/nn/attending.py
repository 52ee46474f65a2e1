"""Attention, written as its definition. The compiler streams it, and stores no scores."""

import numpy as np

from plait.nn.arrays import Tensor, matmul
from plait.nn.norms import softmax


def shared_heads(x: Tensor, query: Tensor) -> Tensor:
    """Keys or values, with each head repeated for the heads of the query that share it."""
    if min(x.ndim, query.ndim) < 3 or x.shape[-3] in (1, query.shape[-3]) or query.shape[-3] == 1:
        return x
    if query.shape[-3] % x.shape[-3]:
        raise ValueError(f"{query.shape[-3]} heads of queries cannot share {x.shape[-3]} heads of keys and values.")
    return np.repeat(x, query.shape[-3] // x.shape[-3], axis=-3)


def masked(scores: Tensor, mask: Tensor) -> Tensor:
    """A boolean mask says which scores take part, and any other is added to them."""
    return np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    causal: bool = False,
) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`, for arrays of shape (..., heads, positions, features).

    The scale is by default `1 / sqrt(features)`. With `causal`, query `i` sees the keys up to `i`.
    """
    key, value = shared_heads(key, query), shared_heads(value, query)
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = masked(scores, mask)
    if causal:
        rows, columns = (np.arange(n, dtype=np.int32, like=scores) for n in scores.shape[-2:])
        scores = masked(scores, rows[:, None] >= columns)
    return matmul(softmax(scores).astype(value.dtype, copy=False), value)
