"""Products that are reduced without being stored, and those of which one triangle is computed."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.passes.harness import H100, ZEN, accurate, exact, lowered, targets
from tests.passes.test_products import attention
from tests.passes.test_reductions import softmax

TIERS = ("mma", "wgmma")
both = pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])


def nearest(a, b):
    return ((a * a).sum(-1)[..., None] - 2 * a @ b.mT + (b * b).sum(-1)[..., None, :]).argmin(-1)


def best(a, b):
    scores = np.einsum("...id,...jd->...ij", a, b)
    return scores.max(-2), scores.argmax(-2)


def hinge(a, b):
    return (np.maximum(a @ b.mT - 1, 0) * b[..., None, :, 0]).sum(-1)


def above(a, b):
    return (a @ b.mT > 3).sum(-1)


def logsumexp(a, b):
    scores = a @ b.mT / 8
    top = scores.max(-1, keepdims=True)
    return top + np.log(np.exp(scores - top).sum(-1, keepdims=True))


@st.composite
def operands(draw, dtypes):
    """Small integers, whose products are exact and often tie."""
    rng, dtype = np.random.default_rng(draw(st.integers(0, 999))), draw(st.sampled_from(dtypes))
    batch, depth = draw(st.sampled_from([(), (2,)])), draw(st.sampled_from([20, 64, 150]))
    counts = draw(st.sampled_from([(40, 700), (130, 33), (64, 256), (301, 129)]))
    return [rng.integers(-1, 3, (*batch, count, depth)).astype(dtype) for count in counts]


@given(st.sampled_from([nearest, best, above]), operands(["f2", "f4", "f8"]), st.booleans(), targets(*TIERS))
def test_streamed_extremes_and_counts(function, args, has_nan, target):
    args[1][..., 17, 3] = np.nan if has_nan else 0
    with mock.patch("plait.passes.streaming._SMALLEST", 0):
        exact(function, *args, target=target)


@given(st.sampled_from([hinge, logsumexp]), operands(["f4", "f8"]), targets(*TIERS))
def test_streamed_sums(function, args, target):
    with mock.patch("plait.passes.streaming._SMALLEST", 0):
        accurate(function, *(x / x.dtype.type(3) for x in args), target=target)


@pytest.mark.gpu_schedules
@pytest.mark.parametrize("depth", [20, 150])
def test_a_streamed_reduction_on_a_gpu(depth):
    a, b = (np.random.default_rng(n).integers(-1, 3, (n, depth)).astype(np.float32) for n in (20, 150))
    with mock.patch("plait.passes.streaming._SMALLEST", 0):
        exact(nearest, a, b, target="gpu")


@both
@pytest.mark.parametrize("function", [nearest, best, hinge, above, logsumexp])
def test_nothing_as_large_as_the_product_is_stored(function, target):
    low = lowered(function, (50_000, 64), (60_000, 64), target=target)
    assert "streaming_reduction" in low.explain()
    assert max(node.size for kernel in low.kernels for node in kernel.outputs) <= 50_000 * 64


@both
@pytest.mark.parametrize(
    "function", [lambda a, b: ((s := a @ b.T).max(1), s), lambda a, b: ((s := a @ b.T).max(1), s.min(0))]
)
def test_a_product_with_another_use_is_not_streamed(function, target):
    assert "streaming_reduction" not in lowered(function, (5000, 64), (6000, 64), target=target).explain()


@both
@pytest.mark.parametrize(
    "function",
    [lambda x: (x @ x.T).max(1), lambda x: attention(x, x, x[:, :64]), lambda x: nearest(x, x[::-1])[1:]],
    ids=["symmetric", "symmetric attention", "sliced"],
)
def test_what_is_streamed_stays_so(function, target):
    low = lowered(function, (20_000, 512), target=target)
    assert max(node.size for kernel in low.kernels for node in kernel.outputs) <= 20_000 * 512


@both
@pytest.mark.parametrize(
    "function",
    [
        lambda q, k: (softmax(s := q @ k.T) @ k, s.max(1)),
        lambda q, k: softmax((s := q @ k.T) - s.mean(1, keepdims=True)) @ k,
        lambda q, k: softmax((s := q @ k.T) + s.T) @ k,
    ],
    ids=["reduced", "centred", "mirrored"],
)
def test_attention_whose_scores_have_another_use_keeps_its_tiled_products(function, target):
    low = lowered(function, (5000, 64), (5000, 64), target=target)
    assert "streaming_attention" not in low.explain() and low.explain().count("contraction by") == 2


def covariance(x):
    centred = x - x[..., :1, :]
    return centred.mT @ centred / 4


def gram(x):
    return np.maximum(x @ x.mT, 7)


@given(
    st.sampled_from([covariance, gram]),
    st.sampled_from([(100, 130), (2, 300, 97), (257, 333), (2100, 140)]),
    st.sampled_from(["f2", "f4", "f8", "i4"]),
    targets(*TIERS),
)
def test_symmetric_products(function, shape, dtype, target):
    x = np.random.default_rng(0).integers(-1, 2, shape).astype(dtype)
    with mock.patch("plait.passes.symmetry._SAVED", 1e6):
        exact(function, x[:400] if function is gram else x, target=target)


@both
def test_only_a_long_product_with_its_own_transpose_is_mirrored(target):
    def fires(function, *shapes):
        return "symmetric_product" in lowered(function, *shapes, target=target).explain()

    assert fires(covariance, (100_000, 512)) and fires(gram, (4096, 4096))
    assert not fires(gram, (4096, 32)) and not fires(lambda x: x @ x, (4096, 4096))
    assert not fires(lambda x: x[1:] @ x[:-1].T, (4096, 4096))
