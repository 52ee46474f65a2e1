"""Substitutions: rules that replace a subgraph by a better layer with the same meaning.

They match by following positions through views, so `keepdims=True`, `[:, None]` and a reshape are all alike.
"""

from functools import partial
from typing import cast

import numpy as np

from plait.ir import build
from plait.ir.formula import volume
from plait.ir.graph import post_order
from plait.ir.index import Index, Point, Var, axes_of
from plait.ir.node import Node
from plait.ir.primitives import Cast, Reduce, Result
from plait.ir.spec import is_float
from plait.passes.costs import SHORT, length_of
from plait.passes.rewrite import Context, Rule, rule
from plait.passes.simplify import name_of, uniform_value
from plait.passes.sites import Read, fresh_point, reads
from plait.passes.streaming import product_under

RULES: list[Rule] = []
SHARING_RULES: list[Rule] = []
"""These run second, as they look for what the first table made."""


def operands_of(read: Read, name: str) -> list[Read] | None:
    return reads(*read).operands if name_of(read[0]) == name else None


def uncast(read: Read) -> Read:
    """The element before any casts between floats."""
    while isinstance(read[0].op, Cast) and is_float(read[0].dtype) and is_float(read[0].args[0].dtype):
        (read,) = reads(*read).operands
    return read


def reduced(read: Read, combiner: str, loop: tuple[Var, ...] | None = None) -> Read | None:
    """The element that a reduction with this combiner folds, in the variables of `loop` if that is given."""
    if not isinstance(read[0].op, Reduce) or read[0].op.combiner != combiner:
        return None
    ((node, point),), own = reads(*read)
    if loop is not None and [var.extent for var in loop] != [var.extent for var in own]:
        return None
    names = dict(zip(own, map(Index.of, loop or own), strict=True))
    return node, tuple(index.substitute(names) for index in point)


def _summand(node: Node) -> Read | None:
    return reduced((node, fresh_point(node.shape)), "sum") if node.dtype.kind == "f" else None


def _as_operand(node: Node, element: Read) -> Node:
    """`element`, which was found under the reduction `node`, as an array of the shape that `node` reduces."""
    shape, axes = node.args[0].shape, cast(Reduce, node.op).axes
    kept = fresh_point(node.shape)
    loop = dict(zip(axes, fresh_point([shape[axis] for axis in axes], (v for i in kept for v in i.free)), strict=True))
    full: Point = tuple(loop.get(axis, index) for axis, index in enumerate(kept))
    names = {var: axis for index, axis in zip(full, axes_of(shape), strict=True) for var in index.free}
    return build.view(element[0], shape, tuple(index.substitute(names) for index in element[1]))


def _is_pairwise(node: Node) -> bool:
    """Whether `node` is elementwise work, and short reductions, on arrays that are all far smaller than itself."""

    def operands(part: Node) -> tuple[Node, ...]:
        return part.args if 4 * part.size >= node.size and length_of(part) <= SHORT else ()

    return all(operands(part) or 4 * part.size < node.size for part in post_order([node], operands))


def _stays_close(node: Node, context: Context) -> bool:
    """Whether a second pass over what `node` reduces would find it in registers or cache, and so cost little."""
    operand, profile = node.args[0], context.profile
    length = operand.size // max(node.size, 1)
    if length <= SHORT or profile.moving_with(1, operand.spec.nbytes) < profile.launch:
        return True
    if _is_pairwise(operand) or (context.used_once(operand) and product_under(operand, profile)):
        return False
    last = max(axis for axis, extent in enumerate(operand.shape) if extent > 1)
    along_memory = last in cast(Reduce, node.op).axes
    many = node.size >= profile.target.compute_units // 2
    return along_memory and many and length * operand.dtype.itemsize <= profile.row_bytes


