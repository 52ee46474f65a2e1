"""What transformations compile to, and the examples."""

import numpy as np
import pytest

import plait
from benchmarks.inputs import Size
from benchmarks.transformations import CASES
from examples import fit_oscillator, mandelbrot, train_network
from tests.passes.harness import H100, ZEN
from tests.tracer.evaluated import Evaluated
from tests.tracer.transforms.programs import arguments, nested_loops


def lowered(name, target):
    (case,) = [case for case in CASES if case.name == name]
    specs = [plait.Spec(draw.shape, draw.dtype) for draw in case.draws(Size(large=not target.is_cpu))]
    return plait.jit(case.program(np), device=target).lower(*specs), specs


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
def test_the_gradient_of_nbody_stores_no_pairs(target):
    low, (_, masses) = lowered("grad_nbody", target)
    assert f"[{masses.size}, {masses.size}" not in low.explain()


@pytest.mark.parametrize("target", [H100, ZEN], ids=["gpu", "cpu"])
def test_a_small_scan_is_one_kernel(target):
    assert len(lowered("scan_1000_steps", target)[0].kernels) == 1


def test_control_flow_compiles_when_called_alone():
    x = np.arange(4.0)
    total, before = plait.scan(lambda total, v: (total + v, total), 0, x)
    assert (total, list(before)) == (6, [0, 0, 1, 3])
    assert plait.fori_loop(0, 4, lambda i, v: v + i * x[i], 0.0) == 14
    assert plait.while_loop(lambda v: v < 100, lambda v: v * 3, np.int32(1)) == 243
    assert [plait.cond(p, np.sum, np.max, x) for p in (True, np.False_)] == [6, 3]


def test_the_network_learns():
    assert train_network.main(steps=150) > 0.95


def test_the_fit_finds_the_parameters():
    np.testing.assert_allclose(fit_oscillator.main(), fit_oscillator.TRUTH, atol=0.02)


def test_the_mandelbrot_set_has_its_area():
    inside = mandelbrot.main(rows=200, columns=200) == mandelbrot.LIMIT
    assert inside.mean() * 2.8 * 2.3 == pytest.approx(1.51, abs=0.03)


def test_a_loop_inside_a_loop():
    np.testing.assert_allclose(plait.jit(nested_loops)(*arguments()), Evaluated(nested_loops)(*arguments()), rtol=1e-13)
