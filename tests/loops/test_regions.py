"""Loops and branches in each of the ways that they run: in registers, in one work-group, and as launches."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import plait
from plait.testing import assert_same
from tests.passes.harness import H100, ZEN, jit, lowered


def integers(*shape):
    return np.random.default_rng(0).integers(1, 30, shape)


def scan(function, carry, rows, reverse=False):
    stacked = []
    for row in rows[::-1] if reverse else rows:
        carry, y = function(carry, row)
        stacked.append(y)
    return carry, np.stack(stacked[::-1] if reverse else stacked)


def while_loop(test, body, state):
    while test(state):
        state = body(state)
    return state


class Python:
    """The meaning of each function."""

    scan, while_loop = staticmethod(scan), staticmethod(while_loop)

    @staticmethod
    def cond(flag, then, otherwise, *operands):
        return (then if flag else otherwise)(*operands)

    @staticmethod
    def vmap(function):
        return lambda rows: np.stack([function(row) for row in rows])


def small_state(p, rows):
    def step(y, row):
        y = np.stack([y[1] + row[0], y[2] * y[0] - row[1], y.sum()])
        return y, y

    return p.scan(step, rows[0], rows, reverse=True)


def batch_of_states(p, rows):
    return (p.vmap(lambda own: small_state(p, own)[1])(rows),)


def mixing_state(p, rows):
    return p.scan(lambda h, row: (rows[: len(h)] @ h + np.roll(row, 1), h.max()), rows[0], rows)


def multiplying(p, x):
    return p.while_loop(lambda state: state[1] < 3, lambda state: (state[0] @ x % 7, state[1] + 1), (x, x[0, 0] * 0))


def trading_places(p, rows):
    (a, b), ys = p.scan(lambda pair, row: ((pair[1][::-1], pair[0] + row), pair[0][3]), (rows[0], rows[1]), rows)
    return a, b, ys


def collatz(p, starts):
    def steps(n):
        def step(state):
            return p.cond(state[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, state[0]), state[1] + 1

        return p.while_loop(lambda state: state[0] > 1, step, (n, n * 0))[1]

    return (p.vmap(steps)(starts),)


def spreading(p, x):
    return (p.while_loop(lambda x: x.sum() < 10**6, lambda x: x + np.roll(x, 1), x),)


def spreading_rows(p, x):
    return (p.vmap(lambda row: spreading(p, row)[0])(x),)


def branching(p, x):
    def step(x, row):
        x = p.cond(row % 2 == 0, lambda x: x + x[::-1], lambda x: spreading(p, x % 50 + 1)[0], x)
        return x, x[0]

    return p.scan(step, x, x[:7])


def never(p, x):
    return (p.while_loop(lambda x: x.sum() < 0, lambda x: x[::-1] + 1, x),)


CASES = {
    small_state: (41, 3),
    batch_of_states: (21, 13, 3),
    mixing_state: (71, 70),
    multiplying: (20, 20),
    trading_places: (21, 70),
    collatz: (37,),
    spreading: (70,),
    spreading_rows: (5, 70),
    branching: (70,),
    never: (70,),
}


def run(function, target, alone):
    x = integers(*CASES[function])
    with mock.patch("plait.passes.timing.seconds", lambda flow, profile, solo: float(solo != alone)):
        # The limits tell the two programs apart in the cache.
        actual = jit(lambda x: function(plait, x), target, limits=plait.GroupLimits(60 + alone))(x)
    with np.errstate(over="ignore"):
        for ours, theirs in zip(actual, function(Python, x), strict=True):
            assert_same(ours, theirs)


@pytest.mark.portable
@pytest.mark.parametrize("alone", [True, False], ids=["one kernel", "launches"])
@pytest.mark.parametrize("function", CASES)
def test_regions_mean_what_python_does(function, alone):
    run(function, "own", alone)


@pytest.mark.gpu_schedules
@pytest.mark.parametrize("alone", [True, False], ids=["one kernel", "launches"])
@pytest.mark.parametrize("function", CASES)
def test_regions_under_gpu_schedules(function, alone):
    run(function, "gpu", alone)


PORTABLE = replace(H100, ptx=0)


@pytest.mark.parametrize("target", [H100, PORTABLE, ZEN], ids=["nvidia", "gpu", "cpu"])
@pytest.mark.parametrize(
    ("function", "kind"),
    [(small_state, "recurrence"), (batch_of_states, "recurrence"), (collatz, "recurrence"), (mixing_state, "loop")],
)
def test_a_small_or_elementwise_loop_is_one_kernel(function, kind, target):
    low = lowered(lambda x: function(plait, x), CASES[function], target=target, dtype=np.int64)
    assert sum(kernel.name.startswith(kind) for kernel in low.kernels) == 1
    assert "repeat" not in low.explain()


def test_work_items_that_share_an_array_do_not_call_it_restrict():
    low = lowered(lambda x: mixing_state(plait, x), CASES[mixing_state], target=PORTABLE, dtype=np.int64)
    (kernel,) = (kernel for kernel in low.kernels if kernel.name.startswith("loop"))
    assert "__restrict__ y" not in kernel.source


def test_a_large_carry_is_not_copied_on_each_trip():
    def reflect(x):
        return plait.fori_loop(0, 50, lambda i, x: x[::-1] + i, x * 2)

    assert [kernel.components != () for kernel in lowered(reflect, (1 << 22,)).kernels] == [True, True]


def test_a_loop_of_wide_products():
    def layers(p, h, weights):
        return p.scan(lambda h, w: (h @ w % 5, h[0]), h, weights)

    h, weights = integers(40, 48).astype(np.float32), integers(5, 48, 48).astype(np.float32)
    for ours, theirs in zip(
        jit(lambda *args: layers(plait, *args))(h, weights), layers(Python, h, weights), strict=True
    ):
        assert_same(ours, theirs)
