"""What the IR refuses: in a node as it is made, and in a whole graph."""

import numpy as np
import pytest

from plait.ir import build
from plait.ir.checker import check
from plait.ir.evaluator import evaluate
from plait.ir.graph import Graph
from plait.ir.index import Index, Var, axes_of
from plait.ir.node import IRError, Node, Source
from plait.ir.primitives import (
    Cast,
    Concatenate,
    Contraction,
    Elementwise,
    Gather,
    Input,
    Iota,
    Literal,
    Reduce,
    Result,
    Update,
    View,
)
from plait.ir.regions import Loop
from plait.ir.spec import FLOAT32, INT32, Extent, Spec
from tests.ir.graphs import argument

X, ROW, INTS = argument((2, 3)), argument((3,)), argument((3,), INT32)
PAIR = Node(Reduce("argmax", (0,)), ROW, INTS)
COUNTER = Var("t", 3)
(AXIS,), TRIP = axes_of((3,)), Index.of(COUNTER)


@pytest.mark.parametrize(
    ("op", "args", "message"),
    [
        (Input("z", Spec((), np.complex64)), (), "no dtype"),
        (Input("z", Spec((2,), FLOAT32), "scalar"), (), "input kind"),
        (Literal.of([1, 2], INT32), (), "one number"),
        (Iota(129, np.dtype(np.int8)), (), "wide enough"),
        (Elementwise("add"), (ROW, INTS), "add does not take"),
        (Elementwise("add"), (ROW,), "add does not take"),
        (Elementwise("exp"), (INTS,), "exp does not take"),
        (Elementwise("where"), (ROW, ROW, ROW), "where does not take"),
        (Elementwise("add"), (X, argument((2,))), "do not broadcast"),
        (Cast(np.dtype(object)), (X,), "no dtype"),
        (View((3,), (AXIS,)), (X,), "one index for each axis"),
        (Concatenate(2), (X, X), "out of range"),
        (Concatenate(0), (X, argument((2, 4))), "differ only along"),
        (Concatenate(0), (ROW, INTS), "differ only along"),
        (Update((0,), (1,)), (ROW, INTS), "keeps the dtype"),
        (Update((0,), (1,)), (X, ROW), "keeps the rank"),
        (Update((1,), (1,)), (ROW, ROW), "inside its base"),
        (Gather(), (X, INTS), "each axis"),
        (Gather(), (ROW, ROW), "signed integer"),
        (Gather(), (argument((0,)), INTS), "empty array"),
        (Reduce("argmax", (0,)), (ROW,), "whole state"),
        (Reduce("sum", (0,)), (argument((3,), np.float16),), "float16"),
        (Reduce("sum", (1, 0)), (X,), "in order"),
        (Reduce("sum", (2,)), (X,), "in range"),
        (Contraction((0,), (0,), ()), (ROW, INTS), "one dtype"),
        (Contraction((0, 0), (0,), ()), (X, ROW), "repeated label"),
        (Contraction((0, 1), (0,), (1,)), (X, ROW), "one extent"),
        (Result(2), (PAIR,), "no such result"),
        (Loop(Var(0, 3), Graph((ROW,), (ROW,))), (ROW,), "has a name"),
        (Loop(COUNTER, Graph((ROW,), (ROW,))), (X,), "body's inputs"),
        (Loop(COUNTER, Graph((ROW,), (build.cast(ROW, INT32),))), (ROW,), "keeps the types"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_node_refuses_operands_that_do_not_suit(op, args, message):
    with pytest.raises(IRError, match=message):
        Node(op, *args)


def looped(node):
    return Node(Loop(COUNTER, Graph((ROW,), (node,))), ROW)


@pytest.mark.parametrize(
    ("inputs", "output", "message"),
    [
        ((ROW, ROW), ROW, "listed twice"),
        ((), ROW, "exactly the Input nodes"),
        ((ROW, build.literal(1, FLOAT32)), ROW, "exactly the Input nodes"),
        ((ROW, INTS), PAIR, "single array"),
        ((ROW, INTS), Node(Result(0), Node(Reduce("argmin", (0,)), PAIR)), "through Result"),
        ((ROW,), Node(View((3,), (AXIS + 1,)), ROW), "leaves range"),
        ((ROW,), Node(View((3,), (AXIS - 1,)), ROW), "leaves range"),
        ((ROW,), Node(View((2,), (AXIS,)), ROW), "unbound variable"),
        ((ROW,), Node(View((), (TRIP,)), ROW), "unbound variable"),
        ((), Node(Iota(Extent(TRIP), INT32)), "unbound counter"),
        ((ROW,), looped(Node(View((3,), (AXIS + TRIP,)), ROW)), "leaves range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_checker_refuses(inputs, output, message):
    with pytest.raises(IRError, match=message):
        check(Graph(inputs, (output,)))


def test_a_refusal_names_the_node_and_the_users_line():
    node = Node(View((3,), (AXIS + 1,)), ROW, source=Source("/home/model.py", 12))
    with pytest.raises(IRError, match=r"%1 <view float32\[3\] at model\.py:12>"):
        check(Graph((ROW,), (node,)))


@pytest.mark.parametrize("array", [np.zeros(4, FLOAT32), np.zeros(3, INT32)])
def test_the_evaluator_refuses_an_argument_of_another_type(array):
    with pytest.raises(IRError, match=r"must be float32\[3\]"):
        evaluate(Graph((ROW,), (ROW,)), [array])
