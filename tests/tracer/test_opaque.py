"""The walk over what a function without source can reach always ends."""

from types import SimpleNamespace

import numpy as np
import pytest

import plait
from plait.errors import UnsupportedError
from tests.tracer.oracle import jit

X = np.arange(3.0)


def without_source(expression, **space):
    exec(f"def f(x, *rest): return {expression}", space)
    return space["f"]


def test_only_the_function_of_a_jitted_object_is_followed():
    gains = [2.0]
    inner = plait.jit(lambda x: x * gains[0])
    inner(X)
    outer = jit(without_source("inner(x) + 1", inner=inner))
    np.testing.assert_array_equal(outer(X), 2 * X + 1)
    gains[0] = 3.0
    np.testing.assert_array_equal(outer(X), 3 * X + 1)


def test_shared_containers_are_walked_once():
    nest = bottom = [2.0]
    for _ in range(60):
        nest = [nest, nest]
    f = jit(without_source("x * nest" + "[1]" * 60 + "[0]", nest=nest))
    np.testing.assert_array_equal(f(X), 2 * X)
    bottom[0] = 5.0
    np.testing.assert_array_equal(f(X), 5 * X)


def test_an_argument_may_hold_itself():
    callee = without_source("x * rest[0][0]")

    def f(x):
        ring = [2.0]
        ring.append(ring)
        return callee(x, ring)

    np.testing.assert_array_equal(jit(f)(X), 2 * X)


def test_state_without_end_is_refused():
    chain = None
    for _ in range(2000):
        chain = SimpleNamespace(link=chain, gain=2.0)
    with pytest.raises(UnsupportedError, match="too much state"):
        jit(without_source("x * chain.link.gain", chain=chain))(X)
