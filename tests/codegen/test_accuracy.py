"""The functions that Plait computes itself, over sweeps of their whole range.

PLAIT_SWEEP sets the number of points, and `pytest -s` prints each largest error.
"""

import os

import numpy as np
import pytest

from plait.codegen import arithmetic
from plait.ir.elementwise import OPERATIONS
from plait.ir.spec import FLOAT16, FLOAT32, FLOAT64
from tests.codegen.expressions import Case, complaint, default_target, evaluate, samples, ulps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

POINTS = int(os.environ.get("PLAIT_SWEEP", 1 << 18))
BOUNDS = {**dict.fromkeys(("exp", "exp2", "expm1", "tanh", "log", "log2", "log1p", "sin", "cos"), 3), "tan": 4}


def sweep(dtype):
    """Every float16. Otherwise evenly spaced bit patterns, ordinary numbers, and the hardest places."""
    if dtype == FLOAT16:
        return np.arange(1 << 16, dtype=np.uint16).view(FLOAT16)
    count, info, rng = POINTS // 8, np.finfo(dtype), np.random.default_rng(0)
    bits = np.arange(2 * count, dtype=f"u{dtype.itemsize}") * ((1 << info.bits) // (2 * count) - 1)
    spans = [rng.uniform(-limit, limit, count) for limit in (1, 2, 12, info.maxexp + info.nmant + 2)]
    near_one = 1 + rng.standard_normal(count) * 10 ** rng.uniform(-8, -1, count)
    near_right_angles = np.floor(2 ** rng.uniform(0, 32, count)) * (np.pi / 2)
    return np.concatenate([bits.view(dtype), *spans, near_one, near_right_angles], dtype=dtype)


def check(bounds, operands, precision):
    dtype, target = operands[0].dtype, default_target()
    cases = {
        name: Case(arithmetic.operation(name, dtype, 8, target, precision), operands[: len(row.operands)], dtype)
        for name, row in OPERATIONS.items()
        if name in bounds
    }
    report = ""
    for name, got in evaluate(cases, 8, target).items():
        wide = [x.astype(np.longdouble if dtype == FLOAT64 else FLOAT64) for x in cases[name].operands]
        true = OPERATIONS[name].meaning(*wide)
        error = ulps(got, true)
        print(f"{dtype} {name} ({precision}): {error.max():.2f} ulp")
        report += complaint(name, error > bounds[name], wide, got, true)
    assert not report, report


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32, FLOAT64], ids=str)
def test_elementary_functions_stay_within_their_bounds(dtype):
    check(dict.fromkeys(BOUNDS, 1) if dtype == FLOAT16 else BOUNDS, (sweep(dtype),), "exact")


def test_powers_stay_within_four_ulp():
    bases = sweep(FLOAT32)
    exponents = np.random.default_rng(0).uniform(-40, 40, len(bases)) / np.log2(abs(bases), dtype=FLOAT64)
    check({"power": 4}, (bases, exponents.astype(FLOAT32)), "exact")


@pytest.mark.portable
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_extreme_operands_spoil_neither_their_own_lane_nor_others(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    small = info.tiny * np.array([0, 2**-20, *rng.uniform(0.25, 2, 40)], dtype)
    pool = np.array([*small, info.max, info.max / 7, np.inf, np.nan, 1, -2, *np.exp(rng.uniform(-80, 80, 20))], dtype)
    operands = rng.choice(pool, 1 << 14), rng.choice(np.array([*pool, *[0.1, 0.5, -0.75, 3] * 9], dtype), 1 << 14)
    check({"power": 4, "fmod": 0}, operands, "exact")


def test_terms_of_a_sum_stay_within_two_ulp():
    check({"divide": 2, "sqrt": 2}, samples(FLOAT32, POINTS), "sum")


@pytest.mark.parametrize("reach", [1, 40, 127])
def test_quotients_and_roots_are_exact_where_no_lane_is_special(reach):
    rng = np.random.default_rng(0)
    mantissas = np.concatenate([rng.uniform(1, 2, 1 << 12), 2 - np.arange(1, 9) / 2**23, 1 + np.arange(8) / 2**23])
    a, b = np.ldexp(rng.choice(mantissas, (2, 1 << 21)), rng.integers(-reach, reach, (2, 1 << 21))).astype(FLOAT32)
    target, operands = default_target(), {"divide": (a, b), "sqrt": (a,)}
    cases = {name: Case(arithmetic.operation(name, FLOAT32, 4, target), x, FLOAT32) for name, x in operands.items()}
    for name, got in evaluate(cases, 4, target).items():
        np.testing.assert_array_equal(got, OPERATIONS[name].meaning(*operands[name]), err_msg=name)


def test_fast_math_is_close_on_ordinary_numbers():
    target, x = default_target(), np.linspace(0.1, 3, 1024, dtype=FLOAT32)
    rows = [
        OPERATIONS[name] for name in ("divide", "sqrt", "exp", "exp2", "log", "log2", "log10", "sin", "cos", "tanh")
    ]
    operands = (x, x[::-1].copy())
    cases = {
        row: Case(arithmetic.operation(row.name, FLOAT32, 4, target, "fast"), operands[: len(row.operands)], FLOAT32)
        for row in rows
    }
    for row, got in evaluate(cases, 4, target).items():
        np.testing.assert_allclose(got, row.meaning(*cases[row].operands), rtol=1e-3, atol=1e-5, err_msg=row.name)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_round_values_are_exact(dtype):
    target, n = default_target(), np.arange(-120, 120).astype(dtype)
    zero, one, powers = np.zeros_like(n), np.ones_like(n), np.ldexp(dtype.type(1), n.astype(int))
    known = {"exp": (zero, one), "cos": (zero, one), "log": (one, zero), "tanh": (n * n + 20, one)}
    known |= {"exp2": (n, powers), "log2": (powers, n)}
    cases = {name: Case(arithmetic.operation(name, dtype, 4, target), (x,), dtype) for name, (x, _) in known.items()}
    for name, got in evaluate(cases, 4, target).items():
        np.testing.assert_array_equal(got, known[name][1], err_msg=name)


@pytest.mark.portable
@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64], ids=str)
def test_the_exponential_of_a_nonpositive_number_has_the_same_bits(dtype):
    x, target = np.concatenate([-np.abs(sweep(dtype))[8:], np.array([0, -np.inf] * 4, dtype)]), default_target()
    kinds = ("exact", "nonpositive")
    found = evaluate({k: Case(arithmetic.operation("exp", dtype, 8, target, k), (x,), dtype) for k in kinds}, 8, target)
    np.testing.assert_array_equal(found["nonpositive"], found["exact"])
