"""Small graphs for tests, made and run in a line."""

import numpy as np

from plait.ir.checker import check
from plait.ir.evaluator import evaluate
from plait.ir.graph import Graph
from plait.ir.node import Node
from plait.ir.primitives import Input, Result
from plait.ir.spec import Spec


def argument(shape, dtype=np.float32, name="x"):
    return Node(Input(name, Spec(shape, dtype)))


def numbered(shape):
    """An array in which every element tells where it came from."""
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


def run(make, *arrays):
    """The value of the node `make(*inputs)`, or a tuple if it has several, checked against its inferred types."""
    inputs = tuple(argument(a.shape, a.dtype, f"x{i}") for i, a in enumerate(arrays))
    node = make(*inputs)
    several = len(node.specs) > 1
    graph = Graph(inputs, tuple(Node(Result(i), node) for i in range(len(node.specs))) if several else (node,))
    check(graph)
    results = evaluate(graph, arrays)
    assert tuple(Spec(r.shape, r.dtype) for r in results) == node.specs
    return results if several else results[0]


def run_primitive(op, *arrays):
    return run(lambda *inputs: Node(op, *inputs), *arrays)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)
