"""Shows a callback the values of nodes, by running a graph that has them as outputs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import explained
from plait.ir.graph import Graph
from plait.ir.node import Node, Source
from plait.ir.primitives import Result
from plait.ir.spec import is_float
from plait.runtime import transfer
from plait.runtime.storage import Storage
from plait.runtime.streams import Stream


class Watcher:
    def __init__(self, graph: Graph, callback: Callable[..., Any], nodes: Iterable[Node]) -> None:
        self._callback, self._first = callback, len(graph.outputs)
        self._values = [
            (graph.ids[node], index, node if len(node.specs) == 1 else Node(Result(index), node, source=node.source))
            for node in nodes
            for index in range(len(node.specs))
        ]
        self.graph = Graph(graph.inputs, (*graph.outputs, *(node for _, _, node in self._values)))

    def __call__(self, stream: Stream, outputs: Sequence[Storage]) -> None:
        for (number, index, node), output in zip(self._values, outputs[self._first :], strict=True):
            self._callback(number, index, node.source, transfer.to_numpy(stream, output, node.shape, node.dtype))


def stop_at_nan(node: int, output: int, source: Source | None, value: NDArray[Any]) -> None:
    """A `debug_callback` that raises FloatingPointError at the first value that holds a NaN."""
    if is_float(value.dtype) and (found := np.argwhere(np.isnan(value))).shape[0]:
        problem = f"Node %{node} is the first with a NaN: {len(found)} of {value.size}, from {found[0].tolist()} on."
        raise FloatingPointError(explained(problem, source))
