"""The realistic programs, at small sizes."""

import pytest

import plait
from benchmarks.programs import PROGRAMS, TOLERANCE, outcome, worst_error


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_results(name):
    program = PROGRAMS[name]
    arguments = program.arguments(program.small)
    actual, expected = (outcome(each, arguments)[1] for each in (plait.jit(program.function), program.function))
    assert worst_error(actual, expected) <= TOLERANCE
