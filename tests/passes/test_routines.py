"""The kernels of scans, sorts and scatters, under every kind of schedule."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait.ir.spec import is_float
from tests.passes.harness import H100, ZEN, jit, lowered, targets
from tests.tracer.oracle import agree

FEW = settings(max_examples=max(settings().max_examples // 2, 1))
DTYPES = st.sampled_from(["f4", "f8", "i4", "i8", "u1", "f2", "bfloat16", "?"])
LINES = st.sampled_from(
    [((3001,), 0), ((9000,), 0), ((37, 5), 1), ((9, 100), 1), ((3, 700), 1), ((600, 3), 0), ((2, 19, 37), 1)]
)
"""Shapes with an axis: one long line, many short ones, and columns."""


def integers(shape, dtype, low=-9, high=9):
    """Whole numbers, whose sums are the same in any order. Those of two ranges are unrelated, so sums stay small."""
    return np.random.default_rng(high).integers(low, high, shape).astype(dtype)


def keys(shape, dtype):
    """Any bits at all, with repeats, and for floats both zeros and both signs of NaN."""
    rng = np.random.default_rng(2)
    x = rng.integers(0, 2 if dtype == "?" else 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[..., 0]
    special = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf] if is_float(x.dtype) else [0, 1]
    return np.where(rng.random(shape) < 0.2, rng.choice(np.array(special, dtype), shape), x)


def check(function, *args, target):
    agree(function, *args, compiled=jit(function, target))


def check_scan(target, line, dtype, ufunc=np.add):
    x = integers(line[0], dtype, -2, 3)
    check(lambda x: ufunc.accumulate(x, line[1], x.dtype), x, target=target)


def check_sort(target, line, dtype, function=np.sort):
    check(lambda x: function(x, line[1], stable=True), keys(line[0], dtype), target=target)


def check_scatter(target, places, count, rest, dtype, ufunc=None):
    def function(x, index, values):
        if ufunc:
            ufunc.at(x, index, values)
        else:
            x[index] = values

    index = integers(count, "i8", -places, places)
    index[count // 2 :: 2] = 1
    check(function, integers((places, *rest), dtype), index, integers((count, *rest), dtype, -2, 3), target=target)


@settings(FEW)
@given(targets(), LINES, DTYPES, st.sampled_from([np.add, np.add, np.maximum]))
def test_scan(target, line, dtype, ufunc):
    check_scan(target, line, dtype, ufunc)


@settings(FEW)
@given(targets(), LINES, DTYPES, st.sampled_from([np.sort, np.argsort]))
def test_sort(target, line, dtype, function):
    check_sort(target, line, dtype, function)


@settings(max_examples=max(settings().max_examples // 6, 1))
@given(
    st.sampled_from(["own", "narrow"]),
    st.tuples(st.integers(16, 70), st.sampled_from([16, 17, 31, 64, 100, 513])),
    st.sampled_from([0, 1]),
    DTYPES,
    st.sampled_from([np.sort, np.sort, np.argsort]),
)
def test_sort_of_many_lines(target, shape, axis, dtype, function):
    check_sort(target, (shape, axis), dtype, function)


@settings(FEW)
@given(
    targets(),
    st.sampled_from([(7, 5000, ()), (900, 700, ()), (300, 9, ()), (40, 600, (19,)), (5, 200, (2, 3))]),
    DTYPES,
    st.sampled_from([None, np.add, np.add, np.minimum]),
)
def test_scatter(target, sizes, dtype, ufunc):
    check_scatter(target, *sizes, dtype, ufunc)


def test_a_very_long_sort():
    check_sort("own", ((140_001,), 0), "f4", np.argsort)


@pytest.mark.parametrize("target", ["own eager", "gpu"])
@pytest.mark.parametrize("axis", [0, 1])
def test_each_line_has_its_own_indices(target, axis):
    def function(x, index):
        total = x.copy()
        np.add.at(total, (index, np.arange(30)) if axis == 0 else (slice(None), index[0]), 1)
        np.put_along_axis(x, index, index * 2, axis)
        return total

    check(function, integers((30, 30), "f4"), integers((30, 30), "i4"), target=target)


@pytest.mark.portable
def test_the_schedules_of_the_device():
    check_scan("own eager", ((3001,), 0), "f4")
    check_scan("own", ((20, 37), 0), "i8")
    check_sort("own eager", ((3001,), 0), "i2", np.argsort)
    check_sort("own", ((9, 37), 1), "f4")
    check_scatter("own eager", 900, 700, (), "f4")
    check_scatter("own eager", 7, 700, (19,), "f8", np.add)


@pytest.mark.gpu_schedules
def test_the_schedules_of_a_gpu():
    check_scan("gpu eager", ((10500,), 0), "f4")
    check_scan("gpu", ((70, 5), 0), "i4")
    check_sort("gpu", ((2500,), 0), "u1", np.argsort)
    check_sort("gpu", ((5, 19), 1), "f4")
    check_scatter("gpu", 90, 70, (3,), "f4")
    check_scatter("gpu", 7, 1100, (), "i4", np.add)
    check_scatter("gpu", 7, 200, (), "f4", np.add)


@pytest.mark.parametrize("target", ["own", "gpu"])
@pytest.mark.parametrize("shape", [(300_000,), (20_000, 16)])
def test_a_long_sum_stays_accurate(target, shape):
    x = np.random.default_rng(3).random(shape, np.float32)
    np.testing.assert_allclose(jit(lambda x: x.cumsum(0), target)(x), x.cumsum(0, float), rtol=4 * 2.0**-23)


def test_a_sum_keeps_infinities_and_negative_zeros():
    x = np.full((3, 500), -0.0, np.float32)
    x[1, 70], x[2, 100], x[2, 300] = np.inf, np.inf, -np.inf
    check(lambda x: x.cumsum(1), x, target="own")


def test_float_sums_are_the_same_on_every_run():
    rng = np.random.default_rng(4)
    index, weights = rng.integers(0, 1000, 100_000), rng.normal(size=100_000)
    function = jit(lambda index, weights: np.bincount(index, weights, 1000))
    assert len({function(index, weights).tobytes() for _ in range(5)}) == 1


def routines(x, index):
    y = np.sort(x).cumsum()
    y[index] = x
    return y, np.histogram(x, 9, (0, 1))[0]


def test_a_saved_program_runs(tmp_path):
    arguments = integers(40, "f4"), integers(40, "i4")
    plait.jit(routines).lower(*arguments).compile().save(tmp_path / "routines")
    agree(routines, *arguments, compiled=plait.load(tmp_path / "routines"))


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
def test_a_long_line_is_shared_among_all_units(target):
    (*_, last) = lowered(np.cumsum, (10**7,), target=target).explain().splitlines()
    assert "scan over" in last and "steps" in last
