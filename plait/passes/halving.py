"""Rounds to float16 what `Options(float16=True)` allows: the operands of products, and stored intermediates."""

from __future__ import annotations

from collections.abc import Collection

from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.node import Node
from plait.ir.primitives import Cast, Literal, SoftmaxProduct, View
from plait.ir.spec import FLOAT16, FLOAT32
from plait.passes.costs import is_padding, is_wide_product
from plait.passes.rewrite import remade

_SMALLEST_NARROWED = 4096
"""Elements. Smaller intermediates are statistics and the like, which cost little and may not fit float16."""


def _rounded(node: Node) -> Node:
    """`node` by way of float16. Views and padding stay above the rounding, so that a product reads through them."""
    if isinstance(node.op, Cast) and node.args[0].dtype == FLOAT16:
        return node
    return build.cast(_narrow(node), FLOAT32)


def _narrow(node: Node) -> Node:
    if isinstance(node.op, Literal) and not any(node.op.bits):
        return build.literal(0, FLOAT16)  # A cast of it would no longer be seen as padding.
    if isinstance(node.op, View) or (is_padding(node) and not isinstance(node.op, Cast)):
        return Node(node.op, *map(_narrow, node.args), source=node.source)
    return node.args[0] if isinstance(node.op, Cast) and node.args[0].dtype == FLOAT16 else build.cast(node, FLOAT16)


def halve_products(graph: Graph) -> Graph:
    """The graph in which wide float32 products take float16 operands. They still accumulate in float32."""

    def change(old: Node, node: Node) -> Node:
        if node.dtype != FLOAT32 or not is_wide_product(node):
            return node
        if isinstance(node.op, SoftmaxProduct):
            return _rounded(Node(node.op, node.args[0], _rounded(node.args[1]), source=node.source))
        return Node(node.op, *map(_rounded, node.args), source=node.source)

    return remade(graph, change)


def halve_stored(graph: Graph, stored: Collection[Node]) -> Graph:
    """The graph in which the large float32 nodes among `stored` pass from kernel to kernel as float16."""
    chosen = {node for node in stored if node.dtype == FLOAT32 and node.size >= _SMALLEST_NARROWED}
    chosen -= {node.args[0] if isinstance(node.op, View) else node for node in graph.outputs}
    return remade(graph, lambda old, node: build.cast(build.cast(node, FLOAT16), FLOAT32) if old in chosen else node)
