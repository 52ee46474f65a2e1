"""Finds the keys that a mask hides from each query, so that attention can pass over whole tiles of them.

A score is an offset from the mask, plus a rest of bounded size. A key is hidden if its offset lies so far below the
row's greatest that its weight must be exactly zero. The arrays are checked on each call: if the rest could make up that
gap, or a value is not finite, every key is visited, and NaN appears wherever NumPy has it.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import cast

from plait.ir import build
from plait.ir.build import apply, literal
from plait.ir.formula import volume
from plait.ir.graph import post_order
from plait.ir.index import axes_of
from plait.ir.node import Node
from plait.ir.primitives import Cast, Input, Iota, Reduce, SoftmaxProduct, View
from plait.ir.spec import INT32, DType, is_float
from plait.passes.attention_tiles import seconds
from plait.passes.costs import is_wide_product, length_of, under_view
from plait.passes.rewrite import Context, Rule, rule
from plait.passes.simplify import name_of, uniform_value
from plait.passes.sites import Read, free_in, reads
from plait.passes.streaming import chain
from plait.passes.substitute import uncast

RULES: list[Rule] = []
_FAR = 8192
"""An offset this far below the others is meant as a mask."""
_UNDERFLOW = 1000
"""The exponential of less than minus this is zero in every dtype."""
_WORTH = {True: 4, False: 10}
"""How many times longer than the checks attention must take, by whether the mask differs from query to query."""


class _Scores:
    """Takes the masks off the scores, from the outside in."""

    def __init__(self, scores: Node, product: Node, keys: int) -> None:
        self.keys = keys
        self.shape, self.dtype, self.product = scores.shape, scores.dtype, product
        self.scored = {product}
        """The nodes that the product flows into."""
        for node in chain(scores):
            self.scored |= set() if self.scored.isdisjoint(node.args) else {node}
        self.is_absolute = True
        """Whether a hidden score is minus infinity, whatever the rest is."""
        self.rest = scores
        self.offset = self._offset(build.through_views(scores, axes_of(scores.shape)))

    def _array(self, read: Read) -> Node:
        """The elements at `read`, on the axes of the scores."""
        used = {var.name for var in free_in(read[1])}
        return build.view(read[0], tuple(n if axis in used else 1 for axis, n in enumerate(self.shape)), read[1])

    def _offset(self, read: Read) -> Node | None:
        self.rest, point = uncast(read)
        name, operands = name_of(self.rest), reads(self.rest, point).operands
        scored = [operand for operand in operands if operand[0] in self.scored]
        if name not in ("where", "add", "subtract") or len(scored) != 1:
            return None
        is_first = operands[-2] is scored[0]
        other = operands[-1 if is_first else -2]
        if name == "where":
            fill = uniform_value(uncast(other)[0])
            if fill is None or not fill <= -_FAR or operands[0] is scored[0]:
                return None
            self.is_absolute &= bool(fill == -math.inf)
            sides = self._offset(scored[0]) or literal(0, self.dtype), literal(fill, self.dtype)
            return apply(name, self._array(operands[0]), *sides[:: 1 if is_first else -1])
        if not _may_mask(other, self.keys) or (name == "subtract" and not is_first):
            return None
        self.is_absolute = False
        return apply(
            name, self._offset(scored[0]) or literal(0, self.dtype), build.cast(self._array(other), self.dtype)
        )

    def bound(self) -> Node | None:
        """A number that no part of the rest exceeds. It is not finite unless they all are."""
        found, dtype = dict[Node, Node](), self.product.dtype
        for node in post_order([self.rest], lambda node: node.args if node in self.scored else ()):
            name, parts = name_of(node), [found[arg] for arg in node.args if arg in found]
            if node not in self.scored:
                found |= {node: _largest(node, dtype)} if is_float(node.dtype) else {}
            elif node is self.product:
                found[node] = apply("multiply", apply("multiply", *parts), literal(2 * length_of(node), dtype))
            elif not is_float(node.dtype) or node.dtype.itemsize < dtype.itemsize:
                return None
            elif isinstance(node.op, View | Cast) or name in ("negative", "tanh"):
                found[node] = found[node.args[0]]
            elif name in ("add", "subtract", "where", "maximum", "minimum", "multiply"):
                found[node] = reduce(lambda a, b: apply("multiply" if name == "multiply" else "add", a, b), parts)
            elif name == "divide" and under_view(node.args[1]).size == 1:
                found[node] = apply(name, *parts)
            else:
                return None
        return found[self.rest]


def _has_rows(size: int, keys: int) -> bool:
    """Whether a mask is large enough to have a row for each query."""
    return 2 * size >= keys * keys


def _may_mask(addend: Read, keys: int) -> bool:
    """Whether it is made with a huge number, or is a matrix that all the heads share. Anything else is a bias."""
    node, point = uncast(addend)
    values = map(uniform_value, post_order([node], lambda each: () if length_of(each) > 1 else each.args))
    is_shared = isinstance(node.op, Input) and len(axes := free_in(point)) == 2 and _has_rows(volume(axes), keys)
    return is_shared or any(value is not None and is_float(value.dtype) and abs(value) >= _FAR for value in values)


def _largest(node: Node, dtype: DType) -> Node:
    """The greatest magnitude among its elements, or NaN."""
    while isinstance(node.op, View | Cast) and node.args[0].size <= node.size and _widens(node):
        (node,) = node.args
    size = apply("absolute", build.cast(node, dtype))
    axes = tuple(range(len(node.shape)))
    return build.reshape(Node(Reduce("max", axes), size) if node.size > 1 else size, ())


def _widens(node: Node) -> bool:
    return node.dtype == node.args[0].dtype or (
        is_float(node.args[0].dtype) and node.args[0].dtype.itemsize < node.dtype.itemsize
    )


def _is_fixed(node: Node) -> bool:
    return all(n.op.kind == "constant" for n in post_order([node], lambda n: n.args) if isinstance(n.op, Input))


def _pays(node: Node, scores: _Scores, offset: Node, checked: list[Node], context: Context) -> bool:
    profile, keys, size = context.profile, length_of(node), node.args[0].size
    narrow = min((uncast((n, axes_of(n.shape)))[0].dtype for n in scores.product.args), key=lambda t: t.itemsize)
    checks = 2 * profile.launch + profile.moving(sum(n.size for n in checked) * narrow.itemsize)
    if not _is_fixed(offset):
        checks += profile.launch + profile.moving(2 * offset.spec.nbytes)
    features = length_of(scores.product) + node.size * keys // size
    return seconds(size, features, narrow, profile) > checks * _WORTH[_has_rows(offset.size, keys)]


@rule(SoftmaxProduct, RULES)
def skip_masked_keys(node: Node, context: Context) -> Node | None:
    """Each block of queries visits only the keys from the first to the last that its mask lets through."""
    op, (left, values) = cast(SoftmaxProduct, node.op), node.args
    products = [n for n in chain(left) if is_wide_product(n)]
    if name_of(left) == "within" or len(products) != 1:
        return None
    (axis,) = (axis for axis, label in enumerate(op.left) if label not in op.result)
    keys, dtype = left.shape[axis], left.dtype
    scores = _Scores(left, products[0], keys)
    if (offset := scores.offset) is None or offset.shape[axis] != keys:
        return None
    bound = literal(0, dtype) if scores.is_absolute else scores.bound()
    if bound is None or not _pays(
        node, scores, offset, [values, *products[0].args * (not scores.is_absolute)], context
    ):
        return None

    def along(combiner: str, elements: Node) -> Node:
        return Node(Reduce(combiner, (axis,)), elements, source=node.source)

    top = along("max", offset)
    below = apply("subtract", apply("subtract", top, apply("absolute", top)), literal(_FAR, dtype))
    is_hidden = apply("less", offset, below)
    gap = apply("subtract", top, along("max", apply("where", is_hidden, offset, literal(-math.inf, dtype))))
    # Zero times a value is zero only if that is finite.
    margin = apply("add", apply("multiply", _largest(values, dtype), literal(0, dtype)), literal(_UNDERFLOW, dtype))
    is_safe = apply("less", apply("add", apply("multiply", build.cast(bound, dtype), literal(4, dtype)), margin), gap)
    key = build.reshape(Node(Iota(keys, INT32)), (keys, *[1] * (len(left.shape) - axis - 1)))
    first, last = literal(0, INT32), literal(keys - 1, INT32)
    ends = (
        apply("where", is_safe, along(combiner, apply("where", is_hidden, other, key)), end)
        for combiner, end, other in (("min", first, last), ("max", last, first))
    )
    return Node(op, apply("within", left, *ends, source=node.source), values, source=node.source)
