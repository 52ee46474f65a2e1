"""Random whole programs, through every pass and onto the device."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait.ir.checker import check
from plait.ir.evaluator import evaluate
from plait.ir.signature import Constant, Memory
from plait.passes.profiles import profile_of
from plait.passes.rewrite import rewrite
from plait.pipeline import PASSES, compile_graph
from tests.passes.harness import H100, ZEN, exact, limits, lowered, targets
from tests.strategies import programs

SIDES = (1, 2, 3, 5, 8, 17, 24, 37)


@pytest.mark.portable
@pytest.mark.gpu_schedules
@given(programs(sides=SIDES), targets(), limits)
def test_programs_give_numpys_results(program, target, limits):
    exact(program.function, *program.arguments, target=target, limits=limits)


@settings(max_examples=4 * settings().max_examples)
@given(programs(sides=SIDES), st.sampled_from([H100, ZEN]), st.randoms())
def test_each_pass_keeps_the_evaluators_result(program, target, random):
    low = plait.jit(program.function, device=target).lower(*program.arguments)
    graph, rng = low.graph, np.random.default_rng(random.getrandbits(32))
    inputs = [
        low.constants[given.position]
        if isinstance(given, Constant)
        else rng.integers(-3, 4, node.shape).astype(node.dtype)
        for node, given in zip(graph.inputs, low.traced.signature.inputs, strict=True)
        if isinstance(given, Constant | Memory)
    ]
    expected = evaluate(graph, inputs)
    for rules in PASSES:
        graph, _ = rewrite(graph, rules, profile_of(target))
        check(graph)
        for actual, wanted in zip(evaluate(graph, inputs), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


@given(programs(sides=SIDES), st.sampled_from([H100, ZEN]), limits.filter(bool))
def test_no_group_exceeds_its_limits(program, target, limits):
    graph = plait.jit(program.function, device=target).lower(*program.arguments).graph
    compiled = compile_graph(graph, target, plait.Options(limits=limits))
    written = set(compiled.optimized.inputs)
    for group in compiled.groups:
        assert len(group.components) <= limits.max_components
        assert len(group.outputs) <= limits.max_outputs
        assert written.issuperset(group.inputs)
        written.update(group.outputs)


def filter_step(state, spread, motion, sensor):
    state, spread = motion @ state, motion @ spread @ motion.T
    return state + spread @ sensor * (sensor @ spread @ sensor - sensor @ state)


def test_a_chain_of_small_products():
    rng = np.random.default_rng(0)
    exact(filter_step, *(rng.integers(-3, 4, shape).astype(float) for shape in (6, (6, 6), (6, 6), 6)))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (filter_step, (6, (6, 6), (6, 6), 6)),
        (lambda u: np.diff(np.diff(np.pad(np.diff(np.diff(u), axis=0), 1)), axis=0), [(999, 999)]),
    ],
)
def test_no_lane_can_skip_a_shuffle(function, shapes):
    source = "".join(kernel.source.split("__kernel")[1] for kernel in lowered(function, *shapes).kernels)
    shuffles = [line for line in source.splitlines() if "shuffle_" in line]
    assert shuffles
    assert not any("?" in line or "&&" in line for line in shuffles)
