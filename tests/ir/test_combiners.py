"""Reductions against NumPy, and the laws that let a kernel merge states in any grouping."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from plait.ir.combiners import COMBINERS
from plait.ir.elementwise import OPERATIONS
from plait.ir.primitives import Reduce
from tests.ir.graphs import assert_same, run_primitive
from tests.ir.strategies import axes_in, full_shapes, shapes

UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "fmax": np.fmax,
    "fmin": np.fmin,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
# Sums and products of these are exact in any order, and ties are common.
EXACT_FLOATS = st.sampled_from([0.0, 1.0, -1.0, np.inf, -np.inf, np.nan])


def exact_arrays(kinds, shape):
    choices = [hnp.arrays(dtype, shape) for dtype in map(np.dtype, ["?", "i1", "u4", "i8"]) if dtype.kind in kinds]
    floats = [hnp.arrays(dtype, shape, elements=EXACT_FLOATS) for dtype in ("f4", "f8") if "f" in kinds]
    return st.one_of(choices + floats)


def apply(name, *operands):
    return OPERATIONS[name].meaning(*operands)


def test_every_combiner_is_tested_here():
    assert set(COMBINERS) == {*UFUNCS, "argmax", "argmin", "sumexp", "attend", "moments"}


@pytest.mark.parametrize("name", UFUNCS)
@given(data=st.data())
def test_a_simple_reduction_is_its_ufuncs(name, data):
    ufunc = UFUNCS[name]
    array = data.draw(exact_arrays(OPERATIONS[ufunc.__name__].kinds, full_shapes if ufunc.identity is None else shapes))
    axes = data.draw(axes_in(array.shape))
    with np.errstate(all="ignore"):
        assert_same(run_primitive(Reduce(name, axes), array), ufunc.reduce(array, axes, array.dtype, keepdims=True))


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@given(array=exact_arrays("iuf", hnp.array_shapes(min_dims=2, max_dims=2, max_side=9)))
def test_the_first_nan_or_else_the_first_best_wins(name, array):
    best, position = run_primitive(Reduce(name, (1,)), array, np.arange(array.shape[1]))
    assert_same(position, getattr(np, name)(array, axis=1, keepdims=True))
    assert_same(best, np.take_along_axis(array, position, axis=1))


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@given(array=exact_arrays("iuf", st.integers(1, 9)), data=st.data())
def test_positions_merge_in_any_order_and_append_in_order(name, array, data):
    combiner = COMBINERS[name]
    states = [
        (combiner.identity[0](array.dtype), combiner.identity[1](np.dtype(int))),
        *zip(array, range(9), strict=False),
    ]
    states = [(np.array(value, array.dtype), position) for value, position in states]
    expected = getattr(np, name)(array)
    assert combiner.append(apply, states)[1] == expected
    assert combiner.merge(apply, data.draw(st.permutations(states)))[1] == expected


@given(hnp.arrays(float, st.integers(0, 20), elements=st.floats(-30, 30) | st.just(-np.inf)), st.sampled_from([0, 1e4]))
def test_sumexp_bears_offsets_and_masks(array, offset):
    x = array + offset
    one = np.array(1.0)
    top, total = run_primitive(Reduce("sumexp", (0,)), x, one)
    assert top == x.max(initial=-np.inf)
    np.testing.assert_allclose(total * np.exp(top - offset), np.exp(x - offset).sum(), rtol=1e-12)
    states = [(value, one) for value in [-np.inf, *x]]
    np.testing.assert_allclose(COMBINERS["sumexp"].merge(apply, states), (top[0], total[0]), rtol=1e-12)


@given(hnp.arrays(float, st.integers(1, 40), elements=st.integers(-99, 99)), st.sampled_from([0, 1e9]))
def test_moments_do_not_cancel_on_a_large_offset(array, offset):
    x, one, zero = array + offset, np.array(1.0), np.array(0.0)
    expected = (len(x), x.mean(), array.var() * len(x))
    np.testing.assert_allclose(np.ravel(run_primitive(Reduce("moments", (0,)), one, x, zero)), expected, 1e-6, 1e-9)
    states = [(one, np.array(value), zero) for value in x]
    np.testing.assert_allclose(COMBINERS["moments"].merge(apply, states), expected, 1e-6, 1e-9)


@given(hnp.arrays(float, st.integers(1, 20), elements=st.floats(-30, 30)), st.sampled_from([0, 1e4]))
def test_attend_weighs_values_by_the_softmax(scores, offset):
    x, values = np.append(scores + offset, -np.inf), np.arange(1.0, len(scores) + 2)
    _, total, weighted = run_primitive(Reduce("attend", (0,)), x, np.array(1.0), values)
    np.testing.assert_allclose(weighted / total, np.average(values, weights=np.exp(x - x.max())), rtol=1e-12)
