"""Finds the node at which a device first departs from NumPy, by bisecting the traced graph.

Each trial stores only the node in question. Storing all of them would undo the fusion that may be at fault.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.api.debugging import Watcher
from plait.api.executable import Executable
from plait.api.lowered import Lowered
from plait.errors import explained
from plait.ir.evaluator import evaluate
from plait.ir.graph import Graph, post_order
from plait.ir.node import Node
from plait.ir.primitives import Result
from plait.ir.regions import results
from plait.ir.signature import Computed, Signature
from plait.ir.spec import finfo, is_float
from plait.testing.comparing import Tolerance
from plait.testing.twins import twin
from plait.tracer import flatten


def locate(lowered: Lowered, args: Sequence[Any], position: int, tolerance: Tolerance) -> str:
    """Where the leaf at `position`, among the results' and then the arguments', goes wrong."""
    graph, output = lowered.graph, _output(lowered.traced.signature, position)
    if output is None:
        return "No kernel computes it, so the function does something else when it is traced."
    inputs = _on_device(lowered, args, graph.inputs)

    def difference(node: Node, compare: Callable[[Any, Any], str | None]) -> str | None:
        expected = evaluate(Graph(graph.inputs, results(node)), inputs)
        return next(filter(None, map(compare, _on_device(lowered, args, [node]), expected)), None)

    def described(node: Node) -> str:
        node = node.args[0] if isinstance(node.op, Result) else node
        return f"%{graph.ids[node]}, {node.op.label} {node.spec}"

    node, cleared = graph.outputs[output], set(graph.inputs)
    # Rounding in an earlier sum is not to blame for a gross error.
    compare = _gross_difference if difference(node, _gross_difference) else tolerance.difference
    if not (problem := difference(node, compare)):
        advice = (
            "No node differs from NumPy's value for it. So the function does something else when it is traced, or "
            "the arguments' strides and overlap matter, or it is only rounding and needs a greater `ulps` or `scale`."
        )
        return explained(f"It comes from node {described(node)}.", node.source, advice)
    while suspects := [earlier for earlier in _ancestry(node)[:-1] if earlier not in cleared]:
        middle = suspects[(len(suspects) - 1) // 2]
        if found := difference(middle, compare):
            node, problem = middle, found
        else:
            cleared.update(_ancestry(middle))
    advice = "" if compare is _gross_difference else "If that is only rounding, give a greater `ulps` or `scale`."
    return explained(f"The first node that differs is {described(node)}: {problem}.", node.source, advice)


def _gross_difference(actual: NDArray[Any], expected: NDArray[Any]) -> str | None:
    """One in the first half of the digits of the largest element."""
    if not is_float(expected.dtype):
        return Tolerance(0, 0, False).difference(actual, expected)
    largest = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0)
    return Tolerance(2 ** (finfo(expected.dtype).nmant / 2), largest, False).difference(actual, expected)


def _ancestry(node: Node) -> list[Node]:
    return post_order([node], lambda each: each.args)


def _output(signature: Signature, position: int) -> int | None:
    """The output of the graph that holds a leaf."""
    if position < len(signature.results):
        result = signature.results[position]
        if isinstance(result, Computed):
            return result.output
        leaf = getattr(result, "leaf", None)
    else:
        leaf = position - len(signature.results)
    return next((write.output for write in signature.writes if write.leaf == leaf), None)


def _on_device(lowered: Lowered, args: Sequence[Any], nodes: Iterable[Node]) -> list[NDArray[Any]]:
    values: list[NDArray[Any]] = []
    watcher = Watcher(lowered.graph, lambda node, output, source, value: values.append(value), nodes)
    Executable(lowered, *lowered.link(watcher))(*_apart(args))
    return values


def _apart(args: Sequence[Any]) -> Any:
    """Copies of which no two overlap, as a lowered function expects."""
    leaves, structure = flatten(tuple(args))
    return structure.unflatten(map(twin, leaves))
