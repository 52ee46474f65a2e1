"""Fit a differential equation to noisy data: `scan` solves it, `grad` differentiates the solver, and SciPy steers."""

import numpy as np
import scipy.optimize

import plait

TRUTH = np.array([2.0, 0.3, 0.5])
STEPS, DT = 500, 0.02


def positions(parameters):
    """The motion of a mass on a damped spring that stiffens as it stretches."""
    stiffness, damping, hardening = parameters

    def step(state, _):
        x, v = state
        v = v - DT * (stiffness * x + damping * v + hardening * x**3)
        return (x + DT * v, v), x

    return plait.scan(step, (1.5, 0.0), length=STEPS)[1]


def misfit(parameters, observed):
    return np.mean((positions(parameters) - observed) ** 2)


def main():
    observed = plait.jit(positions)(TRUTH) + np.random.default_rng(0).normal(0, 0.02, STEPS)
    fit = scipy.optimize.minimize(plait.value_and_grad(misfit), [1.5, 0.5, 0.2], args=(observed,), jac=True)
    print(f"Found {fit.x.round(3)} in {fit.nfev} evaluations. The data came from {TRUTH}.")
    return fit.x


if __name__ == "__main__":
    main()
