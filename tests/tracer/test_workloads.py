"""The benchmarks' programs, at small sizes."""

import numpy as np
import pytest

from benchmarks.inputs import Size
from benchmarks.workloads import WORKLOADS
from tests.tracer.oracle import agree


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name):
    workload = WORKLOADS[name]
    inputs = workload.inputs(Size(scale=0.02))
    agree(workload.program(np), *inputs, ulps=256, scale=max(np.abs(x).max() for x in inputs), order=True)
