"""Broadcast, compute, reduce."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plait
from plait.testing import assert_same
from plait.testing.strategies import seeds, small_values
from tests.passes.harness import H100, ZEN, accurate, exact, jit, limits, lowered, targets
from tests.strategies import define

DISTANCES = ["(d * d).sum(-1)", "np.abs(d).sum(-1)", "np.abs(d).max(-1)", "(x[:, None] * y).sum(-1)"]
REDUCTIONS = [
    "r.sum(1)",
    "r.min(0)",
    "r.argmin(1), r.min(1)",
    "(r < 20).sum()",
    "(r % 5) @ y",
    "(d * (r % 3)[..., None]).sum(1)",
    "r",
    "r.max(1), r.max(0)",
]
counts = st.sampled_from([1, 5, 16, 33, 100, 259])


def program(distance, reduction):
    source = f"def f(x, y):\n    d = x[:, None, :] - y[None, :, :]\n    r = {distance}\n    return {reduction}\n"
    return define(source)["f"]


@pytest.mark.gpu_schedules
@given(
    st.data(),
    counts,
    counts,
    st.sampled_from([1, 2, 3, 7, 16, 40]),
    st.sampled_from(["f4", "f8", "i4"]),
    targets(),
    limits,
)
def test_pairwise_programs(data, n, m, width, dtype, target, limits):
    rng, distance, reduction = (
        np.random.default_rng(data.draw(seeds)),
        *(data.draw(st.sampled_from(c)) for c in (DISTANCES, REDUCTIONS)),
    )
    x, y = small_values(rng, (n, width), dtype), small_values(rng, (m, width), dtype)
    if x.dtype.kind == "f" and data.draw(st.booleans()):
        x.flat[rng.integers(x.size)] = data.draw(st.sampled_from([np.nan, np.inf]))
    exact(program(distance, reduction), x, y, target=target, limits=limits)


FOLDS = [
    *DISTANCES[:3],
    "(x[:, None] + y).min(-1)",
    "np.minimum(x[:, None] * 2, y + 1).sum(-1)",
    "(np.abs(d) + y[0, :2].sum()).sum(-1)",
]


@pytest.mark.gpu_schedules
@given(
    st.data(), st.sampled_from(FOLDS), st.sampled_from(REDUCTIONS), st.sampled_from(["f2", "f4", "f8", "i8"]), targets()
)
def test_many_features(data, distance, reduction, dtype, target):
    n, m, width = (data.draw(st.sampled_from(c)) for c in ([16, 70, 131], [20, 64, 150], [12, 16, 37, 64, 300]))
    rng, is_batched = np.random.default_rng(data.draw(seeds)), data.draw(st.booleans())
    x, y = (rng.integers(-1, 2, (2, count, width)).astype(dtype) for count in (n, m))
    if x.dtype.kind == "f" and data.draw(st.booleans()):
        y.flat[rng.integers(y.size)] = data.draw(st.sampled_from([np.nan, np.inf]))
    # NumPy adds float16 in float32 only along memory, so the reference comes from the contiguous arrays.
    with np.errstate(all="ignore"):
        expected = list(map(function := program(distance, reduction), x, y))
    x, y = (data.draw(st.sampled_from([a, a.mT.copy().mT])) for a in (x, y))
    assert_same(jit(function, target)(x[0], y[0]), expected[0])
    if is_batched:
        assert_same(jit(plait.vmap(function), target)(x, y), _stacked(expected))


@pytest.mark.parametrize("is_packed_twice", [False, True])
def test_a_column_that_is_also_summed_over(is_packed_twice):
    x, y = (small_values(np.random.default_rng(n), (n, 16), "f8") for n in (131, 64))
    function = program("(np.abs(d) + y[0, :2].sum()).sum(-1)", "(r % 5) @ y")
    with mock.patch("plait.passes.keeping._is_rebound", return_value=False) if is_packed_twice else nullcontext():
        exact(function, x, np.asfortranarray(y))


def _stacked(results):
    first, second = results
    return (
        tuple(map(np.stack, zip(first, second, strict=True))) if isinstance(first, tuple) else np.stack([first, second])
    )


@pytest.mark.parametrize("reduction", ["r", "r.argmin(1)", "np.exp(-r).sum(0)"])
@pytest.mark.parametrize("distance", FOLDS[:5])
def test_a_gpu_takes_many_features_in_tiles(distance, reduction):
    assert "contraction by pairs" in lowered(program(distance, reduction), (5000, 100), (3000, 100)).explain()


@given(st.sampled_from([100, 3000]), targets())
def test_long_distances_are_accurate(width, target):
    x, y = np.random.default_rng(0).random((2, 40, width), np.float32)
    accurate(lambda x, y: (squared_distances(x, y),), x, y, target=target)
    accurate(lambda x, y: squared_distances(x, y).min(1), x, y, target=target)


def squared_distances(x, y):
    return ((x[:, None] - y) ** 2).sum(-1)


def kernel_sum(x, y, weights):
    return np.exp(-squared_distances(x, y)) @ weights


def log_density(x, y):
    scores = -squared_distances(x, y)
    top = scores.max(1)
    return top + np.log(np.exp(scores - top[:, None]).sum(1))


@given(st.sampled_from([0, 1000]), targets())
def test_distances_are_accurate_far_from_the_origin(offset, target):
    rng = np.random.default_rng(0)
    x, y = ((rng.standard_normal((n, 3)) + offset).astype(np.float32) for n in (70, 900))
    accurate(log_density, x, y, target=target)
    accurate(kernel_sum, x, y, rng.random((900, 4), np.float32), target=target)


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
@pytest.mark.parametrize("width", [3, 16, 100])
@pytest.mark.parametrize(
    "function",
    [lambda x, y: kernel_sum(x, y, y[:, :3]), log_density, lambda x, y: squared_distances(x, y).argmin(1)],
    ids=["product", "logsumexp", "argmin"],
)
def test_nothing_of_size_n_by_m_is_stored(function, width, target):
    program = lowered(function, (200_000, width), (200_000, width), target=target)._compiled.program
    assert sum(buffer.spec.nbytes for buffer in program.buffers[2:]) < 100e6
