"""Complex arrays, which the tracer holds as pairs of real ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plait
from plait.testing.strategies import laid_out, small_values
from plait.tracer.surface.complex_loops import COMPLEX_LOOPS
from tests.strategies import define
from tests.tracer.oracle import agree, jit

# C leaves the signs of some of their zeros open, where the argument is not finite.
OPEN_SIGNS = (np.exp, np.exp2, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh)


def numbers(seed, shape, dtype):
    rng = np.random.default_rng(seed)
    return (small_values(rng, shape, "f8") + 1j * small_values(rng, shape, "f8")).astype(dtype)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("ufunc", [f for f in COMPLEX_LOOPS if f is not np.power], ids=lambda ufunc: ufunc.__name__)
def test_special_values(ufunc, dtype):
    parts = [0.0, -0.0, 1, -2, 0.5, np.inf, -np.inf, np.nan]
    z = np.array([complex(a, b) for a in parts for b in parts], dtype)
    # C leaves the sign of the infinity open in the square root of -inf + NaN i.
    z = z[~(np.isneginf(z.real) & np.isnan(z.imag))] if ufunc is np.sqrt else z
    agree(ufunc, *(z[:, None], z)[: ufunc.nin], ulps=4, signed_zeros=ufunc not in OPEN_SIGNS)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("ufunc", [np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh], ids=lambda ufunc: ufunc.__name__)
def test_trigonometry_near_zero_and_near_overflow(ufunc, dtype):
    edge = np.log(np.finfo(dtype).max) + 0.9
    parts = [1e-20, -1e-4, 0.8, np.pi / 2, -19, 21, -39, 41, edge, -edge]
    agree(ufunc, np.array([complex(a, b) for a in parts for b in parts], dtype), ulps=4, scale=np.finfo(dtype).tiny)


BODIES = """
    return z + x, x - z, z * 2, x * 1j, 1j / z, z * np.float64(2), x + np.complex64(1j), z == w, abs(z), np.angle(z)
    return z**2, z**3, z**-2, z**0, (z / 4) ** 0.5, 1j ** (x / 4), np.exp(1j * x), z.conj(), z.real, z.imag + 1
    return z.T, z[1:, ::-1], z[0, 0], z[[1, 0]], z.reshape(-1), np.roll(z, 1), np.pad(z, 1), z.copy(), np.tile(z, 2)
    return np.stack([z, w]), np.concatenate([z, x]), np.flip(z), np.diff(z), np.where(x > 0, z, 0), np.triu(z)
    return z.sum(), z.mean(0), np.trace(z), z.var(), np.std(z, 1), np.linalg.norm(z), np.linalg.norm(z, axis=0)
    return z @ w.T, z @ x.T, x @ w[0], np.vdot(z, w), np.outer(z[0], w[0]), np.einsum("ij,ij,ij->i", z, w, z)
    return np.kron(z, w), np.tensordot(z, w), np.inner(z, x)
    return np.zeros(2, complex), np.ones_like(z), np.full(2, 1j), np.zeros_like(z, float), np.eye(2, dtype="c8")
    return np.array([z[0, 0], 1, 2j]), x.astype("c8"), z.astype("c16"), np.asarray(z) is z, np.complex64(x[0, 0])
    return z.shape, len(z), np.iscomplexobj(z), z.dtype == w.dtype, isinstance(z, np.ndarray)
    return np.fft.fft(np.arange(4)) * z
    z += w; w *= z; z[0] = x[1]; w[1:] = w[:-1]; z.real *= 2; w.imag[0] = 7; z[2] = z[2].real
    z.ravel()[::2] = 1j; np.multiply(z, w, out=w); z.imag = x
    m = abs(z) < 3; z[m] = z[m] ** 2 + w[m]; w[m] += x[m] * 1j; z[~m] = 0; return z[m].sum(), abs(w[m]).max()
    u = np.zeros((3, 4), complex); u[1:] = z[:-1]; t = z[0, 0]; t += 1; return u, t, z
    return z.prod(), np.prod(z, 1, keepdims=True), np.cumprod(z, 1), z.cumprod(), np.add.reduce(z), np.maximum.reduce(z)
    return np.convolve(z[0], w[1]), np.correlate(x[0], w[0, :2], "same"), np.round(z / 3, 1), np.polyval(z[0], w)
    return np.average(z), np.average(z, 1, abs(x[0]) + 1, True), np.average(z, 0, returned=True), np.cov(z)
    np.add.at(z, [0, 0, 2], w); np.add.at(w, ([1, 1], [0, 0]), 2); np.add.at(z, [1, 0, 1], z.real)
    return z.max(), np.min(z, 1), z.any(), np.all(z, 0), np.count_nonzero(z, 1), np.append(z, 1), np.append(x, w, 0)
    np.fill_diagonal(z, 2j); np.copyto(w, x, where=x > 0); return np.nansum(z), np.prod([z[0, 0], 2])
    t = float(x[0, 0]); c = 1j * t + 2; return c * x, np.exp(c / 4), (c**2 - t / c) * z, abs(-c) * x
    c = complex(x[0, 0], x[0, 1]); z[0] = c; return c * x, complex(z[1, 1]) * x
    c = 1j * int(x[0, 0]); return np.array([c, 1]), (c == 1j) * x, c.conjugate().imag * x, np.allclose(z, w)
    return z * TURNS, TURNS[(x > 0) * 1]
