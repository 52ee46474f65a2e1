"""What it costs to compute a node again rather than to store it."""

from dataclasses import dataclass

from plait.ir.elementwise import OPERATIONS
from plait.ir.graph import Graph
from plait.ir.node import Node, Routine
from plait.ir.placed import Patch, StreamedReduce
from plait.ir.primitives import (
    Cast,
    Concatenate,
    Contraction,
    Elementwise,
    Input,
    Iota,
    Literal,
    Reduce,
    Result,
    Update,
    View,
)
from plait.ir.regions import Region
from plait.ir.spec import FLOAT32, is_half
from plait.passes.counters import is_ragged

TINY = 4
"""An axis this short is unrolled wherever it is, so a reduction over it counts as elementwise work."""
SHORT = 32
"""An axis this short is unrolled where that lets work be shared, or a reduction run inside another."""
_MOST_LEAVES = 12


def is_free(node: Node) -> bool:
    """Whether the node is no component: it computes nothing."""
    return isinstance(node.op, Input | Literal | Iota | View | Result)


def stands_alone(node: Node) -> bool:
    """Whether the node is always stored, and by kernels of its own."""
    return isinstance(node.op, Routine | Region | Patch)


def under_view(node: Node) -> Node:
    return node.args[0] if isinstance(node.op, View) else node


def folded(node: Node) -> Node:
    """The node whose loop gives this one's value."""
    return node.args[0] if isinstance(node.op, Result) else node


def length_of(node: Node) -> int:
    """How many elements are folded into each of the node's own."""
    node = folded(node)
    length = 1
    if isinstance(node.op, Reduce):
        for axis in node.op.axes:
            length *= max(
                arg.shape[axis - len(node.shape)] for arg in node.args if len(arg.shape) >= len(node.shape) - axis
            )
    elif isinstance(node.op, Contraction):
        for label, extent in node.op.extents(node.args[0].shape, node.args[1].shape).items():
            length *= 1 if label in node.op.result else extent
    return length


def is_padding(node: Node) -> bool:
    """Whether it only puts zeros around its one operand, or widens a half. A product does either as it loads."""
    if isinstance(node.op, Concatenate | Update):
        bases = map(under_view, node.args)
        return sum(not isinstance(base.op, Literal) or any(base.op.bits) for base in bases) == 1
    return isinstance(node.op, Cast) and is_half(node.args[0].dtype) and node.dtype == FLOAT32


def is_wide_product(node: Node) -> bool:
    """Whether it is a contraction that uses each element of both operands many times."""
    if not isinstance(node.op, Contraction) or length_of(node) <= TINY or is_ragged(node):
        return False
    return node.size * length_of(node) > SHORT // 2 * max(arg.size for arg in node.args)


def sets_schedule(node: Node) -> bool:
    """Whether the node's kernel multiplies tiles, and so holds no other long reduction."""
    return is_wide_product(node) or isinstance(folded(node).op, StreamedReduce)


@dataclass(frozen=True)
class Cone:
    """The work under a node, down to the tensors that it would have to read."""

    instructions: float
    """For one element."""
    leaves: frozenset[Node]
    reduction: Node | None
    """A reduction that the node follows element for element."""
    constant: bool
    """Whether it is the same on every call."""

    @property
    def nbytes(self) -> int:
        return sum(leaf.spec.nbytes for leaf in self.leaves)


def cones(graph: Graph) -> dict[Node, Cone]:
    found: dict[Node, Cone] = {}
    for node in graph:
        if isinstance(node.op, Input):
            found[node] = Cone(1, frozenset([node]), None, node.op.kind == "constant")
            continue
        length = length_of(node) if node is folded(node) else 1
        own = OPERATIONS[node.op.name].cost if isinstance(node.op, Elementwise) else not is_free(node)
        instructions, reduction, leaves = float(own), None, frozenset[Node]()
        constant = all(found[arg].constant for arg in node.args) and not isinstance(node.op, Region | Patch)
        for arg in dict.fromkeys(node.args):
            base = under_view(arg)
            cone = found[base]
            # Work that is broadcast widely will be hoisted or stored, and so will a product that another one reads.
            spread = base.size * TINY < node.size * length
            # A wide product is stored whole, if it is cut into pieces or is itself one.
            is_piece = isinstance(node.op, Concatenate | Update) or arg.size < base.size
            is_prepared = cone.constant and not constant
            apart = cone.reduction and (is_prepared or (is_piece and is_wide_product(cone.reduction)))
            if apart or (base.args and cone.instructions > SHORT * TINY * (not cone.reduction) and spread):
                instructions, leaves = instructions + 1, leaves | {base}
            else:
                instructions, leaves = instructions + cone.instructions, leaves | cone.leaves
                reduction = reduction or cone.reduction
        if stands_alone(folded(node)):
            leaves, instructions, reduction = frozenset([node]), 1, None
        elif len(leaves) > _MOST_LEAVES:
            leaves, instructions = frozenset([node]), max(instructions, 1e3)
        found[node] = Cone(min(instructions * length, 1e9), leaves, node if length > TINY else reduction, constant)
    return found
