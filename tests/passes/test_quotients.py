"""Division by a constant is correctly rounded, however it is done."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plait.passes.quotients import reciprocal
from plait.testing import assert_same
from tests.passes.harness import jit, lowered
from tests.strategies import define

QUICK = ["np.rint(x / d)", "(x / d) ** 2", "(x + 0.055) / d", "1 - x / d", "x.astype(np.int16) / x.dtype.type(d)"]
GENERAL = ["x / d", "np.floor(x / d)", "x / d * 2.0**90", "x / d > 0", "np.maximum(x / d, 0)", "x / d + x[::-1]"]


def quotient(form, divisor):
    return define(f"def f(x, d={divisor!r}):\n    return {form}\n")["f"]


@pytest.mark.parametrize("target", ["own", "gpu"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("divisor", [3.0, -20.0, 0.1, 255.0, 2 - 2.0**-23, 2 - 2.0**-52, 1e-6, 1e30])
def test_quotients_are_correctly_rounded(divisor, dtype, target):
    bits = np.random.default_rng(0).integers(0, 2**64, 1 << 16, np.uint64)
    halves, ends = (np.arange(-999, 999) + 0.5) * divisor, [0.0, -0.0, np.inf, -np.inf, np.finfo(dtype).max]
    x = np.concatenate([bits.view(dtype), np.arange(-999, 999), halves, ends], dtype=dtype)
    with np.errstate(all="ignore"):
        for function in (quotient(form, divisor) for form in QUICK + GENERAL):
            assert_same(jit(function, target)(x), function(x))


@given(st.floats(2.0**-19, 2.0**19, width=32) | st.integers(1, 2**23 - 1).map(lambda n: 1 + n / 2**23))
def test_every_mantissa_of_float32(divisor):
    x = np.arange(2**23, 2**24, dtype=np.float32)
    if parts := reciprocal(divisor, x.dtype):
        result = jit(lambda x, high, low: x * high + np.abs(x * low))(x, *np.float32(parts))
        assert np.array_equal(result, x / np.float32(divisor))
    else:
        assert np.float32(divisor).view(np.uint32) % 64 or np.frexp(divisor)[0] == 0.5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_division_stays_only_where_a_tiny_quotient_could_show(dtype):
    for form in QUICK + GENERAL:
        graph = lowered(quotient(form, 0.3), (10_000,), dtype=dtype).optimized
        assert any(node.op.label == "divide" for node in graph) == (form in GENERAL), form
