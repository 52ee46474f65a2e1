"""Short ways to make the nodes that the rules of transformations need."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from plait.ir import build
from plait.ir.index import Index, axes_of
from plait.ir.node import Node, Primitive
from plait.ir.primitives import Cast, Elementwise, Iota, Literal, Reduce, Update, View
from plait.ir.spec import DType, Shape, Spec, wide_dtype
from plait.tracer.memory import index_dtype, view
from plait.tracer.state import current

Nodes = Sequence[Node]
Sparse = Sequence[Node | None]
"""Tangents or cotangents. None is a zero that is never computed."""


def emit(op: Primitive, *args: Node) -> Node:
    return view(args[0], op.shape, op.index) if isinstance(op, View) else current().emit(op, *args)


def apply(name: str, *args: Node) -> Node:
    return emit(Elementwise(name), *args)


def cast(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else emit(Cast(dtype), x)


def full(shape: Shape, value: Any, dtype: DType) -> Node:
    return build.broadcast(current().literal(Literal.of(value, dtype)), shape)


def zeros(like: Node | Spec) -> Node:
    return full(like.shape, 0, like.dtype)


def dense(values: Sparse, like: Iterable[Node | Spec]) -> list[Node]:
    return [value or zeros(each) for value, each in zip(values, like, strict=True)]


def is_zeros(x: Node) -> bool:
    op = under_views(x).op
    return isinstance(op, Literal) and op.value == 0


def under_views(x: Node) -> Node:
    while isinstance(x.op, View):
        x = x.args[0]
    return x


def masked(condition: Node, x: Node, wanted: bool = True) -> Node:
    """`x` where the condition is as wanted, and zero elsewhere."""
    zero = full((), 0, x.dtype)
    return apply("where", condition, *((x, zero) if wanted else (zero, x)))


def with_rank(x: Node, rank: int) -> Node:
    return build.reshape(x, (1,) * (rank - len(x.shape)) + x.shape)


def replaced(shape: Shape, axis: int, *extents: int) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def iota(shape: Shape, axis: int) -> Node:
    """The position along one axis, shaped to broadcast against `shape`."""
    extent = shape[axis]
    return build.reshape(emit(Iota(extent, index_dtype(extent))), replaced((1,) * len(shape), axis, extent))


def sliced(x: Node, axis: int, start: int, count: int, step: int = 1) -> Node:
    shape = replaced(x.shape, axis, count)
    if not count:
        return full(shape, 0, x.dtype)
    at: list[Index] = list(axes_of(shape))
    at[axis] = at[axis] * step + start
    return view(x, shape, tuple(at))


def flipped(x: Node, axis: int) -> Node:
    return sliced(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def placed(x: Node, shape: Shape, starts: Sequence[int], steps: Sequence[int]) -> Node:
    """Zeros of this shape, with `x` in a box."""
    return x if x.shape == shape else emit(Update(tuple(starts), tuple(steps)), full(shape, 0, x.dtype), x)


def padded(x: Node, axis: int, extent: int, start: int = 0, step: int = 1) -> Node:
    """`placed`, along one axis."""
    rank = len(x.shape)
    starts, steps = replaced((0,) * rank, axis, start), replaced((1,) * rank, axis, step)
    return placed(x, replaced(x.shape, axis, extent), starts, steps)


def accumulating(function: Callable[[Node], Node], x: Node) -> Node:
    """A function that adds up elements of `x`, which for a half is done in float32."""
    return cast(function(cast(x, wide_dtype(x.dtype))), x.dtype)


def summed(x: Node, axes: Iterable[int]) -> Node:
    """The sum over some axes, which stay with extent 1."""
    long = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    return accumulating(lambda wide: emit(Reduce("sum", long), wide), x) if long else x


def unbroadcast(x: Node, shape: Shape) -> Node:
    """The transpose of broadcasting an array of this shape."""
    aligned = (1,) * (len(x.shape) - len(shape)) + shape
    return build.reshape(summed(x, [axis for axis, extent in enumerate(aligned) if extent == 1]), shape)


def picked(values: Iterable[Any], flags: Iterable[Any]) -> list[Any]:
    """The values whose flags are true."""
    return [value for value, flag in zip(values, flags, strict=True) if flag]


def spread(values: Iterable[Node | None], flags: Iterable[Any]) -> list[Node | None]:
    """The inverse of `picked`, with None for what that left out."""
    source = iter(values)
    return [next(source) if flag else None for flag in flags]


def merged(values: Iterable[Node | None], flags: Iterable[Any], others: Nodes) -> list[Node]:
    """`others`, with the values in the places whose flags are true."""
    return [value or other for value, other in zip(spread(values, flags), others, strict=True)]
