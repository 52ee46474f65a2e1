"""What the layers share: where the channels are, and the precision to work in."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

import numpy as np

Tensor = Any
"""A NumPy array, or the tracer's stand-in for one."""

P = ParamSpec("P")


def widened(x: Tensor) -> Tensor:
    return x.astype(np.float32) if x.dtype == np.float16 else x


def rounds_once(layer: Callable[Concatenate[Tensor, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """Make a layer work in float32 if its input is float16, and round only its result."""

    @functools.wraps(layer)
    def wrapper(x: Tensor, /, *args: P.args, **keywords: P.kwargs) -> Tensor:
        result = layer(widened(x), *args, **keywords)
        return result.astype(np.float16) if x.dtype == np.float16 else result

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
