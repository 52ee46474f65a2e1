"""The composite functions, each called as in a line of `expressions.txt`."""

import itertools
import math
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from plait.testing.strategies import arrays, shapes, small_values
from tests.strategies import define
from tests.tracer.oracle import agree

LINES = Path(__file__).with_name("expressions.txt").read_text().splitlines()[1:]
SHAPES = {"x": (4, 5), "y": (4, 5), "t": (2, 3, 4), "s": (4, 4), "v": (5,), "w": (5,)}


# NumPy and SciPy themselves refuse these for bfloat16.
BFLOAT16_LINES = [line for line in LINES if not re.search(r"einsum|scipy| round\(", line)]
CASES = [*itertools.product(LINES, ["f4", "i8"]), *itertools.product(BFLOAT16_LINES, ["bfloat16"])]


@pytest.mark.parametrize(("line", "dtype"), CASES, ids=lambda text: text[:40])
def test_expression(line, dtype):
    rng = np.random.default_rng(1)
    function = define(f"def f({', '.join(SHAPES)}):\n    return {line}\n", math=math, scipy=scipy)["f"]
    arguments = [small_values(rng, shape, dtype) for shape in SHAPES.values()]
    agree(function, *arguments, ulps=4, scale=1, signed_zeros=False)


MOVES = [
    lambda x: x.reshape(-1),
    lambda x: x.reshape(x.shape[::-1], order="F"),
    lambda x: x.reshape(*x.shape[:-2], -1),
    lambda x: x.ravel(),
    lambda x: x.ravel("A"),
    lambda x: x.ravel("K"),
    lambda x: x.astype(x.dtype, order="C", copy=False),
    lambda x: np.ascontiguousarray(x),
    lambda x: np.asarray(x, order="F"),
    lambda x: np.roll(x, 1, 0),
    lambda x: np.concatenate([x, x], -1),
    lambda x: np.pad(x, 1),
    lambda x: np.copy(x),
    lambda x: x[..., [0]],
]


@pytest.mark.parametrize("move", MOVES)
@given(arrays(shapes(1, 3, (1, 2, 3, 4)), st.sampled_from(["i2", "f4"])))
def test_views_copies_and_layouts_are_numpys(move, x):
    def function(x):
        moved = move(x)
        moved += 1
        return moved

    agree(function, x, order=True)


@given(st.sampled_from([0, 1, 3, 7]), st.data())
def test_matmul(depth, data):
    left = data.draw(st.sampled_from([(), (3,), (2, 1, 5), (0,)]))
    right = data.draw(st.sampled_from([(depth,), (depth, 2), (3, depth, 1)]))
    agree(np.matmul, data.draw(arrays((*left, depth))), data.draw(arrays(right)), signed_zeros=False)
