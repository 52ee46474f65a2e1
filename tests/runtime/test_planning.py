import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from plait.ir.program import Buffer, Launch, Program
from plait.ir.spec import Spec
from plait.runtime.planning import plan_memory, reusable_inputs
from tests.runtime.programs import ADD, chain

STEPS = 12
INTERMEDIATES = st.lists(st.tuples(st.integers(1, 5000), st.integers(0, STEPS - 1), st.integers(0, STEPS - 1)))


@given(INTERMEDIATES, st.sampled_from([0, 6000, 1 << 30]))
def test_intermediates_that_live_together_never_overlap(intermediates, limit):
    buffers = tuple(Buffer("t", Spec(size, np.uint8), "auxiliary") for size, *_ in intermediates)
    named = [tuple(k for k, (_, *steps) in enumerate(intermediates) if step in steps) for step in range(STEPS)]
    launches = tuple(Launch(ADD, 1, 1, positions, 0) for positions in named)
    plan = plan_memory(Program(buffers, (), (), launches), launches, 128, limit)

    assert len(plan.auxiliary) == len(buffers)
    for item in plan.auxiliary:
        assert item.offset % 128 == 0
        assert item.offset + item.size <= plan.arenas[item.arena] <= max(limit, 5000)
    for a, b in itertools.combinations(plan.auxiliary, 2):
        together = a.lifetime[0] <= b.lifetime[1] and b.lifetime[0] <= a.lifetime[1]
        assert not (together and a.arena == b.arena and a.offset < b.offset + b.size and b.offset < a.offset + a.size)


def test_an_output_reuses_an_input_only_after_its_last_read():
    assert reusable_inputs(chain([1]), [0]) == {}
    assert reusable_inputs(chain([1, 1]), [0]) == {0: 0}
