"""The public speed suite: array programs as their authors would write them.

Each function takes an array namespace `xp` (NumPy itself, for Plait) and arrays.
The suite is a sample: `unseen` has other programs and sizes of the same kinds.
"""

from functools import partial

import numpy as np

from benchmarks.inputs import integers, normal, uniform
from benchmarks.suite import Workload, register

WORKLOADS: dict[str, Workload] = {}
workload = partial(register, WORKLOADS)


def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def softmax_of(xp, x):
    e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


@workload(
    "stream", lambda size: [uniform(lo, hi, size(1 << 26, 1 << 22)) for lo, hi in ((5, 30), (1, 100), (0.25, 10))]
)
def black_scholes(xp, spot, strike, years):
    def cdf(d):
        k = 1 / (1 + 0.2316419 * xp.abs(d))
        poly = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
        tail = 0.3989422804 * xp.exp(-0.5 * d * d) * poly
        return xp.where(d > 0, 1 - tail, tail)

    spread = 0.3 * xp.sqrt(years)
    d1 = (xp.log(spot / strike) + 0.065 * years) / spread
    n1, n2, discounted = cdf(d1), cdf(d1 - spread), strike * xp.exp(-0.02 * years)
    return spot * n1 - discounted * n2, discounted * (1 - n2) - spot * (1 - n1)


@workload("stream", lambda size: [normal(n := size(16384, 1024), 4096), normal(4096), normal(n, 4096)])
def bias_gelu(xp, x, bias, residual):
    return gelu(xp, x + bias) + residual


@workload("stream", lambda size: [normal(n := size(1 << 25, 1 << 22)), normal(n), normal(n), uniform(0.1, 1, n)])
def adam(xp, weight, grad, m, v):
    m = 0.9 * m + 0.1 * grad
    v = 0.999 * v + 0.001 * grad * grad
    return weight - 1e-3 * m / (xp.sqrt(v) + 1e-8), m, v


@workload("stream", lambda size: [uniform(-10, 10, size(1 << 22, 1 << 18), dtype=np.float64) for _ in range(3)])
def lorenz_rk2(xp, x, y, z):
    def slope(x, y, z):
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    for _ in range(25):
        a, b, c = slope(x, y, z)
        a, b, c = slope(x + 0.002 * a, y + 0.002 * b, z + 0.002 * c)
        x, y, z = x + 0.004 * a, y + 0.004 * b, z + 0.004 * c
    return x, y, z


@workload("reduce", lambda size: [normal(size(16384, 1024), 4096, scale=4)])
def softmax(xp, x):
    return softmax_of(xp, x)


@workload("reduce", lambda size: [normal(n := size(65536, 4096), 1000), normal(n, 1000), normal(1000), normal(1000)])
def add_layernorm(xp, x, residual, gain, bias):
    h = x + residual
    centred = h - xp.mean(h, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + 1e-5) * gain + bias


@workload("reduce", lambda size: [normal(n := size(2048, 128), 50257, scale=3), integers(50257, n, 1)])
def cross_entropy(xp, logits, labels):
    top = xp.amax(logits, axis=-1, keepdims=True)
    log_norm = top + xp.log(xp.sum(xp.exp(logits - top), axis=-1, keepdims=True))
    return xp.mean(log_norm - xp.take_along_axis(logits, labels, axis=-1))


@workload("reduce", lambda size: [uniform(100, 110, size(1_000_000, 60_000), 70)])
def column_stats(xp, table):
    mean = xp.mean(table, axis=0)
    return mean, xp.sqrt(xp.mean((table - mean) ** 2, axis=0)), xp.amin(table, axis=0), xp.amax(table, axis=0)


@workload("stencil", lambda size: [normal(n := size(8192, 2048), n)])
def heat_8_steps(xp, u):
    for _ in range(8):
        centre = u[1:-1, 1:-1]
        u = centre + 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)
    return u


@workload("stencil", lambda size: [uniform(0, 1, n := size(6000, 1500), n, 3)])
def harris(xp, rgb):
    def box(a):
        a = a[:-2] + a[1:-1] + a[2:]
        return a[:, :-2] + a[:, 1:-1] + a[:, 2:]

    grey = 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]
    across, down = grey[:, 2:] - grey[:, :-2], grey[2:] - grey[:-2]
    gx = across[:-2] + 2 * across[1:-1] + across[2:]
    gy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    xx, yy, xy = box(gx * gx), box(gy * gy), box(gx * gy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


@workload("pairwise", lambda size: [normal(n := size(16384, 2048), 3), uniform(0.5, 1, n)])
def nbody(xp, position, mass):
    d = position[None, :, :] - position[:, None, :]
    r2 = xp.sum(d * d, axis=-1) + 1e-2
    return xp.sum(d * (mass / (r2 * xp.sqrt(r2)))[:, :, None], axis=1)


def distance_to_choice(where, choice, points, centres):
    return np.sum((points[where] - centres[choice]) ** 2, axis=-1)


@workload("pairwise", lambda size: [normal(size(500_000, 20_000), 16), normal(200, 16)], score=distance_to_choice)
def nearest_centre(xp, points, centres):
    d2 = xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=-1)
    return xp.argmin(d2, axis=1), xp.amin(d2, axis=1)


@workload("pairwise", lambda size: [normal(n := size(20_000, 2500), 3), normal(n, 3), normal(n, 4)])
def gaussian_sum(xp, x, y, weights):
    return xp.exp(-xp.sum((x[:, None, :] - y[None, :, :]) ** 2, axis=-1)) @ weights


@workload("matmul", lambda size: [normal(n := size(4096, 1024), n), normal(n, n)])
def matmul_f32(xp, a, b):
    return a @ b


@workload(
    "matmul",
    lambda size: [
        normal(size(8192, 256), 1024, dtype=size.half),
        normal(1024, 4096, scale=0.03, dtype=size.half),
        normal(4096, dtype=size.half),
        normal(4096, 1024, scale=0.02, dtype=size.half),
    ],
)
def mlp_block(xp, x, up, bias, down):
    return x + gelu(xp, x @ up + bias) @ down


@workload(
    "matmul", lambda size: [normal(64 if size.large else 8, size(2048, 512), 64, dtype=size.half) for _ in range(3)]
)
def attention(xp, q, k, v):
    return softmax_of(xp, q @ xp.swapaxes(k, -1, -2) * 0.125) @ v


@workload(
    "small",
    lambda size: [
        normal(size(1, 1), 64),
        normal(64, 128, scale=0.1),
        normal(128, 128, scale=0.1),
        normal(128, 10, scale=0.1),
    ],
)
def policy_net(xp, x, w1, w2, w3):
    return softmax_of(xp, xp.tanh(xp.tanh(x @ w1) @ w2) @ w3)


@workload("small", lambda size: [normal(size(1000, 1000))] * 2)
def axpy_1000(xp, x, y):
    return 2 * x + y
