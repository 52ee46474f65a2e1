"""Whole calls: arguments, Python scalars, results, syntax and errors."""

import collections
import contextlib
import dataclasses
import functools
import json
import math
import threading

import numpy as np
import pytest

from plait import errors
from plait.ir.signature import ArrayType, Signature
from plait.ir.spec import Spec
from plait.tracer import flatten, state, trace
from tests.strategies import define
from tests.tracer.evaluated import Evaluated, traced_for
from tests.tracer.oracle import agree, jit

X = np.arange(6, dtype=np.float32).reshape(2, 3)
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Body:
    mass: np.ndarray
    at: Point


def test_nested_arguments_and_results():
    def function(body, options):
        return {"b": Body(body.mass * options["k"], Point(body.at.y, None)), "a": [options["name"], 1.5, np.float32(2)]}

    agree(function, Body(X, Point(X + 1, np.float32(2))), {"k": 2, "name": "n"})


def test_odd_memory():
    unaligned = np.zeros(25, np.uint8)[1:].view(np.float32)
    for x in (X.astype(">f4"), np.broadcast_to(X[0], (2, 3)), unaligned, X[:0], np.array(2.0)):
        np.testing.assert_array_equal(jit(lambda x: x * 2)(x), x * 2)


def test_results_alias_as_numpys_do():
    def function(x):
        y = x + 1
        return x, x[1], y, y[0], y.copy()

    x = X.copy()
    same, row, y, first, copy = jit(function)(x)
    assert same is x
    assert [np.shares_memory(*pair) for pair in ((row, x), (y, first), (y, copy))] == [True, True, False]


def test_overlapping_arguments():
    def function(a, b):
        a += 1
        b[::-1] *= 2
        return a.sum() + b

    memory = np.arange(12.0)
    for pair in ((memory, memory), (memory[:8], memory[4:]), (memory[::2], memory.reshape(3, 4)[:, 1:3].T)):
        agree(function, *pair)


def test_read_only_arguments_stay_so():
    agree(lambda x: x.fill(0), np.broadcast_to(X, (2, 2, 3)), raises=True)


def test_more_elements_than_an_int32_counts():
    _, structure = flatten(((0,), {}))
    traced = trace(lambda x: x[x.argmax()], structure, [ArrayType.dense(Spec(2**31 + 5, np.uint8))])
    assert np.int32 not in [spec.dtype for node in traced.graph for spec in node.specs]


