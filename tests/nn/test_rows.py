"""Norms, activations and attention, against SciPy and their definitions in float64."""

import numpy as np
import pytest
from scipy import special, stats

import plait
from plait import nn
from tests.strategies import BFLOAT16
from tests.tracer.evaluated import Evaluated

rng = np.random.default_rng(0)
X, W, B = rng.normal(1, 3, (2, 6, 5, 6)), rng.normal(size=6), rng.normal(size=6)
PLANE = (slice(None), None, None)

ACTIVATIONS = {
    nn.erf: special.erf,
    nn.relu: lambda x: x.clip(0),
    nn.relu6: lambda x: x.clip(0, 6),
    nn.leaky_relu: lambda x: np.maximum(x, x / 100),
    nn.elu: lambda x: np.where(x > 0, x, special.expm1(x)),
    nn.sigmoid: special.expit,
    nn.silu: lambda x: x * special.expit(x),
    nn.gelu: lambda x: x * special.ndtr(x),
    (lambda x: nn.gelu(x, True)): lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    nn.softplus: lambda x: np.logaddexp(0, x),
    nn.mish: lambda x: x * np.tanh(np.logaddexp(0, x)),
    nn.hard_sigmoid: lambda x: (x + 3).clip(0, 6) / 6,
    nn.hard_swish: lambda x: x * (x + 3).clip(0, 6) / 6,
}
NORMS = {
    (lambda x, w, b: nn.softmax(x, 1)): lambda x, w, b: special.softmax(x, 1),
    (lambda x, w, b: nn.log_softmax(x)): lambda x, w, b: special.log_softmax(x, -1),
    (lambda x, w, b: nn.layer_norm(x, w, b, eps=0)): lambda x, w, b: stats.zscore(x, -1) * w + b,
    (lambda x, w, b: nn.rms_norm(x, w, eps=0)): lambda x, w, b: x / np.linalg.norm(x, axis=-1)[..., None] * 6**0.5 * w,
    (lambda x, w, b: nn.group_norm(x, 3, w, b, eps=0)): (
        lambda x, w, b: stats.zscore(x.reshape(6, -1), 1).reshape(x.shape) * w[PLANE] + b[PLANE]
    ),
    (lambda x, w, b: nn.group_norm(x, 6, w, eps=0, channels_last=True)): (
        lambda x, w, b: stats.zscore(x.reshape(2, -1, 6), 1).reshape(x.shape) * w
    ),
    (lambda x, w, b: nn.batch_norm(x, b, abs(w), w, b, eps=0.5)): (
        lambda x, w, b: (x - b[PLANE]) / np.sqrt(abs(w) + 0.5)[PLANE] * w[PLANE] + b[PLANE]
    ),
}


@pytest.mark.parametrize("runner", [lambda f: f, Evaluated, plait.jit], ids=["numpy", "traced", "device"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (BFLOAT16, 8e-3), (np.float32, 2e-6)])
def test_activations_and_norms(runner, dtype, tolerance):
    def everything(line, x, w, b):
        return [f(line) for f in ACTIVATIONS] + [f(x, w, b) for f in NORMS]

    arguments = [a.astype(dtype) for a in (np.r_[np.linspace(-9, 9, 91), -500, 500], X, W, B)]
    line, *rest = (a.astype(np.float64) for a in arguments)
    expected = [f(line) for f in ACTIVATIONS.values()] + [f(*rest) for f in NORMS.values()]
    for y, wanted in zip(runner(everything)(*arguments), expected, strict=True):
        assert y.dtype == dtype
        np.testing.assert_allclose(y.astype(float), wanted, rtol=tolerance, atol=2e-6 if dtype == np.float32 else 1e-4)


def test_float16_norms_do_not_overflow():
    x = np.float16([[60000, -60000, 30000, -30000]])
    np.testing.assert_allclose(nn.layer_norm(x), stats.zscore(x.astype(float), 1), rtol=1e-3)


def test_log_softmax_keeps_a_probability_near_one():
    y = nn.log_softmax(np.float32([[0, -20, -np.inf], [1, 1, -np.inf]]))
    np.testing.assert_allclose(y[:, 0], [-np.exp(-20), -np.log(2)], rtol=1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 4e-3), (BFLOAT16, 3e-2), (np.float32, 4e-6)])
@pytest.mark.parametrize("kind", ["causal", "boolean", "additive"])
def test_attention_streams(dtype, tolerance, kind):
    rng = np.random.default_rng(1)
    q, k, v = (rng.normal(size=(2, heads, 96, 32)).astype(dtype) for heads in (4, 2, 2))
    keep = np.tri(96, dtype=bool) if kind == "causal" else rng.random((2, 1, 1, 96)) < 0.8
    bias = np.where(keep, 0, -np.inf)
    mask = {"causal": None, "boolean": keep, "additive": bias.astype(dtype)}[kind]
    scores = np.einsum("bhqd,bhkd->bhqk", q.astype(float), k[:, [0, 0, 1, 1]]) / 32**0.5
    expected = special.softmax(scores + bias, -1) @ v[:, [0, 0, 1, 1]]

    layer = plait.jit(lambda *arrays: nn.attention(*arrays, causal=kind == "causal"))
    assert "streaming_attention" in layer.lower(q, k, v, mask).explain()
    for y in layer(q, k, v, mask), nn.attention(q, k, v, mask, causal=kind == "causal"):
        assert y.dtype == dtype
        np.testing.assert_allclose(y.astype(float), expected, atol=tolerance)
