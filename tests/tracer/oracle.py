"""The one comparison with NumPy that the tracer's tests make.

Traces run through the IR's evaluator. With PLAIT_TEST_DEVICE=1 in the environment they run through `plait.jit`.
"""

import os
import warnings

import numpy as np
import pytest
from hypothesis import settings

import plait
from plait.ir.signature import memory_order
from plait.ir.spec import is_float
from plait.tracer import flatten
from plait.tracer.layouts import of_array
from tests.tracer.evaluated import Evaluated, owner

ON_DEVICE = os.environ.get("PLAIT_TEST_DEVICE") == "1"
MANY = settings().max_examples * (1 if ON_DEVICE else 8)
"""The number of examples for a test that covers a wide field."""
_NUMPY_ERRORS = (IndexError, OverflowError, ZeroDivisionError, TypeError, ValueError)


def jit(function):
    return plait.jit(function) if ON_DEVICE else Evaluated(function)


def twin(arguments):
    """Copies of the arguments with the same strides and the same overlaps."""
    leaves, structure = flatten(arguments)
    owners = {}

    def copy(leaf):
        if type(leaf) is not np.ndarray:
            return leaf
        whole = owner(leaf)
        memory = owners.setdefault(id(whole), whole.copy("K")).ravel("K")
        start = leaf.ctypes.data - whole.ctypes.data if leaf.size else 0
        array = np.ndarray(leaf.shape, leaf.dtype, memory, start, leaf.strides)
        array.flags.writeable = leaf.flags.writeable
        return array

    return structure.unflatten(map(copy, leaves))


def assert_same(actual, expected, ulps=0, scale=0.0, signed_zeros=True):
    """Equal types and values. Floats may differ by `ulps` units in the last place of themselves, or of `scale`."""
    assert isinstance(actual, np.ndarray) == isinstance(expected, np.ndarray), (actual, expected)
    if not isinstance(expected, np.ndarray | np.generic | float):
        assert actual == expected
        assert np.asarray(actual).dtype == np.asarray(expected).dtype
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype.name) == (expected.shape, expected.dtype.name)
    if expected.dtype.kind == "c":
        for part in (np.real, np.imag):
            assert_same(part(actual), part(expected), ulps, scale, signed_zeros)
    elif not is_float(expected.dtype) or not ulps:
        np.testing.assert_array_equal(actual, expected)
    else:
        limits, finite = np.finfo(expected.dtype), np.isfinite(expected)
        np.testing.assert_array_equal(actual[~finite], expected[~finite])
        unit = np.maximum(np.abs(expected[finite], dtype=float), max(scale, limits.tiny.item())) * limits.eps.item()
        far = ~(np.abs(actual[finite].astype(float) - expected[finite]) <= ulps * unit)
        assert not far.any(), (actual[finite][far], expected[finite][far])
    if is_float(expected.dtype) and signed_zeros:
        zeros = (expected == 0) & (actual == 0)
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


def agree(function, *args, ulps=0, scale=0.0, signed_zeros=True, order=False, raises=False, compiled=None):
    """Call `function` under NumPy and as a trace, on twin arguments, and compare results and written arguments.

    `order` compares the results' memory order too. `raises` allows NumPy to raise, and then asks for the same error.
    `compiled` is `jit(function)`, where one test makes several calls of it.
    """
    ours, theirs = twin(args), twin(args)
    compiled = compiled or jit(function)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            expected = function(*theirs)
        except _NUMPY_ERRORS as error:
            if not raises:
                raise
            with pytest.raises(tuple(kind for kind in _NUMPY_ERRORS if isinstance(error, kind))):
                compiled(*ours)
            return
        (actual, nesting), (expected, wanted) = flatten((compiled(*ours), ours)), flatten((expected, theirs))
        assert nesting == wanted
        for a, b in zip(actual, expected, strict=True):
            assert_same(a, b, ulps, scale, signed_zeros)
            if order and isinstance(b, np.ndarray) and b.size:
                assert memory_order(of_array(a)) == memory_order(of_array(b))