@rule(Reduce, RULES)
def online_softmax(node: Node, context: Context) -> Node | None:
    """The maximum and the sum of exp(x - maximum) come from one pass, which rescales the sum as the maximum grows."""
    summand = _summand(node)
    power = summand and operands_of(summand, "exp")
    difference = power and operands_of(power[0], "subtract")
    if not difference or reduced(difference[1], "max") != difference[0] or _stays_close(node, context):
        return None
    if reads(*difference[1]).loop != reads(node, fresh_point(node.shape)).loop:
        return None
    x, line = _as_operand(node, difference[0]), node.source
    pair = Node(Reduce("sumexp", cast(Reduce, node.op).axes), x, build.literal(1, x.dtype), source=line)
    top, total = (Node(Result(position), pair, source=line) for position in range(2))
    # A row of nothing but -inf gives exp(-inf - -inf), which is NaN.
    hopeless = build.apply("equal", top, build.literal(-np.inf, x.dtype), source=line)
    return build.apply("where", hopeless, build.literal(np.nan, x.dtype), total, source=line)


def _is_mean(mean: Read, element: Read, node: Node) -> bool:
    loop = reads(node, fresh_point(node.shape)).loop
    count = volume(loop)
    for name, scale in (("divide", count), ("multiply", 1 / count)):
        parts = operands_of(mean, name)
        if parts and uniform_value(parts[1][0]) == node.dtype.type(scale) and reduced(parts[0], "sum") == element:
            return reads(*parts[0]).loop == loop
    return False


@rule(Reduce, RULES)
def one_pass_variance(node: Node, context: Context) -> Node | None:
    """Squared deviations from the mean are summed in the same pass as the mean, by merging stable partial moments.

    The data are first shifted by a typical element, or a large offset would round the partial means. The result is then
    moved to the mean that the function computes, so that it agrees with the deviations from that.
    """
    summand = _summand(node)
    factors = summand and operands_of(summand, "multiply")
    deviation = factors and factors[0] == factors[1] and operands_of(factors[0], "subtract")
    if not deviation or not _is_mean(deviation[1], deviation[0], node) or _stays_close(node, context):
        return None
    x, axes, line = _as_operand(node, deviation[0]), cast(Reduce, node.op).axes, node.source
    f, count = partial(build.apply, source=line), x.size // node.size
    one, zero, n, infinity = (build.literal(value, x.dtype) for value in (1, 0, count, np.inf))

    def sample(array: Node, share: float) -> Node:
        places = [Index(int(share * (x.shape[a] - 1))) if a in axes else i for a, i in enumerate(axes_of(node.shape))]
        return build.view(array, node.shape, tuple(places))

    a, b, c = (sample(x, share) for share in (0, 0.5, 1))
    typical, mean = (
        f("fmax", f("fmin", a, b), f("fmin", f("fmax", a, b), c)),
        sample(_as_operand(node, deviation[1]), 0),
    )
    moments = Node(Reduce("moments", axes), one, f("subtract", x, typical), zero, source=line)
    centre, squares = (Node(Result(position), moments, source=line) for position in (1, 2))
    distance = f("subtract", centre, f("subtract", mean, typical))
    total = f("add", squares, f("multiply", f("multiply", distance, distance), n))
    # Finite data have no NaN among their squares, though an overflow can make one on the way.
    return f("where", f("less", f("absolute", mean), infinity), f("fmin", total, infinity), total)


_CARRIERS = {"max": ("sumexp", "argmax"), "min": ("argmin",)}


@rule(Reduce, SHARING_RULES)
def share_extreme(node: Node, context: Context) -> Node | None:
    """A maximum or minimum is taken from a reduction of the same data that carries it anyway."""
    op = cast(Reduce, node.op)
    for other in context.users(node.args[0]) if op.combiner in _CARRIERS else ():
        if not isinstance(other.op, Reduce) or other.op.combiner not in _CARRIERS[op.combiner]:
            continue
        # The second operand must not need rewriting, as this pass may not have reached it.
        companion = build.through_views(other.args[1], axes_of(other.args[1].shape))[0]
        same_data = other.args[0] in context.origins[node.args[0]]
        if same_data and other.op.axes == op.axes and other.shape == node.shape and not companion.args:
            return Node(Result(0), Node(other.op, node.args[0], other.args[1], source=other.source), source=node.source)
    return None
