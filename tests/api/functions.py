"""Small functions that the tests share, so that few kernels are built. Their results are exact."""

import numpy as np

import plait

UNFUSED = plait.Options(limits=plait.GroupLimits(1, 1))
"""Makes sure that a program has intermediates, on any device."""


def axpy(x, y):
    return 2 * x + y


def centre(x):
    rows = x - x.max(axis=1, keepdims=True)
    return rows - rows.min(axis=0) + x.sum(dtype=x.dtype)


def bump(x, y):
    x += y


def pick(x, index):
    return np.take_along_axis(x, index, 0)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape) % 97


def compiled(function, *args, **keywords):
    return plait.jit(function, **keywords).lower(*args).compile()


def same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


def output_of(process):
    """What a script printed, once it has ended well."""
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return output.split()
