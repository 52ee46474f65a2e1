"""Every operation, cast and constant against NumPy, in scalars and vectors."""

from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import pairwise, product

import numpy as np
import pytest

import plait
from plait.codegen import arithmetic
from plait.codegen.ctext import Code, type_name
from plait.ir.elementwise import OPERATIONS
from plait.ir.spec import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, is_float, is_half, kind_of
from plait.ir.target import Target
from plait.testing.strategies import DTYPES
from tests.codegen.expressions import (
    LANES,
    Case,
    complaint,
    default_target,
    differs,
    evaluate,
    run,
    samples,
    special_values,
    ulps,
)
from tests.strategies import BFLOAT16

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@cache
def operands_of(dtype):
    common = samples(dtype)
    fixed = {BOOL: samples(BOOL)[2], INT32: samples(INT32)[1]}
    rows = [row for row in OPERATIONS.values() if kind_of(dtype) in row.kinds]
    operands = {row.name: tuple(fixed.get(d, common[k]) for k, d in enumerate(row.operands)) for row in rows}
    if dtype.kind == "i":
        operands["power"] = (common[0], common[1] & np.iinfo(dtype).max)
    return operands


@cache
def results_of(dtype, lanes):
    target = default_target()
    cases = {
        name: Case(arithmetic.operation(name, dtype, lanes, target), operands, OPERATIONS[name].result or dtype)
        for name, operands in operands_of(dtype).items()
    }
    results = evaluate(cases, lanes, target)
    # Kernels do these on float16's bits, since a GPU's conversion to float32 drops the sign of a NaN.
    for name in ("signbit", "copysign") * is_half(dtype):
        results[name] = plait.jit(OPERATIONS[name].meaning)(*operands_of(dtype)[name])
    return results


def fused(a, b, c):
    """a * b + c in float64, rounded once."""
    if not np.isfinite([a, b, c]).all() or a == 0 or b == 0:
        return np.float64(np.longdouble(a) * b + c)
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    return float(exact) if abs(exact) < 2**1024 - 2**970 else np.inf * (1 if exact > 0 else -1)


def wrong_elements(name, dtype, operands, got):
    meaning = np.vectorize(fused) if (name, dtype) == ("fma", FLOAT64) else OPERATIONS[name].meaning
    if OPERATIONS[name].approximate and is_float(dtype):
        true = meaning(*(x.astype(np.longdouble) for x in operands))
        return ulps(got, true) > (1 if is_half(dtype) else 4), true
    expected = meaning(*operands)
    wrong = differs(got, expected)
    if name in ("maximum", "minimum", "fmax", "fmin") or (name, dtype) == ("nextafter", FLOAT16):
        # Which of 0.0 and -0.0 NumPy picks depends on its version, the dtype, the processor and the position.
        wrong &= ~((operands[0] == 0) & (operands[1] == 0) & differs(*operands) & (got == 0))
    if name == "exponent":
        # C leaves it open, and NumPy gives 0 or -1 by processor.
        expected = np.where(np.isfinite(operands[0]), expected, 0)
        wrong = got != expected
    return wrong, expected


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_scalar_operations_match_numpy(dtype):
    report = ""
    for name, got in results_of(dtype, 1).items():
        operands = operands_of(dtype)[name]
        wrong, expected = wrong_elements(name, dtype, operands, got)
        report += complaint(name, wrong, operands, got, expected)
    assert not report, report


@pytest.mark.parametrize("lanes", LANES[1:])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_vectors_give_the_bits_of_scalars(dtype, lanes):
    report = ""
    for name, got in results_of(dtype, lanes).items():
        expected = results_of(dtype, 1)[name]
        report += complaint(name, differs(got, expected), operands_of(dtype)[name], got, expected)
    assert not report, report


