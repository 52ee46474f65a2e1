"""Linear quantisation. Products are exact in 32-bit integers, and rounded once afterwards."""

from typing import Any

import numpy as np

from plait.ir.spec import DType
from plait.nn.arrays import Tensor, along, sliced
from plait.onnx.operators.windows import GEOMETRY, conv
from plait.onnx.registry import operator
from plait.onnx.values import dtype_of


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, for the whole tensor, for each index along `axis`, or for each block along it."""
    if parameter is None:
        return 0
    if block_size:
        return sliced(np.repeat(parameter, block_size, axis), {axis % x.ndim: slice(x.shape[axis])})
    if parameter.size == 1:
        return parameter.reshape(())
    return along(parameter, axis, x.ndim) if parameter.ndim == 1 else parameter


def _centred(x: Tensor, zero: Tensor, axis: int, block_size: int = 0) -> Tensor:
    return x.astype(np.int32) - _spread(zero, x, axis, block_size)


def _saturated(x: Tensor, zero: Tensor, dtype: DType) -> Tensor:
    limits = np.iinfo(dtype)
    return np.clip(np.rint(x).astype(np.float32) + zero, limits.min, limits.max).astype(dtype)


@operator("QuantizeLinear", ignored=["saturate"])
def quantise(
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8) if zero is None else zero.dtype
    working = dtype_of(precision) if precision else scale.dtype
    ratio = x.astype(working) / _spread(scale, x, axis, block_size).astype(working)
    return _saturated(ratio, _spread(zero, x, axis, block_size), dtype)


@operator("DequantizeLinear")
def dequantise(
    x: Tensor, scale: Tensor, zero: Tensor = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    y = _centred(x, zero, axis, block_size).astype(np.float32) * _spread(scale, x, axis, block_size)
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear")
def quantise_by_range(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = np.minimum(x.min(), 0), np.maximum(x.max(), 0)
    scale = np.where(high == low, 1, (high - low) / 255)
    zero = _saturated(-low / scale, 0, np.dtype(np.uint8))
    return quantise(x, scale, zero), scale, zero


@operator("MatMulInteger")
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None) -> Tensor:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@operator("ConvInteger", further=(*GEOMETRY, "group"))
def integer_conv(x: Tensor, w: Tensor, x_zero: Tensor = None, w_zero: Tensor = None, **attributes: Any) -> Tensor:
    return conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), **attributes)


def _requantised(total: Tensor, first: Tensor, second: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    factor = first.astype(np.float32) * second / scale
    return _saturated(total.astype(np.float32) * factor, zero, zero.dtype)


@operator("QLinearMatMul")
def quantised_matmul(*inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    total = integer_matmul(a, b, a_zero, b_zero)
    scale, zero = _spread(scale, total, -2), _spread(zero, total, -2)
    return _requantised(total, _spread(a_scale, a, -2), _spread(b_scale, b, -1), scale, zero)


@operator("QLinearConv", further=(*GEOMETRY, "group"))
def quantised_conv(*inputs: Tensor, **attributes: Any) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = (*inputs, None)[:9]
    total = integer_conv(x, w, x_zero, w_zero, **attributes) + _spread(bias, x, 1)
    return _requantised(total, x_scale, _spread(w_scale, total, 1), scale, zero)
