"""Shapes and arrays for the IR's tests."""

import math

from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)
full_shapes = hnp.array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=6)


@st.composite
def reshapes(draw, shape):
    """Another shape of the same size."""
    left, extents = math.prod(shape), []
    for _ in range(draw(st.integers(0, 3))):
        extents.append(draw(st.sampled_from([n for n in range(1, (left or 3) + 1) if left % n == 0])))
        left //= extents[-1]
    return tuple(draw(st.permutations([*extents, left])))


def axes_in(shape):
    return st.tuples(*[st.booleans()] * len(shape)).map(lambda picks: tuple(a for a, pick in enumerate(picks) if pick))
