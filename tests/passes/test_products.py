"""Matrix products and attention, on every tier."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16

from plait import nn
from plait.codegen.ctext import Code
from plait.testing.strategies import laid_out, seeds, small_values
from tests.passes.harness import H100, ZEN, accurate, exact, jit, lowered, targets
from tests.passes.test_reductions import softmax
from tests.strategies import define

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
    st.sampled_from(["f2", bfloat16, "f4", "f8"]),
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
        data.draw(st.sampled_from(c)) for c in ([33, 64, 150], [40, 64, 259], [20, 64, 100, 420], [24, 64, 70, 300])
    )
    q, k, v = (
        rng.standard_normal((2, *shape)).astype(dtype) for shape in ((queries, head), (keys, head), (keys, width))
    )
    with mock.patch("plait.passes.attention_tiles.MOST_STORED", 0):
        accurate(function, q, k, v, target=target)


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize(("head", "width"), [(64, 64), (1000, 100)])
@pytest.mark.parametrize("function", [attention, causal, divided_last])
def test_attention_is_one_streaming_kernel(function, head, width, dtype, target):
    low = lowered(function, *[(16, 1024, head)] * 2, (16, 1024, width), target=target, dtype=dtype)
    *checks, kernel = low.kernels
    assert kernel.name.startswith("contraction")
    # A mask's checks may come first, and give a few numbers for each position.
    assert not checks or function is causal
    assert all(node.size <= 1024 for check in checks for node in check.outputs)


def test_wide_values_stream_on_a_gpu_once_their_scores_are_large():
    counts = [len(lowered(attention, *[(4, n, 512)] * 3, target=t).kernels) for t in (H100, ZEN) for n in (1024, 16384)]
    assert counts == [3, 1, 1, 1]


@pytest.mark.parametrize(
    "function",
    [lambda q, k, v: softmax(q @ k.mT, axis=-2) @ v, lambda q, k, v: ((p := softmax(q @ k.mT)) @ v, p)],
    ids=["softmax along the queries", "weights are a result"],
)
def test_what_only_looks_like_attention_is_left_alone(function):
    assert "streaming_attention" not in lowered(function, *[(16, 1024, 64)] * 3).explain()


@pytest.mark.parametrize("target", ["own", *TIERS])
def test_attention_on_widened_halves_has_float32_accuracy(target):
    halves = np.random.default_rng(0).standard_normal((3, 2, 64, 64)).astype(np.float16)
    result = jit(lambda *x: attention(*(each.astype(np.float32) for each in x)), target)(*halves)
    np.testing.assert_allclose(result, attention(*halves.astype(float)), atol=2e-6, rtol=0)


@given(st.lists(st.sampled_from(["f2", "f4", "f8"]), min_size=3, max_size=3), st.booleans(), targets(*TIERS))
def test_attention_in_mixed_dtypes(dtypes, has_integers, target):
    """`scores / np.sqrt(d)`, for one, is float64."""
    first, middle, last = dtypes
    q, k, v = np.random.default_rng(0).integers(-2, 3, (3, 2, 70, 36))
    args = *(x.astype("i4" if has_integers else first) for x in (q, k)), v.astype(last)
    for dtype, scaled in (middle, lambda s: s.astype(middle) / 8), ("f8", lambda s: s / np.sqrt(64)):
        result = jit(lambda q, k, v, scaled=scaled: softmax(scaled(q @ k.mT)) @ v, target)(*args)
        assert result.dtype == (softmax(scaled(args[0] @ args[1].mT)) @ args[2]).dtype
        np.testing.assert_allclose(result, softmax(q @ k.mT / 8) @ v, rtol=0, atol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
def test_attention_that_a_numpy_scalar_widens_still_streams(target):
    low = lowered(lambda q, k, v: softmax(q @ k.mT / np.sqrt(64)) @ v, *[(16, 1024, 64)] * 3, target=target)
    assert low.kernels[-1].name.startswith("contraction_dot_attend")
    assert max(node.size for kernel in low.kernels for node in kernel.outputs) == 16 * 1024 * 64


@pytest.mark.parametrize("target", TIERS)
def test_bfloat16_attention(target):
    halves = np.random.default_rng(0).standard_normal((3, 2, 150, 64)).astype(bfloat16)
    result = jit(nn.attention, target)(*halves)
    np.testing.assert_allclose(result.astype(float), attention(*halves.astype(float)), atol=2**-8, rtol=2**-8)


@pytest.mark.parametrize(("function", "count"), [(np.matmul, 2), (nn.attention, 3)])
def test_bfloat16_reaches_tensor_cores(function, count):
    (kernel,) = lowered(function, *[(16, 128, 128)] * count, dtype=bfloat16).kernels
    assert "f32.bf16.bf16" in kernel.source


def convolve(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w)


def residual_block(weights):
    for w in weights:
        w.flags.writeable = False

    def block(x):
        x = np.maximum(convolve(x, weights[0]), 0)
        return np.maximum(convolve(np.maximum(convolve(x, weights[1]) - 1, 0), weights[2]) + x, 0)

    return block


@given(st.sampled_from(["f2", "f4"]), st.sampled_from([(1, 24, 9, 7), (2, 32, 6, 6)]), targets(*TIERS))
def test_convolutions_with_packed_weights(dtype, shape, target):
    rng = np.random.default_rng(0)
    weights = [(rng.random((shape[1], shape[1], 3, 3)) < 0.02).astype(dtype) for _ in range(3)]
    exact(residual_block(weights), rng.integers(-1, 2, shape).astype(dtype), target=target)


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
def test_a_convolution_fuses_its_padding_and_epilogue_and_its_weights_are_packed_once(target):
    low = lowered(
        residual_block([np.ones((64, 64, 3, 3), "f2") * k for k in (1, 2, 3)]),
        (32, 64, 56, 56),
        target=target,
        dtype="f2",
    )
    run = [kernel for kernel in low.kernels if kernel.stage == "run"]
    assert [kernel.name.split("_")[0] for kernel in run] == ["map", "contraction", "contraction", "contraction"]
    assert run[1].outputs[0].shape == (32, 56, 56, 64)
    assert len(run) < len(low.kernels)


@given(st.data(), sides, sides, sides, st.sampled_from(["f2", "f4", "f8", "i4"]), st.booleans(), targets())
def test_products_with_a_constant(data, m, k, n, dtype, on_the_left, target):
    rng, batch = np.random.default_rng(data.draw(seeds)), data.draw(st.sampled_from([(), (3,)]))
    k *= data.draw(st.sampled_from([1, 9]))
    x, w = (rng.integers(-1, 2, (*batch[: data.draw(st.integers(0, 1))], *s)).astype(dtype) for s in ((m, k), (k, n)))
    w = data.draw(st.sampled_from([w, w.mT.copy()]))
    w.flags.writeable = False
    w = w if w.shape[-2:] == (k, n) else w.mT
    exact(lambda x: np.maximum(w.mT @ x.mT if on_the_left else x @ w, -3), x, target=target)


def test_a_cpu_packs_a_constant_once_and_not_on_each_call():
    w = np.arange(512 * 500, dtype=np.float32).reshape(512, 500).copy()
    w.flags.writeable = False
    packing, product = lowered(lambda x: x @ w, (49, 512), target=ZEN).kernels
    assert (packing.stage, product.stage) == ("prepare", "run")
    assert "__local float panels" not in product.source


def perceptron(x, up, down):
    return np.maximum(x @ up, 0) @ down + x


@pytest.mark.parametrize("target", ["own", "wgmma"])
def test_the_float16_option_rounds_operands_and_intermediates(target):
    rng = np.random.default_rng(0)
    # Once these two are rounded, their product is exact in any order. So every device rounds it to the same halves.
    x, up = (np.float32(rng.integers(-99, 99, shape) / 512 * (1 + 2**-13)) for shape in ((100, 72), (72, 200)))
    down = rng.standard_normal((200, 72), "f4") / 8

    def rounded(a):
        return a.astype("f2").astype("f4")

    result = jit(perceptron, target, float16=True)(x, up, down)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, rounded(np.maximum(rounded(x) @ rounded(up), 0)) @ rounded(down) + x, atol=4e-6)
    assert np.abs(result - perceptron(x, up, down)).max() > 1e-4


def test_the_float16_option_stores_float16_and_reaches_float16_tensor_cores():
    low = lowered(perceptron, (4096, 1024), (1024, 4096), (4096, 1024), float16=True)
    assert {node.dtype.name for kernel in low.kernels[:-1] for node in kernel.outputs} == {"float16"}
    assert all("f32.f16.f16" in kernel.source for kernel in low.kernels if kernel.name.startswith("contraction"))


def test_a_refused_tensor_core_kernel_falls_back_to_the_portable_tier(monkeypatch, caplog):
    monkeypatch.setattr(
        "plait.codegen.engines.Mma.settle", lambda self, pending=0: self.m.do(Code("no_such_function()"))
    )
    a = np.random.default_rng(0).integers(-2, 3, (192, 320)).astype("f2")
    exact(lambda a: a @ a.T - 5, a, target="mma")
    assert "portable ones take its place" in caplog.text


@pytest.mark.parametrize("target", ["own", "gpu"])
def test_attention_does_not_overflow_on_large_values(target):
    rng = np.random.default_rng(0)
    q, k = (rng.standard_normal((2, n, 32), "f4") / 10 for n in (64, 300))
    accurate(attention, q, k, rng.uniform(1e37, 2e37, (2, 300, 32)).astype("f4"), target=target)
