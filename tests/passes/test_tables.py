"""Costly functions of bytes are looked up."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plait
from plait.testing import assert_same
from plait.testing.strategies import laid_out
from tests.passes.harness import H100, ZEN, jit, lowered
from tests.strategies import define

FORMS = [
    "(255 * (np.abs(v) / 255) ** 2.2).astype(np.uint8)",
    "np.sin(v * gain) + np.exp(-np.abs(v) * scale)",
    "np.sin(v * gain[:2, None, None]) * np.cos(v), np.tanh(v / 99) + np.cos(v) > 0",
    "(w := np.sin(v) + np.cos(v))[:, 1:] - w[:, :-1]",
    "(np.sin(v) * np.cos(v) + v[::-1]).max(1)",
    "np.gcd(x + x, 36)",
]


def function(form):
    return define(f"def f(x, gain, scale):\n    v = x.astype(np.float32)\n    return {form}\n")["f"]


@given(st.data(), st.sampled_from(FORMS), st.sampled_from(["u1", "i1"]), st.sampled_from(["own eager", "gpu eager"]))
def test_a_table_gives_the_same_bits(data, form, dtype, target):
    x = data.draw(laid_out(np.random.default_rng(0).integers(0, 256, (2, 333, 3)).astype(dtype)))
    args = x, np.float32([0.1, 0.02, 0.3]), 0.05
    result = jit(function(form), target)(*args)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("plait.passes.tables._LOOKUP", 1000)
        assert_same(result, jit(function(form), target)(*args))
    for ours, theirs in zip(
        *(r if isinstance(r, tuple) else [r] for r in (result, function(form)(*args))), strict=True
    ):
        np.testing.assert_allclose(ours.astype(float), theirs, atol=1e-5 if ours.dtype.kind == "f" else 1)


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
def test_only_costly_work_on_many_bytes_is_tabulated(target):
    def fires(form, length=100_000_000):
        low = lowered(function(form), plait.Spec((2, length, 3), np.uint8), (3,), (), target=target)
        return "tabulate_bytes" in low.explain()

    assert all(map(fires, FORMS))
    assert not fires("v / 255 * gain") and not fires(FORMS[0], 100) and not fires("np.sin(v * v[::-1]) ** 2.2")
