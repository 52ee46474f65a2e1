"""Attention passes over the keys that a mask hides."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plait
from plait.ir.evaluator import evaluate
from plait.ir.graph import Graph
from plait.testing.strategies import seeds
from tests.passes.harness import H100, ZEN, accurate, jit, lowered, targets
from tests.strategies import define

MASKS = {
    "causal": "i >= j",
    "later": "i + 3 < j",
    "window": "np.abs(i - j) < 20",
    "blocks": "i // 70 == j // 50",
    "lengths": "j < lengths[:, None, None]",
    "triangle": "np.tril(np.ones((len(i), len(j)), bool), 5)",
}
FORMS = [
    "np.where(m, s, -np.inf)",
    "np.where(~m, -1e4, s)",
    "s + np.where(m, 0, -np.inf).astype(s.dtype)",
    "(1 - m.astype(s.dtype)) * -3e4 + np.tanh(s / 3) * 3",
    "s - (~m).astype(s.dtype) * 2e4",
    "np.where(j % 7 > 0, np.where(m, s + k[:, None, :, 0], -np.inf), -np.inf)",
]
SOURCE = """
def f(q, k, v, lengths):
    i, j = np.arange(q.shape[1])[:, None], np.arange(k.shape[1])
    m, s = {}, q @ k.mT * 0.2
    s = {}
    w = np.exp(s - s.max(-1, keepdims=True))
    return w / w.sum(-1, keepdims=True) @ v
"""
always = mock.patch("plait.passes.masking._WORTH", {True: 0, False: 0})
both = pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])


def masked(mask, form):
    return define(SOURCE.format(MASKS[mask], form))["f"]


def operands(seed, queries, keys, head=32, dtype="f4"):
    rng = np.random.default_rng(seed)
    arrays = (rng.standard_normal((2, n, width)) for n, width in ((queries, head), (keys, head), (keys, 40)))
    return *(x.astype(dtype) for x in arrays), rng.integers(1, keys, 2)


@given(st.data(), st.sampled_from(list(MASKS)), st.sampled_from(FORMS), targets("mma", "wgmma"))
def test_masked_attention(data, mask, form, target):
    sizes = [data.draw(st.sampled_from(c)) for c in ([40, 150, 300], [70, 256, 401], [20, 64, 200], ["f2", "f4", "f8"])]
    with always:
        accurate(masked(mask, form), *operands(data.draw(seeds), *sizes), target=target)


@pytest.mark.gpu_schedules
def test_a_window_on_a_gpu():
    with always:
        accurate(masked("window", FORMS[0]), *operands(0, 140, 150, 20), target="gpu")


@given(st.sampled_from(FORMS), st.integers(0, 2), st.sampled_from([np.nan, np.inf, 3e6]), targets("wgmma"))
def test_a_hidden_key_counts_when_it_does_in_numpy(form, position, value, target):
    function, args = masked("causal", form), operands(0, 400, 400)
    args[position][1, 5 if position == 0 else -1, 3] = value
    with always, np.errstate(all="ignore"):
        np.testing.assert_allclose(jit(function, target)(*args), function(*args), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("form", FORMS[:-1])
def test_the_first_and_last_keys_are_those_of_the_mask(form):
    args = operands(0, 100, 100)
    with always:
        graph = plait.jit(masked("window", form), device=H100).lower(*args).optimized
    (within,) = (node for node in graph if node.op.label == "within")
    first, last = evaluate(Graph(graph.inputs, within.args[1:]), list(args[: len(graph.inputs)]))
    assert np.array_equal([first.ravel(), last.ravel()], np.clip(np.add(np.arange(100), [[-19], [19]]), 0, 99))


@both
@pytest.mark.parametrize("form", FORMS)
def test_a_long_mask_is_searched_once_and_never_stored(form, target):
    low = lowered(masked("causal", form), *[(4, 30_000, 64)] * 3, (4,), target=target)
    assert "skip_masked_keys" in low.explain()
    assert max(node.size for kernel in low.kernels for node in kernel.outputs) == 4 * 30_000 * 64
    assert sum(kernel.stage == "run" for kernel in low.kernels) <= 4


@both
@pytest.mark.parametrize(("form", "length"), [("s - np.abs(i - j).astype(s.dtype)", 8192), (FORMS[0], 64)])
def test_a_bias_and_a_short_mask_are_left_alone(form, length, target):
    (kernel,) = lowered(masked("causal", form), *[(4, length, 64)] * 3, (4,), target=target).kernels
    assert "within" not in kernel.contents
