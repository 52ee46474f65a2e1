"""Loops and branches against their meaning in Python."""

from types import SimpleNamespace

import numpy as np
import pytest

import plait
from plait.errors import LeakedTracerError, SideEffectError, TracedBranchError
from plait.ir.regions import Branch
from plait.testing import assert_same
from tests.tracer.evaluated import traced_for
from tests.tracer.oracle import jit

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def scan(f, carry, xs, reverse=False):
    ys = {}
    for k in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[k] = f(carry, xs[k])
    return carry, np.stack([ys[k] for k in sorted(ys)])


def fori_loop(lower, upper, body, value):
    for i in range(lower, upper):
        value = body(i, value)
    return value


def while_loop(test, body, value):
    while test(value):
        value = body(value)
    return value


PYTHON = SimpleNamespace(
    scan=scan, fori_loop=fori_loop, while_loop=while_loop, cond=lambda p, a, b, *xs: a(*xs) if p else b(*xs)
)


def smooth(i, u):
    u[1:-1] += (u[2:] - u[:-2]) / (i + 2)
    return u


@pytest.mark.parametrize(
    "program",
    [
        lambda on, x: on.scan(lambda c, row: (c * row + 1, c - row), x[0], x)[1],
        lambda on, x: on.scan(lambda c, row: (c * row + 1, c - row), x[0], x, reverse=True)[1],
        lambda on, x: on.scan(lambda total, row: (total + row[0], row), 0, x)[0],
        lambda on, x: on.fori_loop(1, 4, lambda i, v: v * 0.5 + x[i] * (i * 0.25), x[0]),
        lambda on, x: on.fori_loop(3, 1, lambda i, v: v + x[i], x[0]),
        lambda on, x: on.fori_loop(0, x[:, 0].argmax() + 2, lambda i, v: v + i, x[0]),
        lambda on, x: on.fori_loop(0, 3, smooth, x.copy()),
        lambda on, x: on.fori_loop(0, 3, lambda i, s: {"b": s["a"], "a": s["b"] * 2}, {"a": x, "b": -x})["a"],
        lambda on, x: on.fori_loop(0, 3, lambda i, z: z * 2 + (x[i, 0] + 1j), 0j),
        lambda on, x: on.while_loop(lambda v: abs(v).max() < 50, lambda v: v * 2 + x, x),
        lambda on, x: on.while_loop(lambda v: v.max() > 50, lambda v: v / 2, x),
        lambda on, x: on.cond(x[0, 0] > 0, lambda v: v * 2, lambda v: x + 1, x),
        lambda on, x: on.cond(x[0, 0] < 0, lambda: 0.0, lambda: x[1, 1]),
        lambda on, x: on.cond(x[0, 0] > 9, lambda: x[x.argmax() + 99], lambda: x[1]),
    ],
)
def test_python_meaning(program):
    assert_same(jit(lambda x: program(plait, x))(X), program(PYTHON, X), ulps=4, scale=1.0)


def test_scans_of_nothing():
    carry, ys = jit(lambda x: plait.scan(lambda c, _: (c + 1, c), x, length=0))(X)
    np.testing.assert_array_equal(carry, X)
    assert ys.shape == (0, *X.shape)
    assert jit(lambda x: plait.scan(lambda c, row: (None, None), None, x))(X) == (None, None)


def test_work_stays_inside_its_branch_and_earlier_work_outside():
    def f(x):
        y = np.sin(x)
        return plait.cond(x[0, 0] > 0, lambda: np.exp(y), lambda: y)

    graph = traced_for(f, X).graph
    (inner,) = [node.op.then for node in graph if isinstance(node.op, Branch)]
    assert [{"sin", "exp"} & {node.op.label for node in each} for each in (graph, inner)] == [{"sin"}, {"exp"}]


@pytest.mark.parametrize(
    "program",
    [
        lambda x: plait.fori_loop(0, 6, lambda i, v: v + x[i], x[0]),
        lambda x: plait.while_loop(lambda i: x[i, 0] < 99, lambda i: i + 1, np.int32(0)),
        lambda x: plait.cond(x[0, 0] < 9, lambda: x[x.argmax() + 99], lambda: x[1]),
    ],
)
def test_an_index_out_of_range_raises(program):
    with pytest.raises(IndexError):
        np.asarray(jit(program)(X))


def test_a_body_sees_captured_state_change():
    state = SimpleNamespace(gain=2.0, shift=np.zeros(3, np.float32))
    f = jit(lambda x: plait.fori_loop(0, 2, lambda i, v: v * state.gain + state.shift, x))
    np.testing.assert_array_equal(f(X), X * 4)
    state.gain, state.shift[:] = 1.0, 1
    np.testing.assert_array_equal(f(X), X + 1 + 1)


def leak(x):
    seen = []
    plait.fori_loop(0, 2, lambda i, v: seen.append(v) or v, x)
    return seen[0] + 1


def write_outside(x):
    def body(i, v):
        x[0] = v
        return v

    return plait.fori_loop(0, 2, body, x[1])


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (lambda x: plait.fori_loop(0, 2, lambda i, v: v[1:], x), TypeError, r"float32\[5, 3\], but is float32\[4, 3\]"),
        (lambda x: plait.fori_loop(0, 2, lambda i, v: (v[0], v[1] > 0), (x, x)), TypeError, r"carry\[1\] must be"),
        (
            lambda x: plait.while_loop(np.any, lambda v: (v, v), x),
            TypeError,
            r"nested as \*, but is nested as \(\*, \*\)",
        ),
        (lambda x: plait.while_loop(lambda v: v > 0, np.sin, x), TypeError, "must be one value"),
        (lambda x: plait.cond(x[0, 0] > 0, lambda: x, lambda: x[0]), TypeError, "same shapes and dtypes"),
        (lambda x: plait.scan(lambda c, row: c, x, x), TypeError, "must return a pair"),
        (lambda x: plait.scan(lambda c, row: (c, c), x, (x, x.T)), ValueError, r"one length.*\[3, 5\]"),
        (lambda x: plait.fori_loop(0, 2, lambda i, v: v if i else -v, x), TracedBranchError, "plait.cond"),
        (leak, LeakedTracerError, r"seen\[0\] \+ 1"),
        (write_outside, SideEffectError, r"x\[0\] = v"),
    ],
)
def test_errors(program, error, message):
    with pytest.raises(error, match=message):
        jit(program)(X.copy())
