"""Joins an image's few channels with its columns, if the graph only shifts it and never tells the channels apart.

A CPU's stencil then runs along whole lines, where it would otherwise take each vector apart and weave it again.
"""

from __future__ import annotations

from dataclasses import replace

from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.index import Index, Op, Var, axes_of
from plait.ir.node import Node
from plait.ir.primitives import Cast, Concatenate, Elementwise, Input, Update, View
from plait.ir.spec import Shape
from plait.passes.costs import SHORT, TINY
from plait.passes.counters import moves


def _last_axis(shape: Shape) -> int:
    return max((axis for axis, extent in enumerate(shape) if extent > 1), default=0)


def _joined(shape: Shape) -> Shape:
    last = _last_axis(shape)
    return (*shape[: last - 1], shape[last - 1] * shape[last])


def _view(node: Node, op: View, base: Node) -> Node | None:
    shape, own, theirs = _joined(node.shape), _last_axis(node.shape), _last_axis(node.args[0].shape)
    if base.size == 1:
        return build.view(base, shape, op.index)
    (column, channel), (across, along) = axes_of(node.shape)[own - 1 : own + 1], op.index[theirs - 1 : theirs + 1]
    ring = across.atom if isinstance(across.atom, Op) and across.atom.kind == "%" else None
    shift, leading = (ring.inner if ring else across) - column, op.index[: theirs - 1]
    if along != channel or shift.terms or any(index.free & (column.free | channel.free) for index in leading):
        return None
    position = Index.of(Var(own - 1, shape[-1])) + shift * node.shape[own]
    return build.view(base, shape, (*leading, position % (ring.n * node.shape[own]) if ring else position))


def _remade(node: Node, args: list[Node]) -> Node | None:
    op, last = node.op, _last_axis(node.shape)
    if isinstance(op, View):
        return _view(node, op, args[0])
    if isinstance(op, Elementwise | Cast):
        args = [build.reshape(arg, ()) if arg.size == 1 else arg for arg in args]
        is_whole = all(arg.size == 1 or arg.shape == node.shape for arg in node.args)
        return Node(op, *args, source=node.source) if is_whole else None
    if any(arg.size == 1 for arg in args):
        return None
    if isinstance(op, Concatenate) and op.axis < last:
        return Node(op, *args, source=node.source)
    if (
        isinstance(op, Update)
        and op.steps[last - 1] == 1
        and not moves(node)
        and _last_axis(node.args[1].shape) == last
    ):
        starts = (*op.starts[: last - 1], op.starts[last - 1] * node.shape[last])
        return Node(replace(op, starts=starts, steps=op.steps[:last]), *args, source=node.source)
    return None


def join_channels(graph: Graph) -> Graph:
    new: dict[Node, Node] = {}
    counts, is_shifted = set[int](), False
    for node in graph:
        if len(node.specs) > 1 or not node.size:
            return graph
        if node.size == 1 and all(arg.size == 1 for arg in node.args):
            new[node] = node
            continue
        counts.add(node.shape[last] if (last := _last_axis(node.shape)) else 0)
        if len(counts) > 1 or not 1 < min(counts) <= TINY:
            return graph
        is_input = isinstance(node.op, Input)
        made = build.reshape(node, _joined(node.shape)) if is_input else _remade(node, [new[arg] for arg in node.args])
        if made is None:
            return graph
        new[node] = made
        is_shifted |= isinstance(node.op, View) and bool(node.args[0].args) and made.shape[-1] > SHORT
    outputs = tuple(build.reshape(new[node], node.shape) for node in graph.outputs)
    return Graph(graph.inputs, outputs) if is_shifted else graph
