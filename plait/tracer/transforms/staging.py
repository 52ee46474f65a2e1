"""Tracing a function on its own, inside the trace that is running, so that its graph can be transformed."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.node import Node
from plait.ir.primitives import Reduce
from plait.ir.spec import Spec
from plait.tracer.state import CheckKey, current
from plait.tracer.transforms.graphs import close, inline, placeholders
from plait.tracer.transforms.nodes import Nodes, emit


class Staged(NamedTuple):
    """The graph takes the arguments and then `captured`. It gives the results, and then a flag for each check."""

    graph: Graph
    captured: list[Node]
    checks: list[CheckKey]

    def __call__(self, args: Nodes) -> tuple[list[Node], list[Node]]:
        """The results and the flags."""
        return self.split(inline(self.graph, [*args, *self.captured]))

    def split(self, outputs: Any) -> tuple[list[Any], list[Any]]:
        count = len(self.graph.outputs) - len(self.checks)
        return list(outputs[:count]), list(outputs[count:])


def stage(function: Callable[[Nodes], Nodes], like: Iterable[Node | Spec], name: str) -> Staged:
    """Trace a function from nodes to nodes. `name` is what errors call its arguments."""
    inputs = placeholders(like, name)
    with current().scope() as scope:
        outputs = function(inputs)
    (graph,), captured = close(inputs, [[*outputs, *scope.checks.values()]], scope.outside)
    return Staged(graph, captured, list(scope.checks))


def run(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call a function of the user's as traced code would."""
    trace = current()
    return trace.calls.convert(trace.captures.root(function, getattr(function, "__name__", "self")))(*args, **keywords)


def report(checks: Iterable[CheckKey], flags: Nodes) -> None:
    """Make the checks of a staged function the running trace's own. Each fails if any element of its flag is true."""
    for key, flag in zip(checks, flags, strict=True):
        if flag.shape:
            flag = build.reshape(emit(Reduce("or", tuple(range(len(flag.shape)))), flag), ())
        current().check(key, flag)
