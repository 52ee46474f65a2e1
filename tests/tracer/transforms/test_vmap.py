"""`vmap` against a Python loop."""

import numpy as np
import pytest

import plait
from tests.tracer.oracle import jit
from tests.tracer.transforms.programs import PROGRAMS, arguments


def check(function, args, in_axes):
    one = jit(function)
    members = [
        [x if axis is None else np.take(x, k, axis) for x, axis in zip(args, in_axes, strict=True)] for k in range(3)
    ]
    expected = np.stack([one(*member) for member in members])
    found = jit(plait.vmap(function, in_axes))(*args)
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("in_axes", [(0, -1), (0, None), (None, 0)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, in_axes):
    pairs = zip(arguments(batch=(3,)), in_axes, strict=True)
    check(PROGRAMS[name], [x[0] if axis is None else np.moveaxis(x, 0, axis) for x, axis in pairs], in_axes)


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients_for_each_member(name):
    a, b = arguments(batch=(3,))
    check(plait.grad(lambda a, b: np.sum(np.sin(PROGRAMS[name](a, b)))), (a[0], b), (None, 0))


def test_nested_axes_and_keywords():
    def f(p, scale, *, shift):
        return {"sum": p["x"] * scale + p["y"] + shift, "same": p["y"], "none": None}

    x, y, shift = np.arange(6.0).reshape(2, 3), np.ones(2), np.arange(3.0)
    mapped = plait.vmap(f, ({"y": None, "x": 1}, None), {"sum": -1, "same": None, "none": 0})
    found = jit(mapped)({"x": x, "y": y}, 2, shift=shift)
    np.testing.assert_array_equal(found["sum"], 2 * x + 1 + shift)
    np.testing.assert_array_equal(found["same"], y)
    np.testing.assert_array_equal(jit(plait.vmap(lambda: 2.0, axis_size=3))(), [2, 2, 2])


def escape_time(c):
    state = plait.while_loop(lambda s: (abs(s[0]) < 2) & (s[1] < 30), lambda s: (s[0] * s[0] + c, s[1] + 1), (0j, 0))
    return state[1]


def test_members_of_nested_maps_leave_a_loop_at_their_own_times():
    def in_python(c):
        z, n = 0j, 0
        while abs(z) < 2 and n < 30:
            z, n = z * z + c, n + 1
        return n

    grid = np.linspace(-2, 0.6, 7) + 1j * np.linspace(-1, 1, 5)[:, None]
    np.testing.assert_array_equal(jit(plait.vmap(plait.vmap(escape_time)))(grid), np.vectorize(in_python)(grid))


def test_loops_whose_trips_are_shared_or_not():
    def power(x, n):
        return plait.fori_loop(0, n, lambda i, y: y * x, np.ones(2))

    x, n = np.arange(6.0).reshape(3, 2), np.array([3, 0, 2])
    check(power, (x, n), (0, 0))
    check(power, (x, np.int64(3)), (0, None))
    check(lambda x: plait.vmap(power, (None, 0))(x, n), (x,), (0,))


def test_a_shared_condition_stays_a_branch():
    def f(p, x):
        return np.stack(plait.cond(p, lambda: (x, np.ones(2)), lambda: (np.zeros(2), x * x)))

    for p in (np.True_, np.False_):
        check(f, (p, np.arange(6.0).reshape(3, 2)), (None, 0))


def test_an_index_out_of_range_in_one_member_raises():
    with pytest.raises(IndexError):
        np.asarray(jit(plait.vmap(lambda x, i: x[i]))(np.ones((2, 3)), np.array([0, 3])))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "2 for `x`, 3 for `y`"),
        ({"in_axes": (0, 1)}, "axis 1 in `y`"),
        ({"in_axes": (0,)}, "in_axes must be"),
        ({"in_axes": None}, "an array to map over"),
        ({"in_axes": (1, 0), "out_axes": None}, "out_axes is None"),
    ],
)
def test_errors(settings, message):
    with pytest.raises(ValueError, match=message):
        jit(plait.vmap(lambda x, y: x.sum() + y, **settings))(np.ones((2, 3)), np.ones(3))
