"""Random programs with views, writes, loops and overlapping arguments."""

from hypothesis import given, settings

from tests.strategies import programs
from tests.tracer.oracle import MANY, agree


@settings(max_examples=MANY)
@given(programs(max_statements=20))
def test_imperative_programs(program):
    agree(program.function, *program.arguments, signed_zeros=False)


@given(programs(writes=False))
def test_pure_programs(program):
    agree(program.function, *program.arguments, signed_zeros=False)
