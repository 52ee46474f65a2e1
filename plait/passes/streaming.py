"""Finds reductions along one side of a wide product, such as a nearest neighbour by way of `x @ y.T`."""

from typing import cast

from plait.ir.formula import volume
from plait.ir.graph import post_order
from plait.ir.node import Node
from plait.ir.placed import StreamedReduce
from plait.ir.primitives import Cast, Contraction, Elementwise, Reduce, SoftmaxProduct, View
from plait.ir.spec import is_float, is_half
from plait.passes.attention_tiles import MOST_STORED, should_stream
from plait.passes.costs import SHORT, is_wide_product, length_of
from plait.passes.profiles import Profile
from plait.passes.rewrite import Context, Rule, rule
from plait.passes.sites import Read, free_in, fresh_point, reads

RULES: list[Rule] = []
_SMALLEST = 1 << 18
_DEEPEST = 512
"""A deeper product takes far longer than storing its result does."""


def chain(scores: Node) -> list[Node]:
    """The nodes as large as the scores, from their product on."""

    def operands(node: Node) -> list[Node]:
        follows = isinstance(node.op, Elementwise | View | Cast)
        return [arg for arg in node.args if follows and arg.size == scores.size]

    return post_order([scores], operands)


def product_under(scores: Node, profile: Profile) -> Node | None:
    """The product that is the only large array under elementwise work, if it is worth taking a tile at a time."""
    leaves = [node for node in chain(scores) if not isinstance(node.op, Elementwise | View | Cast)]
    if scores.size < _SMALLEST or len(leaves) != 1 or type(leaves[0].op) is not Contraction:
        return None
    product, depth = leaves[0], length_of(leaves[0])
    pays = is_wide_product(product) and (depth <= _DEEPEST or product.spec.nbytes > MOST_STORED)
    return product if pays and is_float(product.dtype) and should_stream(depth, 0, product.spec, profile) else None


def sole_use(product: Node, scores: Read, result: Node, context: Context) -> Read | None:
    """The one place at which the scores read their product, if it serves only them, and they only `result`."""
    after = {product}
    for node in chain(scores[0]):
        if not after.isdisjoint(node.args):
            after.add(node)
    known = {old for node in after for old in context.origins.get(node, ())}
    users = (user for node in after - {scores[0]} for user in context.users(node))
    if not known.issuperset(users) or not context.serves_only(product, result):
        return None
    found = post_order([scores], lambda read: reads(*read).operands if read[0] in after - {product} else ())
    uses = [read for read in found if read[0] is product]
    return uses[0] if len(uses) == 1 else None


def is_streamed(product: Node, context: Context) -> bool:
    """Whether attention or a reduction already takes the product a tile at a time."""
    folds = (node for node in context.graph if isinstance(node.op, SoftmaxProduct | StreamedReduce))
    return any(not set(chain(fold.args[0])).isdisjoint(context.origins[product]) for fold in folds)


def _suits_cpu(keys: Read, depth: Read, profile: Profile) -> bool:
    """A CPU reads the keys one number at a time."""
    node, point = keys
    along_depth = not point[-1].free.isdisjoint(reads(*depth).loop)
    return not is_half(node.dtype) and (along_depth or node.spec.nbytes <= 2 * profile.row_bytes)


@rule(Reduce, RULES)
def streaming_reduction(node: Node, context: Context) -> Node | None:
    """A product is reduced a tile at a time, so that it is never stored."""
    op, scores = cast(Reduce, node.op), node.args[0]
    product = product_under(scores, context.profile)
    if product is None or node.size * length_of(node) != product.size or length_of(node) < SHORT // 2:
        return None
    (first, *_), loop = reads(node, fresh_point(node.shape))
    if not (use := sole_use(product, first, node, context)):
        return None
    queries, keys = sorted(reads(*use).operands, key=lambda read: not free_in(read[1]).isdisjoint(loop))
    rows = free_in(queries[1]).difference(free_in(keys[1]))
    if not free_in(queries[1]).isdisjoint(loop) or volume(rows) < SHORT // 2:
        return None
    if context.profile.target.is_cpu and not _suits_cpu(keys, use, context.profile):
        return None
    return Node(StreamedReduce(op.combiner, op.axes), *node.args, source=node.source)
