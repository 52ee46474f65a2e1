"""Reductions whose axes, as they are written, would suit no schedule."""

import numpy as np
import pytest

from tests.passes.harness import H100, ZEN, accurate, exact, lowered

CASES = {
    "masked": lambda x, y: x.T[y.T > 0].sum(),
    "inner product": lambda x, y: np.vdot(x.T, y.T),
    "one is dense": lambda x, y: (x.T.ravel() * y.ravel()).max(),
    "sliced": lambda x, y: np.dot(x[:, 1:].ravel(), y[:, :-1].ravel()),
    "positions": lambda x, y: (x.T.ravel() + y.T.ravel()).argmax(),
}


@pytest.mark.parametrize("target", ["own", "gpu"])
@pytest.mark.parametrize("case", CASES)
def test_results_are_kept(case, target):
    exact(CASES[case], *np.random.default_rng(0).integers(-9, 9, (2, 67, 90)).astype(np.float32), target=target)


@pytest.mark.parametrize("case", ["masked", "inner product"])
def test_a_transposed_array_is_read_in_vectors(case):
    assert "float4" in lowered(CASES[case], (4096, 2048), (4096, 2048)).kernels[0].source


def energy(x, y):
    return np.abs(x[:, None] - y).sum(), ((x[:, None] - y) ** 2).sum(-1).min()


@pytest.mark.parametrize("target", ["own", "gpu"])
def test_totals_over_all_pairs(target):
    rng = np.random.default_rng(0)
    exact(energy, *(rng.integers(-3, 4, (n, 3)).astype(np.float32) for n in (401, 350)), target=target)


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
def test_a_total_over_all_pairs_has_register_tiles_and_that_of_an_array_does_not(target):
    for count in (700, 1777, 4000, 9000):
        assert lowered(energy, (count, 3), (count - 9, 3), target=target).kernels[0].name.startswith("pairwise")
    assert "9000" not in lowered(lambda x: np.abs(x).sum(), (9000, 7000), target=target).explain().replace("63000", "")


def group_norm(x, gain):
    y = x.reshape(len(x), 8, -1)
    y = ((y - y.mean(2, keepdims=True)) / y.std(2, keepdims=True)).reshape(x.shape) * gain[:, None, None]
    return y * np.tanh(y) + x


@pytest.mark.parametrize("target", ["own", "gpu"])
def test_a_group_norm_is_accurate(target):
    rng = np.random.default_rng(0)
    accurate(group_norm, *(rng.standard_normal(shape, np.float32) for shape in ((3, 24, 9, 7), 24)), target=target)


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
def test_a_group_norm_with_its_epilogue_is_one_kernel(target):
    assert len(lowered(group_norm, (128, 64, 28, 28), (64,), target=target).kernels) == 1
