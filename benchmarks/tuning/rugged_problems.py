"""Broad bowls with ripples or steps on them. Each has its minimum of 0 at z = 0.

Every seed shifts and rotates them anew, so that no parameter can be tuned by itself. They are
stretched first, since a round bowl is a sum over the parameters in any rotation.
"""

from collections.abc import Callable

import numpy as np

from benchmarks.tuning.problems import Problem, ackley, levy, on_box


def rastrigin(z: np.ndarray) -> float:
    return np.sum(z**2 + 10 - 10 * np.cos(2 * np.pi * z))


def griewank(z: np.ndarray) -> float:
    return 1 + np.sum(z**2) / 4000 - np.prod(np.cos(z / np.sqrt(1 + np.arange(len(z)))))


def schaffer(z: np.ndarray) -> float:
    """Schaffer's F7: rings whose height grows with the distance."""
    radii = np.hypot(z[:-1], z[1:])
    return np.mean(np.sqrt(radii) * (1 + np.sin(50 * radii**0.2) ** 2)) ** 2


def stepped_ellipsoid(z: np.ndarray) -> float:
    """Flat terraces, steepest along the last axis."""
    return np.sum(np.logspace(0, 1, len(z)) * np.round(2 * z) ** 2) / 4


# The title, the function, the dimension, half the width of the box, and the trials.
RUGGED: dict[str, tuple[str, Callable[[np.ndarray], float], int, float, int]] = {
    "rastrigin4": ("Rastrigin-4", rastrigin, 4, 5, 60),
    "ackley6": ("Ackley-6", ackley, 6, 10, 60),
    "griewank3": ("Griewank-3", griewank, 3, 100, 60),
    "schaffer4": ("Schaffer-4", schaffer, 4, 5, 60),
    "levy5": ("Levy-5", lambda z: levy(1 + z), 5, 10, 60),
    "steps5": ("Stepped ellipsoid-5", stepped_ellipsoid, 5, 5, 60),
}


def rugged_problem(name: str, seed: int) -> Problem:
    """The problem in a random rotation, with its minimum anywhere in the middle 60% of the box."""
    title, function, d, half, n_trials = RUGGED[name]
    rng = np.random.default_rng([seed, 2])
    centre = rng.uniform(-0.6 * half, 0.6 * half, d)
    turn = np.logspace(0, 0.5, d)[:, None] * np.linalg.qr(rng.standard_normal((d, d)))[0]
    bounds = [(-half, half)] * d
    return on_box(title, lambda x: function(turn @ (x - centre)), bounds, 0.0, n_trials)
