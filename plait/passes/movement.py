"""Exact simplifications of how elements move: views, concatenations, updates and windows."""

import itertools
from collections.abc import Hashable
from functools import partial, reduce
from typing import cast

from plait.ir import build
from plait.ir.combiners import COMBINERS
from plait.ir.index import Index, Point, Var, axes_of
from plait.ir.node import Node
from plait.ir.primitives import Cast, Concatenate, Contraction, Elementwise, Reduce, Update, View
from plait.ir.spec import is_float
from plait.passes.costs import SHORT, TINY, length_of
from plait.passes.counters import is_ragged, moves
from plait.passes.rewrite import Context, Rule, rule
from plait.passes.simplify import name_of
from plait.passes.sites import is_border

RULES: list[Rule] = []
WIDEST_CONCATENATION = 8
_LARGEST_WINDOW = 64
_SLIGHT = 12
_FURTHEST_BACK = 64
"""How many updates a read looks past, which keeps a long chain of them from taking quadratic time."""


@rule(View, RULES)
def compose_views(node: Node, context: Context) -> Node | None:
    """A view of a view is one view, and a view that changes nothing is none."""
    op, (operand,) = cast(View, node.op), node.args
    if isinstance(operand.op, View) or (op.shape == operand.shape and op.index == axes_of(op.shape)):
        return build.view(operand, op.shape, op.index)
    return None


@rule(Concatenate, RULES)
def join_rows(node: Node, context: Context) -> Node | None:
    """Many neighbouring rows of one array, such as a loop has stacked, are one slice of it."""
    axis, pieces = cast(Concatenate, node.op).axis, list[Node]()
    if len(node.args) <= WIDEST_CONCATENATION:
        return None

    def run_of(numbered: tuple[int, Node]) -> Hashable:
        position, piece = numbered
        if not isinstance(op := piece.op, View) or piece.shape[axis] != 1 or not op.index or op.index[0].terms:
            return position
        return piece.args[0], op.index[0].offset - position, op.index[1:]

    for _, run in itertools.groupby(enumerate(node.args), run_of):
        first, *others = (piece for _, piece in run)
        if others:
            shape, index = (*first.shape[:axis], 1 + len(others), *first.shape[axis + 1 :]), cast(View, first.op).index
            first = build.view(first.args[0], shape, (index[0] + axes_of(shape)[axis], *index[1:]))
        pieces.append(first)
    return None if len(pieces) == len(node.args) else Node(node.op, *pieces, source=node.source)


@rule(Concatenate, RULES)
def tidy_concatenation(node: Node, context: Context) -> Node | None:
    """Empty pieces go, and many pieces become a tree, since a kernel takes only so many arguments."""
    pieces = [arg for arg in node.args if arg.shape[cast(Concatenate, node.op).axis]] or [node.args[0]]
    if len(pieces) == 1:
        return pieces[0]
    if len(pieces) > WIDEST_CONCATENATION:
        runs = (pieces[at : at + WIDEST_CONCATENATION] for at in range(0, len(pieces), WIDEST_CONCATENATION))
        pieces = [Node(node.op, *run, source=node.source) for run in runs]
    return None if tuple(pieces) == node.args else Node(node.op, *pieces, source=node.source)


@rule(Update, RULES)
def tidy_update(node: Node, context: Context) -> Node | None:
    """Writing nothing keeps the base; writing everything replaces it."""
    base, value = node.args
    return base if not value.size else value if value.shape == base.shape else None


