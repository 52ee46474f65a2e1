"""Gathers and scatters."""

from typing import Any

import numpy as np

from plait.ir.spec import is_float
from plait.nn.arrays import Tensor, along
from plait.onnx.registry import operator, operators
from plait.onnx.values import chosen, is_known, unsupported

_COMBINERS = {"add": np.add, "mean": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}

operators(
    Gather=lambda x, indices, *, axis: np.take(x, indices, axis),
    GatherElements=lambda x, indices, *, axis: x[_elements(indices, axis)],
    GatherND=lambda x, indices, *, batch_dims=0: x[(*_grid(indices[..., 0])[:batch_dims], *_tuples(indices))],
    ScatterND=lambda x, indices, updates, *, reduction="none": scattered(x, _tuples(indices), updates, reduction),
)


def _grid(x: Tensor) -> list[Tensor]:
    """The position of each element along each axis."""
    return [along(np.arange(n, like=x), axis, x.ndim) for axis, n in enumerate(x.shape)]


def _elements(indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    key = _grid(indices)
    key[axis] = indices
    return tuple(key)


def _tuples(indices: Tensor) -> tuple[Tensor, ...]:
    return tuple(indices[..., k] for k in range(indices.shape[-1]))


def scattered(x: Tensor, key: Any, updates: Tensor, reduction: str = "none") -> Tensor:
    result = x.copy()
    if reduction == "none":
        result[key] = updates
    else:
        chosen(_COMBINERS, reduction, "reduction").at(result, key, updates)
    if reduction != "mean":
        return result
    if not is_float(x.dtype):
        raise unsupported("A mean of integers")
    return result / scattered(np.ones_like(x), key, np.ones_like(updates), "add")


@operator("ScatterElements", "Scatter")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none") -> Tensor:
    return scattered(x, _elements(indices, axis), updates, reduction)


@operator("TensorScatter")
def update_cache(cache: Tensor, update: Tensor, starts: Tensor = None, *, axis: int, mode: str) -> Tensor:
    key = _grid(update)
    key[axis] = key[axis] + (0 if starts is None else along(starts, 0, update.ndim))
    if chosen({"linear": False, "circular": True}, mode, "mode"):
        key[axis] %= cache.shape[axis]
    return scattered(cache, tuple(key), update)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    time, lengths = _grid(x)[time_axis], along(lengths, batch_axis, x.ndim)
    return np.take_along_axis(x, np.where(time < lengths, lengths - 1 - time, time), time_axis)


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """With a constant condition only."""
    if not is_known(condition):
        raise unsupported("A shape that depends on the contents of a tensor")
    return np.take(x, np.flatnonzero(np.asarray(condition)), axis)
