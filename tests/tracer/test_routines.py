"""The functions that are made of scatters, scans and sorts."""

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from plait.testing import assert_same
from plait.testing.strategies import arrays, shapes, small_values
from tests.strategies import define
from tests.tracer.oracle import agree, jit

STATEMENTS = """\
x[i] = t[0, 0, 0]; y[:, j] = v[j]; t[:, i % 3, ::2] = 7; t[i % 2, :, i] = x[i, :3]
x[i, j[:6]] += 1; y[i[:, None], j] = v[j]; y.T[j] *= 2; t[..., i] = w; v[j[None]] = 1
x[np.arange(4), j[:4]] -= 1; y[i] = y[::-1][i]; v.flat[j] = 3; t[1:, [0, 2], i[:2]] = 5; x[i[:0]] = 1
np.add.at(v, j, 1); np.add.at(x, i, v); np.subtract.at(y, (i, j[:6]), w); np.add.at(t, (slice(None), i % 3), 2)
np.maximum.at(v, i, w); np.minimum.at(x.T, j, x[:, 0]); np.multiply.at(y, (..., j), 2); np.add.at(w, 2, 1)
np.add.at(v, i[0], 1); np.fmax.at(x, [0, 0, 1], v); np.logical_or.at(b := y > 0, i, v > 0); return b
np.put(x, j, v[:2]); y.put(j * 9, 1, mode="wrap"); np.put(t.T, j * 9, w, "clip"); np.put(v, [], [])
np.put_along_axis(x, x.argmax(1)[:, None], 0, 1); np.put_along_axis(y, j[None, :5] % 4, v, 0)
np.put_along_axis(t, i, w, None)
m = w > 0; v[i[m]] = w[m]; np.add.at(x, i[m], 1); y[i[m], j[:6][m]] += 2; np.add.at(t[0, 0], (i * 9 * ~m)[m], w[m])
return np.cumsum(x), x.cumsum(0), np.cumprod(t, -2), np.cumsum(x > 0, 1), np.cumsum(x.T, 1, "f8"), np.cumsum(v[0])
return np.maximum.accumulate(x), np.logical_and.accumulate(y > -2, 1), np.add.accumulate(x[:0]), v.cumsum(out=v)
return np.nancumsum(n, 1), np.nancumprod(n), np.fmin.accumulate(n, 1), np.cumulative_sum(v, include_initial=True)
return np.sort(n), np.sort(t, 0), np.sort(x, None), np.sort(x.T[::2], kind="stable"), np.sort(x[:1], 0)
return np.argsort(n, stable=True), t.argsort(1, "stable"), np.argsort(x[:1], 0), np.lexsort((i, w)), np.lexsort(t)
return np.sort(n, descending=True), np.argsort(n, 0, stable=True, descending=True), np.sort(x > 0, descending=True)
t.sort(1, descending=True); return np.partition(n, 1, descending=True)[:, 1], np.sort(x, None, descending=False)
return np.top_k(n, 3)[0], np.top_k(t, 2, axis=1, mode="smallest")[0], np.top_k(x, 0), np.top_k(j[:5], 2, axis=None)
return np.minmax(n, 1), np.minmax(t, keepdims=True, initial=(0, 9), where=t > 1), np.minmax(x, 0, (v, y[0]), initial=1)
x.sort(0); y[1:, ::2].sort(); return np.partition(t, 2)[..., 2], v[v.argpartition([1, -1])[1]]
return np.median(x), np.median(n, 1), np.median(t, (0, 2), keepdims=True), np.median(v), np.median(x[:0], 0)
return np.nanmedian(n), np.nanmedian(n, 1), np.nanmedian(n, 0), np.nanmedian(t, -1)
return np.quantile(x, 0.3), np.quantile(n, [0, 0.45, 1], 1), np.percentile(t, [[5, 50]], (0, 1), keepdims=True)
return np.quantile(x, 1), np.percentile(x, 100), np.quantile(x, j / 8 + 0.5, 0), np.percentile(t, 12.5, -1)
return np.nanquantile(n, 0.3, 1), np.nanpercentile(n, [10, 75], 0), np.nanpercentile(n, 40)
return [np.quantile(x, [0, 0.125, 0.6, 1], 1, method=m) for m in ("lower", "higher", "nearest", "midpoint")]
return [np.quantile(x, [0, 0.2, 0.7, 1], 1, method=m) for m in ("inverted_cdf", "hazen", "weibull", "median_unbiased")]
return np.bincount(i % 4, minlength=6), np.bincount(i % 4, w, 4), np.bincount([3, 1, 1, 0, 0], v), np.bincount(i[:0])
return np.histogram(x), np.histogram(n, 4, (-2, 2)), np.histogram(t, [-3, 0, 0.5, 2]), np.histogram(x[:1, :1], 3)
return np.histogram(x, 5, weights=y), np.histogram(x, 3, density=True), np.histogram(x, np.sort(v)), np.histogram(v[:0])
return np.histogram(x, 7, (y.min(), y.max())), np.histogram(x > 0, 2), np.histogram_bin_edges(x, 4)
return np.histogram2d(x[0], v, 3), np.histogram2d(i, w, (2, [-9, 0, 9]), [(-4, 4), None], True, i + 5)
return np.histogramdd(x.T[:, :3], 2), np.histogram2d(i, w, np.arange(-3, 4))
m = w > 0; return np.bincount(i[m] % 4, w[m], 5), np.bincount((i % 4 - 9 * ~m)[m], minlength=4)
m = w > 0; return np.median(w[m]), np.median(n[n != 1]), np.nanmedian(n[x > 0]), np.median(w[w > 99]), np.median(i[m])
m = w > 0; return np.percentile(x[y > 0], [10, 60]), np.histogram(w[m], 3, (-2, 2))
m = w > 0; return np.histogram(i[m], [-2, 0, 3], weights=w[m]), v * np.add.reduceat(np.arange(9), [4, 0, 1, 1, 0])
return np.add.reduceat(x, [1, 1, 3], 1), np.maximum.reduceat(t, np.sort(i % 3), 1), np.add.reduceat(v > 0, [0, 4])
return np.searchsorted(v, w, sorter=v.argsort(stable=True)), np.cumsum(x + 1j * y, 1)
""".splitlines()
SHAPES = {"x": (4, 5), "y": (4, 5), "t": (2, 3, 4), "v": (5,), "w": (6,), "n": (4, 5)}