def _within(node: Node, point: Point) -> tuple[Node, Point] | None:
    """The one operand of a concatenation or an update that all of `point` lies in, and the position there."""
    if isinstance(op := node.op, Concatenate):
        index = point[op.axis]
        for piece in node.args:
            if index.low >= 0 and index.high < piece.shape[op.axis]:
                return piece, (*point[: op.axis], index, *point[op.axis + 1 :])
            index -= piece.shape[op.axis]
    elif isinstance(op, Update) and not is_ragged(node):
        base, value = node.args
        box = [
            (index - start, step, n)
            for index, start, step, n in zip(point, op.starts, op.steps, value.shape, strict=True)
        ]
        if any(at.high < 0 or at.low > (n - 1) * step or (at % step).low > 0 for at, step, n in box):
            return base, point
        if all(at.low >= 0 and at.high <= (n - 1) * step and at.multiple_of(step) for at, step, n in box):
            return value, tuple(at // step for at, step, _ in box)
    return None


def _is_slight(node: Node) -> bool:
    """Whether it is an update of a small part of an array that is not small."""
    return isinstance(node.op, Update) and node.size > max(_SLIGHT * node.args[1].size, _LARGEST_WINDOW)


@rule(View, RULES)
def read_from_the_piece(node: Node, context: Context) -> Node | None:
    """A view of one piece of a concatenation, of just what was written, or of what was not, needs nothing else.

    A slight update may happen in place, so a view is not moved to its base, which would then have to be kept.
    """
    best = read = node.args[0], cast(View, node.op).index
    for _ in range(_FURTHEST_BACK if node.size else 0):
        if not (deeper := _within(*read)):
            break
        keeps_base = _is_slight(read[0]) and deeper[0] is read[0].args[0]
        read = build.through_views(*deeper)
        best = best if keeps_base else read
    return None if best[0] is node.args[0] else build.view(best[0], node.shape, best[1])


@rule(Update, RULES)
def skip_overwritten(node: Node, context: Context) -> Node | None:
    """A write to just the same places hides the one before it."""
    base, value = node.args
    same = base.op == node.op and base.args[1].shape == value.shape
    if same and (moves(node) or _is_slight(node)) and not context.used_once(base):
        return None  # Both writes would happen, to one array, and so one of them to a copy.
    return Node(node.op, base.args[0], value, source=node.source) if same else None


@rule(Concatenate, RULES)
def join_views(node: Node, context: Context) -> Node | None:
    """Pieces that continue one another around one array, as in a roll or a wrapped border, are one view of it."""
    axis, whole = cast(Concatenate, node.op).axis, axes_of(node.shape)
    pieces = [build.through_views(piece, axes_of(piece.shape)) for piece in node.args]
    base, starts = pieces[0][0], itertools.accumulate((piece.shape[axis] for piece in node.args), initial=0)
    if not node.size or any(other is not base for other, _ in pieces):
        return None
    places = [
        {Var(axis, node.shape[axis]): axes_of(p.shape)[axis] + at} for p, at in zip(node.args, starts, strict=False)
    ]
    first = pieces[0][1]
    for along, extent in enumerate(base.shape):
        index = (*first[:along], (whole[axis] + first[along].offset) % extent, *first[along + 1 :])
        if all(tuple(i.substitute(at) for i in index) == point for at, (_, point) in zip(places, pieces, strict=True)):
            own = {var for part in index for var in part.free}
            return build.view(base, node.shape, index) if own <= {var for i in whole for var in i.free} else None
    return None


@rule(Concatenate, RULES)
def split_border(node: Node, context: Context) -> Node | None:
    """A pad that repeats or mirrors the edge is taken line by line, since each line is then a shift of the array."""
    axis, pieces = cast(Concatenate, node.op).axis, list[Node]()
    for piece in node.args:
        shape = (*piece.shape[:axis], 1, *piece.shape[axis + 1 :])
        line = axes_of(shape)
        lines = range(piece.shape[axis]) if piece.shape[axis] < TINY < SHORT < node.shape[axis] else ()
        pieces += [build.view(piece, shape, (*line[:axis], Index(k), *line[axis + 1 :])) for k in lines] or [piece]
    if len(node.args) < len(pieces) <= WIDEST_CONCATENATION and not is_border(node):
        return split if is_border(split := Node(node.op, *pieces, source=node.source)) else None
    return None


def _has_windows(node: Node) -> bool:
    """Whether the node is elementwise work on a view in which the windows of an array overlap."""
    for _ in range(SHORT // 4):
        if isinstance(op := node.op, View):
            return any(len(index.free) > 1 for index in op.index) and node.size > node.args[0].size
        if not isinstance(op, Elementwise | Cast):
            break
        node = max(node.args, key=lambda arg: arg.size)
    return False


@rule(Reduce, RULES)
def write_out_window(node: Node, context: Context) -> Node | None:
    """A reduction over a small window is a tree of shifted slices, which a stencil can take."""
    op, operand = cast(Reduce, node.op), node.args[0]
    if len(node.args) > 1 or is_ragged(node) or not 0 < length_of(node) <= _LARGEST_WINDOW or not _has_windows(operand):
        return None
    apply, is_sum = partial(build.apply, source=node.source), op.combiner == "sum"
    is_weighted = is_sum and name_of(operand) == "multiply" and len(context.users(operand)) <= 1
    factors, taps = operand.args if is_weighted else (operand,), []
    for place in itertools.product(*(range(operand.shape[axis]) for axis in op.axes)):
        fixed = dict(zip(op.axes, map(Index, place), strict=True))
        point = tuple(fixed.get(axis, index) for axis, index in enumerate(axes_of(node.shape)))
        slices = [build.view(factor, node.shape, build.broadcast_point(point, factor.shape)) for factor in factors]
        taps.append(apply("multiply", *slices) if is_weighted else slices[0])
    if is_sum and is_float(node.dtype):
        taps.insert(0, build.literal(0, node.dtype))  # It turns a sum of -0.0 into 0.0, as NumPy's start does.
    if is_weighted and is_float(node.dtype):
        return reduce(partial(apply, "add"), taps)  # Each step of a chain becomes one fused multiply-add.
    return COMBINERS[op.combiner].merge(apply, [(tap,) for tap in taps])[0]


@rule(Contraction, RULES)
def weigh_window(node: Node, context: Context) -> Node | None:
    """A product of small windows with one set of weights is a sum over the window."""
    op = cast(Contraction, node.op)
    if node.dtype.itemsize < 4 or length_of(node) > _LARGEST_WINDOW or not node.size or is_ragged(node):
        return None
    if not any(_has_windows(arg) and arg.size == node.size * length_of(node) for arg in node.args):
        return None
    extents = op.extents(*(arg.shape for arg in node.args))
    labels = [*op.result, *(label for label in extents if label not in op.result)]
    shape = tuple(extents[label] for label in labels)
    at = dict(zip(labels, axes_of(shape), strict=True))
    sides = [
        build.view(arg, shape, tuple(at[label] for label in own))
        for arg, own in zip(node.args, (op.left, op.right), strict=True)
    ]
    if not _has_windows(sides[0]):
        sides.reverse()
    product = build.apply("multiply", *sides, source=node.source)
    total = Node(Reduce("sum", tuple(range(len(op.result), len(labels)))), product, source=node.source)
    return build.reshape(total, node.shape)
