"""Primitives that hold a graph of their own."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from plait.ir.evaluator import evaluate
from plait.ir.graph import Graph
from plait.ir.index import Var
from plait.ir.node import Counters, Primitive, require
from plait.ir.spec import Spec


@dataclass(frozen=True)
class Loop(Primitive):
    """Runs `body` once for each value of `counter`, which its offsets and extents may use.

    The body's outputs become its first inputs on the next trip, and are the results; its other inputs stay fixed.
    """

    counter: Var
    body: Graph

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        carried = tuple(node.spec for node in self.body.outputs)
        require(isinstance(self.counter.name, str), "a loop's counter has a name")
        require(args == tuple(node.spec for node in self.body.inputs), "a loop's operands are its body's inputs")
        require(carried and carried == args[: len(carried)], "a loop's body keeps the types that it carries")
        return carried

    def evaluate(self, counters: Counters, *args: NDArray[Any]) -> Any:
        carried = args[: len(self.body.outputs)]
        for trip in range(self.counter.extent):
            carried = evaluate(self.body, carried + args[len(carried) :], {**counters, str(self.counter): trip})
        return carried

    def __str__(self) -> str:
        return f"loop[{self.counter} < {self.counter.extent}]"
