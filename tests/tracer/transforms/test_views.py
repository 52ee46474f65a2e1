"""The transposes of views are exact, and the common ones need no scatter."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import plait
from plait import nn
from plait.ir.primitives import Contraction, Update, View
from plait.ir.routines import Scatter
from tests.tracer.evaluated import traced_for
from tests.tracer.oracle import jit


def pullback_of(function):
    return lambda x, weights: plait.vjp(function, x)[1](weights)[0]


def check(function, shape):
    """Gives the graph of the transpose."""
    addresses = function(np.arange(np.prod(shape)).reshape(shape))
    weights = np.random.default_rng(0).integers(1, 100, addresses.shape).astype(float)
    expected = np.bincount(addresses.ravel(), weights.ravel(), np.prod(shape)).reshape(shape)
    compiled = jit(pullback_of(function))
    np.testing.assert_array_equal(compiled(np.zeros(shape), weights), expected)
    return traced_for(pullback_of(function), np.zeros(shape), weights).graph


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:, 2],
        lambda x: x[::-2, 1::3, None].T,
        lambda x: np.broadcast_to(x[:, :1], (3, 6, 5)),
        lambda x: x.T.reshape(4, 18),
        lambda x: x.ravel()[5:41:2].reshape(3, 6),
        lambda x: x[:, 1:].ravel(),
        lambda x: np.roll(x, (1, -5), (0, 1)),
        lambda x: np.diagonal(x, 1),
        lambda x: np.repeat(x, 3, axis=1),
        lambda x: np.tile(x, (2, 3)),
        lambda x: np.pad(x, 2, "edge"),
        lambda x: np.pad(x, 2, "wrap"),
        lambda x: np.pad(x, 2, "reflect"),
        lambda x: sliding_window_view(x, (3, 4)),
        lambda x: sliding_window_view(x, (3, 5))[::2, ::3, :, ::2],
        lambda x: x[:0],
    ],
)
def test_common_views_need_no_scatter(function):
    assert not any(isinstance(node.op, Scatter) for node in check(function, (6, 12)))


def test_a_roll_comes_back_as_a_roll():
    assert not any(isinstance(node.op, Update) for node in check(lambda x: np.roll(x, 2, 1), (6, 12)))


def random_step(rng, shape):
    axis = int(rng.integers(len(shape)))
    order, extent = rng.permutation(len(shape)).tolist(), shape[axis]
    key = (slice(None),) * axis + (slice(int(rng.integers(extent)), None, int(rng.choice([1, 2, 3, -1, -2]))),)
    width = int(rng.integers(1, extent + 1))
    rows = int(rng.choice([n for n in range(1, 13) if np.prod(shape) % n == 0]))
    steps = [
        lambda x: x[key],
        lambda x: x.transpose(order),
        lambda x: x.reshape(rows, -1),
        lambda x: sliding_window_view(x, width, axis),
        lambda x: np.broadcast_to(x, (2, *shape)),
    ]
    return steps[rng.integers(len(steps))]


@pytest.mark.parametrize("seed", range(300))
def test_chains_of_views(seed):
    rng, steps = np.random.default_rng(seed), []
    shape = tuple(rng.choice([2, 3, 4, 6, 9, 12], rng.integers(1, 4)).tolist())

    def chain(x):
        for step in steps:
            x = step(x)
        return x

    for _ in range(4):
        steps.append(random_step(rng, chain(np.zeros(shape)).shape))
    check(chain, shape)


@pytest.mark.parametrize("settings", [{}, {"stride": 2}, {"dilation": 2}, {"channels_last": True, "padding": 1}])
def test_the_gradient_of_a_convolution_is_a_product_over_windows(settings):
    x, w = np.zeros((2, 12, 12, 12)), np.zeros((12, 12, 3, 3))
    graph = traced_for(plait.grad(lambda x, w: np.sum(nn.conv(x, w, **settings) ** 2), (0, 1)), x, w).graph
    assert sum(isinstance(node.op, Contraction) for node in graph) == 3
    assert max(node.size for node in graph if not isinstance(node.op, View)) < 2 * x.size
