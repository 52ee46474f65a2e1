"""How the tracer's tests compare with NumPy.

Traces run through the IR's evaluator. With PLAIT_TEST_DEVICE=1 in the environment they run through `plait.jit`.
"""

import os

from hypothesis import settings

import plait
from plait.testing import assert_matches_numpy
from tests.tracer.evaluated import Evaluated

ON_DEVICE = os.environ.get("PLAIT_TEST_DEVICE") == "1"
MANY = settings().max_examples * (1 if ON_DEVICE else 8)
"""The number of examples for a test that covers a wide field."""


def jit(function):
    return plait.jit(function) if ON_DEVICE else Evaluated(function)


def agree(function, *args, ulps=0, signed_zeros=True, compiled=None, **checks):
    """Bit for bit by default. `compiled` is `jit(function)`, where one test makes several calls of it."""
    compiled = compiled or jit(function)
    assert_matches_numpy(function, *args, ulps=ulps, signed_zeros=signed_zeros, compiled=compiled, **checks)
