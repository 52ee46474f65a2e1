"""Constants, ranges and other tensors that are made from a few numbers."""

import math
from typing import Any

import numpy as np

from plait.ir.spec import is_float
from plait.nn.arrays import Tensor, along
from plait.onnx.registry import operator, operators
from plait.onnx.values import dtype_of, ints, is_known, number, unsupported, weight

operators(
    Shape=lambda x, *, start=0, end=None: np.array(x.shape[start:end], np.int64),
    Size=lambda x: np.array(x.size, np.int64),
)


@operator("Constant")
def constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Tensor:
    if value is not None:
        return weight("constant", value)
    if value_float is not None or value_floats is not None:
        return np.array(value_floats if value_float is None else value_float, np.float32)
    return np.array(value_ints if value_int is None else value_int, np.int64)


@operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Any = None) -> Tensor:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), ints(shape))


@operator("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    return np.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else dtype_of(dtype))


@operator("Range", ignored=["stash_type"])
def steps(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, last, step = map(number, (start, limit, delta))
    count = math.ceil((last - first) / step) if is_float(start.dtype) else len(range(first, last, step))
    return (first + np.arange(count) * step).astype(start.dtype)


@operator("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int, opset: int) -> Tensor:
    count, indices = int(number(depth)), np.expand_dims(indices.astype(np.int64), axis)
    if opset >= 11:
        indices = np.where(indices < 0, indices + count, indices)
    return np.where(indices == along(np.arange(count), axis, indices.ndim), values[1], values[0])


@operator("Trilu")
def triangle(x: Tensor, k: Tensor = None, *, upper: int) -> Tensor:
    rows, columns = (np.arange(n, like=x) for n in x.shape[-2:])
    above = columns - rows[:, None] - (0 if k is None else k.reshape(()))
    return np.where(above >= 0 if upper else above <= 0, x, x.dtype.type(0))


@operator("NonZero")
def nonzero(x: Tensor) -> Tensor:
    """Of constants only."""
    if not is_known(x):
        raise unsupported("A shape that depends on the contents of a tensor")
    return np.argwhere(np.asarray(x)).T
