"""Gives a reduction, and the work around it, the axes that suit its schedule. The arithmetic is only reordered."""

import math
from typing import cast

from plait.ir import build
from plait.ir.graph import post_order
from plait.ir.index import Op, Var, axes_of
from plait.ir.node import Node
from plait.ir.primitives import Cast, Contraction, Elementwise, Reduce, View
from plait.passes.costs import SHORT, folded, length_of
from plait.passes.counters import is_ragged
from plait.passes.rewrite import Context, Rule, rule

RULES: list[Rule] = []
_SMALLEST = 4096
_FURTHEST_LOOK = 12


def _unflattened(node: Node) -> list[Node] | None:
    """The node's operands as matrices, if they are long vectors and a view under them is cut into lines."""
    shape = node.args[0].shape
    if len(shape) != 1 or shape[0] < _SMALLEST or any(arg.shape != shape for arg in node.args) or is_ragged(node):
        return None

    def operands(user: Node) -> list[Node]:
        return [arg for arg in user.args if isinstance(user.op, Elementwise | Cast) and arg.shape == shape]

    views = [each.op for each in post_order(node.args, operands) if isinstance(each.op, View)]
    atoms = (atom for view in views for index in view.index for atom in index.atoms())
    cuts = (a.n for a in atoms if isinstance(a, Op) and a.kind == "//" and a.inner.atom == Var(0, shape[0]))
    line = next((n for n in cuts if shape[0] % n == 0), None)
    return [build.reshape(arg, (shape[0] // line, line)) for arg in node.args] if line else None


@rule(Reduce, RULES)
def reduce_unflattened(node: Node, context: Context) -> Node | None:
    """A reduction of a flattened array is one over all its axes."""
    if len(node.specs) > 1 or node.size > 1 or not (args := _unflattened(node)):
        return None
    return build.reshape(Node(Reduce(cast(Reduce, node.op).combiner, (0, 1)), *args, source=node.source), node.shape)


@rule(Contraction, RULES)
def contract_unflattened(node: Node, context: Context) -> Node | None:
    """So is the inner product of two."""
    op = cast(Contraction, node.op)
    if type(op) is not Contraction or op.left != op.right or op.result or not (args := _unflattened(node)):
        return None
    return Node(Contraction((0, 1), (0, 1), ()), *args, source=node.source)


def _is_table_of_pairs(node: Node) -> bool:
    """Whether it is cheap work on arrays that are all far smaller."""

    def is_large(each: Node) -> bool:
        return each.size * SHORT > node.size

    def operands(user: Node) -> list[Node]:
        return list(filter(is_large, user.args)) if length_of(user) <= SHORT else []

    kinds = Elementwise | Cast | View | Reduce | Contraction
    return all(isinstance(each.op, kinds) and length_of(each) <= SHORT for each in post_order([node], operands))


@rule(Reduce, RULES)
def total_pairs_by_rows(node: Node, context: Context) -> Node | None:
    """A total over all pairs is that of each point's own, which a register tile can hold."""
    op, table = cast(Reduce, node.op), node.args[0]
    if len(node.args) > 1 or table.size < SHORT * _SMALLEST or is_ragged(node):
        return None
    outer = next((axis for axis in op.axes if table.shape[axis] > SHORT), None)
    inner = tuple(axis for axis in op.axes if axis != outer)
    if outer is None or math.prod(table.shape[axis] for axis in inner) <= SHORT or not _is_table_of_pairs(table):
        return None
    rows = Node(Reduce(op.combiner, inner), table, source=node.source)
    return Node(Reduce(op.combiner, (outer,)), rows, source=node.source)


def _normalised_rows(node: Node) -> int:
    """If the node is elementwise work on long rows and their own statistics, the length of those; or else 0."""
    level = [node]
    for _ in range(_FURTHEST_LOOK):
        for each in map(folded, level):
            if isinstance(each.op, Reduce) and each.size * length_of(each) == node.size and length_of(each) > SHORT:
                return length_of(each) * (each.op.axes[0] + len(each.op.axes) == len(each.shape))
        level = list(
            dict.fromkeys(a for each in level if isinstance(each.op, Elementwise | Cast | View) for a in each.args)
        )
    return 0


def stay_in_groups(node: Node, context: Context) -> Node | None:
    """Work on a normalised array that was reshaped across its rows is done before that, so that it is an epilogue."""
    reshaped = (arg for arg in node.args if build.is_reshape(arg) and arg.shape == node.shape and arg.size >= _SMALLEST)
    ends = {math.prod(node.shape[axis:]) for axis in range(len(node.shape))}
    shape = next((a.args[0].shape for a in reshaped if _normalised_rows(a.args[0]) not in {0, *ends}), None)
    if shape is None or is_ragged(node):
        return None
    whole = (build.view(arg, node.shape, build.broadcast_point(axes_of(node.shape), arg.shape)) for arg in node.args)
    return build.reshape(Node(node.op, *(build.reshape(arg, shape) for arg in whole), source=node.source), node.shape)


RULES += [Rule(Elementwise, stay_in_groups), Rule(Cast, stay_in_groups)]
