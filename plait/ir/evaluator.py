"""The meaning of a graph, computed by NumPy. It is the oracle for every pass."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from plait.ir.graph import Graph
from plait.ir.node import Counters, Node, require


def evaluate(
    graph: Graph,
    arguments: Sequence[ArrayLike],
    counters: Counters | None = None,
    observe: Callable[[Node, tuple[NDArray[Any], ...]], None] | None = None,
) -> tuple[NDArray[Any], ...]:
    """The graph's outputs, given one argument for each input. `observe` sees each node's results."""
    values: dict[Node, tuple[NDArray[Any], ...]] = {}
    for node, argument in zip(graph.inputs, arguments, strict=True):
        array = np.asarray(argument)
        require((array.shape, array.dtype) == (node.shape, node.dtype), f"{node.op} must be {node.spec}")
        values[node] = (array,)
    reads_left = {node: len(users) for node, users in graph.users.items()}
    outputs = set(graph.outputs)
    for node in graph:
        if node not in values:
            with np.errstate(all="ignore"):
                result = node.op.evaluate(counters or {}, *(value for arg in node.args for value in values[arg]))
            values[node] = tuple(map(np.asarray, result if isinstance(result, tuple) else (result,)))
        if observe:
            observe(node, values[node])
        for arg in node.args:
            reads_left[arg] -= 1
            if not reads_left[arg] and arg not in outputs:
                del values[arg]
    return tuple(values[node][0] for node in graph.outputs)
