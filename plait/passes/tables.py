"""Costly elementwise work on bytes, such as an image's gamma curve, is done once for each of their 256 values."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from plait.ir import build
from plait.ir.elementwise import OPERATIONS
from plait.ir.graph import Graph, post_order
from plait.ir.node import Node
from plait.ir.primitives import Cast, Elementwise, Gather, Iota, View
from plait.ir.spec import INT32, Shape
from plait.passes.costs import TINY, under_view
from plait.passes.profiles import Profile
from plait.passes.rewrite import Context, Fired, Rule, remade
from plait.passes.simplify import name_of

_BYTE = np.dtype(np.uint8)
_LOOKUP = 28
"""Instructions that take as long as reading a table does."""
_MOST_TABLES = 4


def tabulate_bytes(node: Node, context: Context) -> None:
    """A costly function of bytes is computed for their 256 values, and then looked up."""


TABULATE = Rule(Elementwise, tabulate_bytes)
"""Names the substitution for `explain()`."""


def _unspread(node: Node) -> Node:
    """The node without the axes along which it only repeats itself."""
    if not isinstance(node.op, View):
        return node
    used = {var.name for index in node.op.index for var in index.free}
    return build.view(under_view(node), tuple(n if a in used else 1 for a, n in enumerate(node.shape)), node.op.index)


def _functions_of_bytes(graph: Graph) -> dict[Node, Node]:
    """The nodes that depend on one array of bytes, element for element, and on a few numbers. Each has that array."""
    found: dict[Node, Node] = {}
    channels: dict[Node, Shape] = {}
    for node in graph:
        if isinstance(node.op, Elementwise | Cast) and len(arrays := {found[a] for a in node.args if a in found}) == 1:
            shape = np.broadcast_shapes(*(channels[a] if a in found else _unspread(a).shape for a in node.args))
            if np.prod(shape) <= TINY and node.shape == (array := arrays.pop()).shape:
                found[node], channels[node] = array, shape
                continue
        if (
            node.dtype.kind in "iu"
            and node.dtype.itemsize == 1
            and len(node.specs) == 1
            and _unspread(node).size > TINY
        ):
            found[node], channels[node] = node, ()
    return found


def _lookup(steps: list[Node], array: Node, new: dict[Node, Node]) -> Node:
    """The last of the steps as a gather. `new` has what they read."""
    values = build.reshape(Node(Iota(256, INT32)), (256, *[1] * len(array.shape)))
    made, source = {array: build.cast(values, array.dtype)}, steps[-1].source
    for step in steps:
        made[step] = Node(step.op, *(made.get(arg) or _unspread(new[arg]) for arg in step.args), source=step.source)
    table = Node(Cast(steps[-1].dtype), made[steps[-1]], source=source)  # A copy is always stored.
    sizes = table.shape[1:]
    channels = (build.reshape(Node(Iota(n, INT32)), (n, *[1] * (len(sizes) - a - 1))) for a, n in enumerate(sizes))
    return Node(Gather(), table, build.cast(build.cast(new[array], _BYTE), INT32), *channels, source=source)


def tabulate(graph: Graph, profile: Profile, fired: Fired) -> Graph:
    arrays, ends, new = _functions_of_bytes(graph), defaultdict[Node, list[Node]](list), dict[Node, Node]()
    for node, array in arrays.items():
        if node in graph.outputs or any(arrays.get(user) is not array for user in graph.users[node]):
            ends[array].append(node)
    chosen = {}
    for array, nodes in ends.items():
        for node in nodes if len(nodes) <= _MOST_TABLES else ():
            cone = post_order([node], lambda step: [a for a in step.args if a in arrays and arrays[step] is not step])
            cost = sum(OPERATIONS[name].cost for step in cone[1:] if (name := name_of(step)))
            if profile.computing(array.size * (cost * max(node.dtype.itemsize / 4, 1) - _LOOKUP)) > 2 * profile.launch:
                chosen[node] = cone[1:]
                fired.append((TABULATE, node.source))

    def change(old: Node, node: Node) -> Node:
        new[old] = _lookup(chosen[old], arrays[old], new) if old in chosen else node
        return new[old]

    return remade(graph, change) if chosen else graph
