"""Scatter, scan and sort. Each works along one axis, and treats every line along it alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plait.ir.build import apply, broadcast, cast, literal, reshape, through_views, transpose
from plait.ir.combiners import COMBINERS
from plait.ir.elementwise import OPERATIONS
from plait.ir.index import axes_of
from plait.ir.node import Counters, Node, Routine, Source, require
from plait.ir.primitives import Array, Gather, Iota
from plait.ir.spec import BOOL, INT32, INT64, Shape, Spec, is_half

STEPS = {
    "sum": "add",
    "prod": "multiply",
    "max": "maximum",
    "min": "minimum",
    "fmax": "fmax",
    "fmin": "fmin",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
"""The combiners that a scan or a scatter can use, each with its elementwise operation."""
AXES = ("line", "along", "column")
"""The variables in which a routine's kernels see each array, whatever its rank."""


def _require_combiner(combiner: str, operand: Spec) -> None:
    require(combiner in STEPS, f"{combiner} is not a combiner of single values")
    require(operand.dtype.kind in OPERATIONS[STEPS[combiner]].kinds, f"{combiner} does not take {operand}")
    require(not is_half(operand.dtype), "float16 and bfloat16 are accumulated in float32")


@dataclass(frozen=True)
class Scatter(Routine):
    """`base`, with each of `values` put where `index` says along `axis`. An index out of range is ignored.

    The operands are `base, index, values`, of one rank. The last two broadcast, and off the axis they do so to `base`.
    With the combiner "set" the last write wins; one of `STEPS` merges all that meet, `base` included.
    """

    combiner: str
    axis: int

    def updates(self, base: Shape, index: Shape, values: Shape) -> Shape:
        """The shape that `index` and `values` broadcast to."""
        count = values[self.axis] if index[self.axis] == 1 else index[self.axis]
        return (*base[: self.axis], count, *base[self.axis + 1 :])

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        base, index, values = args
        require(0 <= self.axis < len(base.shape) == len(index.shape) == len(values.shape), "a scatter keeps the rank")
        require(index.dtype.kind == "i" and values.dtype == base.dtype, "a scatter takes signed indices, and one dtype")
        shape = self.updates(base.shape, index.shape, values.shape)
        fits = all(n in (1, whole) for arg in (index, values) for n, whole in zip(arg.shape, shape, strict=True))
        require(fits, "a scatter's indices and values broadcast to its base")
        if self.combiner != "set":
            _require_combiner(self.combiner, base)
        return (base,)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        result, shape = args[0].copy(), self.updates(*(arg.shape for arg in args))
        index, values = (np.broadcast_to(arg, shape) for arg in args[1:])
        inside = (index >= 0) & (index < result.shape[self.axis])
        key = list(np.nonzero(inside))
        key[self.axis] = index[inside]
        if self.combiner == "set":
            result[tuple(key)] = values[inside]
        else:
            getattr(np, STEPS[self.combiner]).at(result, tuple(key), values[inside])
        return result


@dataclass(frozen=True)
class Scan(Routine):
    """The running totals along `axis` under one of `STEPS`. Each includes its own element."""

    combiner: str
    axis: int

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        (operand,) = args
        require(0 <= self.axis < len(operand.shape), "a scan's axis is out of range")
        _require_combiner(self.combiner, operand)
        return (operand,)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        return getattr(np, STEPS[self.combiner]).accumulate(args[0], self.axis, args[0].dtype)


@dataclass(frozen=True)
class Sort(Routine):
    """A stable, ascending sort along `axis`, in which NaN comes last and -0.0 equals 0.0.

    With `positions` it gives, as int64, where each sorted element came from.
    """

    axis: int
    positions: bool = False

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        (operand,) = args
        require(0 <= self.axis < len(operand.shape), "a sort's axis is out of range")
        return (Spec(operand.shape, INT64 if self.positions else operand.dtype),)

    def evaluate(self, counters: Counters, *args: Array) -> Any:
        order = np.argsort(args[0], self.axis, kind="stable").astype(INT64)
        return order if self.positions else np.take_along_axis(args[0], order, self.axis)

    @property
    def label(self) -> str:
        return "argsort" if self.positions else "sort"


