"""Shapes and offsets that follow the counters of loops, and copies of graphs in which those counters change."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.index import Index, Trip, Var, axes_of
from plait.ir.node import Node, Primitive
from plait.ir.primitives import Iota, Update, View
from plait.ir.regions import Loop, Region
from plait.ir.spec import Extent, as_index

Settings = Mapping[Var, Index]


def varies(shape: Iterable[int]) -> bool:
    return any(type(n) is Extent for n in shape)


def is_ragged(node: Node) -> bool:
    """Whether the node, or an operand, has a shape that varies."""
    return varies(node.shape) or any(varies(arg.shape) for arg in node.args)


def moves(node: Node) -> bool:
    """Whether the node is an update whose place or size varies."""
    return isinstance(node.op, Update) and (is_ragged(node) or any(type(at) is Index for at in node.op.starts))


def trips_in(indices: Iterable[Index]) -> set[Trip]:
    return {atom for index in indices for atom in index.atoms() if type(atom) is Trip}


def trips_of(node: Node) -> set[Trip]:
    """The counters that the node's own shape and offsets use."""
    op = node.op
    offsets = op.index if isinstance(op, View) else op.starts if isinstance(op, Update) else ()
    return trips_in(map(as_index, (*offsets, *node.shape)))


def as_extent(index: Index) -> int:
    return Extent(index) if index.terms else index.offset


def as_start(index: Index) -> Index | int:
    return index if index.terms else index.offset


def _with_settings(op: Primitive, settings: Settings) -> Primitive:
    def extent(n: int) -> int:
        return as_extent(as_index(n).substitute(settings))

    if isinstance(op, View):
        shape = tuple(map(extent, op.shape))
        axes = dict(zip((Var(*axis) for axis in enumerate(op.shape)), axes_of(shape), strict=True))
        return View(shape, tuple(index.substitute({**settings, **axes}) for index in op.index))
    if isinstance(op, Update):
        return replace(op, starts=tuple(as_start(as_index(at).substitute(settings)) for at in op.starts))
    if isinstance(op, Iota):
        return replace(op, extent=extent(op.extent))
    if isinstance(op, Region):
        seen = {var: at for var, at in settings.items() if not isinstance(op, Loop) or var.name != op.counter.name}
        return op.mapped(lambda graph: Graph(graph.inputs, applied(graph, graph.inputs, seen)))
    return op


def applied(graph: Graph, args: Sequence[Node], settings: Settings | None = None) -> tuple[Node, ...]:
    """The outputs of a copy of `graph` that takes `args`, and has its counters as in `settings`."""
    new = dict(zip(graph.inputs, args, strict=True))
    for old in sorted(graph, key=lambda node: node.serial):
        if old not in new:
            op, operands = _with_settings(old.op, settings) if settings else old.op, [new[arg] for arg in old.args]
            if isinstance(op, View) and isinstance(operands[0].op, View):
                new[old] = build.view(operands[0], op.shape, op.index)
            else:
                new[old] = Node(op, *operands, source=old.source)
    return tuple(new[node] for node in graph.outputs)
