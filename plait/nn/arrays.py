"""What the layers share: where the channels are, and the precision to work in."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate

import numpy as np

from plait.ir.spec import is_bfloat16, is_half

Tensor = Any
"""A NumPy array, or the tracer's stand-in for one."""


def widened(x: Tensor) -> Tensor:
    return x.astype(np.float32) if is_half(x.dtype) else x


def narrowed(product: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A product in the dtype of its operands, where NumPy gives that of two bfloat16 arrays as float32."""
    return product.astype(a.dtype) if is_bfloat16(a.dtype) and a.dtype == b.dtype else product


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return narrowed(a @ b, a, b)


def einsum(subscripts: str, *operands: Tensor) -> Tensor:
    """NumPy's own has no loops for bfloat16."""
    wide = [widened(x) if is_bfloat16(x.dtype) else x for x in operands]
    return narrowed(np.einsum(subscripts, *wide, optimize=True), operands[0], operands[-1])


def rounds_once[**P](layer: Callable[Concatenate[Tensor, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """Make a layer work in float32 if its input is float16 or bfloat16, and round only its result."""

    @functools.wraps(layer)
    def wrapper(x: Tensor, /, *args: P.args, **keywords: P.kwargs) -> Tensor:
        result = layer(widened(x), *args, **keywords)
        return result.astype(x.dtype) if is_half(x.dtype) else result

    return wrapper


def spatial_axes(x: Tensor, channels_last: bool) -> tuple[int, ...]:
    if x.ndim < 3:
        raise ValueError(f"The input needs a batch axis, a channel axis and a spatial one, but has shape {x.shape}.")
    return tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))


def channel_axis(x: Tensor, channels_last: bool) -> int:
    return x.ndim - 1 if channels_last else 1


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of an array of that rank."""
    return values.reshape(-1, *[1] * (rank - 1 - axis % rank))


def sliced(x: Tensor, slices: dict[int, slice]) -> Tensor:
    return x[tuple(slices.get(axis, slice(None)) for axis in range(x.ndim))]


def padded(x: Tensor, widths: dict[int, tuple[int, int]], value: Any = 0) -> Tensor:
    """`x` with margins before and after some axes. A negative margin crops."""
    margins = [[max(width, 0) for width in widths.get(axis, (0, 0))] for axis in range(x.ndim)]
    if np.any(margins):
        x = np.pad(x, margins, constant_values=value)
    return sliced(x, {axis: slice(max(-a, 0), x.shape[axis] + min(b, 0)) for axis, (a, b) in widths.items()})
