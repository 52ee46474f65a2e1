"""`assert_matches_numpy` passes what is right, and says where the rest goes wrong."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from numpy.lib.stride_tricks import sliding_window_view

import plait
from plait import pipeline
from plait.ir.node import Node
from plait.ir.primitives import Elementwise
from plait.testing import assert_matches_numpy, assert_same
from plait.testing.strategies import arguments, arrays
from plait.testing.twins import twin
from plait.tracer import is_tracer
from tests.onnx.models import classifier

X = np.linspace(0.25, 3, 12, dtype=np.float32).reshape(3, 4)


@settings(max_examples=6)
@given(arguments("m k", "k 3", "3", fractions=True))
def test_a_layer_in_a_few_lines(args):
    x, w, b = args
    assert x.shape[1:] + b.shape == w.shape and x.dtype == w.dtype and (x != np.rint(x)).any()
    assert_matches_numpy(lambda x, w, b: {"y": np.tanh(x @ w + b)}, *args, scale=16)


def test_the_callers_arrays_are_left_alone():
    def shift(a, b, factor):
        a += b * factor

    x = X.copy()
    assert_matches_numpy(plait.jit(shift), x[1:], x[:-1], 2.0)
    assert_same(x, X)


def test_functions_without_a_wider_form_and_device_arrays():
    assert_matches_numpy(scipy.special.erf, plait.device_put(X.astype(float)))
    assert_matches_numpy(lambda x: plait.jit(np.sqrt)(x) + 1, X.astype(float))
    assert_matches_numpy(lambda x: plait.scan(lambda total, row: (total + row, total), x[0], x), X.astype(float))


@pytest.mark.parametrize(
    "make",
    [
        lambda: plait.vmap(np.sum),
        lambda: plait.grad(plait.jit(np.sum)),
        lambda: plait.jit(plait.value_and_grad(np.sum)),
        lambda: plait.onnx.load(classifier()),
        lambda: plait.jit(np.sum).lower(X).compile(),
    ],
)
def test_what_numpy_cannot_run_needs_a_reference(make):
    with pytest.raises(TypeError, match=r"NumPy cannot run (.*\n).*compiled="):
        assert_matches_numpy(make(), X, raises=True)


def test_a_transformation_against_its_reference():
    assert_matches_numpy(np.cos, X[0], compiled=plait.vmap(plait.grad(np.sin)))


@pytest.fixture
def miscompile(monkeypatch):
    """Makes the compiler take a sine for a cosine, in graphs that satisfy a condition."""

    def install(condition):
        def optimise(graph, profile, right=pipeline.optimise):
            new = {}
            for node in graph:
                op = Elementwise("cos") if node.op == Elementwise("sin") and condition(graph, node) else node.op
                new[node] = Node(op, *map(new.get, node.args), source=node.source) if node.args else node
            return right(type(graph)(graph.inputs, tuple(map(new.get, graph.outputs))), profile)

        monkeypatch.setattr(pipeline, "optimise", optimise)

    return install


def test_the_first_node_that_differs_is_named_with_its_line(miscompile):
    def chain(x, out):
        y = np.sqrt(x * 2 + 1)
        z = np.sin(y)
        out[0] = (z * z + y).sum(0)

    miscompile(lambda graph, node: True)
    with pytest.raises(AssertionError) as failure:
        assert_matches_numpy(chain, X[::-1], np.zeros((2, 4), np.float32))
    summary, node, line = str(failure.value).splitlines()
    assert "chain differs from NumPy in args[1]: 4 of 8 elements differ, and [0, 0] is" in summary
    assert "sin float32[3, 4]" in node and line.endswith("z = np.sin(y)")


def test_rounding_is_blamed_only_if_nothing_worse_is_wrong(miscompile):
    def chain(x):
        return np.sin(x @ x.T / 4096)

    x = np.random.default_rng(0).random((5, 4099), np.float32)
    with pytest.raises(AssertionError, match=r"contraction (.*\n)+If that is only rounding"):
        assert_matches_numpy(lambda x: x @ x.T, x, ulps=0)
    miscompile(lambda graph, node: True)
    with pytest.raises(AssertionError, match=r"differs is %\d+, sin"):
        assert_matches_numpy(chain, x, ulps=0)


def test_a_fault_that_needs_fusion_is_found(miscompile):
    def chain(x):
        y = np.sin(x)
        z = y + 2
        return np.sqrt(z)

    miscompile(lambda graph, node: node not in graph.outputs)
    with pytest.raises(AssertionError, match=r"differs is %\d+, add .*\n.*z = y \+ 2"):
        assert_matches_numpy(chain, X)


@pytest.mark.parametrize(
    ("traced", "keywords", "message"),
    [
        (lambda x: x + 1, {}, r"result: 12 of 12 .*\nIt comes from node .*\n.*x \+ 1"),
        (lambda x: x.astype(float), {}, "its dtype is float64, where NumPy's is float32"),
        (lambda x: x[1:], {}, r"its shape is \(2, 4\).*\nNo kernel computes it"),
        (lambda x: (x,), {}, "its nesting"),
        (lambda x: x.sum(), {}, "of type float32, where NumPy's is of type ndarray"),
        (lambda x: (x.copy(), x.fill(0))[0], {}, r"args\[0\]"),
        (lambda x: x.copy("F"), {"order": True}, r"in the order \(1, 0\)"),
    ],
)
def test_each_kind_of_difference(traced, keywords, message):
    with pytest.raises(AssertionError, match=message):
        assert_matches_numpy(lambda x: traced(x) if is_tracer(x) else x, X, **keywords)


def test_errors_must_be_alike():
    with pytest.raises(IndexError):
        assert_matches_numpy(np.take, X, np.array([12]))
    assert_matches_numpy(np.take, X, np.array([12]), raises=True)
    with pytest.raises(AssertionError, match="NumPy raises IndexError"):
        assert_matches_numpy(np.take, X, np.array([12]), raises=True, compiled=lambda x, i: x)


def test_the_default_is_twice_numpys_error_and_four_ulps():
    def off_by(ulps):
        return lambda x: x + np.float32(ulps * 2.0**-23)

    one = np.ones(2, np.float32)
    assert_matches_numpy(np.positive, one, compiled=off_by(4))
    with pytest.raises(AssertionError):
        assert_matches_numpy(np.positive, one, compiled=off_by(5))
    lossy, x = lambda x: (x + 1024) - 1024, one + np.float32(2.0**-16)  # NumPy loses 128 ulp.
    assert_matches_numpy(lossy, x, compiled=off_by(260))
    with pytest.raises(AssertionError):
        assert_matches_numpy(lossy, x, compiled=off_by(261))


@pytest.mark.parametrize(
    ("actual", "expected", "near", "far"),
    [
        (1 + 2.0**-51, 1.0, {"ulps": 2}, {"ulps": 1}),
        (2.0**-52, 0.0, {"ulps": 1, "scale": 1}, {"ulps": 1000}),
        (-0.0, 0.0, {"signed_zeros": False}, {"ulps": 4}),
        (1 + 2.0**-52 * 1j, 1 + 0j, {"ulps": 1, "scale": 1}, {"ulps": 1}),
    ],
)
def test_tolerances(actual, expected, near, far):
    assert_same(np.array([actual]), np.array([expected]), **near)
    with pytest.raises(AssertionError):
        assert_same(np.array([actual]), np.array([expected]), **far)


@pytest.mark.parametrize("pair", [(np.nan, 1.0), (np.inf, 1e308), (-np.inf, np.inf), (np.inf, np.nan), (2, 1)])
def test_no_tolerance_covers_these(pair):
    for actual, expected in pair, pair[::-1]:
        with pytest.raises(AssertionError):
            assert_same(np.array(actual), np.array(expected), ulps=1e6)


@given(arrays())
def test_twins_keep_strides_and_overlaps(x):
    windows = sliding_window_view(np.arange(5.0), 2)
    for widen in False, True:
        a, b, c = twin((x, x.T, windows), widen)
        assert np.array_equal(a, x) and np.array_equal(c, windows) and not np.shares_memory(a, x)
        assert np.shares_memory(a, b) == bool(x.size) and not c.flags.writeable
        assert not x.size or [n // a.itemsize for n in a.strides] == [n // x.itemsize for n in x.strides]


def test_only_the_strategies_need_hypothesis():
    code = "import sys, plait; sys.modules['hypothesis'] = None; plait.testing; import plait.testing.strategies"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stderr.endswith("pip install hypothesis\n")


def test_assert_same_looks_inside_nests():
    x = np.arange(3.0)
    assert_same({"y": (x, 1)}, {"y": (x.copy(), 1)})
    with pytest.raises(AssertionError, match=r"value\['y'\]\[0\] differs: 2 of 3"):
        assert_same({"y": (x * 2, 1)}, {"y": (x, 1)})
    with pytest.raises(AssertionError, match="nesting"):
        assert_same([x], (x,))
