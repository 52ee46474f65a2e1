"""The rules that concern a whole graph. Each node checks its own operands' types when it is made."""

from plait.ir.graph import Graph
from plait.ir.index import Trip, Var
from plait.ir.node import IRError, Node, require
from plait.ir.placed import Blank, Table
from plait.ir.primitives import Input, Result, View
from plait.ir.regions import Loop, Region
from plait.ir.spec import Extent


def check(graph: Graph, counters: frozenset[Var] = frozenset()) -> None:
    """Raise IRError, naming the node, unless the graph is well formed."""
    inputs = set(graph.inputs)
    require(len(inputs) == len(graph.inputs), "an input is listed twice")
    require(all(len(node.specs) == 1 for node in graph.outputs), "an output is a single array")
    for node in graph:
        try:
            is_input = isinstance(node.op, Input) and not isinstance(node.op, Blank | Table)
            require(is_input == (node in inputs), "the inputs are exactly the Input nodes")
            _check_node(node, counters)
        except IRError as error:
            raise IRError(f"%{graph.ids[node]} {node!r}: {error}") from None


def _check_node(node: Node, counters: frozenset[Var]) -> None:
    op = node.op
    several = [arg for arg in node.args if len(arg.specs) > 1]
    require(not several or isinstance(op, Result), "several results are read through Result")
    require(all(n.exact.free <= counters for n in node.shape if isinstance(n, Extent)), "unbound counter in a shape")
    if isinstance(op, View) and node.size:
        scope = counters | {Var(axis, extent) for axis, extent in enumerate(op.shape)}
        for index, extent in zip(op.index, node.args[0].shape, strict=True):
            trips = {atom for atom in index.atoms() if isinstance(atom, Trip)}
            require(index.free | trips <= scope, f"unbound variable in {index}")
            # Bounds are exact only where each variable appears once, as it does in an affine index.
            if all(isinstance(atom, Var) and not isinstance(atom.extent, Extent) for atom in index.terms):
                require(index.low >= 0 and index.high < extent, f"{index} leaves range({extent})")
    for graph in op.graphs.values() if isinstance(op, Region) else ():
        check(graph, counters | {op.counter} if isinstance(op, Loop) else counters)
