"""Derivatives against central differences in float64."""

import numpy as np
import pytest
import scipy.special

import plait
from plait import nn
from plait.ir.elementwise import OPERATIONS
from plait.tracer.transforms.derivatives import TERMS
from tests.tracer.evaluated import traced_for
from tests.tracer.oracle import jit
from tests.tracer.transforms.programs import PROGRAMS, arguments

STEP = 1e-6


def difference(function, args, direction):
    ahead, behind = (function(*[x + h * d for x, d in zip(args, direction, strict=True)]) for h in (STEP, -STEP))
    return (np.asarray(ahead) - behind) / (2 * STEP)


def assert_close(actual, expected):
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7 * max(1, np.max(np.abs(expected))))


def dot(xs, ys):
    return sum(np.sum(x * y) for x, y in zip(xs, ys, strict=True))


def check_both_modes(function, args):
    rng, plain = np.random.default_rng(1), jit(function)
    direction = tuple(rng.normal(size=x.shape) for x in args)
    expected, slope = plain(*args), difference(plain, args, direction)
    weights = rng.normal(size=np.shape(expected))

    def both(args, direction, weights):
        value, pullback = plait.vjp(function, *args)
        return value, pullback(weights), *plait.jvp(function, args, direction)

    value, cotangents, again, tangent = jit(both)(args, direction, weights)
    np.testing.assert_allclose([value, again], [expected, expected], rtol=1e-12, atol=1e-14)
    assert_close(tangent, slope)
    np.testing.assert_allclose(dot(cotangents, direction), np.sum(tangent * weights), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("name", PROGRAMS)
def test_first_derivatives(name):
    check_both_modes(PROGRAMS[name], arguments())


@pytest.mark.parametrize("name", PROGRAMS)
def test_second_derivatives(name):
    gradient = plait.grad(lambda a, b: np.sum(np.sin(PROGRAMS[name](a, b))), argnums=(0, 1))
    check_both_modes(lambda a, b: np.vstack(gradient(a, b)), arguments(2))


def test_every_float_operation_has_a_row():
    floats = {name for name, row in OPERATIONS.items() if "f" in row.kinds and row.result is None}
    assert floats == {*TERMS, "where", "within"}  # Only a pass makes the last.


@pytest.mark.parametrize("name", sorted(name for name in TERMS if hasattr(np, name) and name != "ldexp"))
def test_ufuncs(name):
    ufunc, x = getattr(np, name), np.array([0.23, 0.61, 0.87]) + (name == "arccosh")
    if not name.startswith(("log", "sqrt", "power", "arccosh")):
        x[1] *= -1
    check_both_modes(ufunc, (x, np.array([[0.19], [-0.7]]))[: ufunc.nin])


@pytest.mark.parametrize(
    "function",
    [
        *(nn.sigmoid, nn.softplus, nn.elu, nn.silu, nn.gelu, nn.mish, nn.erf, np.sinc),
        *(scipy.special.expit, scipy.special.log_expit),
        lambda x: np.logaddexp(x, 0),
        lambda x: np.logaddexp2(1, x),
        lambda x: np.ldexp(x + 3, 2) + np.frexp(x + 6)[0],
        lambda x: x**0 + x**1 + x**2 + x**3 + x**4.0,
        lambda x: np.prod(x + np.array([0, 1, 0, 1])) + np.cumprod(x),
    ],
)
def test_smooth_functions_where_their_formulas_switch(function):
    check_both_modes(function, (np.array([0.0, 1.0, -1.0, 0.5]),))


def test_fourth_derivative():
    function = np.sin
    for _ in range(4):
        function = plait.grad(function)
    assert jit(function)(0.7) == pytest.approx(np.sin(0.7), rel=1e-14)


def test_a_branch_that_is_not_chosen_gives_no_nan():
    gradient = jit(plait.grad(lambda x: np.where(x > 0, np.sqrt(x) * np.log(x), 2 * x).sum()))
    np.testing.assert_array_equal(gradient(np.array([-1.0, 0.0, 1.0])), [2, 2, 1])


def test_ties_share_the_derivative():
    gradient = jit(plait.grad(lambda x: x.max() + 10 * np.maximum(x[0], 1.0)))
    np.testing.assert_array_equal(gradient(np.array([1.0, 3.0, 3.0])), [5, 0.5, 0.5])


def test_forward_mode_through_a_while_loop():
    def root(x):
        return plait.while_loop(lambda y: abs(y * y - x) > 1e-14, lambda y: (y + x / y) / 2, 1.0)

    assert jit(lambda x: plait.jvp(root, (x,), (1.0,)))(np.float64(4)) == pytest.approx((2, 0.25), rel=1e-12)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_gradients_keep_the_dtype(dtype):
    x = np.arange(6, dtype=dtype).reshape(2, 3)
    found = jit(plait.grad(lambda x, b: (x[[0, 0, 1]] * b).astype(np.float64).sum(), (0, 1)))(x, x[0] + 1)
    assert [each.dtype for each in found] == [dtype, dtype]
    np.testing.assert_array_equal(np.vstack(found), [[2, 4, 6], [1, 2, 3], [3, 6, 9]])


def test_the_maximum_of_a_softmax_is_not_differentiated():
    graph = traced_for(plait.grad(lambda x: np.sum(nn.softmax(x) ** 2)), np.ones((3, 4))).graph
    assert "equal" not in {node.op.label for node in graph}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.interp(x, [-1, 0, 1], [-2, 0, 2]),
        lambda x: scipy.special.xlogy(x, 3.0) + scipy.special.xlog1py(x, -0.5),
        lambda x: ((2 + 1j) ** x).real + np.exp(1 + 1j * x).imag,
        lambda x: ((x * (2 + 1j)) ** np.ones(2)).imag + np.modf(-x)[0],
    ],
)
def test_a_special_case_at_zero_keeps_its_slope(function):
    check_both_modes(function, (np.array([0.0, 0.5]),))
