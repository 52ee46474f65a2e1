"""From functions on nodes to closed graphs and regions, and back.

A function that becomes a graph may use nodes from outside, as a closure does. They become further operands. The caller
names the `outside` nodes, at which the search for them stops.
"""

from collections.abc import Callable, Iterable, Sequence

from plait.ir.graph import Graph, post_order
from plait.ir.index import Var
from plait.ir.node import Node, Primitive
from plait.ir.primitives import Input, Iota, Literal, Result, View
from plait.ir.regions import Branch, Loop, While, results
from plait.ir.spec import Spec
from plait.tracer.state import current
from plait.tracer.transforms.nodes import Nodes, emit, picked, under_views, zeros

_FREE = (View, Literal, Iota)
"""What costs nothing to repeat inside a region, and would have to be stored to be its operand."""


def placeholders(like: Iterable[Node | Spec], name: str = "argument") -> list[Node]:
    return [Node(Input(name, Spec(each.shape, each.dtype))) for each in like]


def rows_of(arrays: Nodes) -> list[Spec]:
    return [Spec(x.shape[1:], x.dtype) for x in arrays]


def between(outputs: Iterable[Node], outside: Iterable[Node]) -> tuple[list[Node], set[Node]]:
    """In order, the nodes that compute `outputs`; and those of them that are given, whose operands are left out."""
    stops = {node for node in map(under_views, outside) if not isinstance(node.op, _FREE)}
    nodes = post_order(outputs, lambda node: () if node in stops else node.args)
    return nodes, {node for node in nodes if node in stops or isinstance(node.op, Input)}


def dependents(nodes: Iterable[Node], roots: Iterable[Node]) -> set[Node]:
    """The roots, and those of the ordered nodes that depend on one."""
    found = set(roots)
    for node in nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def close(
    inputs: Nodes, outputs: Sequence[Nodes], outside: Iterable[Node], hoist: bool = False
) -> tuple[list[Graph], list[Node]]:
    """A graph for each list of outputs, and the nodes from outside, which all the graphs take after `inputs`.

    With `hoist`, work that depends on no input is done outside too.
    """
    roots = [node for each in outputs for node in each]
    nodes, given = between(roots, outside)
    if hoist:
        given |= {node for node in set(nodes) - dependents(nodes, inputs) if not isinstance(node.op, _FREE)}
    nodes, own = post_order(roots, lambda node: () if node in given else node.args), set(inputs)
    captured = [node for node in nodes if node in given and node not in own]
    copies = {node: Node(Input(f"in{k}", node.spec)) for k, node in enumerate([*inputs, *captured])}
    parameters = tuple(copies.values())
    for node in nodes:
        if node not in copies:
            copies[node] = Node(node.op, *[copies[arg] for arg in node.args], source=node.source)
    return [Graph(parameters, tuple(copies[node] for node in each)) for each in outputs], captured


def interpret[T](graph: Graph, args: Sequence[T], rule: Callable[[Node, list[T]], Sequence[T]]) -> list[T]:
    """Run a graph on values of any kind. `rule` gives a node's results, and what it emits has the node's line."""
    values: dict[Node, Sequence[T]] = {node: [arg] for node, arg in zip(graph.inputs, args, strict=True)}
    for node in graph.nodes[len(graph.inputs) :]:
        if isinstance(node.op, Result):
            values[node] = [values[node.args[0]][node.op.position]]
        else:
            with current().at(node.source):
                values[node] = rule(node, [values[arg][0] for arg in node.args])
    return [values[node][0] for node in graph.outputs]


def inline(graph: Graph, args: Nodes) -> list[Node]:
    """The outputs of a graph, computed from `args`."""
    return interpret(graph, args, lambda node, operands: call(node.op, *operands))


def call(op: Primitive, *args: Node) -> list[Node]:
    """The results of a primitive."""
    return list(results(emit(op, *args)))


def operands_of[T](op: Loop, values: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
    """Of something that there is for each operand of a loop: the carried, the fixed and the scanned."""
    first = len(values) - op.scanned
    return list(values[: op.carried]), list(values[op.carried : first]), list(values[first:])


def loop(
    step: Callable[[Nodes, Nodes], Nodes], init: Nodes, xs: Nodes, trips: int, reverse: bool, outside: Nodes
) -> list[Node]:
    """A counted loop. `step(carry, rows)` gives the new carry and then rows to stack, and so does the loop."""
    carry, rows = placeholders(init), placeholders(rows_of(xs))
    outputs = step(carry, rows)
    if not trips or not outputs:
        return [*init, *(zeros(Spec((0, *y.shape), y.dtype)) for y in outputs[len(init) :])]
    (body,), fixed = close([*carry, *rows], [outputs], outside, hoist=True)
    count, first = len(init), len(init) + len(xs)
    read = [k for k in range(len(xs)) if body.users[row := body.inputs[count + k]] or row in body.outputs]
    body = Graph((*body.inputs[:count], *body.inputs[first:], *(body.inputs[count + k] for k in read)), body.outputs)
    op = Loop(Var("trip", trips), body, len(read), len(outputs) - count, reverse)
    return call(op, *init, *fixed, *(xs[k] for k in read))


def repeat(test: Callable[[Nodes], Node], step: Callable[[Nodes], Nodes], init: Nodes, outside: Nodes) -> list[Node]:
    """A loop that steps its carry for as long as `test` gives true."""
    carry = placeholders(init)
    graphs, fixed = close(carry, [[test(carry)], step(carry)], outside, hoist=True)
    return call(While(*graphs), *init, *fixed) if init else []


def branch(condition: Node, then: Nodes, otherwise: Nodes, outside: Nodes) -> list[Node]:
    """One list of nodes or the other. Only the work for that one is done."""
    graphs, operands = close([], [then, otherwise], outside)
    return call(Branch(*graphs), condition, *operands) if then else []


def reached(graph: Graph, flags: Sequence[object], passes: Callable[[Node], bool] = lambda node: True) -> list[bool]:
    """For each output, whether it may depend on a flagged input, through nodes that pass the dependence on."""
    found = dependents(filter(passes, graph), picked(graph.inputs, flags))
    return [node in found for node in graph.outputs]


def settled(
    body: Graph, count: int, flags: Sequence[object], passes: Callable[[Node], bool] = lambda node: True
) -> list[bool]:
    """The flags of a loop's operands, once they have spread among the `count` carried ones for any number of trips."""
    now = list(map(bool, flags))
    while True:
        after = [a or b for a, b in zip(now[:count], reached(body, now, passes), strict=False)]
        if after == now[:count]:
            return now
        now[:count] = after
