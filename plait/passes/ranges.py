"""What a graph's constants show about its values, such as that a Gaussian's exponent is never positive."""

from __future__ import annotations

import math

from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.index import axes_of
from plait.ir.node import Node
from plait.ir.primitives import Contraction, Literal, Reduce, Result, View
from plait.ir.spec import FLOAT32, FLOAT64
from plait.passes.counters import varies
from plait.passes.simplify import name_of, uniform_value
from plait.passes.sites import reads


def _has_elements(node: Node) -> bool:
    return node.size > 0 and not varies(node.shape)


def _product(a: Node, b: Node, floors: dict[Node, float]) -> float | None:
    return floors[a] * floors[b] if a in floors and b in floors else 0.0 if a is b else None


def _floor(node: Node, floors: dict[Node, float]) -> float | None:
    op, name, known = node.op, name_of(node), [floors.get(arg) for arg in node.args]
    if isinstance(op, Literal):
        return float(op.value) if 0 <= op.value < math.inf else None
    if isinstance(op, View) or (isinstance(op, Reduce) and op.combiner == "sum" and _has_elements(node.args[0])):
        return known[0]
    if name == "multiply" or (type(op) is Contraction and op.left == op.right and _has_elements(node.args[0])):
        return _product(node.args[0], node.args[1], floors)
    if name in ("add", "fma"):
        first, second = known if name == "add" else (_product(node.args[0], node.args[1], floors), known[2])
        return None if first is None or second is None else first + second
    if name == "maximum":
        return max((floor for floor in known if floor is not None), default=None)
    if name == "sqrt":
        return math.sqrt(known[0] or 0)
    return 0.0 if name in ("absolute", "exp", "exp2") else None


def _floors_of(graph: Graph) -> dict[Node, float]:
    """For each node that is never negative, a number that it reaches but for rounding, unless it is NaN."""
    floors: dict[Node, float] = {}
    for node in graph:
        if node.dtype in (FLOAT32, FLOAT64) and (floor := _floor(node, floors)) is not None:
            floors[node] = min(floor, 1e30) * (floor > 1e-37)
    return floors


def _is_less_its_maximum(difference: Node) -> bool:
    point = axes_of(difference.shape)
    element, (top, place) = reads(difference, point).operands
    fold = top.args[0] if top.op == Result(0) else top
    if not isinstance(fold.op, Reduce) or fold.op.combiner not in ("max", "sumexp"):
        return False
    if fold.args[0].shape != difference.shape or build.through_views(fold.args[0], point) != element:
        return False
    return all(place[axis] == point[axis] for axis in range(len(point)) if axis not in fold.op.axes)


def nonpositive(graph: Graph) -> set[Node]:
    """The nodes that are never above zero."""
    floors, found = _floors_of(graph), set[Node]()

    def is_product(a: Node, b: Node) -> bool:
        """A square may be taken in two steps, as in `-0.5 * x * x`."""
        if (a in found and b in floors) or (name_of(a) == "negative" and a.args[0] is b):
            return True
        return name_of(a) == "multiply" and any(c in found and x is b for c, x in (a.args, a.args[::-1]))

    def holds(node: Node) -> bool:
        name, args = name_of(node), node.args
        if isinstance(node.op, Literal):
            return bool(node.op.value <= 0)
        if isinstance(node.op, View):
            return args[0] in found
        if name in ("multiply", "fma"):
            return (is_product(*args[:2]) or is_product(args[1], args[0])) and found.issuperset(args[2:])
        if name == "subtract":
            return (args[0] in found and args[1] in floors) or _is_less_its_maximum(node)
        if name == "divide":  # A divisor of -0.0 would turn the sign.
            return (args[0] in found and floors.get(args[1], 0) > 0) or (args[0] in floors and _is_negative(args[1]))
        return (name == "negative" and args[0] in floors) or (name == "add" and found.issuperset(args))

    for node in graph:
        if node.dtype in (FLOAT32, FLOAT64) and holds(node):
            found.add(node)
    return found


def _is_negative(node: Node) -> bool:
    return (value := uniform_value(node)) is not None and bool(value < 0)
