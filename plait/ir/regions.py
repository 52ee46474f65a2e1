"""Primitives that hold graphs of their own: a counted loop, a loop with a test, and a branch.

A region's graphs are closed: whatever they need from outside is an operand, and reaches them as an `Input` of the kind
"array". Use `results` to read a region's node, since it may have one result or several.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from plait.ir.evaluator import evaluate
from plait.ir.graph import Graph
from plait.ir.index import Var
from plait.ir.node import Counters, Node, Primitive, require
from plait.ir.primitives import Result
from plait.ir.spec import BOOL, Spec


def _specs(nodes: Sequence[Node]) -> tuple[Spec, ...]:
    return tuple(node.spec for node in nodes)


def results(node: Node) -> tuple[Node, ...]:
    """Each result of `node` as a node of its own."""
    count = len(node.specs)
    return (node,) if count == 1 else tuple(Node(Result(k), node, source=node.source) for k in range(count))


@dataclass(frozen=True)
class Region(Primitive):
    @property
    def graphs(self) -> dict[str, Graph]:
        """The graphs that it holds, by the names of their fields."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Graph)}

    def mapped(self, change: Callable[[Graph], Graph]) -> Self:
        """The same region with `change` applied to each of its graphs."""
        return replace(self, **{name: change(graph) for name, graph in self.graphs.items()})

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True)
class Loop(Region):
    """Runs `body` once for each value of `counter`, in rising order unless `reverse`. It is JAX's `scan`.

    The operands, like the body's inputs, are the carried, then the fixed, then the last `scanned`. Of a scanned operand
    the body sees row `counter`, so a scanned `Iota` is the trip's number. The body's outputs, like the results, are
    the carried, then the last `stacked`. Row `counter` of a stacked result is what the body gave on that trip.

    The body's offsets and extents may use `counter`. Its name matters only to a body that does.
    """

    counter: Var
    body: Graph
    scanned: int = 0
    stacked: int = 0
    reverse: bool = False

    @property
    def carried(self) -> int:
        return len(self.body.outputs) - self.stacked

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        def ending_in_rows(specs: tuple[Spec, ...], count: int) -> tuple[Spec, ...]:
            first = len(specs) - count
            return (*specs[:first], *(Spec((self.counter.extent, *s.shape), s.dtype) for s in specs[first:]))

        inputs, outputs, carried = _specs(self.body.inputs), _specs(self.body.outputs), self.carried
        require(isinstance(self.counter.name, str), "a loop's counter has a name")
        require(outputs and 0 <= carried <= len(inputs) - self.scanned, "a loop has results, and an input per carry")
        require(args == ending_in_rows(inputs, self.scanned), "a loop's operands are its body's inputs")
        require(outputs[:carried] == inputs[:carried], "a loop's body keeps the types that it carries")
        return ending_in_rows(outputs, self.stacked)

    def evaluate(self, counters: Counters, *args: NDArray[Any]) -> Any:
        count, first, trips = self.carried, len(args) - self.scanned, self.counter.extent
        carried = args[:count]
        stacks = [np.empty((trips, *node.shape), node.dtype) for node in self.body.outputs[count:]]
        for trip in range(trips)[:: -1 if self.reverse else 1]:
            given = (*carried, *args[count:first], *(rows[trip] for rows in args[first:]))
            outputs = evaluate(self.body, given, {**counters, str(self.counter): trip})
            carried = outputs[:count]
            for stack, row in zip(stacks, outputs[count:], strict=True):
                stack[trip] = row
        return (*carried, *stacks)

    def __str__(self) -> str:
        notes = [f"{count} {name}" for name in ("scanned", "stacked") if (count := getattr(self, name))]
        return f"loop[{', '.join([f'{self.counter} < {self.counter.extent}', *notes, *['reverse'] * self.reverse])}]"


@dataclass(frozen=True)
class While(Region):
    """Runs `body` for as long as `test` gives true. Both take the operands: the carried, then the fixed.

    The body's outputs are the carried, which are also the results. The test has one bool output. If that is not 0-d,
    its axes are a batch with which every carried array starts: each member keeps its values once its own test is
    false, and the loop ends when all are.
    """

    test: Graph
    body: Graph

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        carried, tests = _specs(self.body.outputs), _specs(self.test.outputs)
        require(args == _specs(self.body.inputs) == _specs(self.test.inputs), "a loop's operands are its body's inputs")
        require(carried and carried == args[: len(carried)], "a loop's body keeps the types that it carries")
        require(len(tests) == 1 and tests[0].dtype == BOOL, "a loop's test gives one bool array")
        batch = tests[0].shape
        require(all(spec.shape[: len(batch)] == batch for spec in carried), "what is carried starts with the batch")
        return carried

    def evaluate(self, counters: Counters, *args: NDArray[Any]) -> Any:
        carried, fixed = args[: len(self.body.outputs)], args[len(self.body.outputs) :]
        while (going := evaluate(self.test, carried + fixed, counters)[0]).any():
            pairs = zip(evaluate(self.body, carried + fixed, counters), carried, strict=True)
            carried = tuple(np.where(going.T, new.T, old.T).T for new, old in pairs)
        return carried


@dataclass(frozen=True)
class Branch(Region):
    """Runs `then` if its first operand, a 0-d bool, is true, and `otherwise` if not. Both take the other operands."""

    then: Graph
    otherwise: Graph

    def infer(self, *args: Spec) -> tuple[Spec, ...]:
        outputs = _specs(self.then.outputs)
        require(args[:1] == (Spec((), BOOL),), "a branch's first operand is one bool")
        require(args[1:] == _specs(self.then.inputs) == _specs(self.otherwise.inputs), "both sides take the operands")
        require(outputs and outputs == _specs(self.otherwise.outputs), "both sides of a branch give the same types")
        return outputs

    def evaluate(self, counters: Counters, *args: NDArray[Any]) -> Any:
        return evaluate(self.then if args[0] else self.otherwise, args[1:], counters)
