"""Functions to report on."""

import numpy as np

import plait


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def attend(x, w):
    q = np.tanh(x @ w)
    scores = q @ q.T
    return softmax(scores) @ (x @ w[::-1])


def controlled(x):
    x = plait.fori_loop(0, 40, lambda i, x: np.sort(x.T * 2, axis=1) - 1, x)
    x = plait.while_loop(lambda x: x.max() > 1, lambda x: np.cumsum(x / 1024, axis=0), x)
    return plait.cond(x.sum() > 0, lambda: np.sin(x), lambda: x * 3)


def attention(device=None):
    return plait.jit(attend, device=device).lower(*(plait.Spec(shape, "f4") for shape in [(1024, 64), (64, 64)]))
