"""Index arithmetic against brute force. Each expression is built twice: as an Index, and as a table of its values."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait.ir.index import ZERO, Index, Var, axes_of, flatten, unflatten
from tests.ir.strategies import full_shapes, reshapes

# Examples are cheap, and each simplification needs a rare coincidence of factors.
thorough = settings(max_examples=8 * settings().max_examples)

grids = st.tuples(*[st.sampled_from([1, 2, 3, 4, 6, 8, 13])] * 3)
divisors = st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12, 24])
scales = st.sampled_from([1, -1, 0, 2, 3, 4, 6, 8, 12, -2, -4, -6, 7])


def clamp(value, n):
    return value.clamp(n) if isinstance(value, Index) else np.clip(value, 0, n - 1)


def affine(axes, scales, offset):
    return axes[0] * scales[0] + axes[1] * scales[1] + axes[2] * scales[2] + offset


def nests(inner):
    return st.one_of(
        st.tuples(st.sampled_from([operator.floordiv, operator.mod, operator.mod, clamp]), inner, divisors),
        st.tuples(st.sampled_from([operator.add, operator.sub]), inner, inner | st.integers(-9, 9)),
        st.tuples(st.just(operator.mul), inner, scales),
    )


leaves = st.tuples(st.just(affine), st.tuples(scales, scales, scales), st.integers(-30, 30))
expressions = st.recursive(leaves, nests, max_leaves=5)


def compute(expression, axes):
    if isinstance(expression, int):
        return expression
    function, left, right = expression
    return affine(axes, left, right) if function is affine else function(compute(left, axes), compute(right, axes))


def table(index, shape):
    return np.broadcast_to(index.evaluate(dict(enumerate(np.indices(shape)))), shape)


def assert_describes(index, values):
    """Everything that `index` claims is true of these values."""
    np.testing.assert_array_equal(table(index, values.shape), values)
    assert index.low <= values.min() <= values.max() <= index.high
    for n in (2, 3, 4):
        assert not index.multiple_of(n) or not (values % n).any()
    for axis, extent in enumerate(values.shape):
        var, steps = Var(axis, extent), np.diff(values, axis=axis)
        assert var in index.free or not steps.any()
        assert index.stride(var) is None or (steps == index.stride(var)).all()


@thorough
@given(expressions, grids)
def test_any_nest_agrees_with_brute_force(expression, shape):
    assert_describes(compute(expression, axes_of(shape)), compute(expression, np.indices(shape)))


@thorough
@given(expressions, divisors, scales, grids)
def test_quotient_and_remainder_recombine(expression, n, scale, shape):
    index = compute(expression, axes_of(shape))
    assert_describes(index // n * (n * scale) + index % n * scale, compute(expression, np.indices(shape)) * scale)


@thorough
@given(expressions, grids, st.tuples(*[st.tuples(st.sampled_from([operator.mod, clamp]), expressions)] * 3), grids)
def test_substitution_is_composition(outer, outer_shape, inner, shape):
    inside = [(confine, expression, n) for (confine, expression), n in zip(inner, outer_shape, strict=True)]
    values = {Var(axis, n): compute(inside[axis], axes_of(shape)) for axis, n in enumerate(outer_shape)}
    expected = compute(outer, [compute(expression, np.indices(shape)) for expression in inside])
    assert_describes(compute(outer, axes_of(outer_shape)).substitute(values), expected)


@given(leaves, grids)
def test_affine_bounds_and_strides_are_exact(expression, shape):
    index, values = compute(expression, axes_of(shape)), compute(expression, np.indices(shape))
    assert (index.low, index.high) == (values.min(), values.max())
    for axis, extent in enumerate(shape):
        assert index.stride(Var(axis, extent)) == (expression[1][axis] if extent > 1 else 0)


@given(expressions, expressions, grids)
def test_the_order_of_terms_does_not_matter(first, second, shape):
    a, b = compute(first, axes_of(shape)), compute(second, axes_of(shape))
    assert a + b == b + a
    assert hash(a + b) == hash(b + a)
    assert a - a == ZERO


@given(full_shapes)
def test_flatten_and_unflatten_are_row_major(shape):
    size = math.prod(shape)
    assert_describes(flatten(axes_of(shape), shape), np.arange(size).reshape(shape))
    point = unflatten(*axes_of((size,)), shape)
    for index, expected in zip(point, np.unravel_index(np.arange(size), shape), strict=True):
        assert_describes(index, expected)


@thorough
@given(full_shapes, st.data())
def test_an_address_survives_any_shape(shape, data):
    address, other = flatten(axes_of(shape), shape), data.draw(reshapes(shape))
    assert flatten(unflatten(address, other), other) == address
    assert unflatten(address, shape) == axes_of(shape)


I, J = axes_of((5, 8))  # noqa: E741


@pytest.mark.parametrize(
    ("index", "text"),
    [
        ((I * 8 + J) // 8, "i0"),
        ((I * 8 + J) % 8, "i1"),
        ((I * 8 + J) // 16, "((i0) // 2)"),
        (J // 2 // 2, "((i1) // 4)"),
        (J % 4 % 2, "((i1) % 2)"),
        (J.clamp(8), "i1"),
        ((J + 9).clamp(8), "7"),
        ((J - 1).clamp(8), "clamp(i1 - 1, 8)"),
    ],
)
def test_ranges_simplify(index, text):
    assert repr(index) == text
