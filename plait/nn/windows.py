"""The geometry of sliding windows, which convolution and pooling share."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from plait.nn.arrays import Tensor, padded, sliced

Sizes = int | Sequence[int]
"""One number for all spatial axes, or one for each."""
Padding = str | int | Sequence[int | Sequence[int]]
""""valid", "same", one number, or for each spatial axis a number or a pair (before, after)."""


class Slide(NamedTuple):
    """How a window moves along one axis."""

    extent: int
    size: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def room(self) -> int:
        """How far the window can move."""
        return self.before + self.extent + self.after - self.span

    def same(self) -> "Slide":
        """Padded so that a window starts at each stride. An odd element goes after."""
        total = max((self.extent - 1) // self.stride * self.stride + self.span - self.extent, 0)
        return self._replace(before=total // 2, after=total - total // 2)

    def rounded_up(self) -> "Slide":
        """Padded for one more window that overhangs the end, if that would start before the data ends."""
        overhang = -self.room % self.stride
        starts_inside = self.room + overhang < self.before + self.extent
        return self._replace(after=self.after + overhang) if starts_inside else self

    def positions(self) -> Any:
        """For each window, the positions in the data that it covers. Those in the padding are out of range."""
        return np.arange(0, self.room + 1, self.stride)[:, None] + np.arange(self.size) * self.dilation - self.before


def each(value: Any, count: int, name: str) -> list[Any]:
    """A value for each of `count` axes."""
    values = list(value) if np.iterable(value) else [value] * count
    if len(values) != count:
        raise ValueError(f"`{name}` must be one value or {count}, not {value!r}.")
    return values


def sizes(value: Sizes, count: int, name: str, least: int = 1) -> list[int]:
    values = list(map(operator.index, each(value, count, name)))
    if any(size < least for size in values):
        raise ValueError(f"`{name}` must be at least {least}, not {value!r}.")
    return values


def plan(extents: Sequence[int], window: Sizes, stride: Sizes, dilation: Sizes, padding: Padding) -> list[Slide]:
    named = {"window": window, "stride": stride, "dilation": dilation}
    columns = [sizes(value, len(extents), name) for name, value in named.items()]
    slides = [Slide(*row) for row in zip(extents, *columns, strict=True)]
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ValueError(f"`padding` must be 'same', 'valid' or numbers, not {padding!r}.")
        return [slide.same() for slide in slides] if padding == "same" else slides
    pairs = [map(operator.index, each(pair, 2, "padding")) for pair in each(padding, len(extents), "padding")]
    return [slide._replace(before=a, after=b) for slide, (a, b) in zip(slides, pairs, strict=True)]


def windows(x: Tensor, axes: Sequence[int], slides: Sequence[Slide], fill: Any = 0) -> Tensor:
    """A view in which `axes` count windows, and as many new last axes run over one window."""
    on = dict(zip(axes, slides, strict=True))
    spans = [slide.span for slide in slides]
    if any(slide.room < 0 for slide in slides):
        raise ValueError(f"A window that spans {tuple(spans)} does not fit in the padded input, of shape {x.shape}.")
    x = padded(x, {axis: (slide.before, slide.after) for axis, slide in on.items()}, fill)
    steps = {axis: slice(None, None, slide.stride) for axis, slide in on.items()}
    steps |= {x.ndim + k: slice(None, None, slide.dilation) for k, slide in enumerate(slides)}
    return sliced(sliding_window_view(x, spans, tuple(axes)), steps)
