"""Loops whose offsets and extents follow their counters, against the Python loops that they stand for."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from plait.ir import build
from plait.ir.graph import Graph
from plait.ir.index import Index, Var, axes_of
from plait.ir.node import Node
from plait.ir.primitives import Contraction, Iota, Reduce, View
from plait.ir.regions import Branch, Loop, While
from plait.ir.spec import INT64, Extent
from tests.ir.graphs import argument, assert_same, numbered, run

ZERO = np.array(0)


def loop(counter, body, *operands):
    inputs = tuple(argument(node.shape, node.dtype, f"v{i}") for i, node in enumerate(operands))
    return Node(Loop(counter, Graph(inputs, body(*inputs))), *operands)


@given(st.integers(0, 6))
def test_carried_values_are_replaced_together(trips):
    def fibonacci(a, b):
        return loop(Var("t", trips), lambda a, b: (b, build.apply("add", a, b)), a, b)

    assert run(fibonacci, ZERO, np.array(1)) == tuple([0, 1, 1, 2, 3, 5, 8, 13][trips : trips + 2])


@given(st.integers(1, 5), st.integers(1, 4), st.integers(0, 3), st.integers(0, 3))
def test_an_offset_follows_the_counter(trips, width, step, start):
    counter, array = Var("t", trips), numbered((start + step * trips + width,)) ** 2

    def body(total, x):
        window = build.view(x, (width,), (axes_of((width,))[0] + Index.of(counter) * step + start,))
        return (build.apply("subtract", window, total),)

    expected = initial = np.zeros(width, int)
    for t in range(trips):
        expected = array[start + step * t :][:width] - expected
    assert_same(run(lambda *operands: loop(counter, body, *operands), initial, array), expected)


@given(st.integers(1, 7))
def test_an_extent_follows_the_counter(n):
    counter, a, b = Var("i", n), numbered((n, n)), numbered((n,)) + 1
    i = Index.of(counter)
    shape = (Extent(i),)

    def body(total, a, b):
        row, head = Node(View(shape, (i, *axes_of(shape))), a), Node(View(shape, axes_of(shape)), b)
        return (build.apply("add", total, Node(Contraction((0,), (0,), ()), row, head)),)

    expected = sum(a[i, :i] @ b[:i] for i in range(n))
    assert_same(run(lambda *operands: loop(counter, body, *operands), ZERO, a, b), expected)


@given(st.integers(1, 4), st.integers(1, 4))
def test_an_inner_loop_sees_both_counters(m, n):
    outer, inner = Var("s", m), Var("t", n)

    def body(total):
        counted = Node(Iota(Extent(Index.of(outer) * 2 + Index.of(inner)), INT64))
        return (build.apply("add", total, build.reshape(Node(Reduce("sum", (0,)), counted), ())),)

    result = run(lambda total: loop(outer, lambda total: (loop(inner, body, total),), total), ZERO)
    assert result == sum(sum(range(2 * s + t)) for s in range(m) for t in range(n))


def test_a_view_of_a_varying_prefix_is_not_the_whole_array():
    x, shape = argument((4,)), (Extent(Index.of(Var("t", 4)) + 1),)
    assert str(build.view(x, shape, axes_of(shape)).spec) == "float32[t + 1]"


def test_an_extent_is_its_upper_bound_and_prints_exactly():
    extent = Extent(Index.of(Var("t", 4)) * 2 + 1)
    assert (int(extent), argument((extent, 2)).spec.nbytes) == (7, 56)
    assert str(argument((extent, 2)).spec) == "float32[2*t + 1, 2]"


def graph_of(function, *specs):
    inputs = tuple(argument(spec.shape, spec.dtype, f"v{i}") for i, spec in enumerate(specs))
    return Graph(inputs, function(*inputs))


@given(st.integers(0, 5), st.booleans())
def test_rows_are_scanned_and_stacked_at_the_counter(trips, reverse):
    def running_sums(total, rows):
        body = graph_of(lambda total, row: (build.apply("add", total, row),) * 2, total, total)
        return Node(Loop(Var("t", trips), body, scanned=1, stacked=1, reverse=reverse), total, rows)

    rows, order = numbered((trips, 2)), slice(None, None, -1 if reverse else 1)
    total, sums = run(running_sums, np.zeros(2, int), rows)
    assert_same(total, rows.sum(0))
    assert_same(sums, rows[order].cumsum(0)[order])


def test_each_member_of_a_batch_stops_by_itself():
    def doubled_past(x, limit):
        test = graph_of(
            lambda x, limit: (build.apply("less", build.view(x, (2,), (*axes_of((2,)), Index())), limit),), x, limit
        )
        return Node(While(test, graph_of(lambda x, limit: (build.apply("add", x, x),), x, limit)), x, limit)

    assert_same(run(doubled_past, np.array([[1, 2, 3], [5, 1, 0]]), np.array(8)), np.array([[8, 16, 24], [10, 2, 0]]))


@given(st.booleans())
def test_a_branch_runs_one_side(flag):
    def signed(flag, x):
        return Node(Branch(graph_of(lambda x: (x,), x), graph_of(lambda x: (build.apply("negative", x),), x)), flag, x)

    assert run(signed, np.array(flag), np.array(3)) == (3 if flag else -3)
