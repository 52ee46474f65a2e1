"""Functions of two float arrays, of shapes (4, 6) and (6,), that between them use every rule."""

import numpy as np
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import plait
from plait import nn

ROWS = np.array([3, 0, 3, 1, 0, 2])


def arguments(seed=0, batch=()):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(*batch, 4, 6)), rng.normal(size=(*batch, 6))


def writes(a, b):
    out = np.zeros((5, 6))
    out[1:] = a
    inner = out[::2, 1::2]
    inner *= b[:3]
    out[0] += np.sin(out[2, ::-1])
    out.T[1, 1:] = out[:-1, 1] * b[0]
    return out


def write_diagonal(a, b):
    c = a * b
    c.ravel()[::7] = b[:4] ** 2
    return c


def masked_write(a, b):
    c = a * b
    c[c > 0] = np.sqrt(c[c > 0]) * np.log(c[c > 0]) * b[0]
    return c


def scattered(a, b):
    c = a * 2
    c[ROWS, ROWS] = b * b
    np.add.at(c, (ROWS, 5 - ROWS), np.sin(b))
    np.maximum.at(c[1], ROWS, b)
    c[np.argmax(b[:4])] = b
    return c


def recurrence(a, b):
    def step(state, row):
        h, count = state
        h = np.tanh(h * row + b) + np.roll(h, 1) / 3
        return (h, count + 1), (h.sum() * count, row * 2)

    (h, _), (sums, rows) = plait.scan(step, (np.ones(6), 0), a)
    return h + rows + sums[:, None]


def shifting_carry(a, b):
    (p, q, r), ys = plait.scan(lambda c, x: ((c[1] * x, np.sin(c[2]), b * x), c[0]), (np.ones(6),) * 3, a, reverse=True)
    return ys + p * q * r


def nested_loops(a, b):
    def body(i, c):
        c[i] = plait.fori_loop(0, 2, lambda j, v: np.sin(v) * a[j + 1], c[i - 1] + b)
        return c

    return plait.fori_loop(1, 4, body, a)


def branches(a, b):
    def step(total, row):
        return plait.cond(row[0] > 0, lambda t: t * np.sqrt(row[0]) + b, lambda t: np.cos(t) * row, total), None

    return plait.scan(step, b, a)[0]


def shifts(a, b):
    """Maxima that cancel, beside some that only look as if they did."""
    x = a[:, :4] * b[:4]
    e, f, g, h = (np.exp(x - x.max(axis=1, keepdims=True)) for _ in range(4))
    top = x.max(axis=1)
    log_norm = top + np.log(np.exp(x - top[:, None]).sum(axis=1))
    return e / e.sum(1, keepdims=True) + f / f.sum(1) + g / g.sum(0) + h / (1 + h.sum(1, keepdims=True)) + log_norm


def image(a, b):
    return (a[:, :, None] * np.sin(b + 1) + a[::-1, None]).reshape(2, 2, 6, 6)


def kernel(a, *shape):
    return np.cos(np.tile(a.ravel(), 3)[: np.prod(shape)]).reshape(shape)


PROGRAMS = {
    "arithmetic": lambda a, b: -a * b / (2 + a * a) - b + a**3 + abs(b) ** a,
    "choices": lambda a, b: np.maximum(a, b) * np.minimum(a, 0.3) + np.clip(b, -0.5, 0.5) + np.where(a > b, a, 2.0),
    "reductions": lambda a, b: a.sum(0) * a.max(0) + b.min() * a.mean() + a.std(axis=0) + np.linalg.norm(b),
    "products of elements": lambda a, b: np.prod(a[:3] * b, axis=0) + np.prod(a[:, :3]) + np.cumprod(b),
    "running": lambda a, b: np.cumsum(a * b, axis=1) * np.maximum.accumulate(a, axis=0),
    "sorting": lambda a, b: np.sort(a * b, axis=1) * np.median(b),
    "matrices": lambda a, b: (a.T @ a) @ b + np.einsum("ij,k->k", a, b) + np.outer(b, b).trace(),
    "joins": lambda a, b: np.concatenate([a, np.stack([b, b * b]), np.ones((1, 6))]) * np.roll(b, 2),
    "rows": lambda a, b: a[0] * a[1] + a[3] * a[0] + np.pad(b[1:-1], 1, "edge") + np.repeat(b[:3], 2),
    "reshapes": lambda a, b: (a * b).T.reshape(3, 8)[::-1, 1::3] ** 2,
    "windows": lambda a, b: np.sum(sliding_window_view(a * b, (2, 3)) ** 2, axis=(2, 3)),
    "stencil": lambda a, b: (lambda u: u[1:-1, 1:-1] * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))(
        a * b
    ),
    "convolve": lambda a, b: np.convolve(a[0], b[:3]),
    "gathers": lambda a, b: a[ROWS] * b[ROWS] + np.take_along_axis(a, a.argmax(1)[:, None], 1).sum() + b[b.argmin()],
    "complex": lambda a, b: abs(np.exp(1j * a) * (b + 2j) + 1),
    "special": lambda a, b: scipy.special.logsumexp(a * b, axis=0) + scipy.special.erf(b),
    "mapped": lambda a, b: plait.vmap(lambda row: np.sin(row @ b) * row)(a),
    "shifts": shifts,
    "conv": lambda a, b: nn.conv(image(a, b), kernel(a, 3, 2, 3, 3), b[:3], padding=1),
    "strided conv": lambda a, b: nn.conv(image(a, b), kernel(a, 2, 1, 3, 2), stride=2, dilation=(1, 3), groups=2),
    "conv_transpose": lambda a, b: nn.conv_transpose(image(a, b), kernel(a, 2, 1, 3, 3), stride=2),
    "pools": lambda a, b: nn.max_pool(image(a, b), 3, stride=2, padding=1) * nn.avg_pool(image(a, b), 2),
    "layers": lambda a, b: nn.softmax(nn.gelu(a) * nn.silu(b)) + nn.attention(a, a * b, a) + nn.layer_norm(a, b, b),
    **{
        f.__name__: f
        for f in (writes, write_diagonal, masked_write, scattered, recurrence, shifting_carry, nested_loops, branches)
    },
}
