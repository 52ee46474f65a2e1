"""Undoes the flattening of a strided array where only a reduction reads it, so that it is walked in memory's order."""

from typing import cast

from plait.ir import build
from plait.ir.graph import post_order
from plait.ir.index import Op, Var
from plait.ir.node import Node
from plait.ir.primitives import Cast, Contraction, Elementwise, Reduce, View
from plait.passes.counters import is_ragged
from plait.passes.rewrite import Context, Rule, rule

RULES: list[Rule] = []
_SMALLEST = 4096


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
