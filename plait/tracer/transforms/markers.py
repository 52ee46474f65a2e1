"""Primitives that matter to derivatives alone. They are erased before a graph leaves the tracer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from plait.ir.evaluator import evaluate
from plait.ir.graph import Graph, post_order
from plait.ir.node import Counters, Node, Primitive
from plait.ir.regions import Region
from plait.ir.spec import Spec
from plait.tracer.transforms.graphs import call, interpret
from plait.tracer.transforms.nodes import Nodes, Sparse

Backward = Callable[[Nodes, Nodes], Sparse]
"""From residuals, and a cotangent for each result, to one for each argument."""
Forward = Callable[[Nodes], tuple[Nodes, Nodes, Backward]]
"""From arguments to results, residuals and the way back."""


@dataclass(frozen=True)
class StopGradient(Primitive):
    """Its operand, with a derivative of zero."""

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        return args

    def evaluate(self, counters: Counters, *args: NDArray[Any]) -> Any:
        return args[0]


@dataclass(frozen=True, eq=False)
class Custom(Primitive):
    """A call of `body`, which `forward` replaces under a derivative. Operands past `count` are what `body` captures.

    `forward` is traced only when it is needed, since it commonly calls the same function again.
    """

    body: Graph
    count: int
    forward: Forward

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        return tuple(node.spec for node in self.body.outputs)

    def evaluate(self, counters: Counters, *args: NDArray[Any]) -> Any:
        return evaluate(self.body, args, counters)


@dataclass(frozen=True, eq=False)
class Pullback(Primitive):
    """A linear function that is known only by its transpose. The first `residuals` operands are not linear."""

    specs: tuple[Spec, ...]
    residuals: int
    backward: Backward

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        return self.specs


def erased(outputs: Nodes) -> list[Node]:
    """The same values, computed without markers."""
    inputs = [node for node in post_order(outputs, lambda node: node.args) if not node.args]

    def rule(node: Node, args: list[Node]) -> Nodes:
        op = node.op
        if isinstance(op, StopGradient):
            return args
        if isinstance(op, Custom):
            return interpret(op.body, args, rule)
        if isinstance(op, Region):
            op = op.mapped(lambda graph: Graph(graph.inputs, tuple(erased(graph.outputs))))
        return call(op, *args)

    return interpret(Graph(tuple(inputs), tuple(outputs)), inputs, rule)
