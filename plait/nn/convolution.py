"""Convolution as one product over a view of windows, which the compiler runs as an implicit matrix product."""

import math
import operator

import numpy as np

from plait.nn.arrays import Tensor, along, channel_axis, einsum, padded, sliced, spatial_axes
from plait.nn.windows import Padding, Sizes, Slide, plan, sizes, windows


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    channels_last: bool = False,
) -> Tensor:
    """Cross-correlate `x` with `weight`, of shape (outputs, channels / groups, *window) in either layout."""
    axes, channel, groups = spatial_axes(x, channels_last), channel_axis(x, channels_last), operator.index(groups)
    if weight.ndim != x.ndim or groups < 1 or weight.shape[0] % groups or weight.shape[1] * groups != x.shape[channel]:
        raise _misfit(x, weight, channel, groups, "(outputs, channels / groups, *window)")
    patches = windows(x, axes, plan([x.shape[axis] for axis in axes], weight.shape[2:], stride, dilation, padding))
    place, tap, group = "xyzuvw"[: len(axes)], "ijklmp"[: len(axes)], "g" * (groups > 1)
    if group:
        patches, weight = _split(patches, channel, groups), _split(weight, 0, groups)
    inputs, outputs = (f"n{place}{group}{c}" if channels_last else f"n{group}{c}{place}" for c in "co")
    y = einsum(f"{inputs}{tap},{group}oc{tap}->{outputs}", patches, weight)
    if group:
        y = y.reshape(*y.shape[:channel], groups * y.shape[channel + 1], *y.shape[channel + 2 :])
    return y if bias is None else y + along(bias, channel, y.ndim)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    channels_last: bool = False,
) -> Tensor:
    """The transpose of `conv`, with `weight` of shape (channels, outputs / groups, *window).

    An output at `stride * q + phase` meets only every `stride`-th tap. So each phase is an ordinary convolution, all
    are computed as further channels of one, and no zeros are put between the inputs.
    """
    axes, channel, groups = spatial_axes(x, channels_last), channel_axis(x, channels_last), operator.index(groups)
    if weight.ndim != x.ndim or groups < 1 or weight.shape[0] % groups or weight.shape[0] != x.shape[channel]:
        raise _misfit(x, weight, channel, groups, "(channels, outputs / groups, *window)")
    slides = plan([x.shape[axis] for axis in axes], weight.shape[2:], stride, dilation, padding)
    if isinstance(padding, str) and padding == "same":
        slides = [slide._replace(extent=slide.extent * slide.stride).same() for slide in slides]
        lengths = [slide.extent for slide in slides]
    else:
        lengths = [(s.extent - 1) * s.stride + s.span - s.before - s.after for s in slides]
    lengths = list(map(operator.add, lengths, sizes(output_padding, len(axes), "output_padding", least=0)))
    if min(lengths) < 1:
        raise ValueError(f"The padding {padding!r} leaves nothing of the output.")

    phased = _by_phase(weight, slides, groups)
    y = conv(x, phased, padding=[n - 1 for n in phased.shape[2:]], groups=groups, channels_last=channels_last)
    y = _interleaved(np.moveaxis(y, channel, 1), [slide.stride for slide in slides])
    ends = zip(range(2, y.ndim), slides, lengths, strict=True)
    y = padded(y, {axis: (-s.before, s.before + length - y.shape[axis]) for axis, s, length in ends})
    y = np.moveaxis(y, 1, channel)
    return y if bias is None else y + along(bias, channel, y.ndim)


def _misfit(x: Tensor, weight: Tensor, channel: int, groups: int, expected: str) -> ValueError:
    return ValueError(
        f"A weight of shape {weight.shape} with groups={groups} does not fit an input of shape {x.shape}, which has "
        f"{x.shape[channel]} channels. The weight's shape must be {expected}."
    )


def _split(x: Tensor, axis: int, parts: int) -> Tensor:
    return x.reshape(*x.shape[:axis], parts, x.shape[axis] // parts, *x.shape[axis + 1 :])


def _by_phase(weight: Tensor, slides: list[Slide], groups: int) -> Tensor:
    """The weight of the convolution whose output channels are (outputs, *phases)."""
    for axis, slide in reversed(list(enumerate(slides, 2))):
        spread = padded(np.expand_dims(weight, axis + 1), {axis + 1: (0, slide.dilation - 1)})
        spread = spread.reshape(*weight.shape[:axis], -1, *weight.shape[axis + 1 :])
        taps = -(-slide.span // slide.stride)
        weight = _split(padded(spread, {axis: (0, taps * slide.stride - spread.shape[axis])}), axis, taps)
    weight = _split(weight, 0, groups)
    tap_axes, phase_axes = range(3, weight.ndim, 2), range(4, weight.ndim, 2)
    weight = sliced(weight, dict.fromkeys(tap_axes, slice(None, None, -1))).transpose(0, 2, *phase_axes, 1, *tap_axes)
    return weight.reshape(-1, *weight.shape[2 + len(slides) :])


def _interleaved(y: Tensor, strides: list[int]) -> Tensor:
    """From (batch, outputs * phases, *places) to (batch, outputs, *(places * phases))."""
    rank, outer, places = len(strides), (len(y), y.shape[1] // math.prod(strides)), y.shape[2:]
    order = [axis for k in range(2, 2 + rank) for axis in (k + rank, k)]
    y = y.reshape(*outer, *strides, *places).transpose(0, 1, *order)
    return y.reshape(*outer, *map(operator.mul, places, strides))