@pytest.mark.parametrize("dtype", ["f4", "i8"])
@pytest.mark.parametrize("line", STATEMENTS, ids=lambda line: line[:40])
def test_statement(line, dtype):
    rng = np.random.default_rng(2)
    arguments = {name: small_values(rng, shape, dtype) for name, shape in SHAPES.items()}
    if dtype == "f4":
        arguments["n"][1], arguments["n"][2, 1:4] = np.nan, (np.nan, 0.0, -0.0)
    arguments |= {"i": np.array([3, -1, 0, 2, 0, -4]), "j": np.array([4, 0, -2, 3, 1, 0, 4], np.int8)}
    function = define(f"def f({', '.join(arguments)}):\n    {line}\n")["f"]
    agree(function, *arguments.values(), ulps=4, scale=1, signed_zeros=False)


@pytest.mark.parametrize(
    "line",
    [
        "x[i + 3] = 1",
        "np.add.at(x, i - 9, 1)",
        "np.put(x, i * 9, 1)",
        "x[i] = x[:2]",
        "np.bincount(i - 1, minlength=9)",
        "np.histogram(x / 0)",
        "np.histogram(x, x[::-1])",
        "np.quantile(x, x[4])",
        "np.partition(x, 5)",
        "np.top_k(x, 6)",
        "np.top_k(x, 1, mode='least')",
        "np.minmax(x, initial=(1, 2, 3))",
        "np.minmax(x, out=(x[0, ...],))",
        "np.sort(x, kind='bubble')",
        "np.sort(x[0])",
    ],
)
def test_errors_are_numpys(line):
    function = define(f"def f(x, i):\n    {line}\n")["f"]
    with pytest.raises((IndexError, ValueError)), np.errstate(all="ignore"):
        function(np.arange(5.0), np.arange(3))
    agree(function, np.arange(5.0), np.arange(3), raises=True)


def test_minmax_reads_before_it_writes():
    agree(lambda x: np.minmax(x, 0, (x[0], x[1])), np.eye(3))
    agree(lambda x, m: np.minmax(x, 0, (m[0], m[1]), initial=False, where=m), np.eye(3) > 0, np.ones((3, 3), bool))


def test_minmax_takes_a_tuple_for_out():
    agree(lambda x: np.minmax(x, 0, x[0]), np.eye(3), raises=True)


def test_bincount_does_not_grow():
    with pytest.raises(ValueError, match="minlength"):
        jit(lambda i: np.bincount(i, minlength=3))(np.arange(4))


@given(arrays(shapes(1, 3, (1, 2, 3, 4))), st.integers(0, 2))
def test_dtypes_and_memory_order(x, axis):
    axis %= x.ndim
    agree(lambda x: (np.sort(x, axis, stable=True), np.argsort(x, axis, stable=True)), x, order=True)
    agree(lambda x: (np.maximum.accumulate(x, axis), np.cumsum(x > 0, axis)), x, order=True, signed_zeros=False)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_values_next_to_an_edge_fall_in_numpys_bin(dtype):
    edges = np.histogram_bin_edges(np.empty(0, dtype), 37, (-0.3, 1.7))
    x = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9)])
    agree(lambda x: (np.histogram(x, 37, (-0.3, 1.7)), np.histogram(x, 37)), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_gammaln(dtype):
    x = np.concatenate([np.linspace(0, 12, 1201), np.geomspace(1e-30, 1e30, 99), [np.inf, np.nan]]).astype(dtype)
    near = (x > 0.5) & (x < 2.5)
    agree(scipy.special.gammaln, x[~near], ulps=4)
    # Next to the zeros at 1 and 2 SciPy is dozens of ulp off, so the reference is Taylor's series around 2.
    z = (x[near] - np.rint(x[near])).astype(np.longdouble)
    series = (1 - np.longdouble(np.euler_gamma)) * z + sum(scipy.special.zetac(k) * (-z) ** k / k for k in range(2, 40))
    expected = (series - np.log1p(z) * (np.rint(x[near]) == 1)).astype(dtype)
    assert_same(jit(scipy.special.gammaln)(x[near]), expected, ulps=4, signed_zeros=False)
    # Reflection subtracts terms of this size.
    agree(scipy.special.gammaln, np.linspace(-9, 0, 145, dtype=dtype), ulps=4, scale=2)


@pytest.mark.parametrize(("own", "other"), [("f4", "f8"), ("i8", "i1"), ("u1", "i4"), ("?", "?")])
def test_isin_with_a_long_table(own, other):
    rng = np.random.default_rng(0)
    x, table = (small_values(rng, shape, dtype, True) for shape, dtype in (((20, 9), own), (200, other)))
    agree(lambda x, table: (np.isin(x, table), np.isin(x.T, table // 2 * 2, invert=True)), x, table)


@pytest.mark.parametrize(("own", "other"), [("u1", "u1"), ("i1", "i8"), ("i1", "f4")])
def test_isin_on_many_bytes(own, other):
    rng = np.random.default_rng(0)
    agree(np.isin, rng.integers(256, size=(300, 300)).astype(own), rng.integers(-300, 300, 150).astype(other))
