"""Operators that only move elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from plait.nn.arrays import Tensor, padded, sliced
from plait.onnx.registry import operator, operators
from plait.onnx.values import chosen, ints, number, unsupported

operators(
    Identity=lambda x: x,
    Transpose=lambda x, *, perm=None: np.transpose(x, perm),
    Concat=lambda *xs, axis: np.concatenate(xs, axis),
    Squeeze=lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(ints(axes))),
    Unsqueeze=lambda x, axes: np.expand_dims(x, tuple(ints(axes))),
    Expand=lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, ints(shape))),
    Tile=lambda x, repeats: np.tile(x, ints(repeats)),
)


def axes_or_all(axes: Any, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axes is None else normalize_axis_tuple(ints(axes), rank)


@operator("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(ints(shape))])


@operator("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Slice")
def take_slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts = ints(starts)
    axes = range(len(starts)) if axes is None else axes_or_all(axes, x.ndim)
    rows = zip(axes, starts, ints(ends), [1] * len(starts) if steps is None else ints(steps), strict=True)
    # Going backwards from before the start, Python takes nothing and ONNX the first element.
    return sliced(x, {axis: slice(max(start, -x.shape[axis]), end, step) for axis, start, end, step in rows})


def pieces(x: Tensor, axis: int, lengths: Sequence[int]) -> list[Tensor]:
    if sum(lengths) != x.shape[axis] or min(lengths, default=0) < 0:
        raise ValueError(f"The lengths {lengths} do not split an axis of {x.shape[axis]}.")
    return np.split(x, np.cumsum(lengths)[:-1].tolist(), axis)


@operator("Split", ignored=["num_outputs"])
def split_up(x: Tensor, split: Any = None, *, axis: int, outputs: int) -> tuple[Tensor, ...]:
    most = -(-x.shape[axis] // outputs)
    even = np.diff(np.minimum(np.arange(outputs + 1) * most, x.shape[axis]))
    return tuple(pieces(x, axis, ints(even if split is None else split)))


@operator("Pad")
def pad(x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: Any) -> Tensor:
    chosen(dict.fromkeys(["constant", "reflect", "edge", "wrap"]), mode, "mode")
    widths = np.zeros((x.ndim, 2), int)
    widths[list(axes_or_all(axes, x.ndim))] = np.reshape(ints(pads), (2, -1)).T
    if mode == "constant":
        return padded(x, dict(enumerate(widths.tolist())), 0 if value is None else value)
    return np.pad(padded(x, dict(enumerate(np.minimum(widths, 0).tolist()))), np.maximum(widths, 0), mode)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    if chosen({"DCR": True, "CRD": False}, mode, "mode"):
        blocks = x.reshape(n, b, b, c // b**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, c // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c // b**2, h * b, w * b)


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    order = chosen({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, mode, "mode")
    return x.reshape(n, c, h // b, b, w // b, b).transpose(order).reshape(n, c * b**2, h // b, w // b)


@operator("Dropout", ignored=["seed"])
def dropout(x: Tensor, ratio: Any = None, training: Tensor = None, *, opset: int) -> tuple[Tensor, Tensor]:
    """Outside training only."""
    if training is not None and number(training) and (ratio is None or number(ratio)):
        raise unsupported("Drawing random numbers")
    return x, np.broadcast_to(np.ones((), bool if opset >= 10 else x.dtype), x.shape)