"""


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("body", [line.strip() for line in BODIES.strip().splitlines()], ids=lambda line: line[:40])
def test_idioms(body, dtype):
    function = define(f"def f(z, w, x):\n    {body}\n", TURNS=1j ** np.arange(4))["f"]
    z, w = numbers(0, (3, 4), dtype) + 0.5, numbers(1, (3, 4), dtype)
    agree(function, z, w, numbers(2, (3, 4), "c8").real.copy(), ulps=4, scale=1, signed_zeros=False)


@given(st.sampled_from([(), (0,), (3,), (2, 3)]), st.data())
def test_strides_and_overlap(shape, data):
    def function(z, w):
        z *= 2j
        return z - w, z.T

    z = data.draw(laid_out(numbers(3, shape, "c8")))
    agree(function, z, data.draw(st.sampled_from([z.copy(), np.flip(z)])), signed_zeros=False)


SMOOTH = [f for f in COMPLEX_LOOPS if "D->D" in f.types and f is not np.rint]


@pytest.mark.parametrize("ufunc", SMOOTH, ids=lambda ufunc: ufunc.__name__)
def test_derivatives_on_the_axes(ufunc):
    """Where a part is zero, the formulas take their special cases."""

    def function(a, b):
        z = np.zeros(a.shape, complex)
        z.real, z.imag = a, b
        return np.stack([ufunc(z).real, ufunc(z).imag])

    a, b, step = np.array([1.3, 0.7, 0.0, -0.0, 1.0, 0.6]), np.array([0.0, -0.0, 0.8, -1.1, 0.0, 0.6]), 1e-6
    for da, db in np.eye(2)[..., None] * np.ones(6):
        slope = jit(lambda a, b, da, db: plait.jvp(function, (a, b), (da, db))[1])(a, b, da, db)
        expected = (function(a + step * da, b + step * db) - function(a - step * da, b - step * db)) / (2 * step)
        np.testing.assert_allclose(slope, expected, rtol=1e-6, atol=1e-8)


def test_python_numbers_in_transformations_meet_complex_ones():
    assert plait.grad(lambda t: np.exp(1 + 1j * t).imag)(0.0) == pytest.approx(np.e)
    total = plait.fori_loop(0, 4, lambda k, total: total + np.exp(0.5j * k), np.complex128(0))
    assert total == pytest.approx(np.exp(0.5j * np.arange(4)).sum())
