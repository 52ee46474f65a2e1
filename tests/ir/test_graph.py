"""Graphs: their order, text, identity and drawings."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from plait.ir import build
from plait.ir.checker import check
from plait.ir.evaluator import evaluate
from plait.ir.graph import Graph
from plait.ir.index import Var
from plait.ir.node import Node, Source
from plait.ir.primitives import Reduce
from plait.ir.regions import Loop
from plait.ir.spec import FLOAT32, FLOAT64, INT32
from tests.ir.graphs import argument


def example_graph(shape=(2, 3), dtype=FLOAT32, constant=0.0, operation="add", axis=1, source=None, name="x"):
    x = argument(shape, dtype, name)
    shifted = build.apply(operation, build.transpose(x, (1, 0)), build.literal(constant, dtype), source=source)
    return Graph((x,), (Node(Reduce("sum", (axis,)), build.apply("multiply", shifted, shifted)), shifted))


def looping(trips, operation):
    x, carried = argument((2,)), argument((2,), name="c")
    return Graph((x,), (Node(Loop(Var("t", trips), Graph((carried,), (build.apply(operation, carried),))), x),))


def test_text():
    assert [" ".join(line.split()) for line in str(example_graph(source=Source("/a/model.py", 7))).splitlines()] == [
        "%0: float32[2, 3] = array 'x'",
        "%1: float32[3, 2] = view[i1, i0] %0",
        "%2: float32[] = 0.0",
        "%3: float32[3, 2] = add %1 %2 # model.py:7",
        "%4: float32[3, 2] = multiply %3 %3",
        "%5: float32[3, 1] = sum[1] %4",
        "return %5, %3",
    ]


def test_a_loops_body_is_indented_under_it():
    assert str(looping(3, "exp")).splitlines()[1:] == [
        "%1: float32[2] = loop[t < 3] %0",
        "    %0: float32[2] = array 'c'",
        "    %1: float32[2] = exp %0",
        "    return %1",
        "return %1",
    ]


def test_nodes_come_once_and_after_their_operands():
    graph = example_graph()
    assert graph.visit(lambda node: node.op.label) == ["input", "view", "literal", "add", "multiply", "sum"]
    assert graph.users[graph.nodes[3]] == [graph.nodes[4]] * 2


def test_the_evaluator_shows_every_node():
    graph, seen = example_graph(constant=1), {}
    total, _ = evaluate(graph, [np.ones((2, 3), FLOAT32)], observe=seen.__setitem__)
    assert list(seen) == list(graph)
    assert total.tolist() == seen[graph.outputs[0]][0].tolist() == [[8]] * 3


def test_a_node_is_immutable():
    with pytest.raises(AttributeError, match="immutable"):
        argument((2,)).shape = (3,)


def test_graphs_compare_by_structure_without_source_lines():
    assert len({example_graph(), example_graph(), example_graph(source=Source("model.py", 7))}) == 1


def test_any_change_of_meaning_changes_the_guid():
    base = example_graph()
    changes = [{"shape": (2, 4)}, {"dtype": INT32}, {"operation": "subtract"}, {"axis": 0}]
    changes += [{"constant": value} for value in (-0.0, 1, 1 + 2**-23, np.nan, -np.nan)]
    graphs = [base, Graph(base.inputs, base.outputs[::-1]), *(example_graph(**change) for change in changes)]
    graphs += [looping(3, "exp"), looping(4, "exp"), looping(3, "sin")]
    assert len({graph.guid for graph in graphs}) == len(graphs)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_the_guid_does_not_depend_on_numpys_print_options(dtype):
    constant = np.nextafter(dtype.type(1), dtype.type(2))
    with np.printoptions(legacy="1.13", precision=2):
        guid = example_graph(dtype=dtype, constant=constant).guid
    assert guid == example_graph(dtype=dtype, constant=constant).guid


def test_the_guid_is_the_same_in_another_process():
    code = "from tests.ir.test_graph import example_graph; print(example_graph().guid)"
    root, environment = Path(__file__).parents[2], {**os.environ, "PYTHONHASHSEED": "1"}
    guid = subprocess.check_output([sys.executable, "-c", code], cwd=root, env=environment, text=True)
    assert guid.strip() == example_graph().guid


def test_depth_is_no_limit():
    depth, one = 100_000, build.literal(1, INT32)
    node = x = argument((), INT32)
    for _ in range(depth):
        node = build.apply("add", node, one)
    graph = Graph((x,), (node,))
    check(graph)
    assert len(graph) == depth + 2
    assert len(graph.guid) == 32
    assert evaluate(graph, [np.int32(0)]) == (depth,)


def statements(dot):
    """DOT source with each quoted string emptied. As in Graphviz's scanner, a backslash takes the next character."""
    return re.sub(r'"(?:[^"\\]|\\.)*"', '""', dot, flags=re.DOTALL)


def drawing(name):
    graph = example_graph(name=name, source=Source(name, 1))
    return graph.to_dot([(f"<{name}>", graph.nodes[3:5])])


def test_dot_has_every_edge_and_cluster():
    dot = drawing("x")
    edges = ["n0 -> n1", "n1 -> n3", "n2 -> n3", "n3 -> n4", "n3 -> n4", "n4 -> n5", "n5 -> out0", "n3 -> out1"]
    assert re.findall(r"\w+ -> \w+", dot) == edges
    assert re.search(r'subgraph cluster0 \{\s+graph \[label="<x>"\]\s+n3\s+n4\s+\}', dot)


@given(st.text("\"\\<>{}[];=-\n' aN"))
@example('"]; evil [label="')
@example('\\"]; evil [label=\\"')
@example("<b>bold</b>")
@example("ends in \\")
def test_hostile_names_stay_text_in_dot(name):
    assert statements(drawing(name)) == statements(drawing("x"))


def test_graphviz_escapes_in_a_name_are_not_expanded():
    assert r'label="<\\N>"' in drawing(r"\N")
