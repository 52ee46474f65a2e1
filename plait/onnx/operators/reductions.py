"""Reductions, running sums and selection."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.ir.spec import is_float
from plait.nn.arrays import Tensor, along, padded, rounds_once
from plait.nn.pooling import lowest
from plait.onnx.registry import operator
from plait.onnx.values import ints, number

Axes = tuple[int, ...]


def _highest(dtype: np.dtype) -> float:
    return np.inf if is_float(dtype) else True if dtype.kind == "b" else np.iinfo(dtype).max


def _sum(x: Tensor, axes: Axes) -> Tensor:
    return np.sum(x, axes, keepdims=True)


def _max(x: Tensor, axes: Axes) -> Tensor:
    return x.max(axes, keepdims=True, **({} if x.size else {"initial": lowest(x.dtype)}))


def _log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    top = _max(x, axes)
    top = np.where(np.isfinite(top), top, 0)
    return np.log(_sum(np.exp(x - top), axes)) + top


_REDUCTIONS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "Sum": _sum,
    "Max": _max,
    "Min": lambda x, axes: x.min(axes, keepdims=True, **({} if x.size else {"initial": _highest(x.dtype)})),
    "Mean": lambda x, axes: np.mean(x, axes, keepdims=True),
    "Prod": lambda x, axes: np.prod(x, axes, keepdims=True),
    "L1": lambda x, axes: _sum(abs(x), axes),
    "L2": lambda x, axes: np.sqrt(_sum(x * x, axes)),
    "SumSquare": lambda x, axes: _sum(x * x, axes),
    "LogSum": lambda x, axes: np.log(_sum(x, axes)),
    "LogSumExp": _log_sum_exp,
}


def _reduction(name: str) -> None:
    @operator(f"Reduce{name}")
    def reduce(x: Tensor, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Tensor:
        axes = () if axes is None or not np.size(axes) else tuple(ints(axes))
        axes = axes if axes or noop_with_empty_axes else tuple(range(x.ndim))
        y = rounds_once(_REDUCTIONS[name])(x, axes).astype(x.dtype)
        return y if keepdims else np.squeeze(y, axes)


def _position(name: str, find: Callable[..., Tensor]) -> None:
    @operator(name)
    def position(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - position(np.flip(x, axis), axis=axis, keepdims=keepdims)
        return find(x, axis, keepdims=bool(keepdims))


def _running(name: str, accumulate: Callable[..., Tensor], identity: int) -> None:
    @operator(name)
    def running(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
        axis = number(axis) % x.ndim
        x = np.flip(x, axis) if reverse else x
        y = accumulate(padded(x, {axis: (1, -1)}, identity) if exclusive else x, axis, x.dtype)
        return np.flip(y, axis) if reverse else y


for _name in _REDUCTIONS:
    _reduction(_name)
_position("ArgMax", np.argmax)
_position("ArgMin", np.argmin)
_running("CumSum", np.cumsum, 0)
_running("CumProd", np.cumprod, 1)


@operator("Hardmax")
def hardmax(x: Tensor, *, axis: int, opset: int) -> Tensor:
    rows, axis = (x, axis) if opset >= 13 else (x.reshape(*x.shape[:axis], -1), -1)
    hits = np.argmax(rows, axis, keepdims=True) == along(np.arange(rows.shape[axis]), axis, rows.ndim)
    return hits.astype(x.dtype).reshape(x.shape)


@operator("TopK", ignored=["sorted"])
def top(x: Tensor, k: Any, *, axis: int, largest: int = 1) -> tuple[Tensor, Tensor]:
    keys = x if not largest else -x if is_float(x.dtype) else ~x
    order = np.take(np.argsort(keys, axis, kind="stable"), np.arange(number(k)), axis)
    return np.take_along_axis(x, order, axis), order
