"""Broadcast, compute, reduce."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plait.testing.strategies import seeds, small_values
from tests.passes.harness import H100, ZEN, accurate, exact, limits, lowered, targets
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
    source = f"def f(x, y):\n    d = x[:, None, :] - y[None, :, :]\n    r = {distance}\n    return {reduction}\n"
    x, y = small_values(rng, (n, width), dtype), small_values(rng, (m, width), dtype)
    if x.dtype.kind == "f" and data.draw(st.booleans()):
        x.flat[rng.integers(x.size)] = data.draw(st.sampled_from([np.nan, np.inf]))
    exact(define(source)["f"], x, y, target=target, limits=limits)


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
