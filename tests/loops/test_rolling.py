"""Python loops are rolled up, and give what they gave written out."""

import numpy as np
import pytest
from hypothesis import given, settings

import plait
from plait.ir.checker import check
from plait.ir.evaluator import evaluate
from plait.ir.regions import Loop
from plait.ir.signature import Memory
from plait.passes.profiles import profile_of
from plait.pipeline import optimise
from tests.loops.strategies import loops
from tests.passes.harness import H100, ZEN, exact, limits, lowered, targets


@settings(max_examples=2 * settings().max_examples)
@given(loops(sides=(9, 12, 17)))
def test_rolling_keeps_the_evaluators_result(program):
    low = plait.jit(program.function, device=ZEN).lower(*program.arguments)
    inputs = [
        program.arguments[given.leaf] if isinstance(given, Memory) else low.constants[given.position]
        for given in low.traced.signature.inputs
    ]
    rolled, _ = optimise(low.graph, profile_of(ZEN))
    check(rolled)
    for actual, expected in zip(evaluate(rolled, inputs), evaluate(low.graph, inputs), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.portable
@pytest.mark.gpu_schedules
@given(loops(), targets(), limits)
def test_loops_give_numpys_results(program, target, limits):
    exact(program.function, *program.arguments, target=target, limits=limits)


def smooth(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4


def sweep(a):
    for i in range(1, len(a)):
        for j in range(1, len(a)):
            a[i, j] += a[i - 1, j] * a[i, j - 1]


def eliminate(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def factorise(a):
    for k in range(1, len(a) - 1):
        a[k + 1 :, k] -= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def substitute(a):
    x = a[0] + 0
    for i in range(1, len(a) - 1):
        x[i:] += a[i:, :i] @ x[:i]
    return x


@pytest.mark.gpu_schedules
@pytest.mark.parametrize(("function", "side", "target"), [(factorise, 21, "gpu"), (substitute, 12, "gpu eager")])
def test_what_is_masked_neither_races_nor_leaves_its_array(function, side, target):
    """Only Oclgrind sees either, since the values are dropped."""
    exact(function, np.random.default_rng(0).integers(0, 9, (side, side), np.int32), target=target)


@pytest.mark.parametrize("function", [sweep, eliminate])
@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
def test_more_trips_need_no_more_kernels(function, target):
    few, many = (lowered(function, (n, n), target=target) for n in (20, 40))
    assert len(many.optimized) == len(few.optimized)
    assert len(many.kernels) <= 5


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
def test_a_large_stencils_steps_share_a_pass(target):
    low = lowered(lambda u: smooth(u, 80), (4000, 3000), target=target)
    assert [node.op.counter.extent for node in low.optimized if isinstance(node.op, Loop)] == [10]
    assert sum(kernel.name.startswith("stencil") for kernel in low.kernels) == 1


def test_numbers_that_differ_on_each_trip_are_listed():
    def forced(x, dt):
        for step in range(40):
            x = x * 0.5 + np.float64(step % 7) + step * dt
        return x

    exact(forced, np.arange(5.0), 0.25)
    assert any(isinstance(node.op, Loop) for node in plait.jit(forced, device=ZEN).lower(np.ones(5), 0.25).optimized)


def test_a_rolled_loop_is_saved_and_loaded(tmp_path):
    a = np.random.default_rng(0).integers(0, 5, (20, 20))
    plait.jit(eliminate).lower(a).compile().save(tmp_path / "saved")
    loaded, expected = plait.load(tmp_path / "saved"), a.copy()
    loaded(a), eliminate(expected)
    np.testing.assert_array_equal(a, expected)
    assert any(isinstance(node.op, Loop) for node in loaded.lowered.optimized)


def test_a_loop_that_broadcasts_lines_of_its_carry_is_rolled_on_a_gpu():
    def shortest(d):
        for k in range(len(d)):
            d = np.minimum(d, d[:, k, None] + d[k])
        return d

    assert len(lowered(shortest, (100, 100)).kernels) <= 3
    exact(shortest, np.random.default_rng(0).integers(99, size=(40, 40)).astype(np.float32), target="gpu")
