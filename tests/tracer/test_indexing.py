"""Subscripts: slices, integer arrays, traced integers and masks, read and written."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from plait.testing.strategies import arrays, shapes, small_values
from tests.strategies import define
from tests.tracer.oracle import MANY, agree


@st.composite
def advanced_keys(draw, shape):
    def entry(n):
        index = hnp.arrays(
            st.sampled_from(["i1", "i4", "i8"]), st.sampled_from([(), (2,), (3, 1)]), elements=st.integers(-n, n)
        )
        return index | st.slices(n) | st.integers(-n, n - 1)

    key = [draw(entry(n)) for n in shape[: draw(st.integers(1, len(shape)))]]
    key.insert(draw(st.integers(0, len(key))), draw(st.sampled_from([None, ...])))
    return tuple(key)


@settings(max_examples=MANY)
@given(arrays(), st.data())
def test_basic_keys(x, data):
    key = data.draw(hnp.basic_indices(x.shape, allow_newaxis=True))

    def function(x):
        before = (x * x)[key]
        x[key] = x[key] == 0
        return before, x[key]

    agree(function, x, raises=True)


@settings(max_examples=MANY)
@given(arrays(shapes(1, 4, (1, 2, 3, 5))), st.data())
def test_advanced_keys(x, data):
    key = data.draw(advanced_keys(x.shape))

    def assign(x):
        x[key] = np.arange(x[key].size).reshape(x[key].shape) % 7

    agree(lambda x, key: x[key], x, key, raises=True)
    agree(assign, x, raises=True)


@given(arrays(shapes(1)), arrays(shapes(0, 2, (1, 2, 3)), "i8"), st.sampled_from([None, 0, -1]), st.data())
def test_take(x, index, axis, data):
    mode = data.draw(st.sampled_from(["raise", "wrap", "clip"] if x.size else ["raise"]))
    agree(lambda x, i: np.take(x, i if x.size else i * 0, axis, mode=mode), x, index, raises=True, order=True)


IDIOMS = """
    a[a > 0] = 0
    a[m] = np.sqrt(abs(a[m])) + b[m]
    a[a > 0] = b[a > 0] * a[a > 0]
    a[m] += 1; a[~m] *= b[~m]
    a[m[:, 0]] = b[0]
    a[m[:, 0]] = a[m[:, 0]] / 2 + b[0]
    a[m[:, 0], 1] = b[m[:, 0], 2]
    a[:, m[0]] = b[:, m[0]]
    a[:, m[0]] = b[:, :1]
    a[m[:, 0]] -= b[m[:, 0]].sum(axis=1, keepdims=True)
    a[m[:, 0]] *= b[m[:, 0], 0][:, None]
    a[m] = np.where(a[m] > 0, np.clip(b[m], 0, 2), -1).astype(int)
    a[np.where(m)] = b[np.nonzero(m)]
    j = np.where(m[0])[0]; a[0][j] = b[1][j] + j
    a[a[0, 0] > 100] = 1; a[a[0, 0] < 100] += 1
    return a[m].sum(), a[m].mean(), a[m].max(), np.min(b[m]), a[m].std(), (a[m] > 0).all()
    return a[m[:, 0]].mean(axis=0), a[:, m[0]].sum(1), np.sum(a[m] * b[m])
    return a[a > 100].sum(), a[a > 100].mean(), a[a > 100].max(initial=-5)
    return a[a > 100].max()
    return b[0][(i * 100)[i == 0]].sum(), a[i[i >= 0] % 4].sum(0)
    return b[0][(i * 100)[i != 0]].sum()
    a[m] = 2 ** i[m].clip(0); i[i >= 0] = 2 ** i[i >= 0]
    return a[np.arange(4) % 2 == 0], a[[True, False, True, True], 1:]
    a[np.eye(4, 5, dtype=bool)] = b[:, 0]
    a[[0, 2, 0]] = b[1:]; a[np.arange(4), np.arange(4)] += 1
    k = i.argmax() % 4; row = a[k]; row += 1; a[:, 0] = 9; return row.copy(), a[k, k]
    k = i.argmin() % 4; a[k, 1:] = b[k, :-1]; a[k, k] = 7
    return a[i[0, 0] + 100]
    a[i[0, 0] + 100] = 0
    return np.take_along_axis(a, i % 5, 1), np.take_along_axis(a, i[:1] % 4 - 4, 0), a[np.arange(4), i[:, 0]]
    return np.take_along_axis(a, i + 3, 1)
    return a[np.ix_(i[0] % 4, [1, 2])], a[[]], a[True], a[..., i[0, 0]]
    rows = a[m[:, 0], :]; a[m[:, 0], :] = rows[:, [4, 3, 2, 1, 0]]
    return a[m].sum() / a[m].size, a[m].sum() / len(a[m]), a[m] @ b[m], np.linalg.norm(a[m]), np.count_nonzero(a[m] > 1)
    k = int(i.argmax()) % 4; a[k] = a[k - 1]
    u = i[1:].view("u8"); u[0] -= 1; i[2] -= 9; return u >> 60
    return a[0.5]
    return a[0, 0, 0]
    return a[4]
    return a[m[0]]
"""


@pytest.mark.parametrize("body", [line.strip() for line in IDIOMS.strip().splitlines()])
def test_idioms(body):
    rng = np.random.default_rng(5)
    a, b, i, m = (small_values(rng, (4, 5), dtype) for dtype in ("f4", "f4", "i8", "?"))
    function = define(f"def f(a, b, i, m):\n    {body}\n")["f"]
    agree(function, a, b, i, m, ulps=4, signed_zeros=False, raises=True)