@pytest.mark.parametrize("lanes", LANES)
def test_casts_match_numpy(lanes):
    target, inputs = default_target(), {dtype: samples(dtype)[1] for dtype in DTYPES}
    # Halfway between two float16 values, and either side of it by less than a float32 can tell.
    inputs[FLOAT64][-3:] = 1 + 2.0**-11 + np.array([-1, 0, 1]) * 2.0**-40
    inputs[FLOAT64][-10:-7] = 1 + 2.0**-8 + np.array([-1, 0, 1]) * 2.0**-40
    inputs[INT32][-3:] = inputs[INT64][-3:] = -(2**30) - 2**22 + np.array([-1, 0, 1])
    inputs[FLOAT64][-7:-3] = 2.0**32 - 0.5, 2.0**31 + 0.5, -(2.0**31) - 0.5, 2.0**64 - 2048
    cases = {(a, b): Case(arithmetic.cast(a, b, lanes, target), (inputs[a],), b) for a in DTYPES for b in DTYPES}
    report = ""
    for (source, to), got in evaluate(cases, lanes, target, aligned=False).items():
        x = inputs[source]
        expected = x.astype(to)
        if is_float(source) and to.kind in "iu":
            whole, limits = np.trunc(x.astype(FLOAT64)), np.iinfo(to if to.itemsize >= 4 else INT32)
            inside = (whole >= limits.min) & (whole < float(limits.max + 1))
            wrapped = np.where(inside, whole, 0).astype(limits.dtype).astype(to)
            expected = np.where(inside, wrapped, got if limits.kind == "u" else np.array(limits.min).astype(to))
        report += complaint(f"{source} to {to}", differs(got, expected), [x], got, expected)
    assert not report, report


@pytest.mark.parametrize("half", [FLOAT16, BFLOAT16], ids=str)
def test_every_half_survives_a_round_trip_and_ties_go_to_even(half):
    target, halves = default_target(), np.arange(1 << 16, dtype=np.uint16).view(half)
    ties = halves.astype(FLOAT32) / 2 + np.nextafter(halves, half.type(np.inf)).astype(FLOAT32) / 2
    near = [np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)]
    for lanes in (1, 8):
        cases = {k: Case(arithmetic.cast(FLOAT32, half, lanes, target), (x,), FLOAT32) for k, x in enumerate(near)}
        results = evaluate({**cases, "widened": Case(Code("{0}"), (halves,), FLOAT32)}, lanes, target)
        assert not differs(results["widened"], halves.astype(FLOAT32)).any()
        for k, x in enumerate(near):
            assert not differs(results[k], x.astype(half).astype(FLOAT32)).any()


def test_constants_are_exact():
    values = [x for dtype in DTYPES for x in (*special_values(dtype), *samples(dtype)[0][4088:4104])]
    cases = {k: Case(arithmetic.constant(x), (), x.dtype) for k, x in enumerate(values)}
    results = evaluate({**cases, "length": Case(Code("{0}"), (np.zeros(16, INT32),), INT32)}, 1, default_target())
    assert [x for k, x in enumerate(values) if differs(results[k], np.full(16, x)).any()] == []


def test_constants_are_readable():
    values = np.float32(0.1), np.float64(-2), np.float32(1e-8), np.uint32(7), np.int64(5), np.True_
    assert [arithmetic.constant(x).template for x in values] == ["0.1f", "(-2.0)", "1e-08f", "7U", "5L", "1"]


@pytest.mark.parametrize("lanes", LANES)
def test_lanes_move_between_scalars_and_vectors(lanes):
    target, cases, expected = default_target(), {}, {}
    for dtype in DTYPES:
        x = samples(dtype)[2]
        scalars = [arithmetic.lane(dtype, lanes, k) for k in reversed(range(lanes))]
        cases[dtype, "reversed"] = Case(arithmetic.pack(dtype, lanes).of(*scalars), (x,), dtype)
        cases[dtype, "last"] = Case(arithmetic.broadcast(dtype, lanes).of(scalars[0]), (x,), dtype)
        expected[dtype, "reversed"] = x.reshape(-1, lanes)[:, ::-1].ravel()
        expected[dtype, "last"] = np.repeat(x[lanes - 1 :: lanes], lanes)
    stored = np.arange(len(x)).astype(np.uint8)
    cases["any byte"], expected["any byte"] = Case(Code("{0}"), (stored.view(BOOL),), BOOL), stored != 0
    assert [key for key, got in evaluate(cases, lanes, target).items() if differs(got, expected[key]).any()] == []


