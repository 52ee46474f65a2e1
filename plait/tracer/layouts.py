"""NumPy's rules for strides: which operations give views, and how new arrays are laid out."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from plait.ir.index import dense_strides
from plait.ir.spec import Layout, Shape

Order = tuple[int, ...]
"""Axes, from the slowest in memory to the fastest."""

dense = functools.lru_cache(maxsize=4096)(Layout.dense)


def of_array(array: NDArray[Any]) -> Layout:
    return Layout(array.shape, tuple(stride // array.itemsize for stride in array.strides))


def transposed(layout: Layout, order: Sequence[int]) -> Layout:
    shape, strides, offset = layout
    return Layout(tuple([shape[axis] for axis in order]), tuple([strides[axis] for axis in order]), offset)


def inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def laid_out(shape: Shape, order: Order) -> Layout:
    """The layout of a new array whose axes lie in memory in this order."""
    return transposed(dense(tuple([shape[axis] for axis in order])), inverse(order))


def with_rank(layout: Layout, rank: int) -> Layout:
    """The same elements with leading axes of extent 1."""
    extra = rank - len(layout.shape)
    return Layout((1,) * extra + layout.shape, (0,) * extra + layout.strides, layout.offset)


def broadcast(layout: Layout, shape: Shape) -> Layout:
    if layout.shape == shape:
        return layout
    extents, strides, offset = with_rank(layout, len(shape))
    if len(extents) > len(shape) or any(n not in (1, m) or m < 0 for n, m in zip(extents, shape, strict=True)):
        raise ValueError(f"could not broadcast an array from shape {layout.shape} into shape {shape}")
    return Layout(shape, tuple([0 if n == 1 else stride for n, stride in zip(extents, strides, strict=True)]), offset)


def flipped(layout: Layout, axes: Sequence[int]) -> Layout:
    shape, strides, offset = layout
    offset += sum(max(shape[axis] - 1, 0) * strides[axis] for axis in axes)
    return Layout(shape, tuple([-s if axis in axes else s for axis, s in enumerate(strides)]), offset)


def is_contiguous(layout: Layout, order: str = "C") -> bool:
    shape, strides = (layout.shape, layout.strides) if order == "C" else (layout.shape[::-1], layout.strides[::-1])
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, dense(shape).strides, strict=True))


def iteration_order(layouts: Sequence[Layout]) -> Order:
    """The order in which a ufunc visits, and lays out, these operands. Where they disagree, C order wins."""
    rank = max(len(layout.shape) for layout in layouts)
    steps = [[abs(s) * (n != 1) for n, s in zip(*with_rank(layout, rank)[:2], strict=True)] for layout in layouts]
    order: list[int] = []
    for axis in reversed(range(rank)):
        place = 0
        for position, other in enumerate(order):
            faster = [step[axis] < step[other] for step in steps if step[axis] and step[other]]
            if not all(faster):
                break
            if faster:
                place = position + 1
        order.insert(place, axis)
    return tuple(order)


def letter(order: str | None, allowed: str, default: str) -> str:
    """A checked `order=` keyword."""
    if order is not None and order.upper() not in tuple(allowed):
        raise ValueError(f"order must be one of {', '.join(map(repr, allowed))} (got {order!r})")
    return (order or default).upper()


def copy_order(layout: Layout, order: str | None) -> Order:
    """The order of `array.copy(order)`."""
    order, axes = letter(order, "CFAK", "K"), tuple(range(len(layout.shape)))
    if order == "C" or (order != "F" and is_contiguous(layout)):
        return axes
    if order == "F" or is_contiguous(layout, "F"):
        return axes[::-1]
    return axes if order == "A" else tuple(sorted(axes, key=lambda axis: -abs(layout.strides[axis])))


def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """The same elements in C order with another shape; None if that takes a copy."""
    if is_contiguous(layout):
        return Layout(shape, dense(shape).strides, layout.offset)
    runs: list[tuple[int, int]] = []
    for n, stride in zip(layout.shape, layout.strides, strict=True):
        if runs and runs[-1][1] == n * stride:
            runs[-1] = (runs[-1][0] * n, stride)
        elif n > 1:
            runs.append((n, stride))
    strides, left, stride = [], 1, 1
    for n in reversed(shape):
        if left == 1 and n > 1:
            left, stride = runs.pop()
        if left % n:
            return None
        strides.append(stride)
        left, stride = left // n, stride * n
    return Layout(shape, tuple(reversed(strides)), layout.offset)


def coordinates(address: int, shape: Shape) -> list[int]:
    return [address // stride % n for n, stride in zip(shape, dense(shape).strides, strict=True)]


def along_axes(layout: Layout, shape: Shape) -> list[tuple[int, dict[int, int]]] | None:
    """For each axis of a dense array, where the layout starts on it and the step of each of the layout's axes.

    It is None unless each of the layout's axes moves along just one of the array's, and stays inside it.
    """
    units = dense(shape).strides
    found: list[tuple[int, dict[int, int]]] = [(start, {}) for start in coordinates(layout.offset, shape)]
    for axis, (n, stride) in enumerate(zip(layout.shape, layout.strides, strict=True)):
        if n > 1 and stride:
            home = next(k for k, unit in enumerate(units) if unit <= abs(stride))
            if stride % units[home]:
                return None
            found[home][1][axis] = stride // units[home]
    for (start, steps), extent in zip(found, shape, strict=True):
        moves = [step * (layout.shape[axis] - 1) for axis, step in steps.items()]
        if start + sum(m for m in moves if m < 0) < 0 or start + sum(m for m in moves if m > 0) >= extent:
            return None
    return found


def shape_around(layout: Layout, size: int) -> Shape:
    """A shape of `size` elements whose axes suit a layout with descending strides, if any does."""
    units = [size]
    for n, stride in zip(layout.shape, layout.strides, strict=True):
        if n > 1:
            units.append(math.gcd(units[-1], stride))
    return tuple([a // b for a, b in zip(units, [*units[1:], 1], strict=True) if a > b])


def span(layout: Layout) -> int:
    """The number of elements from the lowest that the layout reaches to the highest."""
    reach = sum(abs(stride) * (n - 1) for n, stride in zip(layout.shape, layout.strides, strict=True))
    return 0 if 0 in layout.shape else reach + 1


def unpacked(layout: Layout, original: Layout) -> Layout:
    """Where a view of a packed copy lies in the `original`, whose axes are given in the copy's order."""
    if 0 in layout.shape:
        return Layout(layout.shape, dense_strides(layout.shape), original.offset)

    def address(packed: int) -> int:
        return original.offset + sum(map(int.__mul__, coordinates(packed, original.shape), original.strides))

    first = address(layout.offset)
    pairs = zip(layout.shape, layout.strides, strict=True)
    return Layout(layout.shape, tuple([address(layout.offset + s) - first if n > 1 else 0 for n, s in pairs]), first)
