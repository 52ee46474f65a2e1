"""Programs that no schedule was tuned on, three of each kind. They show whether the speed carries over."""

from functools import partial

import numpy as np

from benchmarks.inputs import integers, normal, uniform
from benchmarks.suite import Workload, register

UNSEEN: dict[str, Workload] = {}
workload = partial(register, UNSEEN)
normal64, uniform64 = partial(normal, dtype=np.float64), partial(uniform, dtype=np.float64)


def sigmoid(xp, x):
    return 1 / (1 + xp.exp(-x))


def logsumexp(xp, x, axis):
    top = xp.amax(x, axis=axis, keepdims=True)
    return top + xp.log(xp.sum(xp.exp(x - top), axis=axis, keepdims=True))


@workload("stream", lambda size: [uniform64(-80, 80, size(12_000_000, 250_000))] * 4)
def haversine(xp, lat1, lon1, lat2, lon2):
    lat1, lon1, lat2, lon2 = (degrees * (np.pi / 180) for degrees in (lat1, lon1, lat2, lon2))
    a = xp.sin((lat2 - lat1) / 2) ** 2 + xp.cos(lat1) * xp.cos(lat2) * xp.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371.0 * xp.arcsin(xp.sqrt(a))


@workload(
    "stream",
    lambda size: [
        integers(256, 8, size(2160, 270), 1920 if size.large else 480, 3, dtype=np.uint8),
        uniform(0.003, 0.005, 3),
        uniform(0, 0.05, 3),
    ],
)
def colour_grade(xp, frames, gain, black):
    value = xp.clip(frames * gain - black, 0, 1)
    return xp.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)


@workload(
    "stream",
    lambda size: [
        normal(4, n := size(8192, 256), 24, 48, 2, dtype=size.half),
        *[uniform(-1, 1, n, 1, 48, dtype=size.half)] * 2,
    ],
)
def rotary_embedding(xp, x, cos, sin):
    real, imaginary = x[..., 0], x[..., 1]
    return xp.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], axis=-1)


@workload("reduce", lambda size: [uniform(2, 9, size(192, 10), 96, 56, 56), normal(96, 1, 1), normal(96, 1, 1)])
def batch_norm_relu(xp, x, gain, bias):
    mean, variance = xp.mean(x, axis=(0, 2, 3), keepdims=True), xp.var(x, axis=(0, 2, 3), keepdims=True)
    return xp.maximum((x - mean) / xp.sqrt(variance + 1e-5) * gain + bias, 0), mean, variance


@workload("reduce", lambda size: [uniform64(20, 30, size(30_000_000, 1_500_000))] * 2)
def fit_errors(xp, observed, predicted):
    error = predicted - observed
    r2 = 1 - xp.sum(error**2) / xp.sum((observed - xp.mean(observed)) ** 2)
    return xp.sqrt(xp.mean(error**2)), xp.mean(xp.abs(error)), xp.amax(xp.abs(error)), r2


@workload("reduce", lambda size: [normal(size(12_000_000, 300_000), 5, scale=6), uniform(0.1, 0.3, 5)])
def mixture_weights(xp, log_density, prior):
    joint = log_density + xp.log(prior)
    evidence = logsumexp(xp, joint, axis=1)
    return evidence[:, 0], xp.mean(xp.exp(joint - evidence), axis=0)


@workload("stencil", lambda size: [uniform64(0.5, 1.5, size(20_000_000, 600_000))])
def burgers_periodic(xp, u):
    for _ in range(5):
        left, right = xp.roll(u, 1), xp.roll(u, -1)
        u = u - 0.1 * u * (u - left) + 0.05 * (left - 2 * u + right)
    return u


@workload("stencil", lambda size: [normal(n := size(360, 120), n, n), normal(n, n, n), uniform(0.05, 0.2, n, n, n)])
def wave_3d(xp, now, before, speed2):
    for _ in range(2):
        p = xp.pad(now, 1)
        around = p[:-2, 1:-1, 1:-1] + p[2:, 1:-1, 1:-1] + p[1:-1, :-2, 1:-1] + p[1:-1, 2:, 1:-1]
        around = around + p[1:-1, 1:-1, :-2] + p[1:-1, 1:-1, 2:]
        now, before = 2 * now - before + speed2 * (around - 6 * now), now
    return now, before


