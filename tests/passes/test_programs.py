"""Random whole programs, through every pass and onto the device."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import plait
from plait.ir.checker import check
from plait.ir.evaluator import evaluate
from plait.ir.signature import Constant, Memory
from plait.passes.accesses import nested
from plait.passes.profiles import profile_of
from plait.passes.rewrite import rewrite
from plait.pipeline import PASSES, compile_graph
from plait.testing import assert_same
from tests.passes.harness import H100, ZEN, exact, jit, limits, lowered, targets
from tests.strategies import define, programs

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


@pytest.mark.parametrize("target", ["own", "gpu"])
@pytest.mark.parametrize("rows", [5, 2000])
def test_a_long_chain_of_narrow_layers_is_not_nested_in_itself(rows, target):
    def layers(x, w):
        for _ in range(9):
            x = x @ w % 5
        return x

    x, w = (np.random.default_rng(0).integers(-3, 4, (n, 8), np.int32) for n in (rows, 8))
    graph = lowered(layers, x.shape, w.shape, dtype=np.int32).graph
    groups = compile_graph(graph, ZEN if target == "own" else H100, plait.Options()).groups

    def depth(binder):
        return (binder.kind == "fold") + max(map(depth, nested(binder)), default=0)

    assert max(depth(binder) for group in groups for nest in group.nests for binder in nest.formula.outermost) <= 3
    exact(layers, x, w, target=target)


def test_a_chain_of_small_products():
    rng = np.random.default_rng(0)
    exact(filter_step, *(rng.integers(-3, 4, shape).astype(float) for shape in (6, (6, 6), (6, 6), 6)))


def test_float16_quotients_are_correctly_rounded():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        assert_same(jit(np.divide)(every, every[::257, None]), every / every[::257, None])


def test_adding_zero_to_bfloat16_clears_the_sign_of_zero():
    assert not np.signbit(jit(lambda x: x + bfloat16(0))(np.array([-0.0], bfloat16)))


def _read_constant(x, row):
    table = row[:, None] * row
    return table * x, np.cumsum(table, axis=0) + x


def _return_constant(x, row):
    table = row[:, None] * row
    return table, np.cumsum(table, axis=0) + x


def _overwrite_constant(x, row):
    table = np.tile(row, (4000, 1)) * row.sum()
    total = np.sort(table, axis=1).max(0)
    table[0] = x
    return table, total + x


@pytest.mark.parametrize("function", [_read_constant, _return_constant, _overwrite_constant])
def test_nothing_is_prepared_from_a_large_constant_before_that_is_computed(function):
    row = np.arange(40.0)
    constant = plait.device_put(row)
    compiled = plait.jit(lambda x: function(x, constant))
    for x in (row + 1, row - 1):
        for actual, expected in zip(compiled(x), function(x, row), strict=True):
            assert_same(actual, expected)


def test_more_elements_than_32_bits_count():
    x = np.zeros(2**31 + 77, np.uint8)
    x[-5] = 9
    position, total, tail = plait.jit(lambda x: (x.argmax(), x.sum(), x[-6:] + 1))(x)
    assert (position, total, tail.tolist()) == (2**31 + 72, 9, [1, 10, 1, 1, 1, 1])


@given(programs(sides=SIDES))
def test_gpu_schedules_with_64_bit_indices(program):
    with mock.patch("plait.codegen.generate._LONGEST_SHORT_INDEX", 0):
        exact(program.function, *program.arguments, target="gpu")


@pytest.mark.parametrize("target", ["own", "gpu"])
def test_the_addresses_of_repeated_shuffles_do_not_overflow(target):
    def shuffled(x):
        for _ in range(9):
            x = x.T.reshape(x.shape) + 1
        return x

    exact(shuffled, np.arange(9600, dtype=np.float32).reshape(100, 96), target=target)


@given(
    st.sampled_from(["i", "i + 100", "j - i", "np.abs(i - j)", "5", "j + j", "np.abs(i - 128)"]),
    st.sampled_from(["<", "<=", ">", ">="]),
    st.sampled_from(["j", "i - j", "40", "j.astype(np.int8)"]),
    st.sampled_from(["i8", "i2", "i1", "u1", "u8"]),
    targets(),
)
def test_comparisons_of_positions(left, order, right, dtype, target):
    ranges = f"i, j = np.arange(120, dtype='{dtype}')[:, None], np.arange(200).astype('{dtype}')"
    source = f"def f(x):\n    {ranges}\n    return np.where({left} {order} {right}, x, 0)\n"
    assume(dtype != "i1" or "128" not in left)
    exact(define(source)["f"], np.ones((120, 200), np.float32), target=target)