FREE = [
    lambda x, a, n: x * a + n,
    lambda x, a, n: x * (a / 3 + n // 2) ** 2 - abs(-a),
    lambda x, a, n: x * math.sqrt(a) * max(a, 0.75) * float(n) * int(a * 10),
    lambda x, a, n: (x > n, a * 2, n % 2, np.full(2, a), np.linspace(0, a, 3), np.sqrt(a) * x, np.float32(a)),
    lambda x, a, n: x * (isinstance(a, float) and type(n) is int) * (a > 1),
    lambda x, a, n: np.clip(x, a, n) ** a,
]


@pytest.mark.parametrize("function", FREE)
def test_scalars_stay_free(function):
    compiled = jit(function)
    agree(function, X, 0.5, 3, compiled=compiled, ulps=4)
    agree(function, X, 1.25, 4, compiled=compiled, ulps=4)
    assert traced_for(function, X, 0.5, 3).static == set()


STATIC = [
    lambda x, a, n: sum(x * a for _ in range(n)),
    lambda x, a, n: x * a if n > 1 else x,
    lambda x, a, n: x[:, :n].sum(n - 1) * a,
    lambda x, a, n: np.zeros((n, 2)) + np.arange(n)[:, None] * a + x[0, n],
    lambda x, a, n: x * [a, 2, 3][n] * len([0] * n) * {1: 5, 2: 6}[n],
    lambda x, a, n: np.roll(x, n) * a ** (2**-n),
]


@pytest.mark.parametrize("function", STATIC)
def test_scalars_become_static_when_python_needs_them(function):
    compiled = jit(function)
    agree(function, X, 0.5, 1, compiled=compiled)
    agree(function, X, 0.25, 2, compiled=compiled)
    assert traced_for(function, X, 0.5, 1).static == {2}


def test_scalars_keep_pythons_meaning():
    def function(x, a, b):
        return x + a * b // b, 1 / a

    compiled = jit(function)
    for a, b in ((3, 2**80), (300, 1), (0, 1), (1.0, 1), (True, 1), (-1, 1)):
        agree(function, np.ones(2, np.uint8), a, b, compiled=compiled, raises=True)


def test_floats_from_arrays_raise_as_pythons_do():
    for function in (lambda x: math.log(x[0, 0]), lambda x: 1 / float(x[0, 0]), lambda x: math.sqrt(x[0, 0] - 1)):
        agree(function, X, raises=True)


def test_integers_from_arrays_do_not_wrap():
    for function in (
        lambda x: int(x[0, 0] / 0),
        lambda x: int(x[0, 1] / 0),
        lambda x: int(x[1, 2]) * 99 + x.astype("i1"),
    ):
        agree(function, X, raises=True)
    with pytest.raises(OverflowError, match="64 bits"):
        jit(lambda x: int(x[1, 2]) ** 50)(X)


def test_syntax():
    @contextlib.contextmanager
    def scaled(k):
        yield k

    def twice(function):
        @functools.wraps(function)
        def wrapper(*args, **keywords):
            return function(function(*args, **keywords))

        return wrapper

    @twice
    def step(u, *, rate=0.5):
        out = np.zeros(u.shape, u.dtype)
        for i, row in enumerate(u):
            out[i] = row * rate
        return out

    def function(x):
        total = 0

        def add(value):
            nonlocal total
            total += value

        class Box:
            items: list[int]

        box = Box()

        match x.shape, Point(1, 2):
            case (2, n), Point(x=k) if n > k:
                add(step(x, rate=2))
        with scaled(3) as k, np.errstate(all="ignore"):
            box.items = [(y := x * j) + y for j in range(k)]
        first, *_ = sorted(box.items, key=lambda item: item.ndim)
        add(first)
        return total, f"{x.shape!r:>{k}}", (lambda: 1)() + (lambda: 2)()

    agree(function, X)


def test_a_jitted_function_is_inlined():
    inner = jit(lambda x, n: x * n)
    assert len(traced_for(lambda x: inner(x, 2) + 1, X).graph) == 5


ERRORS = [
    ("if x.sum() > 0: pass", errors.TracedBranchError, "`x`.*np.where"),
    ("range(x.argmax())", errors.TracedBranchError, "`x`"),
    ("x.tolist()", errors.UnsupportedError, "tolist"),
    ("np.zeros(3)[: list(x[x > 0])[0]]", errors.TracedShapeError, "mask"),
    ("x[x > 0] + x[x > 1]", errors.TracedShapeError, "mask"),
    ("x[x > 0] = np.arange(5)", errors.TracedShapeError, "mask"),
    ("np.unique(x)", errors.TracedShapeError, "np.unique"),
    ("np.bincount(x[0].astype(int))", errors.TracedShapeError, "minlength"),
    ("x.byteswap()", errors.UnsupportedError, "byteswap is not supported yet"),
    ("np.divide.at(x, 0, 1)", errors.UnsupportedError, "np.divide.at"),
    ("np.fft.fft(x)", errors.UnsupportedError, "np.fft.fft"),
    ("np.linalg.svd(x)", errors.UnsupportedError, "np.linalg.svd"),
    ("np.add.at(x.astype(int), [0], 0.5)", errors.UnsupportedError, "float64 into int64"),
    ("np.arctanh(x * 1j)", errors.UnsupportedError, "complex numbers, np.arctanh"),
    ("with np.errstate(divide='raise'): x = 1 / x", errors.UnsupportedError, "stop_at_nan"),
    ("np.seterr('raise')", errors.UnsupportedError, "stop_at_nan"),
    ("x[0] = x[1] * 1j", errors.UnsupportedError, "complex"),
    ("x.astype(np.longdouble)", errors.UnsupportedError, "dtype"),
    ("np.matmul(x, x.T, axes=[])", errors.UnsupportedError, "`axes=`"),
    ("np.pad(x, 1, 'median')", errors.UnsupportedError, "median"),
    ("x + np.ma.ones(3)", errors.UnsupportedError, "MaskedArray"),
    ("x.shape = 6", errors.SideEffectError, "reshape"),
]


@pytest.mark.parametrize(("statement", "kind", "words"), ERRORS)
def test_errors_name_the_line(statement, kind, words):
    with pytest.raises(kind, match=f"(?s){words}") as caught:
        jit(define(f"def f(x):\n    x = x\n    {statement}\n")["f"])(X.copy())
    assert f">:3  {statement}" in str(caught.value)


def test_an_index_check_names_the_line():
    with pytest.raises(IndexError, match=r"test_entry.py:\d+ .* x\[i\]"):
        jit(lambda x, i: x[i])(X, np.array([2]))


@pytest.mark.parametrize("function", [lambda x: x[x > 0], lambda x: lambda: x, lambda x: (row for row in x)])
def test_results_that_cannot_be_returned(function):
    with pytest.raises(errors.TraceError, match=r"test_entry\.py"):
        jit(function)(X)


def test_leaked_tracers():
    def leak(x):
        raise LookupError(x)

    with pytest.raises(LookupError) as caught:
        jit(leak)(X)
    (leaked,) = caught.value.args
    for use in (lambda: leaked + 1, lambda: jit(lambda x: x + leaked)(X)):
        with pytest.raises(errors.LeakedTracerError):
            use()


def test_a_long_trace_names_its_loop(monkeypatch):
    def function(x):
        for _ in range(10**9):
            for _ in range(2):
                x = x + 1

    monkeypatch.setattr(state, "MAX_NODES", 1000)
    with pytest.raises(errors.TraceTooLongError, match=r"range\(10\*\*9\)"):
        jit(function)(X)


def test_deep_traces_need_no_recursion():
    def function(x):
        for i in range(1500):
            x[i % 2, 1:] += x[1 - i % 2, :-1] > 0

    agree(function, X)


def test_threads_trace_apart():
    barrier, results = threading.Barrier(2), {}

    def function(x, k):
        barrier.wait(10)
        return x * k

    def work(k):
        results[k] = Evaluated(function)(X, k)

    threads = [threading.Thread(target=work, args=(k,)) for k in (2, 3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    np.testing.assert_array_equal([results[2], results[3]], [X * 2, X * 3])


def test_a_signature_survives_json():
    def function(x, i, a):
        x[0] = a * 2
        return {"row": x[i], "view": x.T, "a": a + 1, "none": None}

    signature = traced_for(function, X, np.array([0]), 1.5).signature
    assert Signature.from_json(json.loads(json.dumps(signature.to_json()))) == signature
