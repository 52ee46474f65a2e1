"""The benchmarks' judge: it forgives rounding and near ties, and nothing else."""

import numpy as np
import pytest

from benchmarks.checking import disagreement, exact_results
from benchmarks.inputs import Size
from benchmarks.workloads import WORKLOADS

NEAREST = WORKLOADS["nearest_centre"]


@pytest.fixture
def case():
    """Inputs with centre 1 next to centre 0 and point 0 nearest to both, and float32 results for them."""
    points, centres = inputs = NEAREST.inputs(Size(scale=0.005))
    centres[1] = np.nextafter(centres[0], np.float32(9))
    points[0] = centres[0] + 0.1
    return inputs, NEAREST.program(np)(*inputs)


def verdict(inputs, results):
    return disagreement(NEAREST, inputs, results, exact_results(NEAREST, inputs))


@pytest.mark.parametrize(("choice", "problem"), [(0, None), (1, None), (2, "is off by"), (200, "out of range")])
def test_only_a_near_tie_may_change_an_argmin(case, choice, problem):
    inputs, results = case
    results[0][0] = choice
    assert problem in verdict(inputs, results) if problem else verdict(inputs, results) is None


@pytest.mark.parametrize("factor", [1.01, np.nan, np.inf])
def test_one_wrong_element_is_caught(case, factor):
    inputs, results = case
    results[1][-1] *= factor
    assert "result 1 is off by" in verdict(inputs, results)


def test_a_wrong_shape_is_not_broadcast_away(case):
    inputs, (choice, distance) = case
    assert "shape" in verdict(inputs, (choice, distance[None]))
