"""Files that earlier releases saved. Each must open, whole, for good: add one for each format, and replace none."""

from pathlib import Path

import numpy as np

import plait

TABLE = np.arange(12, dtype=np.float32).reshape(3, 4)


def model(x, i, scale):
    y = np.concatenate([np.tanh(x @ TABLE), x[:, :1]], axis=1) * scale
    y[0, 1:3] = y.sum()
    z = np.zeros(5, np.float32)
    np.add.at(z, i, np.sort(y[1])[:2])
    total = plait.fori_loop(0, 3, lambda k, t: t * 2 + np.cumsum(z), z)
    signed = plait.cond(total.sum() > 0, lambda: total, lambda: -total)
    return {"y": y, "best": y.argmax(axis=1), "total": signed, "picked": y[:, i]}


def test_format_1():
    x, i = np.linspace(-0.1, 0.1, 6, dtype=np.float32).reshape(2, 3), np.array([4, 4])
    results, expected = plait.load(Path(__file__).with_name("format_1.plait"))(x, i, 3.0), model(x, i, 3.0)
    assert results.keys() == expected.keys()
    for name, result in results.items():
        np.testing.assert_allclose(result, expected[name], rtol=1e-5, strict=True)
