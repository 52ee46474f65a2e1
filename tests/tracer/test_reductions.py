"""Reductions over dtypes, axes, shapes, strides and special values."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plait.testing.strategies import arrays, broadcastable, shapes
from plait.tracer.surface.folds import FOLDED
from tests.tracer.oracle import agree, jit

EXACT = [np.max, np.min, np.any, np.all, np.count_nonzero, np.nanmax, np.nanmin, np.ptp]
POSITIONS = [np.argmax, np.argmin, np.nanargmax, np.nanargmin]
MOMENTS = [np.mean, np.var, np.std, np.nanmean, np.nanvar, np.nanstd]
FOLDS = [np.add, np.maximum, np.fmin, np.logical_and, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor]


def each(functions):
    return pytest.mark.parametrize("function", functions, ids=lambda function: function.__name__)


def axes(x):
    some = (
        st.lists(st.integers(0, x.ndim - 1), unique=True).map(tuple) | st.integers(-x.ndim, x.ndim)
        if x.ndim
        else st.none()
    )
    return st.none() | some


@each(EXACT)
@given(arrays(special=True), st.booleans(), st.data())
def test_exact(function, x, keepdims, data):
    axis = data.draw(axes(x))
    agree(lambda x: function(x, axis=axis, keepdims=keepdims), x, signed_zeros=False, raises=True)


@each(POSITIONS)
@given(arrays(special=True), st.sampled_from([None, 0, 1, -1]), st.booleans())
def test_positions(function, x, axis, keepdims):
    agree(lambda x: function(x, axis, keepdims=keepdims), x, raises=True, order=True)


@each([np.sum, np.nansum])
@given(arrays(), st.sampled_from([None, "i8", "f4", "?"]), st.booleans(), st.data())
def test_sums(function, x, dtype, keepdims, data):
    axis = data.draw(axes(x))
    agree(lambda x: function(x, axis, dtype, keepdims=keepdims), x, signed_zeros=False, raises=True, order=True)


@given(arrays(shapes(max_dims=2, sides=(0, 1, 2, 3))), st.data())
def test_products(x, data):
    axis = data.draw(axes(x))
    agree(lambda x: x.prod(axis), x, raises=True)


@each(MOMENTS)
@given(arrays(shapes(sides=(1, 2, 3, 5, 0))), st.booleans(), st.data())
def test_moments(function, x, keepdims, data):
    """The axes are short because NumPy adds across strides one by one, and its own error grows with their length."""
    axis = data.draw(axes(x))
    if x.dtype.kind == "f":
        x[x == 3] = np.nan
    agree(lambda x: function(x, axis, keepdims=keepdims), x, ulps=8, signed_zeros=False, raises=True)


@each(FOLDS)
@given(arrays(), st.data())
def test_ufunc_reduce(function, x, data):
    axis, mask = data.draw(axes(x)), data.draw(arrays(broadcastable(x.shape), bool))
    agree(lambda x: function.reduce(x, axis), x, signed_zeros=False, raises=True)
    agree(lambda x, m: function.reduce(x, axis, initial=1, where=m), x, mask, signed_zeros=False, raises=True)


@pytest.mark.parametrize("ddof", [1, 2.5, 7])
def test_degrees_of_freedom(ddof):
    x = np.arange(15, dtype=np.float32).reshape(3, 5) ** 2
    agree(lambda x, d: (x.var(1, ddof=d), np.std(x, correction=d), np.nanvar(x, 1, ddof=d)), x, ddof, ulps=4)
    agree(lambda x: np.var(x, 1, ddof=ddof, where=x > 3), x, ulps=4)


def test_float16_accumulates_in_float32():
    agree(lambda x: (x.sum(), x.mean()), np.ones(5000, np.float16))


# With AVX-512, NumPy's own `reduce` of these reads a running total before it is written.
UNSTEADY = [np.arctan2, np.power]


@each(UNSTEADY)
def test_folds_that_numpy_gets_wrong(function):
    x = np.float64([1.5, 2, 0.5, -2, 3])
    expected = list(itertools.accumulate(x, function))
    total, totals = jit(lambda x: (function.reduce(x), function.accumulate(x)))(x)
    np.testing.assert_allclose([*totals, total], [*expected, expected[-1]], rtol=1e-14)


@each([function for function in FOLDED if function not in UNSTEADY])
@given(arrays(dtype=st.sampled_from(["?", "u1", "i4", "f8"]).map(np.dtype)), st.data())
def test_other_ufuncs_take_their_elements_in_order(function, x, data):
    axis, keywords = (
        data.draw(axes(x)),
        data.draw(st.sampled_from([{}, {"keepdims": True}, {"initial": 2}, {"initial": None}])),
    )
    agree(lambda x: function.reduce(x, axis, **keywords), x, ulps=16, scale=1, signed_zeros=False, raises=True)
    agree(lambda x: function.accumulate(x, axis), x, ulps=16, scale=1, signed_zeros=False, raises=True)
