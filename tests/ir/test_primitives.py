"""Each primitive's types and meaning against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from plait.ir.elementwise import OPERATIONS
from plait.ir.primitives import Cast, Concatenate, Contraction, Elementwise, Gather, Iota, Literal, Update
from plait.ir.spec import DTYPES, FLOAT16, FLOAT32, INT32
from tests.ir.graphs import assert_same, numbered, run_primitive
from tests.ir.strategies import full_shapes, shapes

dtypes = st.sampled_from(DTYPES)
NOT_IN_NUMPY = {
    "mantissa": lambda x: np.frexp(x)[0],
    "exponent": lambda x: np.frexp(x)[1],
    "within": lambda x, first, last: np.broadcast_arrays(x, first, last)[0],
    "fma": lambda a, b, c: (np.longdouble(a) * b + c).astype(a.dtype),
}


def samples(dtype):
    if dtype.kind == "f":
        return np.array([0.0, -0.0, 0.5, -1.5, 3, np.finfo(dtype).max, np.inf, -np.inf, np.nan], dtype)
    return np.array([0, 1] if dtype.kind == "b" else [0, 1, 3, 70, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_is_numpys_for_each_dtype_that_it_takes(name):
    row = OPERATIONS[name]
    for dtype in (dtype for dtype in DTYPES if dtype.kind in row.kinds):
        operands = [samples(dtype if fixed is None else fixed) for fixed in row.operands]
        if name == "power" and dtype.kind == "i":
            operands[1] = operands[1].clip(0)  # NumPy refuses negative integer powers.
        operands = np.meshgrid(*operands, sparse=True)
        with np.errstate(all="ignore"):
            expected = (NOT_IN_NUMPY.get(name) or getattr(np, name))(*operands)
        assert_same(run_primitive(Elementwise(name), *operands), expected)


def test_fma_rounds_once():
    a, minus_one = np.array(1 + 2**-13, FLOAT32), np.array(-1, FLOAT32)
    assert run_primitive(Elementwise("fma"), a, a, minus_one) == 2**-12 + 2**-26 != a * a + minus_one


@settings(max_examples=4 * settings().max_examples)
@given(hnp.mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_dims=4))
def test_operands_broadcast(case):
    mask, a, b = map(numbered, case.input_shapes)
    operands = np.asarray(mask % 2 == 0), a, np.asarray(-b)
    assert_same(run_primitive(Elementwise("where"), *operands), np.where(*operands))


@given(hnp.arrays(dtypes, shapes), dtypes)
def test_cast(array, dtype):
    with np.errstate(all="ignore"):
        assert_same(run_primitive(Cast(dtype), array), array.astype(dtype))


@given(hnp.arrays(dtypes, ()))
def test_a_literal_keeps_its_bits(value):
    assert run_primitive(Literal.of(value, value.dtype)).tobytes() == value.tobytes()


def test_literals_compare_by_bits():
    assert Literal.of(0.0, FLOAT32) != Literal.of(-0.0, FLOAT32)
    assert Literal.of(0, FLOAT32) != Literal.of(0, INT32)
    assert Literal.of(np.nan, FLOAT32) == Literal.of(np.nan, FLOAT32)


@pytest.mark.parametrize("extent", [0, 1, 128])
def test_iota(extent):
    assert_same(run_primitive(Iota(extent, np.dtype(np.int8))), np.arange(extent, dtype=np.int8))


@given(full_shapes, st.data())
def test_concatenate_undoes_split(shape, data):
    array, axis = numbered(shape), data.draw(st.integers(0, len(shape) - 1))
    cuts = sorted(data.draw(st.lists(st.integers(0, shape[axis]), max_size=3)))
    assert_same(run_primitive(Concatenate(axis), *np.split(array, cuts, axis)), array)


@given(shapes, st.data())
def test_update_assigns_to_a_slice_of_a_copy(shape, data):
    starts = tuple(data.draw(st.integers(0, n)) for n in shape)
    steps = tuple(data.draw(st.integers(1, 3)) for _ in shape)
    box = tuple(slice(a, data.draw(st.integers(a, n)), s) for a, s, n in zip(starts, steps, shape, strict=True))
    base, expected = numbered(shape), numbered(shape)
    expected[box] = value = np.asarray(-1 - base[box])
    assert_same(run_primitive(Update(starts, steps), base, value), expected)
    assert_same(base, numbered(shape))


@given(full_shapes, st.data())
def test_gather_broadcasts_and_clamps_its_indices(shape, data):
    index_shapes = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=len(shape), min_side=0)).input_shapes
    signed = hnp.integer_dtypes(endianness="=")
    indices = [data.draw(hnp.arrays(signed, s, elements=st.integers(-2, 7))) for s in index_shapes]
    expected = np.ravel_multi_index(indices, shape, mode="clip")
    assert_same(run_primitive(Gather(), numbered(shape), *indices), expected)


@given(st.tuples(*[st.integers(0, 3)] * 4), st.sampled_from(["i1", "i8", "f4", "f8"]), st.data())
def test_contraction_is_a_sum_of_products(extents, dtype, data):
    labels = st.lists(st.integers(0, 3), unique=True).map(tuple)
    left, right = data.draw(labels), data.draw(labels)
    result = tuple(label for label in data.draw(labels) if label in left + right)
    a, b = (numbered([extents[label] for label in side]).astype(dtype) for side in (left, right))
    expected, used = np.zeros([extents[label] for label in result], np.int64), sorted({*left, *right})
    for point in np.ndindex(*(extents[label] for label in used)):
        i, j, k = (tuple(point[used.index(label)] for label in side) for side in (left, right, result))
        expected[k] += int(a[i]) * int(b[j])
    assert_same(run_primitive(Contraction(left, right, result), a, b), expected.astype(dtype))


def test_a_float16_contraction_accumulates_in_float32():
    a, b = np.array([60000, 60000, 1, -60000, -60000], FLOAT16), np.ones(5, FLOAT16)
    assert_same(run_primitive(Contraction((0,), (0,), ()), a, b), np.float16(1))
