"""Solvers and analyses, written as their authors would write them for NumPy alone."""

import numpy as np


def lu(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def forward_substitution(lower, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def cholesky(a):
    factor = np.zeros_like(a)
    for j in range(len(a)):
        factor[j, j] = np.sqrt(a[j, j] - np.sum(factor[j, :j] ** 2))
        factor[j + 1 :, j] = (a[j + 1 :, j] - factor[j + 1 :, :j] @ factor[j, :j]) / factor[j, j]
    return factor


def tridiagonal(below, diagonal, above, right):
    """Thomas's algorithm, for one system in each column."""
    c, d = np.empty_like(above), np.empty_like(right)
    c[0], d[0] = above[0] / diagonal[0], right[0] / diagonal[0]
    for i in range(1, len(right)):
        pivot = diagonal[i] - below[i] * c[i - 1]
        c[i] = above[i] / pivot
        d[i] = (right[i] - below[i] * d[i - 1]) / pivot
    for i in range(len(right) - 2, -1, -1):
        d[i] -= c[i] * d[i + 1]
    return d


def _poisson(x):
    y = 4 * x
    y[1:] -= x[:-1]
    y[:-1] -= x[1:]
    y[:, 1:] -= x[:, :-1]
    y[:, :-1] -= x[:, 1:]
    return y


def conjugate_gradients(b, steps):
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    norm = np.sum(r * r)
    for _ in range(steps):
        q = _poisson(p)
        alpha = norm / np.sum(p * q)
        x += alpha * p
        r -= alpha * q
        previous, norm = norm, np.sum(r * r)
        p = r + norm / previous * p
    return x


def floyd_warshall(distance):
    for k in range(len(distance)):
        distance[:] = np.minimum(distance, distance[:, k, None] + distance[k])


def viterbi(transition, emission):
    steps, states = emission.shape
    score, came_from = emission[0], np.zeros((steps, states), int)
    for t in range(1, steps):
        candidates = score[:, None] + transition
        came_from[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + emission[t]
    path = np.zeros(steps, int)
    path[-1] = score.argmax()
    for t in range(steps - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return path


def k_means(points, centres, steps):
    for _ in range(steps):
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        for k in range(len(centres)):
            centres[k] = points[labels == k].mean(axis=0)
    return labels


def _blur(image):
    padded = np.pad(image, 2, mode="edge")
    taps = [1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16]
    rows = sum(tap * padded[k : k + image.shape[0]] for k, tap in enumerate(taps))
    return sum(tap * rows[:, k : k + image.shape[1]] for k, tap in enumerate(taps))


def edge_enhancement(rgb):
    grey = (0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]) / 255
    smooth = _blur(grey)
    gx, gy = np.zeros_like(smooth), np.zeros_like(smooth)
    gx[:, 1:-1] = smooth[:, 2:] - smooth[:, :-2]
    gy[1:-1] = smooth[2:] - smooth[:-2]
    edges = np.sqrt(gx**2 + gy**2)
    edges[edges < 0.02] = 0
    sharp = grey + 1.5 * (grey - smooth) + edges
    return np.clip((sharp - sharp.min()) / (sharp.max() - sharp.min()), 0.05, 0.95)


def equation_of_state(salinity, temperature, pressure):
    """A density and two of its derivatives, from a 56-term polynomial whose coefficients are made up."""
    s, t, p = np.sqrt((salinity + 24) / 40), temperature / 40, pressure / 1e4
    volume = by_s = by_t = 0.0
    for k in range(5, -1, -1):
        level = level_s = level_t = 0.0
        for j in range(5 - k, -1, -1):
            row = row_s = 0.0
            for i in range(5 - k - j, -1, -1):
                row_s = row_s * s + row
                row = row * s + (-1) ** (i + j) * 1e-3 / (1 + i + 2 * j + 3 * k) ** 3
            level_t = level_t * t + level
            level, level_s = level * t + row, level_s * t + row_s
        volume, by_s, by_t = volume * p + level, by_s * p + level_s, by_t * p + level_t
    density = 1 / volume
    return density, density * by_t / 40, -density * by_s / (80 * s)
