"""Matrix products and attention, on every tier."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.passes.harness import H100, ZEN, accurate, exact, jit, lowered, targets
from tests.passes.test_reductions import softmax
from tests.strategies import define, laid_out, seeds, small_values

sides = st.sampled_from([1, 7, 17, 24, 40, 64, 67, 136])
FORMS = ["a @ b", "(a @ b).mT.copy()", "np.maximum(a @ b + b[..., :1, :], 0)", "(a + 1) @ np.abs(b)", "(a @ b).sum(-1)"]
TIERS = ("mma", "wgmma")


@pytest.mark.portable
@pytest.mark.gpu_schedules
@given(
    st.data(), sides, sides, sides, st.sampled_from(["f2", "f4", "f8", "i4"]), st.sampled_from(FORMS[:-1]), targets()
)
def test_products(data, m, k, n, dtype, form, target):
    rng, batch = np.random.default_rng(data.draw(seeds)), data.draw(st.sampled_from([(), (), (2,)]))
    a, b = (
        small_values(rng, (*batch, m, k), dtype),
        small_values(rng, (*batch[: data.draw(st.integers(0, 1))], k, n), dtype),
    )
    a, b = (data.draw(st.sampled_from([x, x.mT.copy().mT]) | laid_out(x)) for x in (a, b))
    exact(define(f"def f(a, b):\n    return {form}\n")["f"], a, b, target=target)


@given(
    st.data(),
    sides.filter(lambda n: n > 16),
    st.sampled_from([64, 77, 200, 2100]),
    st.sampled_from(["f2", "f4", "f8"]),
    st.sampled_from(TIERS),
)
def test_products_on_tensor_cores(data, m, k, dtype, target):
    rng, form = np.random.default_rng(data.draw(seeds)), data.draw(st.sampled_from(FORMS[:-1]))
    a, b = (
        rng.integers(-1, 2, shape).astype(dtype) for shape in ((m, k), (k, data.draw(st.sampled_from([64, 131, 264]))))
    )
    a, b = (data.draw(st.sampled_from([x, x.T.copy().T])) for x in (a, b))
    exact(define(f"def f(a, b):\n    return {form}\n")["f"], a, b, target=target)


@pytest.mark.parametrize("target", ["own", *TIERS])
@pytest.mark.parametrize("low", [-1, 1])
def test_a_float32_product_has_float32_accuracy(target, low):
    rng = np.random.default_rng(0)
    accurate(
        np.matmul, *(rng.uniform(low, 2, shape).astype(np.float32) for shape in ((256, 768), (768, 256))), target=target
    )


@pytest.mark.parametrize("target", TIERS)
def test_a_split_product_keeps_what_is_not_finite(target):
    rng = np.random.default_rng(0)
    a, b = (rng.uniform(1, 2, (256, 256)).astype(np.float32) for _ in "ab")
    a[0, 0], a[1, 1], a[2, 2], a[3, 3], a[4] = np.inf, -np.inf, np.nan, 1.3e30, 0
    b[0, :4], b[3, 5], b[7, 6], a[4, 9], b[9] = (0, 1, np.inf, 1e30), 1.7e30, np.inf, np.finfo("f4").max, 0.5
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(jit(np.matmul, target)(a, b), a @ b, rtol=2e-6)


def attention(q, k, v):
    return softmax(q @ k.mT / np.sqrt(q.shape[-1]).item()) @ v


def causal(q, k, v):
    scores = np.einsum("bid,bjd->bij", q, k) * 0.2
    allowed = np.arange(q.shape[1])[:, None] >= np.arange(k.shape[1])
    return np.einsum("bij,bjd->bid", softmax(np.where(allowed, scores, -np.inf)), v)


def divided_last(q, k, v):
    scores = q @ k.mT * 0.2 + k[:, None, :, 0]
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


@given(
    st.data(), st.sampled_from([attention, causal, divided_last]), st.sampled_from(["f2", "f4", "f8"]), targets(*TIERS)
)
def test_attention(data, function, dtype, target):
    rng = np.random.default_rng(data.draw(seeds))
    queries, keys, head, width = (
        data.draw(st.sampled_from(c)) for c in ([33, 64, 150], [40, 64, 259], [20, 64], [24, 64, 70])
    )
    q, k, v = (
        rng.standard_normal((2, *shape)).astype(dtype) for shape in ((queries, head), (keys, head), (keys, width))
    )
    accurate(function, q, k, v, target=target)


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("function", [attention, causal, divided_last])
def test_attention_is_one_streaming_kernel(function, dtype, target):
    (kernel,) = lowered(function, *[(16, 1024, 64)] * 3, target=target, dtype=dtype).kernels
    assert kernel.name.startswith("contraction")


@pytest.mark.parametrize(
    "function",
    [lambda q, k, v: softmax(q @ k.mT, axis=-2) @ v, lambda q, k, v: ((p := softmax(q @ k.mT)) @ v, p)],
    ids=["softmax along the queries", "weights are a result"],
)
def test_what_only_looks_like_attention_is_left_alone(function):
    assert "streaming_attention" not in lowered(function, *[(16, 1024, 64)] * 3).explain()
