"""The signatures of `grad` and its kin, custom rules, and compiled calls."""

import dataclasses
import pickle

import numpy as np
import pytest

import plait
from plait.errors import UnsupportedError
from tests.tracer.oracle import jit

X = np.array([0.5, -1.0, 2.0])


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    bias: float


def test_nested_arguments_and_auxiliary_data():
    def loss(x, model, *, power):
        y = x * model["layer"].weight + model["layer"].bias
        return np.sum(y**power), {"y": y, "name": "kept"}

    model = {"layer": Layer(2 * X, 1.0), "unused": X, "empty": None}
    (value, aux), (of_model, of_x) = jit(plait.value_and_grad(loss, (-1, 0), has_aux=True))(X, model, power=2)
    y = 2 * X * X + 1
    assert (value, aux["name"], of_model["layer"].bias, of_model["empty"]) == (y @ y, "kept", 2 * y.sum(), None)
    found = [aux["y"], of_x, of_model["layer"].weight, of_model["unused"]]
    np.testing.assert_array_equal(found, [y, 4 * y * X, 2 * y * X, 0 * X])


def test_the_function_gets_copies():
    def loss(x, scratch):
        scratch[...] = x
        x *= scratch
        return x.sum()

    x, scratch = X.copy(), np.zeros(3)
    np.testing.assert_array_equal([jit(plait.grad(loss))(x, scratch), x, scratch], [2 * X, X, 0 * X])


def test_nested_derivatives_keep_their_variables_apart():
    assert jit(plait.grad(lambda x: x * plait.grad(lambda y: x + y)(x)))(3.0) == 1


def test_stop_gradient():
    def f(x):
        return plait.fori_loop(0, 2, lambda i, v: v * plait.stop_gradient(x), x).sum()

    np.testing.assert_array_equal(jit(plait.grad(f))(X), X * X)
    np.testing.assert_array_equal(jit(plait.vmap(plait.grad(f)))(X), X * X)
    assert plait.stop_gradient(X) is X


@plait.custom_vjp
def odd(x, scale):
    """Its rule is not its derivative, so that a test can tell which was used."""
    return x * scale


odd.defvjp(lambda x, scale: (odd(x, scale), odd(x, scale)), lambda y, g: (g * y, None))


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda x: odd(x, 3.0).sum(), 3 * X),
        (lambda x: plait.vmap(odd, (0, None))(x, 3.0).sum(), 3 * X),
        (lambda x: plait.vmap(odd, (None, 0))(x, np.arange(3.0)).sum(), 3 * X),
        (lambda x: plait.scan(lambda c, v: (c + odd(v, scale=3.0), None), 0.0, x)[0], 3 * X),
        (lambda x: plait.cond(x[0] > 0, lambda: odd(x, 3.0), lambda: x).sum(), 3 * X),
        (lambda x: plait.grad(lambda y: odd(y, 5.0).sum())(x).sum(), 5 * X),
    ],
)
def test_custom_rules(loss, expected):
    value, gradient = jit(plait.value_and_grad(loss))(X)
    assert value == jit(loss)(X)
    np.testing.assert_array_equal(gradient, expected)


def test_arguments_without_derivatives():
    clipped = plait.custom_vjp(lambda limit, x: x, nondiff_argnums=(0,))
    clipped.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (np.clip(g, -limit, limit),))
    np.testing.assert_array_equal(jit(plait.grad(lambda x: np.sum(clipped(1.5, x) ** 2)))(X), [1, -1.5, 1.5])


def doubling(x):
    return plait.while_loop(lambda v: v.sum() < 9, lambda v: v * 2, x).sum()


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (plait.grad(np.sin), TypeError, r"returns float64\[3\]"),
        (plait.grad(lambda x: (x.sum(), x)), TypeError, "has_aux"),
        (plait.grad(lambda x: x.argmax()), TypeError, "returns int64"),
        (plait.grad(np.sum, has_aux=True), TypeError, "must return a pair"),
        (plait.grad(np.sum, 1), TypeError, "argnums=1"),
        (lambda x: plait.grad(lambda p: p["n"] * 2.0)({"n": x.argmax()}), TypeError, r"`p\['n'\]` is int64"),
        (lambda x: plait.jvp(np.sin, (x,), (x[1:],)), TypeError, r"tangents\[0\] must be float64\[3\]"),
        (lambda x: plait.vjp(np.sin, x)[1](x[1:]), TypeError, r"cotangent must be float64\[3\]"),
        (lambda x: plait.jvp(odd, (x, x), (x, x)), UnsupportedError, "no forward derivative"),
        (plait.grad(doubling), UnsupportedError, "plait.while_loop"),
    ],
)
def test_errors(function, error, message):
    with pytest.raises(error, match=message):
        jit(function)(X)


def cubes(x):
    return np.sum(x**3)


def test_derivatives_compile_when_called_alone():
    gradient = pickle.loads(pickle.dumps(plait.grad(cubes)))
    np.testing.assert_array_equal(gradient(X), 3 * X * X)
    assert isinstance(plait.grad(plait.jit(cubes))(plait.device_put(X)), plait.Array)
    np.testing.assert_array_equal(plait.vmap(gradient)(X), 3 * X * X)
    assert plait.jvp(cubes, (X,), (np.ones(3),)) == (cubes(X), 3 * X @ X)
    value, pullback = plait.vjp(cubes, x := X.copy())
    x[:] = 0
    assert value == cubes(X)
    np.testing.assert_array_equal(pullback(2.0), [6 * X * X])
    np.testing.assert_array_equal(odd(X, 2.0), 2 * X)
