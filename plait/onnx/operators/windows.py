"""Convolution and pooling."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait import nn
from plait.errors import UnsupportedError
from plait.nn.arrays import Tensor, along, rounds_once, spatial_axes
from plait.nn.pooling import lowest
from plait.nn.windows import Slide, plan, sizes, windows
from plait.onnx.operators.indexing import scattered
from plait.onnx.registry import operator, operators
from plait.onnx.values import chosen, ints

GEOMETRY = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")
"""The attributes that say how a window moves. The operators here take them as `**geometry`."""

operators(
    GlobalAveragePool=lambda x: nn.global_avg_pool(x, keepdims=True),
    GlobalMaxPool=lambda x: nn.global_max_pool(x, keepdims=True),
    GlobalLpPool=rounds_once(lambda x, *, p: np.sum(abs(x) ** p, spatial_axes(x, False), keepdims=True) ** (1 / p)),
)


def _slides(
    extents: Sequence[int],
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    dilations: Any = 1,
    pads: Any = None,
    strides: Any = 1,
) -> list[Slide]:
    given = 0 if pads is None else np.reshape(pads, (2, -1)).T.tolist()
    padding = chosen({"NOTSET": given, "VALID": 0, "SAME_UPPER": "same", "SAME_LOWER": "same"}, auto_pad, "auto_pad")
    slides = plan(extents, kernel_shape, strides, dilations, padding)
    return [s._replace(before=s.after, after=s.before) for s in slides] if auto_pad == "SAME_LOWER" else slides


def _keywords(slides: Sequence[Slide]) -> dict[str, Any]:
    """The same, as `plait.nn` takes it."""
    _, _, strides, dilations, before, after = zip(*slides, strict=True)
    return {"stride": strides, "dilation": dilations, "padding": list(zip(before, after, strict=True))}


def _channels_last(layer: Callable[..., Tensor], x: Tensor, *args: Any, **keywords: Any) -> Tensor:
    """A layer's result with channels last in memory. Elementwise work keeps that order, so the next layer finds it."""
    return np.moveaxis(layer(np.moveaxis(x, 1, -1), *args, channels_last=True, **keywords), -1, 1)


@operator("Conv", further=GEOMETRY)
def conv(x: Tensor, weight: Tensor, bias: Tensor = None, *, group: int, **geometry: Any) -> Tensor:
    slides = _slides(x.shape[2:], **geometry | {"kernel_shape": weight.shape[2:]})
    return _channels_last(nn.conv, x, weight, bias, groups=group, **_keywords(slides))


@operator("ConvTranspose", further=GEOMETRY)
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    *,
    group: int,
    output_padding: Any = 0,
    output_shape: Any = None,
    **geometry: Any,
) -> Tensor:
    slides, mode = _slides(x.shape[2:], **geometry | {"kernel_shape": weight.shape[2:]}), geometry["auto_pad"]
    extras = sizes(output_padding, len(slides), "output_padding", least=0)
    if output_shape or mode.startswith("SAME"):
        lengths = output_shape[-len(slides) :] if output_shape else [s.extent * s.stride for s in slides]
        for k, (s, extra, length) in enumerate(zip(slides, extras, lengths, strict=True)):
            total = (s.extent - 1) * s.stride + s.span + extra - length
            before = max(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0)
            slides[k] = s._replace(before=before, after=total - before)
    return _channels_last(nn.conv_transpose, x, weight, bias, groups=group, output_padding=extras, **_keywords(slides))


def _pooling(x: Tensor, ceil_mode: int, geometry: dict[str, Any]) -> list[Slide]:
    slides = _slides(x.shape[2:], **geometry)
    return [slide.rounded_up() for slide in slides] if ceil_mode and geometry["auto_pad"] == "NOTSET" else slides


@operator("AveragePool", further=GEOMETRY)
def average_pool(x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any) -> Tensor:
    slides = _slides(x.shape[2:], **geometry)
    rounds_up = slides != _pooling(x, ceil_mode, geometry)
    if rounds_up and count_include_pad and "pads" not in geometry:
        raise UnsupportedError(
            "Without `pads`, ONNX's reference counts the overhang of `ceil_mode` as padding, unlike ONNX Runtime.",
            "Give the node `pads` of zero, for which they agree.",
        )
    window, keywords = geometry["kernel_shape"], _keywords(slides)
    return _channels_last(
        nn.avg_pool, x, window, ceil_mode=rounds_up, count_include_pad=bool(count_include_pad), **keywords
    )


@operator("LpPool", further=GEOMETRY)
@rounds_once
def lp_pool(x: Tensor, *, p: int, ceil_mode: int = 0, **geometry: Any) -> Tensor:
    patches = windows(abs(x) ** p, range(2, x.ndim), _pooling(x, ceil_mode, geometry))
    return patches.sum(tuple(range(x.ndim, patches.ndim))) ** (1 / p)


@operator("MaxPool", further=GEOMETRY)
def max_pool(x: Tensor, *, outputs: int, ceil_mode: int = 0, storage_order: int = 0, **geometry: Any) -> Tensor:
    slides, axes = _pooling(x, ceil_mode, geometry), range(2, x.ndim)
    y = _channels_last(nn.max_pool, x, geometry["kernel_shape"], **_keywords(slides))
    if outputs == 1:
        return y
    area = math.prod(x.shape[2:])
    places = windows(np.arange(area).reshape(1, 1, *x.shape[2:]), axes, slides, area)
    patches, taps = windows(x, axes, slides, lowest(x.dtype)), tuple(range(x.ndim, places.ndim))
    wins = (patches == np.expand_dims(y, taps)) | (patches != patches)
    first = np.where(wins, places, area).min(taps)
    if storage_order:
        first = np.ravel_multi_index(np.unravel_index(first, x.shape[2:])[::-1], x.shape[:1:-1])
    return y, first + _planes(y) * area


def _planes(x: Tensor) -> Tensor:
    """The number of each plane of an array of shape (batch, channels, ...)."""
    return along(np.arange(len(x)), 0, x.ndim) * x.shape[1] + along(np.arange(x.shape[1]), 1, x.ndim)


def _unslid(slide: Slide) -> int:
    """The extent that gives `slide.extent` windows."""
    return (slide.extent - 1) * slide.stride + slide.span - slide.before - slide.after


@operator("MaxUnpool", further=GEOMETRY)
def max_unpool(x: Tensor, indices: Tensor, shape: Tensor = None, **geometry: Any) -> Tensor:
    shape = [*x.shape[:2], *map(_unslid, _slides(x.shape[2:], **geometry))] if shape is None else ints(shape)
    return scattered(np.zeros_like(x, shape=math.prod(shape)), indices, x).reshape(shape)


@operator("Col2Im", further=GEOMETRY)
def columns_to_image(x: Tensor, image: Tensor, block: Tensor, **geometry: Any) -> Tensor:
    image, area = ints(image), math.prod(ints(image))
    slides = _slides(image, ints(block), **geometry)
    places = windows(np.arange(area).reshape(image), range(len(image)), slides, area).reshape(x.shape[2], -1).T
    x = x.reshape(len(x), -1, *places.shape)
    canvas = scattered(np.zeros_like(x, shape=(*x.shape[:2], area + 1)), (..., places), x, "add")
    return canvas[..., :area].reshape(*x.shape[:2], *image)
