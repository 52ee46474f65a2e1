"""Kernels that serve many sizes, and those that are made quick to build."""

import numpy as np
import pytest

import plait
from plait import nn
from plait.api import programs
from plait.codegen import generate, sharing
from plait.ir import schedule
from tests.passes import harness


def layer_norm(x):
    return ((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5),)


def columns(x):
    return x.sum(0), x.argmax(0)


def rows(x):
    return x.argmin(1), np.log(np.exp(x).sum(1))


def whole(x):
    return x.sum(), x.max()


def shifted(x):
    return (x[1:, ::-1] - x[:-1] * x[0], x.T + 1)


def in_place(x):
    x[1:] *= 3
    return (x,)


def arrays(count, seed, least=(2, 65)):
    rng = np.random.default_rng(seed)
    return [
        rng.standard_normal((rng.integers(least[0], 300), rng.integers(least[1], 700)), np.float32)
        for _ in range(count)
    ]


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_DIR", "")
    for table in ("_versions", "_lineages"):
        monkeypatch.setattr(sharing, table, type(getattr(sharing, table))())


def test_after_a_few_sizes_another_needs_no_new_kernel():
    jitted = plait.jit(layer_norm, device=plait.Target("cpu"))
    names = [jitted.lower(x).kernels[0].name for x in arrays(30, 0) if x.shape[1] % 64]
    assert len(set(names[:3])) == 3
    assert len(set(names[3:])) == 1
    assert jitted.lower(arrays(1, 0)[0]).kernels[0].name == names[0]


@pytest.mark.parametrize("function", [layer_norm, columns, rows, whole, shifted, in_place])
@pytest.mark.parametrize("target", ["own", "own eager"])
def test_a_general_kernel_gives_the_bits_of_a_fitted_one(function, target, monkeypatch):
    for x in [*arrays(1, 1), np.random.default_rng(2).standard_normal((2, 70), np.float32)]:
        results = []
        for general in (False, True):
            monkeypatch.setattr(generate, "keeps_changing", lambda *_, general=general: general)
            monkeypatch.setattr(programs, "_recent", {})
            results.append(harness.jit(function, target)(x.copy()))
        for fitted, general, expected in zip(*results, function(x.copy()), strict=True):
            assert np.asarray(fitted).tobytes() == np.asarray(general).tobytes()
            np.testing.assert_allclose(general, expected, rtol=1e-4, atol=1e-4)


def test_a_long_formula_of_few_elements_is_made_quick_to_build(monkeypatch):
    def chain(x):
        for k in range(24):
            x = np.tanh(x) + k if bin(k).count("1") % 2 else np.tanh(x - k)
        return x

    monkeypatch.setattr(schedule, "_LONG_FORMULA", 32)
    small, large = np.linspace(-1, 30, 100), np.linspace(-1, 30, 5000)
    jitted = plait.jit(chain, device="cpu")
    assert ["call_tanh" in jitted.lower(x).kernels[0].source for x in (small, large)] == [True, False]
    np.testing.assert_allclose(jitted(small), chain(small), rtol=1e-12)


def test_constants_are_transposed_in_scalars():
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((1, 40, 12, 12), np.float32), rng.standard_normal((70, 40, 3, 3), np.float32)
    frozen = weights.copy()
    frozen.flags.writeable = False
    jitted = plait.jit(lambda x: nn.conv(x, frozen), device="cpu")
    (prepared,) = (kernel for kernel in jitted.lower(x).kernels if kernel.stage == "prepare")
    assert "float16" not in prepared.source
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    np.testing.assert_allclose(jitted(x), np.einsum("nchwij,ocij->nohw", windows, weights), atol=2e-4)
