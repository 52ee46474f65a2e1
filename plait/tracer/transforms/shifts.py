"""Finding the maxima that only keep an exponential in range, as in a softmax or a log-sum-exp.

The result is the same whatever is subtracted, so the terms that such a maximum adds to a derivative cancel. Leaving
them out saves a pass over the data. The proof follows what a change `c` in the maximum does to each later node.
"""

from typing import NamedTuple

from plait.ir.build import broadcast_point
from plait.ir.graph import Graph
from plait.ir.index import Point, Var, axes_of
from plait.ir.node import Node
from plait.ir.primitives import Cast, Elementwise, Reduce, View
from plait.ir.spec import is_float

_MOST_NODES = 32
"""How many nodes the change may reach before it must have cancelled."""
_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,), "multiply": (1, 1), "divide": (1, -1)}


class Change(NamedTuple):
    """A node's element gains `times * c[at]`, or if `scaled` is multiplied by the exponential of that."""

    times: int
    at: Point
    scaled: bool = False


_NONE = Change(0, ())


def cancels(top: Node, graph: Graph) -> bool:
    """Whether the outputs of the graph would be the same if `top` had other values."""
    changes, pending = {top: Change(1, axes_of(top.shape))}, set(graph.users[top])
    while pending and len(changes) < _MOST_NODES:
        pending.remove(node := min(pending, key=graph.ids.__getitem__))
        if (change := _after(node, [changes.get(arg, _NONE) for arg in node.args])) is None:
            return False
        if change.times:
            changes[node] = change
            pending.update(graph.users[node])
    return not pending and changes.keys().isdisjoint(graph.outputs)


def _after(node: Node, given: list[Change]) -> Change | None:
    """The change in a node, given those in its operands; None if it is of no such form."""
    op, first = node.op, given[0]
    if isinstance(op, View):
        return _moved(first, node.args[0], op.index)
    if isinstance(op, Cast):
        return first if is_float(node.dtype) else None
    if isinstance(op, Reduce):
        is_shared = all(var.name not in op.axes for index in first.at for var in index.free)
        return first if op.combiner == "sum" and first.scaled and is_shared else None
    if not isinstance(op, Elementwise):
        return None
    point, pairs = axes_of(node.shape), zip(given, node.args, strict=True)
    changes = [_moved(change, arg, broadcast_point(point, arg.shape)) for change, arg in pairs]
    if op.name in ("exp", "log"):
        return changes[0]._replace(scaled=op.name == "exp") if first.scaled == (op.name == "log") else None
    kinds = {(change.at, change.scaled) for change in changes if change.times}
    if op.name not in _SIGNS or len(kinds) > 1:
        return None
    ((at, scaled),) = kinds
    times = sum(sign * change.times for sign, change in zip(_SIGNS[op.name], changes, strict=True))
    return Change(times, at, scaled) if scaled == (op.name in ("multiply", "divide")) else None


def _moved(change: Change, operand: Node, point: Point) -> Change:
    """The change in an operand, in the axes of a node that reads it at `point`."""
    values = {Var(axis, extent): index for axis, (extent, index) in enumerate(zip(operand.shape, point, strict=True))}
    return change._replace(at=tuple(index.substitute(values) for index in change.at))
