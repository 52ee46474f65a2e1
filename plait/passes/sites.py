"""Where a node reads its operands, for the element at a given position.

Loop variables are named by their extent and rank alone, so two reductions over the same axis, and the axis itself,
all get the same variable. That is how fusion sees that they walk the same elements.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from plait.ir.build import broadcast_point, through_views
from plait.ir.index import Data, Index, Point, Var
from plait.ir.node import Node, Routine
from plait.ir.primitives import Concatenate, Contraction, Gather, Iota, Reduce, Update, broadcast_shape

Read = tuple[Node, Point]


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
    elif isinstance(op, Concatenate):
        starts = np.cumsum([0] + [arg.shape[op.axis] for arg in args[:-1]]).tolist()
        points = [(*point[: op.axis], point[op.axis] - start, *point[op.axis + 1 :]) for start in starts]
    elif isinstance(op, Update):
        box = zip(point, op.starts, op.steps, strict=True)
        points = [point, tuple((index - start) // step for index, start, step in box)]
    else:
        points = [point] * len(args)
    return Reads(
        [through_views(arg, broadcast_point(at, arg.shape)) for arg, at in zip(args, points, strict=True)],
        variables_of(loop),
    )
