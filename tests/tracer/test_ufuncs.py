"""Every ufunc, over dtypes, special values, shapes and strides."""

import itertools
import math
import operator

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

from plait.ir.spec import is_float
from plait.testing import assert_same
from plait.testing.strategies import DTYPES, arrays, broadcastable, dtypes, shapes, special_values
from plait.tracer.surface.loops import LOOPS
from tests.tracer.oracle import MANY, agree, jit

UFUNCS = sorted(LOOPS, key=lambda ufunc: ufunc.__name__)
INEXACT = """exp exp2 expm1 log log2 log10 log1p cbrt hypot power float_power logaddexp logaddexp2
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh""".split()  # noqa: SIM905
# NumPy's choice between 0.0 and -0.0 depends on the processor's instructions.
EITHER_ZERO = (np.maximum, np.minimum, np.fmax, np.fmin)
OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift eq ne lt le gt ge".split()  # noqa: SIM905


def tolerance(ufunc):
    # Where these two cross zero, NumPy's own error is that of adding a number near 1 to an operand.
    scale = 1 if ufunc in (np.logaddexp, np.logaddexp2) else 0
    return {
        "scale": scale,
        "ulps": 4 * (ufunc.__name__ in INEXACT),
        "signed_zeros": ufunc not in EITHER_ZERO,
        "raises": True,
    }


def test_every_real_ufunc_is_there():
    elementwise = {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.signature is None}
    assert elementwise - set(LOOPS) == {np.isnat}


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_special_values(ufunc):
    for dtype in DTYPES:
        values = special_values(dtype)
        second = special_values(np.dtype(np.int64)) if ufunc is np.ldexp else values
        if ufunc is np.power and dtype.kind == "i":
            second = second[second >= 0]
        if ufunc is np.reciprocal and not is_float(dtype):  # NumPy converts an infinity to an integer at 0.
            values = values[values != 0]
        agree(ufunc, *(values[:, None], second)[: ufunc.nin], **tolerance(ufunc))


@settings(max_examples=MANY)
@given(st.sampled_from([f for f in UFUNCS if f is not np.reciprocal]), shapes(), st.data())
def test_shapes_strides_and_promotion(ufunc, shape, data):
    operands = [data.draw(arrays(broadcastable(shape))) for _ in range(ufunc.nin)]
    agree(ufunc, *operands, order=True, **tolerance(ufunc))


@pytest.mark.parametrize("name", OPERATORS)
def test_python_scalars_are_weak(name):
    function = getattr(operator, name)
    ulps = 4 * (name == "pow")
    for dtype, scalar in itertools.product(["?", "u1", "i4", "u8", "f2", "bfloat16", "f4"], [True, 2, -1, 300, 0.5]):
        x = np.array([0, 1, 3], dtype)
        agree(function, x, scalar, ulps=ulps, raises=True)
        agree(lambda x, scalar=scalar: function(x, scalar), x, ulps=ulps, raises=True)
        agree(lambda x, scalar=scalar: function(scalar, x), x, ulps=ulps, raises=True)


@pytest.mark.parametrize("exponent", [-1, 0, 0.5, 1, 2, 3, 4, 2.5])
@pytest.mark.parametrize("dtype", ["f2", "bfloat16", "f4", "f8"])
def test_short_cuts_of_power(exponent, dtype):
    x = special_values(np.dtype(dtype))
    agree(lambda x: (x**exponent, np.power(x, exponent)), x, ulps=4)
    agree(lambda x, p: (x**p, np.power(x, p)), x, exponent, ulps=4)


@pytest.mark.parametrize("ufunc", [np.logaddexp, np.logaddexp2])
def test_sums_of_logarithms_keep_small_results(ufunc):
    agree(ufunc, np.zeros(60, np.float32), -np.arange(60, dtype=np.float32), ulps=4)


@pytest.mark.parametrize("ufunc", [np.equal, np.less, np.greater_equal])
def test_integers_compare_by_value(ufunc):
    signed, unsigned = special_values(np.dtype("i8"))[:, None], special_values(np.dtype("u8"))
    agree(lambda a, b: (ufunc(a, b), ufunc(b, a), ufunc(a, 2**70), ufunc(-1, b), ufunc(b, 2**64 - 1)), signed, unsigned)


@settings(max_examples=MANY)
@given(shapes(), st.sampled_from(["no", "safe", "same_kind"]), st.data())
def test_out_and_where(shape, casting, data):
    x, y, out = data.draw(arrays(broadcastable(shape))), data.draw(arrays(shape)), data.draw(arrays(shape))
    mask = data.draw(arrays(broadcastable(shape), bool))
    agree(lambda x, y, out, m: np.add(x, y, out=out, where=m, casting=casting) is out, x, y, out, mask, raises=True)


@given(arrays(), dtypes)
def test_casts(x, dtype):
    agree(lambda x: (abs(x).astype(dtype), np.asarray(abs(x), dtype), x.astype(x.dtype, order="F")), x, order=True)


@settings(max_examples=MANY)
@given(shapes(), st.data())
def test_where_and_clip(shape, data):
    a, b, c = (data.draw(arrays(broadcastable(shape), special=True)) for _ in range(3))
    agree(
        lambda a, b, c: (np.where(a, b, c), np.where(a, 1, c), np.where(a, b, 0.5), np.where(a, 0.5, c)),
        a,
        b,
        c,
        order=True,
    )
    agree(lambda a, b, c: (np.clip(a, b, c), a.clip(0, 300), np.clip(a, None, 1.5)), a, b, c, signed_zeros=False)


def test_masked_off_exponents_do_not_raise():
    n = np.array([2, -1, 3])
    agree(lambda n: np.power(2, n, out=np.zeros(3, int), where=n >= 0), n)
    agree(lambda n: 2**n, n, raises=True)


@pytest.mark.parametrize("name", ["erf", "erfc", "expit", "log_expit", "logit", "entr", "xlogy", "xlog1py"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_functions(name, dtype):
    function = getattr(scipy.special, name)
    grid = np.linspace(0, 1, 1001) if name == "logit" else np.linspace(-4, 4, 2001)
    x = np.concatenate([grid, [0.0, -0.0, 1e-20, 1e30, -1e30, np.inf, -np.inf, np.nan]]).astype(dtype)
    # SciPy's own erfc squares its argument before the exponential, and is some 8 units off at 4.
    agree(function, *(x, x[::-1])[: function.nin], ulps=12 if name == "erfc" else 4, signed_zeros=name == "erf")


@pytest.mark.parametrize("name", ["erf", "erfc"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_error_functions_against_the_c_library(name, dtype):
    x = np.linspace(-6, 27, 20001).astype(dtype)
    expected = np.array([getattr(math, name)(value) for value in x.tolist()]).astype(dtype)
    assert_same(jit(getattr(scipy.special, name))(x), expected, ulps=4)