@workload("stencil", lambda size: [uniform(0, 1, 6, size(1440, 270), size(2560, 480), 3)])
def unsharp_mask(xp, images):
    taps = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
    _, height, width, _ = images.shape
    down = sum(tap * images[:, i : height - 4 + i] for i, tap in enumerate(taps))
    blurred = sum(tap * down[:, :, i : width - 4 + i] for i, tap in enumerate(taps))
    centre = images[:, 2:-2, 2:-2]
    return xp.clip(centre + 1.5 * (centre - blurred), 0, 1)


@workload("pairwise", lambda size: [normal(12, size(4096, 600), 3), normal(12, size(5000, 700), 3)])
def chamfer(xp, a, b):
    d2 = xp.sum((a[:, :, None, :] - b[:, None, :, :]) ** 2, axis=-1)
    return xp.mean(xp.amin(d2, axis=2), axis=1) + xp.mean(xp.amin(d2, axis=1), axis=1)


@workload(
    "pairwise", lambda size: [normal(size(12_000, 1500), 2), normal(m := size(14_000, 1800), 2), normal(m, scale=0.1)]
)
def sinkhorn_step(xp, x, y, g):
    cost = xp.sum((x[:, None] - y[None]) ** 2, axis=2)
    f = -0.05 * logsumexp(xp, (g - cost) / 0.05, axis=1)
    return f[:, 0], -0.05 * logsumexp(xp, (f - cost) / 0.05, axis=0)[0]


@workload("pairwise", lambda size: [uniform64(0, 20, size(10_000, 1200), 3)])
def lennard_jones(xp, position):
    d = position[:, None, :] - position[None, :, :]
    d = d - 20 * xp.round(d / 20)
    r2 = xp.sum(d**2, axis=-1)
    inverse6 = (1 / (r2 + 0.5)) ** 3
    return xp.sum(xp.where((r2 > 0) & (r2 < 9), 4 * inverse6 * (inverse6 - 1), 0), axis=1)


@workload("matmul", lambda size: [uniform64(3, 5, size(200_000, 12_000), 150)])
def covariance(xp, samples):
    centred = samples - xp.mean(samples, axis=0)
    return centred.T @ centred / (samples.shape[0] - 1)


@workload(
    "matmul",
    lambda size: [
        normal(6, size(1500, 40), 768, dtype=size.half),
        *[normal(768, 2048, scale=0.03, dtype=size.half)] * 2,
        normal(2048, 768, scale=0.02, dtype=size.half),
    ],
)
def gated_feed_forward(xp, x, gate, up, down):
    g = x @ gate
    return (g * sigmoid(xp, g) * (x @ up)) @ down


@workload(
    "matmul",
    lambda size: [
        normal(n := size(6000, 400), 300),
        *[normal(n, 500)] * 2,
        normal(4, 300, 500, scale=0.05),
        normal(4, 500, 500, scale=0.04),
        normal(4, 1, 500),
    ],
)
def lstm_cell(xp, x, h, c, w, u, bias):
    gates = x @ w + h @ u + bias
    c = sigmoid(xp, gates[0]) * c + sigmoid(xp, gates[1]) * xp.tanh(gates[2])
    return sigmoid(xp, gates[3]) * xp.tanh(c), c


@workload(
    "small",
    lambda size: [normal64(6), uniform64(0.1, 1, 6, 6), uniform64(0, 0.4, 6, 6), uniform64(0.1, 1, 6), normal64(1)],
)
def kalman_step(xp, state, spread, motion, sensor, reading):
    state, spread = motion @ state, motion @ spread @ motion.T
    gain = spread @ sensor / (sensor @ spread @ sensor + 0.1)
    return state + gain * (reading - sensor @ state), spread - gain[:, None] * (sensor @ spread)


@workload("small", lambda size: [normal(n := size(50, 50), 4), normal(n, 3)])
def integrate_attitude(xp, q, spin):
    w, x, y, z = (q[:, i] for i in range(4))
    a, b, c = (spin[:, i] for i in range(3))
    rate = [-x * a - y * b - z * c, w * a + y * c - z * b, w * b + z * a - x * c, w * c + x * b - y * a]
    q = q + 0.005 * xp.stack(rate, axis=1)
    return q / xp.sqrt(xp.sum(q * q, axis=1, keepdims=True))


@workload("small", lambda size: [normal(n := size(200, 200), 30), uniform(0, 1, n), normal(30, scale=0.2)])
def logistic_step(xp, features, targets, weights):
    p = sigmoid(xp, features @ weights)
    loss = -xp.mean(targets * xp.log(p) + (1 - targets) * xp.log(1 - p))
    return weights - 0.1 * (features.T @ (p - targets) / features.shape[0] + 0.01 * weights), loss
