"""Reductions over any axes, alone, as siblings and in chains."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plait.passes.rounding import precisions, summands
from plait.testing.strategies import laid_out, seeds, small_values
from tests.passes.harness import H100, ZEN, accurate, exact, jit, limits, lowered, targets
from tests.strategies import define

SHAPES = [(5000,), (4099,), (3, 2500), (2500, 3), (64, 128), (37, 70), (701, 10), (9, 301), (6, 50, 12), (33, 2, 65)]
EXACT = """
    x.sum({axes}); x.max({axes}), x.min({axes}), x.sum({axes}); x.argmax({axis}), x.max({axis}); x.argmin()
    x - x.max({axes}, keepdims=True); (x - x.min({axis}, keepdims=True)).sum({other}); (x * y).sum({axes}), x + y
    (x > 0).sum({axes}), (x > 3).any({axes}); np.fmax.reduce(x, {axis}); (x * x.sum({axis}, keepdims=True)).sum({other})
    x.sum({axis}), x.max({other}); x[1:].max({axes}) - y[:-1].min({axes}); np.concatenate([x, y], {axis}).sum({axes})
"""


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def logsumexp(x, axis=-1):
    top = x.max(axis, keepdims=True)
    return np.log(np.exp(x - top).sum(axis)) + top.squeeze(axis)


def moments(x, axis=0):
    return x.mean(axis), x.var(axis)


def standardise(x, axis=-1):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


@pytest.mark.portable
@pytest.mark.gpu_schedules
@given(st.data(), st.sampled_from(SHAPES), st.sampled_from(["f4", "f4", "f8", "i4", "i1"]), targets(), limits)
def test_exact_reductions(data, shape, dtype, target, limits):
    rng, axis = np.random.default_rng(data.draw(seeds)), st.integers(0, len(shape) - 1)
    x, y = (small_values(rng, shape, dtype) for _ in "xy")
    if x.dtype.kind == "f" and data.draw(st.booleans()):
        x.flat[rng.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
    template = data.draw(st.sampled_from([each for line in EXACT.strip().splitlines() for each in line.split(";")]))
    body = template.format(
        axes=tuple(data.draw(st.sets(axis, min_size=1))), axis=data.draw(axis), other=data.draw(axis)
    )
    function = define(f"def f(x, y):\n    return {body}\n")["f"]
    exact(function, data.draw(st.just(x) | laid_out(x)), y, target=target, limits=limits)


@given(st.data(), st.sampled_from(SHAPES), st.sampled_from([softmax, logsumexp, moments]), targets())
def test_statistics_are_accurate_at_large_offsets_and_under_masks(data, shape, function, target):
    rng, axis = np.random.default_rng(data.draw(seeds)), data.draw(st.integers(0, len(shape) - 1))
    x = (rng.standard_normal(shape) * 3 + data.draw(st.sampled_from([10, 1e4]))).astype(np.float32)
    if data.draw(st.booleans()):
        x[rng.random(shape) < (1e-3 if function is moments else 0.6)] = -np.inf
        x.flat[rng.integers(x.size, size=2)] = np.nan, np.inf
    accurate(lambda x: function(x, axis), x, target=target)


@pytest.mark.parametrize("target", ["own", "gpu"])
def test_a_long_sum_is_as_accurate_as_a_pairwise_one(target):
    accurate(np.sum, np.random.default_rng(0).uniform(1, 2, 3_000_001).astype(np.float32), target=target)


@pytest.mark.parametrize("place", [0, 150_003, -1])
@pytest.mark.parametrize(("scale", "outlier"), [(1, 1e3), (0.01, 30), (1, 3e35), (1, np.finfo("f4").max), (1, np.inf)])
def test_variance_is_accurate_with_an_outlier(scale, outlier, place):
    x = scale * np.random.default_rng(0).standard_normal(300_007).astype(np.float32)
    x[place] = outlier
    accurate(np.var, x)


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (logsumexp, (2000, 100_000)),
        (logsumexp, (50_000_000,)),
        (moments, (1_000_000, 70)),
        (lambda x: (x.min(), x.max(), x.var()), (5000, 5000)),
        (softmax, (10_000, 4096)),
        (standardise, (100_000, 700)),
        (softmax, (1_000_000, 3)),
        (lambda x: (x / x.sum(1, keepdims=True)).sum(0), (100_000, 500)),
    ],
)
def test_one_kernel_reads_the_input(function, shape, target):
    program = lowered(function, shape, target=target)._compiled.program
    assert sum(launch.nbytes >= 4 * np.prod(shape) for launch in program.run) == 1
    assert len(program.run) <= 2


@pytest.mark.parametrize(
    ("function", "fires"),
    [
        (logsumexp, "online_softmax"),
        (lambda x: np.exp(x - x.max(0)).sum(1), None),
        (lambda x: np.exp(x - (x + 1).max(1, keepdims=True)).sum(1), None),
        (moments, "one_pass_variance"),
        (lambda x: ((x - x.sum(0) / 7) ** 2).sum(0), None),
        (lambda x: (x.argmin(1), x.min(1)), "share_extreme"),
        (lambda x: (x.argmin(1), x.min(0)), None),
    ],
)
def test_a_substitution_fires_only_on_its_meaning(function, fires):
    explanation = lowered(function, (3000, 100_000)).explain()
    assert f"substituted {fires}" in explanation if fires else "substituted" not in explanation


@pytest.mark.gpu_schedules
@given(
    st.sampled_from([3, 5, 12, 24, 70]),
    st.sampled_from([16, 64, 100]),
    st.sampled_from([9, 384, 1000]),
    st.booleans(),
    targets(),
)
def test_a_reduction_reaches_every_element_of_another_array(width, rows, others, flipped, target):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(-99, 99, (n, width)).astype("f4") for n in (rows, others))
    x, y = (a.T.copy().T if flipped else a for a in (x, y))
    exact(lambda x, y: (y - x.max(0), (y * x.sum(0)).min(0)), x, y, target=target)


@pytest.mark.parametrize("target", ["own", "gpu"])
@pytest.mark.parametrize("shapes", [((3, 8), (1001, 8)), ((20, 8), (70, 8)), ((40, 6), (40, 6))])
def test_a_reduction_that_runs_inside_two_others(shapes, target):
    def function(a, b):
        d = ((a[:, None] - b[None]) ** 2).sum(-1)
        return b[(d - d.min(0)).argmin(1)], d.min(0).sum() + d.min(1).sum()

    rng = np.random.default_rng(0)
    exact(function, *(small_values(rng, shape, "f4") for shape in shapes), target=target)


@pytest.mark.parametrize(
    ("shape", "value", "dtype"), [((5000, 64), 0.1, "f4"), ((100_003, 4), 1.7e9, "f4"), ((100_003, 4), 0.1, "f8")]
)
def test_a_variance_agrees_with_the_deviations_from_the_computed_mean(shape, value, dtype):
    assert np.abs(jit(lambda x: standardise(x, 0))(np.full(shape, value, dtype))).max() <= 1.001
    scores = jit(lambda x: (x - x.mean(0)) / x.std(0))(np.full(shape, value, dtype))
    assert not np.isinf(scores).any()


@pytest.mark.parametrize(
    ("term", "is_loose"),
    [
        ("a / b * c", True),
        ("(a / b + c) * b", True),
        ("(a / b - c) ** 2", False),
        ("1 / (a / b - c)", False),
        ("(d := a / b - c) * b * d", False),
        ("(d := a / b - c) * b + d * c", True),
    ],
)
def test_a_quotient_may_be_inexact_only_if_the_sum_is_linear_in_it(term, is_loose):
    function = define(f"def f(a, b, c):\n    return np.sum({term}, axis=1)\n")["f"]
    graph = lowered(function, *[(64, 64)] * 3).optimized
    quotient = next(node for node in graph if node.op.label == "divide")
    assert (quotient in summands(graph)) == is_loose


@pytest.mark.parametrize(
    ("power", "is_nonpositive"),
    [
        ("a - a.max(1, keepdims=True)", True),
        ("a.T - a.max(1)", True),
        ("(a - a.max()) / 3 - np.abs(b)", True),
        ("-0.5 * a * a", True),
        ("-((a - b) ** 2).sum(0) / 2", True),
        ("-a * a", True),
        ("a - a.max(1)", False),
        ("a - b.max(1, keepdims=True)", False),
        ("a - a[:, :9].max(1, keepdims=True)", False),
        ("a - a.max(1, keepdims=True)[::-1]", False),
        ("a - a.min(1, keepdims=True)", False),
        ("a.max(1, keepdims=True) - a", False),
        ("-0.5 * a * b", False),
        ("-np.abs(a) / np.sqrt(0 * b)", False),
        ("-np.abs(a) * -np.abs(b)", False),
    ],
)
def test_an_exponential_is_shortened_only_if_its_argument_cannot_be_positive(power, is_nonpositive):
    function = define(f"def f(a, b):\n    return np.exp({power})\n")["f"]
    graph = lowered(function, (64, 64), (64, 64), target=ZEN).optimized
    assert ("nonpositive" in precisions(graph).values()) == is_nonpositive


def test_a_product_with_a_vector_is_not_nested_in_that_of_another_matrix():
    assert len(lowered(lambda a, b, v: a @ (b @ v), (512, 512), (512, 512), (512,), target=ZEN).kernels) == 2
    assert "chunks" not in lowered(lambda a, b, v: a @ (b @ v), (512, 512), (512, 512), (512,), target=ZEN).explain()


def test_long_columns_are_summed_in_bands():
    x = np.random.default_rng(0).integers(-9, 9, (4099, 1700)).astype(np.float32)
    exact(lambda x: (x.sum(0), x.argmax(0)), x)
    assert "32 chunks" in lowered(lambda x: x.sum(0), x.shape, target=ZEN).explain()


@pytest.mark.gpu_schedules
def test_wide_totals_of_narrow_columns_fit_local_memory():
    x = np.random.default_rng(0).integers(-99, 99, (64, 128), np.int8)
    exact(lambda x: (x.max(0), x.min(0), x.sum(0), x.argmax(0), x.mean(0)), x, target="gpu")
