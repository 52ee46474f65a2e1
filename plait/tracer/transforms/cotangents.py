"""Cotangents on their way back through a graph, and how those that meet at a node are added."""

import collections
import functools
from collections.abc import Sequence
from typing import NamedTuple

from plait.ir import build
from plait.ir.index import Point, axes_of
from plait.ir.node import Node
from plait.ir.primitives import Concatenate, Update
from plait.ir.spec import Shape
from plait.tracer.memory import view
from plait.tracer.transforms.nodes import Nodes, apply, emit, full, is_zeros, masked, placed, replaced


class Mask(NamedTuple):
    """A condition, and the value that it has where a cotangent is not zero. Equal views of one condition are equal."""

    base: Node
    shape: Shape
    point: Point
    wanted: bool

    @staticmethod
    def of(condition: Node, wanted: bool) -> "Mask":
        base, index = build.through_views(condition, axes_of(condition.shape))
        return Mask(base, condition.shape, index, wanted)

    @property
    def condition(self) -> Node:
        return build.view(self.base, self.shape, self.point)


class Cotangent(NamedTuple):
    """`value` where all the masks hold, and zero elsewhere.

    The masks of `np.where` are applied as late as possible. A branch that was not chosen may have an infinite or NaN
    derivative, and a zero that is multiplied by that would not stay zero.
    """

    value: Node
    masks: tuple[Mask, ...] = ()

    def keeping(self, kept: Sequence[Mask] = ()) -> "Cotangent":
        """The same cotangent, with the other masks applied."""
        value = self.value
        for mask in self.masks:
            if mask not in kept:
                value = masked(mask.condition, value, mask.wanted)
        return Cotangent(value, tuple(kept))

    @property
    def node(self) -> Node:
        return self.keeping().value


def total(terms: Sequence[Cotangent]) -> Cotangent:
    shared = tuple(mask for mask in terms[0].masks if all(mask in term.masks for term in terms))
    values = _shifted(_joined([term.keeping(shared).value for term in terms]))
    return Cotangent(functools.reduce(functools.partial(apply, "add"), values), shared)


def _is_padded(x: Node) -> bool:
    return isinstance(x.op, Update) and is_zeros(x.args[0]) and max(x.op.steps) == 1


def _starts(x: Node) -> tuple[int, ...]:
    assert isinstance(x.op, Update)
    return x.op.starts


def _shifted(values: Nodes) -> list[Node]:
    """The same terms. An array that is padded in several ways is padded once and sliced, which makes a stencil."""
    by_array = collections.defaultdict(list)
    for value in filter(_is_padded, values):
        by_array[value.args[1]].append(value)
    slices = {}
    for array, (first, *others) in by_array.items():
        if others:
            columns = list(zip(*map(_starts, [first, *others]), strict=True))
            shape = tuple(n + max(column) - min(column) for n, column in zip(first.shape, columns, strict=True))
            wide = placed(array, shape, list(map(max, columns)), [1] * len(shape))
            for value in (first, *others):
                box = zip(axes_of(first.shape), columns, _starts(value), strict=True)
                slices[value] = view(wide, first.shape, tuple(at + max(column) - start for at, column, start in box))
    return [slices.get(value, value) for value in values]


def _slab_axis(x: Node) -> int | None:
    """The axis along which `x` is padded with zeros, if it is so along just one."""
    if not _is_padded(x):
        return None
    axes = [axis for axis, extent in enumerate(x.args[1].shape) if extent != x.shape[axis]]
    return axes[0] if len(axes) == 1 else None


def _joined(values: Nodes) -> list[Node]:
    """Fewer terms with the same sum: slabs that lie side by side, as those of rows or of a roll do, are joined."""
    by_axis = collections.defaultdict(list)
    for value in values:
        by_axis[_slab_axis(value)].append(value)
    terms = by_axis.pop(None, [])
    for axis, slabs in by_axis.items():
        terms += _side_by_side(slabs, axis) if axis is not None and slabs[1:] else slabs
    return terms


def _side_by_side(slabs: Nodes, axis: int) -> Nodes:
    shape, dtype = slabs[0].shape, slabs[0].dtype
    by_place = collections.defaultdict(list)
    for slab in slabs:
        by_place[_starts(slab)[axis], slab.args[1].shape[axis]].append(slab.args[1])
    pieces, end = [], 0
    for (start, extent), values in sorted(by_place.items()):
        if start < end:
            return slabs
        pieces += [full(replaced(shape, axis, start - end), 0, dtype), total(list(map(Cotangent, values))).value]
        end = start + extent
    pieces.append(full(replaced(shape, axis, shape[axis] - end), 0, dtype))
    return [emit(Concatenate(axis), *[piece for piece in pieces if piece.size])]
