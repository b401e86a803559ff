"""Draws of a GP's hyperparameters from their posterior, by Hamiltonian Monte Carlo (Neal, 2011).

The chain runs on the host, on the compiled step that found the mode, so it compiles nothing. It
starts at that mode, and the curvature there shapes its steps, so it needs almost no warm-up.
"""

import numpy as np

from gpbo.core.objective import Objective
from gpbo.core.process import GP, Rows
from gpbo.core.runtime import blas_threads
from gpbo.core.solvers.interface import Solver

_WIDEST = 1.3  # the standard deviation assumed where the data say nothing: about that of a prior
_STIFF_DIRECTIONS = 24
_PROBE = 1e-4
_LEAPFROG_STEPS = 6
_WARM_UP = 4
_FIRST_STEP = 0.4
_ACCEPTANCE = 0.8


def posterior_draws(
    mode: GP, solver: Solver, rows: Rows, n_draws: int, rng: np.random.Generator
) -> list[GP]:
    """Successive states of one chain."""
    objective = Objective(mode, solver, rows)
    low, high = objective.bounds.T

    def walled(steps: np.ndarray) -> tuple[float, np.ndarray]:
        """Beyond a bound the model stays as it is there, and a slope leads the chain back."""
        beyond = steps - steps.clip(low, high)
        value, gradient = objective(steps - beyond)
        return value - beyond @ beyond / 2, np.where(beyond, -beyond, gradient)

    with blas_threads():  # rounding that changed with the threads would change the whole chain
        position = np.zeros(len(low))
        value, gradient = walled(position)
        root = _covariance_root(objective, gradient, rng)
        step, draws = _FIRST_STEP, []
        for index in range(_WARM_UP + n_draws):
            momentum, size = rng.standard_normal(len(low)), step * rng.uniform(0.7, 1.3)
            energy, end, slope = momentum @ momentum / 2 - value, position, gradient
            for _ in range(_LEAPFROG_STEPS):
                momentum = momentum + size / 2 * slope @ root
                end = end + size * root @ momentum
                end_value, slope = walled(end)
                momentum = momentum + size / 2 * slope @ root
            with np.errstate(over="ignore"):
                acceptance = np.exp(np.minimum(energy - momentum @ momentum / 2 + end_value, 0))
            if rng.random() < acceptance:
                position, value, gradient = end, end_value, slope
            step *= np.exp((acceptance - _ACCEPTANCE) / np.sqrt(1 + index))  # ever more gently
            draws.append(objective.gp_at(position.clip(low, high)))
    return draws[_WARM_UP:]


def _covariance_root(
    objective: Objective, gradient: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A square root of the Laplace covariance, from Lanczos' estimate of the stiffest directions.

    Each direction costs one gradient. With few hyperparameters they span the whole Hessian.
    """
    p = len(gradient)
    basis, bends = np.empty((0, p)), np.empty((0, p))
    direction = rng.standard_normal(p)
    for _ in range(min(p, _STIFF_DIRECTIONS)):
        direction = direction + 1e-3 * rng.standard_normal(p)  # in case it is used up
        direction -= basis.T @ (basis @ direction)
        basis = np.vstack([basis, direction / np.linalg.norm(direction)])
        direction = (gradient - objective(_PROBE * basis[-1])[1]) / _PROBE
        bends = np.vstack([bends, direction])
    curvatures, axes = np.linalg.eigh((basis @ bends.T + bends @ basis.T) / 2)
    axes, stds = basis.T @ axes, np.maximum(curvatures, _WIDEST**-2) ** -0.5
    return _WIDEST * np.eye(p) + (axes * (stds - _WIDEST)) @ axes.T
