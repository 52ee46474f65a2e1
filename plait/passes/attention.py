"""Finds attention, however it is spelled, and makes it one product that takes its own softmax."""

from typing import cast

from plait.ir import build
from plait.ir.index import axes_of
from plait.ir.node import Node
from plait.ir.primitives import Contraction, Elementwise, SoftmaxProduct, View
from plait.ir.spec import DType, Shape, is_float, is_half, wide_dtype
from plait.passes.attention_tiles import should_stream
from plait.passes.costs import is_wide_product, length_of
from plait.passes.rewrite import Context, Rule, rule
from plait.passes.simplify import name_of
from plait.passes.sites import Read, free_in, fresh_point, reads
from plait.passes.streaming import chain, sole_use
from plait.passes.substitute import operands_of, reduced, uncast

RULES: list[Rule] = []
_WIDENED = ("add", "subtract", "multiply", "divide", "negative", "where", "tanh", "maximum", "minimum")


def _scores(weight: Read, product: Read) -> Read | None:
    """`x`, if `weight` is exp(x - max(x)) with the maximum taken along the axis that `product` sums."""
    power = operands_of(uncast(weight), "exp")
    difference = power and operands_of(power[0], "subtract")
    if not difference or not (top := reduced(uncast(difference[1]), "max", reads(*product).loop)):
        return None
    return difference[0] if uncast(top) == uncast(difference[0]) else None


def _is_total(total: Read, weight: Read, product: Read) -> bool:
    summand = reduced(uncast(total), "sum", reads(*product).loop)
    return summand is not None and uncast(summand) == uncast(weight)


def _widened(scores: Node, product: Node, dtype: DType) -> Node:
    """The scores without the roundings to 16 bits on their way. One engine takes both products, in `dtype`."""
    first = Node(product.op, *(build.cast(arg, dtype) for arg in product.args), source=product.source)
    wide = {product: build.cast(first, wide_dtype(product.dtype))}

    def widen(node: Node) -> Node:
        return build.cast(wide.get(node, node), wide_dtype(node.dtype))

    for node in chain(scores):
        if is_half(node.dtype) and (isinstance(node.op, View) or name_of(node) in _WIDENED):
            wide[node] = Node(node.op, *map(widen, node.args), source=node.source)
        elif node is not product and not wide.keys().isdisjoint(node.args):
            args = (build.cast(wide.get(arg, arg), arg.dtype) for arg in node.args)
            wide[node] = Node(node.op, *args, source=node.source)
    return widen(scores)


def _attend(result: Node, product: Read, side: int, scores: Read | None, context: Context) -> Node | None:
    node, op = product[0], cast(Contraction, product[0].op)
    labels, values = ((op.left, op.right)[side], (op.left, op.right)[1 - side]), node.args[1 - side]
    products = [n for n in chain(scores[0]) if is_wide_product(n)] if scores else []
    summed = [label for label in labels[0] if label not in op.result]
    if not scores or len(products) != 1 or not is_wide_product(node):
        return None
    wide = wide_dtype(node.dtype)
    if not is_float(products[0].dtype) or products[0].dtype.itemsize > wide.itemsize:
        return None
    width = node.size * length_of(node) // node.args[side].size
    if not should_stream(length_of(products[0]), width, node.args[side].spec, context.profile):
        return None
    if len(summed) != 1 or scores[0].size != node.args[side].size:
        return None
    if not sole_use(products[0], uncast(scores), result, context):
        return None
    at = dict(zip((*op.result, *summed), product[1] + fresh_point([length_of(node)], free_in(product[1])), strict=True))
    shape: Shape = node.args[side].shape
    names = {var: axis for label, axis in zip(labels[0], axes_of(shape), strict=True) for var in at[label].free}
    if any(at[label].atom is None and at[label].terms for label in labels[0]):
        return None
    point = tuple(index.substitute(names) for index in scores[1])
    left = build.view(_widened(scores[0], products[0], wide), shape, point)
    operands = build.cast(left, wide), build.cast(values, wide)
    return build.cast(Node(SoftmaxProduct(*labels, op.result), *operands, source=node.source), node.dtype)


@rule(Contraction, RULES)
def streaming_attention(node: Node, context: Context) -> Node | None:
    """A product, a softmax and another product stream over the keys together, and no scores are stored."""
    product = node, fresh_point(node.shape)
    for side, weight in enumerate(reads(*product).operands if is_float(node.dtype) else ()):
        ratio = operands_of(uncast(weight), "divide")
        if ratio and _is_total(ratio[1], ratio[0], product) and context.used_once(weight[0]):
            return _attend(node, product, side, _scores(ratio[0], product), context)
    return None


@rule(Elementwise, RULES)
def streaming_attention_divided_last(node: Node, context: Context) -> Node | None:
    """The same holds where the weights are normalised after the second product."""
    if name_of(node) != "divide" or type(node.args[0].op) is not Contraction or node.args[0].shape != node.shape:
        return None
    product, total = reads(node, fresh_point(node.shape)).operands
    for side, weight in enumerate(reads(*product).operands):
        if _is_total(total, weight, product):
            return _attend(node, product, side, _scores(weight, product), context)
    return None
