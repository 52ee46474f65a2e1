"""Finds the product of an array with its own transpose."""

from typing import cast

from plait.ir import build
from plait.ir.index import axes_of
from plait.ir.node import Node
from plait.ir.placed import UpperProduct
from plait.ir.primitives import Contraction, Iota
from plait.ir.spec import INT32
from plait.passes.costs import is_wide_product, length_of
from plait.passes.engine_tiles import best_rate
from plait.passes.rewrite import Context, Rule, rule
from plait.passes.sites import free_in, fresh_point, reads
from plait.passes.streaming import is_streamed

RULES: list[Rule] = []
_NARROWEST = 96
_SAVED = 0.3
"""Less than half, since the tiles on the diagonal are computed whole."""


@rule(Contraction, RULES)
def symmetric_product(node: Node, context: Context) -> Node | None:
    """One triangle of a symmetric product is computed, and then mirrored."""
    op, profile = cast(Contraction, node.op), context.profile
    if not is_wide_product(node) or len(node.shape) < 2:
        return None
    *batch, i, j = point = fresh_point(node.shape)
    if node.shape[-2] != node.shape[-1] or node.shape[-1] < _NARROWEST:
        return None
    left, right = reads(node, point).operands
    if left != reads(node, (*batch, j, i)).operands[1] or (i.free <= free_in(left[1])) == (i.free <= free_in(right[1])):
        return None
    saved = _SAVED * profile.computing(node.size * length_of(node)) / best_rate(node.dtype, profile)
    if saved < profile.launch + profile.moving(3 * node.spec.nbytes) or is_streamed(node, context):
        return None
    upper = Node(UpperProduct(op.left, op.right, op.result), *node.args, source=node.source)
    steps, axes = Node(Iota(node.shape[-1], INT32)), axes_of(node.shape)
    row, column = (build.view(steps, node.shape, (axis,)) for axis in axes[-2:])
    mirrored = build.view(upper, node.shape, (*axes[:-2], axes[-1], axes[-2]))
    is_upper = build.apply("less_equal", row, column, source=node.source)
    return build.apply("where", is_upper, upper, mirrored, source=node.source)
