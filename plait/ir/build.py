"""Short ways to make nodes, for the tracer and for rewrite rules."""

from collections.abc import Sequence
from typing import Any

from plait.ir.index import ZERO, Point, Var, axes_of, combine, flatten, unflatten
from plait.ir.node import Node, Source
from plait.ir.primitives import Cast, Elementwise, Input, Literal, View
from plait.ir.spec import DType, Layout, Shape


def literal(value: Any, dtype: DType) -> Node:
    return Node(Literal.of(value, dtype))


def apply(name: str, *args: Node, source: Source | None = None) -> Node:
    return Node(Elementwise(name), *args, source=source)


def cast(node: Node, dtype: DType, source: Source | None = None) -> Node:
    return node if node.dtype == dtype else Node(Cast(dtype), node, source=source or node.source)


def broadcast_point(point: Point, shape: Shape) -> Point:
    """Where an operand of `shape` is read for the element at `point` of the broadcast result."""
    return tuple([ZERO if n == 1 else index for index, n in zip(point[len(point) - len(shape) :], shape, strict=True)])


def through_views(node: Node, point: Point) -> tuple[Node, Point]:
    """The first node under `node` that is not a view, and the position in it that `point` shows."""
    while isinstance(op := node.op, View):
        values = {Var(axis, extent): index for axis, (extent, index) in enumerate(zip(node.shape, point, strict=True))}
        node, point = node.args[0], tuple([index.substitute(values) for index in op.index])
    return node, point


def view(node: Node, shape: Shape, index: Point) -> Node:
    """A view that is composed with those under it, and is no node at all if it changes nothing."""
    base, index = through_views(node, index)
    if shape == base.shape and index == axes_of(shape):
        return base
    return Node(View(shape, index), base, source=node.source)


def strided(node: Node, layout: Layout) -> Node:
    """The array that `layout` picks out of the row-major elements of `node`."""
    if is_reshape(node):  # Its operand has the same addresses, and no divisions that would have to cancel.
        node = node.args[0]
    address = combine(zip(axes_of(layout.shape), layout.strides, strict=True), layout.offset)
    return view(node, layout.shape, unflatten(address, node.shape))


def reshape(node: Node, shape: Shape) -> Node:
    return node if shape == node.shape else strided(node, Layout.dense(shape))


def transpose(node: Node, order: Sequence[int]) -> Node:
    shape = tuple(node.shape[axis] for axis in order)
    point = dict(zip(order, axes_of(shape), strict=True))
    return view(node, shape, tuple(point[axis] for axis in range(len(shape))))


def broadcast(node: Node, shape: Shape) -> Node:
    return node if shape == node.shape else view(node, shape, broadcast_point(axes_of(shape), node.shape))


def is_scalar(node: Node) -> bool:
    """Whether `node` is an input that is passed by value."""
    return isinstance(node.op, Input) and node.op.kind == "scalar"


def is_reshape(node: Node) -> bool:
    """Whether `node` is a view with the same elements, in the same order, as its operand."""
    if not isinstance(node.op, View) or node.size != node.args[0].size:
        return False
    return flatten(node.op.index, node.args[0].shape) == flatten(axes_of(node.shape), node.shape)
