"""Gradients, a training step and a scan, against `jax.jit` in one run: python -m benchmarks.transformations [names]."""

import argparse
import itertools
import statistics
from functools import partial
from types import SimpleNamespace

import numpy as np

import plait
from benchmarks.checking import disagreement
from benchmarks.contestants import Jax, Plait, plait_uses_gpu
from benchmarks.inputs import Size, integers, normal, uniform
from benchmarks.suite import Workload
from benchmarks.timing import medians
from benchmarks.workloads import WORKLOADS, cross_entropy

GRADIENTS = {"add_layernorm": (0, 1, 2, 3), "cross_entropy": (0,), "nbody": (0, 1), "heat_8_steps": (0,)}
"""The arguments that each workload is differentiated by."""
WIDTHS = (784, 512, 512, 10)


def transformations(xp):
    """Those of the library that the namespace `xp` belongs to."""
    if xp is np:
        return plait
    import jax

    return SimpleNamespace(grad=jax.grad, scan=jax.lax.scan)


def gradient(function, argnums, xp, *arrays):
    """The gradient of the function, or of its sum of squares if it gives an array."""

    def loss(*arrays):
        y = function(xp, *arrays)
        return xp.sum(y * y) if y.ndim else y

    return transformations(xp).grad(loss, argnums)(*arrays)


def training_step(xp, x, labels, *state):
    """One step of Adam on three layers. The state is the weights and biases, then their two moments."""

    def loss(parameters):
        w1, b1, w2, b2, w3, b3 = parameters
        return cross_entropy(xp, xp.tanh(xp.tanh(x @ w1 + b1) @ w2 + b2) @ w3 + b3, labels)

    gradients = transformations(xp).grad(loss)(state[:6])
    means = [0.9 * m + 0.1 * g for m, g in zip(state[6:12], gradients, strict=True)]
    squares = [0.999 * v + 0.001 * g * g for v, g in zip(state[12:], gradients, strict=True)]
    moved = [p - 1e-3 * m / (xp.sqrt(v) + 1e-8) for p, m, v in zip(state[:6], means, squares, strict=True)]
    return *moved, *means, *squares


def training_inputs(batch, size):
    rows, layers = size(*batch), itertools.pairwise(WIDTHS)
    shapes = [shape for inputs, outputs in layers for shape in ((inputs, outputs), (outputs,))]
    state = [normal(*shape, scale=0.04) for shape in 2 * shapes] + [uniform(0.1, 1, *shape) for shape in shapes]
    return [normal(rows, WIDTHS[0]), integers(WIDTHS[-1], rows, 1), *state]


def pendulum(xp, start, forces):
    """A driven, damped pendulum by the midpoint rule, with its state at each step."""

    def slope(state, force):
        return xp.stack([state[1], force - xp.sin(state[0]) - 0.1 * state[1]])

    def step(state, force):
        state = state + 0.01 * slope(state + 0.005 * slope(state, force), force)
        return state, state

    return transformations(xp).scan(step, start, forces)


CASES = [
    *(
        Workload(f"grad_{name}", "gradient", partial(gradient, WORKLOADS[name].function, by), WORKLOADS[name].recipe)
        for name, by in GRADIENTS.items()
    ),
    Workload("train_large_batch", "training", training_step, partial(training_inputs, (16384, 1024))),
    Workload("train_small_batch", "training", training_step, partial(training_inputs, (32, 32))),
    Workload("scan_1000_steps", "scan", pendulum, lambda size: [uniform(0, 1, 2), normal(1000)]),
]


def measure(case: Workload, libraries: list, gpu: bool, rounds: int) -> float:
    """Print one row, and give how many times faster Plait is."""
    inputs = case.inputs(Size(large=gpu))
    ours, theirs = (library.prepare(case, inputs) for library in libraries)
    problem = disagreement(case, inputs, ours.fetch(ours.call()), theirs.fetch(theirs.call()))
    mine, other = medians({"plait": ours.call, "jax": theirs.call}, gpu, rounds).values()
    kernels = len(ours.function.lower(*ours.arguments).kernels)
    print(
        f"{case.name:20}{mine * 1e6:12,.0f}{other * 1e6:12,.0f}{other / mine:8.2f}{kernels:9}  {problem or ''}",
        flush=True,
    )
    return other / mine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the cases whose names contain one of these")
    parser.add_argument("--rounds", type=int, default=5)
    options, gpu = parser.parse_args(), plait_uses_gpu()
    libraries = [Plait(gpu), Jax(gpu)]
    print(", ".join(f"{library.name} {library.version}" for library in libraries))
    print(f"{'':20}{'plait, µs':>12}{'jax, µs':>12}{'ratio':>8}{'kernels':>9}")
    cases = [case for case in CASES if any(name in case.name for name in options.names or [""])]
    ratios = [(case.kind, measure(case, libraries, gpu, options.rounds)) for case in cases]
    if gradients := [ratio for kind, ratio in ratios if kind == "gradient"]:
        print(
            f"Gradients: {statistics.geometric_mean(gradients):.2f} in geometric mean, {min(gradients):.2f} at least."
        )


if __name__ == "__main__":
    main()