def identity(combiner: str, dtype: np.dtype[Any]) -> Any:
    """What leaves every value as it is. For a float sum that is -0.0, as 0.0 would change the sign of a zero."""
    return -0.0 if (combiner, dtype.kind) == ("sum", "f") else COMBINERS[combiner].identity[0](dtype)


def take_along(source: Node, index: Node, axis: int) -> Node:
    """`np.take_along_axis`, with indices clamped into range."""
    rank = len(source.shape)
    indices = [
        index if k == axis else reshape(Node(Iota(n, INT64)), (n, *[1] * (rank - k - 1)))
        for k, n in enumerate(source.shape)
    ]
    return Node(Gather(), source, *indices, source=index.source)


def _counted_axis(index: Node, extent: int) -> int | None:
    """The axis along which `index` is `arange(extent)`, if it is."""
    point = axes_of(index.shape)
    base, at = through_views(index, point)
    is_range = isinstance(base.op, Iota) and extent > 1 and index.size == extent and at[0] in point
    return point.index(at[0]) if is_range and index.shape[point.index(at[0])] == extent else None


def scatter_at(
    combiner: str,
    base: Node,
    indices: Sequence[Node],
    values: Node,
    where: Node | None = None,
    source: Source | None = None,
) -> Node:
    """The converse of a Gather: `values` put at `base[indices]`, where `where` is true.

    There is one index array for each axis, clamped into range. They, `values` and `where` broadcast.
    """
    operands = [values, *indices, *([where] if where else [])]
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    if 0 in shape or not base.size:
        return base
    values, *indices = (reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape) for x in (values, *indices))
    # An axis that is indexed by its own range holds independent lines. The others become one axis.
    lines: dict[int, int] = {}
    for axis, index in enumerate(indices):
        if (own := _counted_axis(index, base.shape[axis])) is not None and own not in lines.values():
            lines[axis] = own
    picked = [axis for axis in range(len(indices)) if axis not in lines]
    places = math.prod(base.shape[axis] for axis in picked)
    dtype = INT32 if places <= np.iinfo(INT32).max else INT64
    address = reshape(literal(0, dtype), (1,) * len(shape))
    for axis in picked:
        index, last = cast(indices[axis], INT64), literal(base.shape[axis] - 1, INT64)
        inside = cast(apply("minimum", apply("maximum", index, literal(0, INT64)), last), dtype)
        address = apply("add", apply("multiply", address, literal(base.shape[axis], dtype)), inside)
    if where:
        address = apply("where", cast(where, BOOL), address, literal(-1, dtype))
    place = picked[0] if picked else 0
    before, after = [axis for axis in lines if axis < place], [axis for axis in lines if axis >= place]
    free = [axis for axis in range(len(shape)) if axis not in lines.values()]

    def in_lines(x: Node, before: list[int], merged: list[int], after: list[int]) -> Node:
        extents = [*(x.shape[k] for k in before), math.prod(x.shape[k] for k in merged), *(x.shape[k] for k in after)]
        return reshape(transpose(x, before + merged + after), tuple(extents))

    def update(x: Node) -> Node:
        whole = broadcast(x, tuple(shape[k] if k in free else n for k, n in enumerate(x.shape)))
        return in_lines(whole, [lines[axis] for axis in before], free, [lines[axis] for axis in after])

    target, order = in_lines(base, before, picked, after), before + picked + after
    result = Node(
        Scatter(combiner, len(before)), target, update(address), update(values), source=source or values.source
    )
    moved = reshape(result, tuple(base.shape[axis] for axis in order))
    return transpose(moved, [order.index(axis) for axis in range(len(order))])
