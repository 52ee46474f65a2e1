"""Reductions of flattened arrays that are not dense."""

import numpy as np
import pytest

from tests.passes.harness import exact, lowered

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
