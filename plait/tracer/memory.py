"""Mutable memory on an immutable graph. A base holds the node of its current contents, and a write replaces it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from plait.errors import SideEffectError, UnsupportedError
from plait.ir import build
from plait.ir.index import ZERO, Index, Point, Var, axes_of, combine, unflatten
from plait.ir.node import Node
from plait.ir.primitives import Elementwise, Iota, Literal, Update, View
from plait.ir.signature import memory_order
from plait.ir.spec import INT32, INT64, DType, Layout, Shape
from plait.tracer import layouts
from plait.tracer.state import current


def index_dtype(extent: int) -> DType:
    return INT32 if extent < 2**31 else INT64


def view(node: Node, shape: Shape, index: Point) -> Node:
    """A view, composed with those under it, at the user's line."""
    node, index = build.through_views(node, index)
    return node if shape == node.shape and index == axes_of(shape) else current().emit(View(shape, index), node)


@functools.lru_cache(maxsize=1 << 14)
def _index_map(layout: Layout, shape: Shape) -> Point:
    # Slices and transposes, which are most views, need none of the slow division of indices.
    if (found := layouts.along_axes(layout, shape)) is not None:
        return tuple([Index(at, {Var(k, layout.shape[k]): s for k, s in steps.items()}) for at, steps in found])
    return unflatten(combine(zip(axes_of(layout.shape), layout.strides, strict=True), layout.offset), shape)


def strided(node: Node, layout: Layout) -> Node:
    """The array that `layout` picks out of the row-major elements of `node`."""
    if layout.shape == node.shape and layouts.is_contiguous(layout):
        return node
    if 0 in layout.shape:
        return view(current().literal(Literal.of(0, node.dtype)), layout.shape, ())
    return view(node, layout.shape, _index_map(layout, node.shape))


class Base:
    """The memory that an array and its views share: the row-major elements of `node`, whatever its shape."""

    __slots__ = ("depth", "leaf", "node", "original", "trace", "views")

    def __init__(self, node: Node, leaf: int | None = None, original: Layout | None = None) -> None:
        self.trace = current()
        self.depth = len(self.trace.scopes)
        """Inside how many transformed functions it was made."""
        self.node = node
        self.views = {layouts.dense(node.shape): node}
        self.leaf = leaf
        """The leaf whose memory this is."""
        self.original = original
        """If this is a packed copy, the layout of the array that was packed."""

    def contents(self) -> Node:
        for scope in current(self.trace).scopes[self.depth :]:
            scope.outside.add(self.node)
        return self.node

    def replace(self, node: Node) -> None:
        if self.depth < len(self.trace.scopes):
            raise SideEffectError(
                "A function that is differentiated, mapped, looped or branched to writes to an array from outside it.",
                "Pass the array as an argument or in the carry, and return it.",
            )
        self.node, self.views = node, {}

    def read(self, layout: Layout) -> Node:
        contents = self.contents()
        if (node := self.views.get(layout)) is None:
            node = self.views[layout] = strided(contents, layout)
        return node

    def write(self, layout: Layout, source: Base, picked: Layout) -> None:
        """Copy the elements that `picked` names in `source` to those of `layout`, which has the same shape."""
        if 0 in layout.shape or (source is self and picked == layout):
            return
        backward = [axis for axis, stride in enumerate(layout.strides) if stride < 0]
        order = memory_order(layout)
        layout, picked = (layouts.transposed(layouts.flipped(each, backward), order) for each in (layout, picked))
        _require_distinct(layout)
        old = self.contents()
        if math.prod(layout.shape) == old.size:
            self.replace(source.read(picked))
        else:
            self.replace(
                _update_box(old, old.shape, layout, source, picked)
                or _update_box(old, layouts.shape_around(layout, old.size), layout, source, picked)
                or _update_span(old, layout, source.read(picked))
            )


class Window(Base):
    """A view of `parent` that no layout describes. It is a copy that `load` and `store` keep in step."""

    __slots__ = ("load", "parent", "seen", "store")

    def __init__(self, parent: Base, load: Callable[[], Node], store: Callable[[Node], None]) -> None:
        super().__init__(load())
        self.parent, self.seen, self.load, self.store = parent, parent.contents(), load, store

    def contents(self) -> Node:
        if (now := self.parent.contents()) is not self.seen:
            self.seen, self.node, self.views = now, self.load(), {}
        return self.node

    def replace(self, node: Node) -> None:
        self.store(node)
        self.seen = self.parent.contents()
        super().replace(node)


def _require_distinct(layout: Layout) -> None:
    reach = 0
    for n, stride in zip(reversed(layout.shape), reversed(layout.strides), strict=True):
        if n > 1 and stride <= reach:
            raise UnsupportedError("An array whose rows overlap or interleave cannot be written.", "Write to a copy.")
        reach += (n - 1) * stride


def _update_box(old: Node, shape: Shape, layout: Layout, source: Base, picked: Layout) -> Node | None:
    """The write as an `Update` of `old` in this shape, if the layout is a box in it."""
    found = layouts.along_axes(layout, shape)
    if found is None or any(len(steps) > 1 for _, steps in found):
        return None
    axes = [next(iter(steps), None) for _, steps in found]
    extents = tuple([1 if axis is None else picked.shape[axis] for axis in axes])
    strides = tuple([0 if axis is None else picked.strides[axis] for axis in axes])
    op = Update(tuple([at for at, _ in found]), tuple([next(iter(steps.values()), 1) for _, steps in found]))
    value = source.read(Layout(extents, strides, picked.offset))
    return current().emit(op, strided(old, layouts.dense(shape)), value)


def _update_span(old: Node, layout: Layout, value: Node) -> Node:
    """Any write: each address that the layout spans finds its nearest element, and takes it if that lies there."""
    emit, span = current().emit, layouts.span(layout)
    (rest,), nearest = axes_of((span,)), []
    for n, stride in zip(layout.shape, layout.strides, strict=True):
        nearest.append((rest // stride).clamp(n) if n > 1 else ZERO)
        rest = rest % stride if n > 1 else rest
    addresses = emit(Iota(span, index_dtype(span)))
    reached = view(addresses, (span,), (combine(zip(nearest, layout.strides, strict=True)),))
    kept = strided(old, Layout((span,), (1,), layout.offset))
    hit = emit(Elementwise("equal"), reached, addresses)
    merged = emit(Elementwise("where"), hit, view(value, (span,), tuple(nearest)), kept)
    return emit(Update((layout.offset,), (1,)), strided(old, layouts.dense((old.size,))), merged)