@pytest.mark.gpu_schedules
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_vectors_pass_through_every_address_space(kind, aligned):
    target, start = replace(default_target(), kind=kind), 16 if aligned else 1
    route = [("x", "global"), ("shared", "local"), ("own", "private"), ("out", "global")]
    helpers, moves, declarations = {}, [], []
    x = np.random.default_rng(0).integers(1, 256, (len(LANES) * 4, 256), np.uint8)
    expected = np.zeros_like(x)
    for row, (dtype, lanes) in enumerate(product((BOOL, FLOAT16, FLOAT32, INT64), LANES)):
        element = type_name(arithmetic.storage_dtype(dtype))
        declarations += [
            f"__{space} {element} {name}{row}[32] __attribute__((aligned(128)));" for name, space in route[1:3]
        ]
        declarations += [
            f"__global {element} *{name}{row} = (__global {element} *)({name} + {row * 256});" for name in ("x", "out")
        ]
        for (source, here), (to, there) in pairwise(route):
            value = arithmetic.load(dtype, lanes, target, aligned, here).of(Code(f"{source}{row}[{start}]"))
            move = arithmetic.store(dtype, lanes, target, aligned, there).of(Code(f"{to}{row}[{start}]"), value)
            helpers |= dict.fromkeys(move.helpers)
            moves.append(f"{move.template};")
        moved = row, slice(start * dtype.itemsize, (start + lanes) * dtype.itemsize)
        expected[moved] = x[moved]
    out = np.zeros_like(x)
    head = "__kernel void test(__global uchar *x, __global uchar *out) {"
    run("\n".join([*helpers, head, *declarations, *moves, "}"]), target, 1, [x, out])
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_product_and_a_sum_round_separately(lanes):
    target, cases = default_target(), {}
    for dtype in (FLOAT16, BFLOAT16, FLOAT32, FLOAT64):
        add, multiply = (arithmetic.operation(name, dtype, lanes, target) for name in ("add", "multiply"))
        cases[dtype] = Case(add.of(multiply, Code("{2}")), samples(dtype), dtype)
    for dtype, got in evaluate(cases, lanes, target).items():
        a, b, c = cases[dtype].operands
        assert not differs(got, a * b + c).any()


@pytest.mark.parametrize("lanes", [1, 4])
def test_division_and_roots_are_exact_without_the_drivers_help(lanes):
    target = replace(default_target(), exact_divide=False, float64=False)
    a, b, _ = samples(FLOAT32, 1 << 18)
    operands = {"divide": (a, b), "floor_divide": (a, b), "sqrt": (a,)}
    cases = {name: Case(arithmetic.operation(name, FLOAT32, lanes, target), x, FLOAT32) for name, x in operands.items()}
    for name, got in evaluate(cases, lanes, target).items():
        expected = OPERATIONS[name].meaning(*operands[name])
        assert not complaint(name, differs(got, expected), operands[name], got, expected)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_a_target_without_float64_sees_no_double(kind):
    target = Target(kind, float64=False, exact_divide=False)
    dtypes = [dtype for dtype in DTYPES if dtype != FLOAT64]
    codes = [arithmetic.cast(a, b, 4, target) for a in dtypes for b in dtypes]
    codes += [
        arithmetic.operation(r.name, d, 4, target) for r in OPERATIONS.values() for d in dtypes if kind_of(d) in r.kinds
    ]
    assert not [code for code in codes if "double" in str(code)]
    assert "fp64" not in str(arithmetic.pragmas(target))


@pytest.mark.portable
def test_float64_remainders_of_vectors_with_zeros():
    x = np.tile([0.0, 25.0], 8)
    for function in (np.remainder, np.fmod, np.floor_divide):
        np.testing.assert_array_equal(plait.jit(function)(x, 3.0), function(x, 3.0))
