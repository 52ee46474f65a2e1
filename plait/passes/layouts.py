"""Chooses the order in memory of the axes of products' operands.

A cast to a node's own type stands for a copy. Fusion stores it in place of the node, or prepares it if it is constant.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

import numpy as np

from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.index import Var
from plait.ir.node import Node
from plait.ir.primitives import Cast, Contraction, View
from plait.ir.spec import FLOAT32
from plait.passes.costs import cones, is_padding, is_wide_product, length_of
from plait.passes.product_tiles import has_short_runs
from plait.passes.profiles import Profile
from plait.passes.rewrite import remade
from plait.passes.sites import Read, free_in, fresh_point, reads

_NARROWEST_CHANNELS = 8
_LARGEST_FILTER = 1 << 16
_WORTH_TURNING = 512
"""Uses of each element, from which on a transposed copy pays."""


def _unpadded(read: Read) -> Read:
    while is_padding(read[0]):
        read = max(reads(*read).operands, key=lambda operand: operand[0].size)
    return read


def _wanted_last(read: Read, depth: Collection[Var], other: Read, across: bool) -> int | None:
    """The axis that should run along memory: a convolution's channels, or if `across` the product's columns."""
    node, point = read
    own = free_in(point).difference(depth, free_in(other[1]))
    plain = [axis for axis, index in enumerate(point) if index.atom in (own if across else depth)]
    axis = max(reversed(plain), key=lambda axis: node.shape[axis], default=None)
    moves = axis is not None and node.shape[axis] >= _NARROWEST_CHANNELS and max(node.shape[axis + 1 :], default=1) > 1
    return axis if moves else None


def _read_by_taps(graph: Graph) -> dict[Node, int]:
    """Small arrays that are read at several fixed places of their last axes, and the axis that those reads follow."""
    found: Counter[tuple[Node, int]] = Counter()
    for node in graph:
        if isinstance(node.op, View) and (base := node.args[0]).size <= _LARGEST_FILTER and base not in graph.outputs:
            axis = max((axis for axis, index in enumerate(node.op.index) if index.terms), default=-1)
            if axis >= 0 and base.shape[axis] >= _NARROWEST_CHANNELS and max(base.shape[axis + 1 :], default=1) > 1:
                found[base, axis] += 1
    return dict(key for key, count in found.items() if count > 1)


def _is_worth_turning(product: Node, read: Read, other: Read, depth: Collection[Var], profile: Profile) -> bool:
    """Tensor cores want one float32 operand to run along the depth. If neither does, the smaller is copied."""
    work = product.size * length_of(product)
    pays = work >= _WORTH_TURNING * read[0].size and profile.computing(work) > 16 * profile.launch
    neither = read[0].size <= other[0].size and _wanted_last(other, depth, read, False) is not None
    return profile.target.tensor_cores == "wgmma" and read[0].dtype == FLOAT32 and neither and pays


def arrange(graph: Graph, profile: Profile) -> Graph:
    """The graph in which convolutions find their channels last, and their weights lie as the engine wants them."""
    products = [node for node in graph if type(node.op) is Contraction and is_wide_product(node)]
    taps = _read_by_taps(graph)
    facts = cones(graph) if products or taps else {}
    last = {node: axis for node, axis in taps.items() if facts[node].constant}
    for product in products:
        operands, depth = reads(product, fresh_point(product.shape))
        left, right = map(_unpadded, operands)
        batch = (free_in(left[1]) & free_in(right[1])).difference(depth)
        slides = any(len(index.free - batch) > 1 for _, point in (left, right) for index in point)
        for read, other, (padded, _) in ((left, right, operands[0]), (right, left, operands[1])):
            cone, is_plain = facts[read[0]], all(len(index.free - batch) <= 1 for index in read[1])
            # Any engine takes a plain matrix either way round, so that is worth a copy only if the copy is free.
            is_image = len(free_in(read[1]).difference(depth, free_in(other[1]))) > 1 and cone.reduction is not None
            if profile.target.is_cpu and cone.constant:
                continue  # It is packed for the schedule.
            across = profile.target.is_cpu and slides and is_plain
            along = (
                slides or is_image or (other[0] not in last and _is_worth_turning(product, read, other, depth, profile))
            )
            axis = _wanted_last(read, depth, other, across) if along or across else None
            if axis is not None and read[0] not in graph.outputs:
                last.setdefault(read[0], axis)
            elif profile.target.is_cpu and not is_plain and is_padding(padded) and has_short_runs(depth):
                last.setdefault(padded, len(padded.shape) - 1)  # It is read element by element, best with no tests.

    def change(old: Node, node: Node) -> Node:
        if old not in last:
            return node
        order = [axis for axis in range(len(old.shape)) if axis != last[old]] + [last[old]]
        copy = Node(Cast(node.dtype), build.transpose(node, order), source=node.source)
        return build.transpose(copy, np.argsort(order).tolist())

    return remade(graph, change) if last else graph
