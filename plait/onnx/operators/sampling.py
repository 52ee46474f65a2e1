"""Resizing, and sampling at computed positions."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from plait.ir.spec import is_float
from plait.nn.arrays import Tensor, along, widened
from plait.nn.resizing import LINEAR, Positions, cubic, interpolate, pick
from plait.onnx.operators.shapes import axes_or_all
from plait.onnx.registry import operator
from plait.onnx.values import chosen, ints, known, unsupported

_ROUNDINGS = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _positions(mode: str, old: int, new: int, scale: float, start: float, end: float) -> Positions:
    """Where in the input each output lies."""
    steps, length = np.arange(new), old * scale
    centres = (steps + 0.5) / scale - 0.5
    share = steps / max(new - 1, 1)
    modes = {
        "half_pixel": centres,
        "half_pixel_symmetric": centres + old / 2 * (1 - new / length),
        "pytorch_half_pixel": centres * (new > 1),
        "tf_half_pixel_for_nn": centres + 0.5,
        "asymmetric": steps / scale,
        "align_corners": share * (old - 1),
        "tf_crop_and_resize": (start + (share if new > 1 else share + 0.5) * (end - start)) * (old - 1),
    }
    # A position that is whole, or halfway, must not fall to either side by rounding.
    return np.round(chosen(modes, mode, "coordinate_transformation_mode"), 9)


def _targets(extents: list[int], scales: Any, sizes: Any, policy: str) -> list[tuple[int, float]]:
    """The new extent and the scale of each axis."""
    if sizes is None or not sizes.size:
        # A scale is read as the decimal that it was written as, so that 0.6 puts positions on whole numbers.
        given = zip(extents, map(np.float32, known(scales)), strict=True)
        return [(int(np.float32(old) * scale), float(str(scale))) for old, scale in given]
    pairs = [(new, new / old) for old, new in zip(extents, ints(sizes), strict=True)]
    if common := chosen({"stretch": None, "not_larger": min, "not_smaller": max}, policy, "keep_aspect_ratio_policy"):
        scale = common(scale for _, scale in pairs)
        return [(math.floor(old * scale + 0.5), scale) for old in extents]
    return pairs


@operator("Resize")
def resize(
    x: Tensor,
    roi: Tensor = None,
    scales: Any = None,
    sizes: Tensor = None,
    *,
    mode: str,
    opset: int,
    axes: Any = None,
    antialias: int = 0,
    coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "",
) -> Tensor:
    scales = roi if opset < 11 else scales
    axes, crops = axes_or_all(axes, x.ndim), coordinate_transformation_mode == "tf_crop_and_resize"
    filter = chosen({"nearest": None, "linear": LINEAR, "cubic": cubic(cubic_coeff_a)}, mode, "mode")
    if filter and not is_float(x.dtype):
        raise unsupported("Interpolating integers")
    targets = _targets([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    regions = np.reshape(known(roi), (2, -1)).T if crops else [(0, 1)] * len(axes)
    y, outside = widened(x) if filter else x, np.zeros((), bool)
    for axis, (new, scale), (start, end) in zip(axes, targets, regions, strict=True):
        if scale == 1 and (start, end) == (0, 1):
            continue
        at = _positions(coordinate_transformation_mode, x.shape[axis], new, scale, start, end)
        if filter:
            y = interpolate(y, axis, at, filter, max(1 / scale, 1) if antialias else 1, bool(exclude_outside))
        else:
            rounding = nearest_mode or ("floor" if scale > 1 else "ceil")
            y = pick(y, axis, chosen(_ROUNDINGS, rounding, "nearest_mode")(at))
        if crops:
            outside = outside | along((at < 0) | (at > x.shape[axis] - 1), axis, x.ndim)
    return (np.where(outside, extrapolation_value, y) if crops else y).astype(x.dtype)


@operator("Upsample")
def upsample(x: Tensor, scales: Any, *, mode: str) -> Tensor:
    return resize(x, scales, mode=mode, opset=10)


def _reflected(at: Tensor, low: float, high: float) -> Tensor:
    width = high - low
    return high - abs((at - low) % (2 * width) - width) if width else at * 0


def _taps(grid: Tensor, extent: int, mode: str, padding: str, align_corners: int) -> list[tuple[Tensor, Tensor]]:
    """The indices along one axis that a sample reads, each with its weight."""
    at = (grid + 1) / 2 * (extent - 1) if align_corners else ((grid + 1) * extent - 1) / 2
    filter = chosen({"nearest": None, "linear": LINEAR, "cubic": cubic(-0.75)}, mode.removeprefix("bi"), "mode")
    if filter:
        places = [np.floor(at) + k for k in range(1 - filter.radius, filter.radius + 1)]
        taps = [(place, filter.weight(abs(at - place))) for place in places]
    else:
        taps = [(np.rint(at), np.ones_like(at))]
    if padding == "reflection":
        margin = 0 if align_corners else 0.5
        taps = [(_reflected(place, -margin, extent - 1 + margin), weight) for place, weight in taps]
    elif chosen({"zeros": True, "border": False}, padding, "padding_mode"):
        taps = [(place, np.where((place < 0) | (place >= extent), 0, weight)) for place, weight in taps]
    return [(np.fmin(np.fmax(place, 0), extent - 1).astype(np.int32), weight) for place, weight in taps]


@operator("GridSample")
def grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int) -> Tensor:
    if not is_float(x.dtype):
        raise unsupported("Interpolating integers")
    coordinates = np.moveaxis(widened(grid)[:, None], -1, 0)[::-1]
    taps = [_taps(at, n, mode, padding_mode, align_corners) for at, n in zip(coordinates, x.shape[2:], strict=True)]
    plane = [along(np.arange(x.shape[axis]), axis, x.ndim) for axis in (0, 1)]
    corners = (zip(*corner, strict=True) for corner in itertools.product(*taps))
    terms = [x[(*plane, *places)] * functools.reduce(np.multiply, weights) for places, weights in corners]
    return functools.reduce(np.add, terms).astype(x.dtype)
