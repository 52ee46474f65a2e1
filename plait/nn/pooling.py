"""Pooling: a reduction over each window."""

import numpy as np

from plait.ir.spec import is_float
from plait.nn.arrays import Tensor, along, rounds_once, spatial_axes
from plait.nn.windows import Padding, Sizes, Slide, plan, windows


def lowest(dtype: np.dtype) -> float:
    return -np.inf if is_float(dtype) else False if dtype.kind == "b" else np.iinfo(dtype).min


def max_pool(
    x: Tensor,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
) -> Tensor:
    """The greatest element of each window. The stride is by default the window, and padding never wins."""
    axes = spatial_axes(x, channels_last)
    slides = plan([x.shape[axis] for axis in axes], window, window if stride is None else stride, dilation, padding)
    patches = windows(x, axes, [s.rounded_up() for s in slides] if ceil_mode else slides, lowest(x.dtype))
    return patches.max(axis=tuple(range(x.ndim, patches.ndim)))


@rounds_once
def avg_pool(
    x: Tensor,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    channels_last: bool = False,
) -> Tensor:
    """The mean of each window. Padding counts as zeros or not at all; what overhangs for `ceil_mode` never counts."""
    axes = spatial_axes(x, channels_last)
    slides = plan([x.shape[axis] for axis in axes], window, window if stride is None else stride, dilation, padding)
    patches = windows(x, axes, [s.rounded_up() for s in slides] if ceil_mode else slides)
    total = patches.sum(axis=tuple(range(x.ndim, patches.ndim)))
    count: Tensor = np.ones((), np.int64)
    for axis, slide in zip(axes, slides, strict=True):
        count = count * along(_counted(slide, ceil_mode, count_include_pad), axis, x.ndim)
    return total / count.astype(total.dtype)


def _counted(slide: Slide, ceil_mode: bool, with_padding: bool) -> Tensor:
    """How many elements of each window count towards its mean."""
    at = (slide.rounded_up() if ceil_mode else slide).positions()
    low, high = (-slide.before, slide.extent + slide.after) if with_padding else (0, slide.extent)
    return ((low <= at) & (at < high)).sum(axis=1)


@rounds_once
def global_avg_pool(x: Tensor, *, keepdims: bool = False, channels_last: bool = False) -> Tensor:
    return x.mean(axis=spatial_axes(x, channels_last), keepdims=keepdims)


def global_max_pool(x: Tensor, *, keepdims: bool = False, channels_last: bool = False) -> Tensor:
    return x.max(axis=spatial_axes(x, channels_last), keepdims=keepdims)
