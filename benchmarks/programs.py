"""Times whole NumPy programs against themselves under `plait.jit`: `python -m benchmarks.programs [NAME ...]`.

NumPy arrays go in and come out, so on a GPU the transfers are timed too.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import plait
from benchmarks import algorithms, caches, simulations
from benchmarks.checking import relative_error
from benchmarks.timing import timed

TOLERANCE = 1e-9


class Program(NamedTuple):
    function: Callable
    make: Callable
    """Gives the arguments for a random generator and some sizes."""
    timed: tuple[int, ...]
    small: tuple[int, ...]

    def arguments(self, sizes: tuple[int, ...]) -> tuple:
        return self.make(np.random.default_rng(0), *sizes)


def _dominant(rng, n):
    a = rng.random((n, n))
    return a + a.T + n * np.eye(n)


def _grids(count, *scalars):
    return lambda rng, n, steps: (*(rng.random((n, n + 3)) for _ in range(count)), *scalars, steps)


def _clusters(rng, n, k, steps):
    points = rng.normal(size=(n, 4)) + 3 * rng.integers(0, 3, (n, 4))
    return points, points[:k].copy(), steps


_ALL = [
    Program(simulations.jacobi, _grids(2), (700, 40), (19, 20)),
    Program(simulations.insulated_plate, _grids(1, 0.2), (600, 100), (18, 21)),
    Program(simulations.fdtd, _grids(3), (500, 100), (17, 18)),
    Program(
        simulations.cavity_flow,
        lambda rng, n, *steps: (*np.zeros((3, n, n)), 0.1, 2e-4, *steps),
        (101, 25, 50),
        (13, 5, 20),
    ),
    Program(
        simulations.lattice_boltzmann,
        lambda rng, n, steps: (1 + 0.01 * rng.random((9, n, 4 * n)), rng.random((n, 4 * n)) < 0.05, 0.6, steps),
        (100, 40),
        (5, 6),
    ),
    Program(
        simulations.gray_scott,
        lambda rng, n, steps: (np.ones((n, n)), rng.random((n, n)) / 4, 0.035, 0.06, steps),
        (256, 200),
        (18, 11),
    ),
    Program(
        simulations.life, lambda rng, n, steps: (rng.integers(0, 2, (n, n), np.uint8), steps), (1000, 50), (21, 12)
    ),
    Program(
        simulations.wave, lambda rng, n, steps: (np.sin(np.linspace(0, np.pi, n)), 0.5, steps), (2000, 2000), (37, 50)
    ),
    Program(
        simulations.leapfrog,
        lambda rng, n, steps: (*rng.normal(size=(2, n, 3)), rng.random(n) / n, 0.01, steps),
        (300, 30),
        (19, 14),
    ),
    Program(simulations.runge_kutta, lambda rng, steps: (np.array([1.0, 0.0]), steps), (1000,), (9,)),
    Program(
        simulations.mandelbrot,
        lambda rng, n, steps: (np.linspace(-2, 0.6, n), np.linspace(-1.2, 1.2, n), steps),
        (400, 60),
        (19, 14),
    ),
    Program(
        simulations.asian_option,
        lambda rng, *shape: (rng.normal(size=shape), 100.0, 95.0, 0.03, 0.2),
        (250, 20_000),
        (60, 53),
    ),
    Program(algorithms.lu, lambda rng, n: (_dominant(rng, n),), (500,), (53,)),
    Program(
        algorithms.forward_substitution, lambda rng, n: (np.tril(_dominant(rng, n)), rng.random(n)), (4000,), (70,)
    ),
    Program(algorithms.cholesky, lambda rng, n: (_dominant(rng, n),), (800,), (37,)),
    Program(
        algorithms.tridiagonal,
        lambda rng, *shape: (rng.random(shape), 3 + rng.random(shape), *rng.random((2, *shape))),
        (1000, 1000),
        (70, 19),
    ),
    Program(algorithms.conjugate_gradients, _grids(1), (300, 60), (17, 14)),
    Program(algorithms.floyd_warshall, lambda rng, n: (rng.integers(1, 1000, (n, n), np.int32),), (500,), (99,)),
    Program(
        algorithms.viterbi,
        lambda rng, steps, n: (rng.normal(size=(n, n)), rng.normal(size=(steps, n))),
        (2000, 64),
        (50, 11),
    ),
    Program(algorithms.k_means, _clusters, (20_000, 8, 10), (150, 3, 9)),
    Program(
        algorithms.edge_enhancement,
        lambda rng, *shape: (rng.integers(0, 256, (*shape, 3), np.uint8),),
        (1080, 1920),
        (18, 23),
    ),
    Program(
        algorithms.equation_of_state,
        lambda rng, n: (30 + 8 * rng.random(n), 25 * rng.random(n), 4e3 * rng.random(n)),
        (300_000,),
        (41,),
    ),
]
PROGRAMS = {program.function.__name__: program for program in _ALL}


def _fresh(arguments: tuple) -> list:
    return [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]


def outcome(function: Callable, arguments: tuple) -> tuple[float, list[np.ndarray]]:
    """The seconds of a call on copies of the arguments, and every array that it gave or may have written."""
    own = _fresh(arguments)
    seconds, result = timed(lambda: function(*own))
    results = result if isinstance(result, tuple) else (result,)
    return seconds, [np.asarray(each) for each in (*results, *own) if isinstance(each, np.ndarray | np.generic)]


def worst_error(actual: list[np.ndarray], expected: list[np.ndarray]) -> float:
    return float(np.max([relative_error(*pair) for pair in zip(actual, expected, strict=True)]))


def main() -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.programs", description=__doc__)
    parser.add_argument("select", nargs="*", metavar="NAME", help=f"some of {', '.join(PROGRAMS)}")
    parser.add_argument(
        "--rounds", type=int, default=5, help="calls, of which the quickest counts (default: %(default)s)"
    )
    options = parser.parse_args()
    if unknown := set(options.select) - set(PROGRAMS):
        parser.error(f"unknown programs: {', '.join(sorted(unknown))}")
    print(f"{plait.devices()[0]}\n{'':<22}{'NumPy ms':>10}{'Plait ms':>10}{'speed-up':>10}{'first call s':>14}")
    ratios, correct = [], True
    for name in options.select or PROGRAMS:
        program = PROGRAMS[name]
        arguments, jitted = program.arguments(program.timed), plait.jit(program.function)
        (first, actual), (theirs, expected) = (outcome(each, arguments) for each in (jitted, program.function))
        theirs = min([theirs, *(outcome(program.function, arguments)[0] for _ in range(options.rounds - 1))])
        ours = min(outcome(jitted, arguments)[0] for _ in range(max(options.rounds, 3)))
        ratios.append(theirs / ours)
        error = worst_error(actual, expected)
        correct &= error <= TOLERANCE
        note = "" if error <= TOLERANCE else f"  wrong: off by {error:.1e}"
        print(f"{name:<22}{theirs * 1e3:10.1f}{ours * 1e3:10.2f}{ratios[-1]:9.1f}x{first:14.2f}{note}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x")
    return correct


if __name__ == "__main__":
    with caches.cold():
        sys.exit(0 if main() else 1)
