"""Where a node reads its operands, for the element at a given position.

Loop variables are named by their extent and rank alone, so two reductions over the same axis, and the axis itself,
all get the same variable. That is how fusion sees that they walk the same elements.
"""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from plait.ir.build import broadcast_point, through_views
from plait.ir.index import ZERO, Data, Index, Point, Var, axes_of
from plait.ir.node import Node, Routine
from plait.ir.primitives import Concatenate, Contraction, Gather, Iota, Reduce, Update, broadcast_shape
from plait.ir.spec import as_index
from plait.passes.counters import varies

Read = tuple[Node, Point]
NEAR = 8
"""How far a border may move a line."""


class Reads(NamedTuple):
    operands: list[Read]
    """Each operand's first node that is not a view, and the position in that."""
    loop: tuple[Var, ...] = ()
    """The variables that the node sums, or otherwise folds, over."""


class Lookup(NamedTuple):
    """An element that is used as an index."""

    node: Node
    point: Point

    @property
    def free(self) -> frozenset[Var]:
        return free_in(self.point)


def free_in(point: Point) -> frozenset[Var]:
    return frozenset().union(*(index.free for index in point))


def variables_of(point: Point) -> tuple[Var, ...]:
    """The variables of a point made by `fresh_point`, in order."""
    return tuple(atom for index in point if isinstance(atom := index.atom, Var))


def fresh_point(shape: Sequence[int], taken: Iterable[Var] = ()) -> Point:
    """The general position in `shape`, in the first variables that are not taken."""
    used, point = set(taken), []
    for extent in shape:
        rank = 0
        while (var := Var(f"n{extent}_{rank}", extent)) in used:
            rank += 1
        used.add(var)
        point.append(Index.of(var))
    return tuple(point)


def lookups(point: Point) -> list[Lookup]:
    """The elements that must be read to know the position."""
    return [atom.value for index in point for atom in index.atoms() if isinstance(atom, Data)]


def _starts(node: Node) -> list[Point]:
    """Where each operand of a concatenation or an update begins."""
    origin = (ZERO,) * len(node.shape)
    if isinstance(op := node.op, Update):
        return [origin, tuple(map(as_index, op.starts))]
    assert isinstance(op, Concatenate)
    ends = itertools.accumulate((arg.shape[op.axis] for arg in node.args[:-1]), initial=0)
    return [(*origin[: op.axis], Index(end), *origin[op.axis + 1 :]) for end in ends]


def is_border(node: Node) -> bool:
    """Whether it only copies lines of one array to places near them, as a pad that repeats the edge does."""
    if not isinstance(node.op, Concatenate | Update) or set(getattr(node.op, "steps", ())) - {1} or varies(node.shape):
        return False
    base = through_views(node.args[0], axes_of(node.args[0].shape))[0]
    for arg, start in zip(node.args, _starts(node), strict=True):
        source, at = through_views(arg, own := axes_of(arg.shape))
        if source is not base or len(at) != len(own):
            return False
        for index, position, first, extent in zip(at, own, start, node.shape, strict=True):
            shift = index - position - first
            if shift.terms or abs(shift.offset) > (NEAR if extent > NEAR else 0):
                return False
    return True


def _pieces(node: Node, point: Point) -> list[Read]:
    """The reads of a concatenation or an update. Those of a border are shifts of `point`, which a stencil can take."""
    steps = [(1,) * len(point)] * len(node.args) if isinstance(node.op, Concatenate) else None
    steps = steps or [(1,) * len(point), cast(Update, node.op).steps]
    points = [
        tuple((index - first) // step for index, first, step in zip(point, start, own, strict=True))
        for start, own in zip(_starts(node), steps, strict=True)
    ]
    if not is_border(node):
        return [through_views(arg, broadcast_point(at, arg.shape)) for arg, at in zip(node.args, points, strict=True)]
    found: list[Read | None] = []
    for arg, at in zip(node.args, points, strict=True):
        base, corner = through_views(arg, (ZERO,) * len(at))
        is_met = all(index.high >= 0 and index.low < extent for index, extent in zip(at, arg.shape, strict=True))
        found.append((base, tuple(map(operator.add, corner, at))) if is_met else None)
    # A piece that the point never meets may read anything, and so reads what another does.
    other = next((read for read in found if read), (base, corner))
    return [read or other for read in found]


def reads(node: Node, point: Point) -> Reads:
    op, args = node.op, node.args
    if isinstance(op, Routine):
        return Reads([through_views(arg, fresh_point(arg.shape)) for arg in args])
    if isinstance(op, Gather):
        indices = [through_views(arg, broadcast_point(point, arg.shape)) for arg in args[1:]]
        at_source = tuple(
            at[0].clamp(extent) if isinstance(index.op, Iota) else Index.of(Data(Lookup(index, at), extent))
            for (index, at), extent in zip(indices, args[0].shape, strict=True)
        )
        return Reads([through_views(args[0], at_source)])
    loop: Point = ()
    if isinstance(op, Reduce):
        shape = broadcast_shape(tuple(arg.spec for arg in args))
        loop = fresh_point([shape[axis] for axis in op.axes], free_in(point))
        along = dict(zip(op.axes, loop, strict=True))
        point = tuple(along.get(axis, index) for axis, index in enumerate(point))
    if isinstance(op, Contraction):
        extents = op.extents(args[0].shape, args[1].shape)
        summed = [label for label in extents if label not in op.result]
        loop = fresh_point([extents[label] for label in summed], free_in(point))
        at = dict(zip((*op.result, *summed), point + loop, strict=True))
        points = [tuple(at[label] for label in labels) for labels in (op.left, op.right)]
    elif isinstance(op, Concatenate | Update):
        return Reads(_pieces(node, point))
    else:
        points = [point] * len(args)
    return Reads(
        [through_views(arg, broadcast_point(at, arg.shape)) for arg, at in zip(args, points, strict=True)],
        variables_of(loop),
    )
