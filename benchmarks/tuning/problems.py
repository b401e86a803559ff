"""The problems of the tuning benchmark, described in terms that every tuner can read.

Run this file to repeat the long search that gives the two real tasks their best known loss.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

Params = dict[str, Any]


@dataclass(frozen=True)
class Range:
    """A numeric parameter."""

    low: float
    high: float
    log: bool = False
    integer: bool = False

    def at(self, unit: float) -> float:
        """The value a fraction `unit` of the way up; each integer owns a cell."""
        margin = 0.5 if self.integer else 0.0
        low, high = self.low - margin, self.high + margin
        value = low * (high / low) ** unit if self.log else low + (high - low) * unit
        value = min(max(value, self.low), self.high)
        return round(value) if self.integer else float(value)


@dataclass(frozen=True)
class Options:
    """A categorical parameter."""

    values: tuple[str, ...]

    def at(self, unit: float) -> str:
        """The option whose share of [0, 1] holds `unit`."""
        return self.values[min(int(unit * len(self.values)), len(self.values) - 1)]


@dataclass(frozen=True)
class Problem:
    """A function to minimize. It returns NaN where it fails."""

    title: str
    space: dict[str, Range | Options]
    function: Callable[[Params], float]
    minimum: float
    n_trials: int
    noise: float = 0.0  # standard deviation of what the runner adds to each evaluation
    relative: bool = False  # regret as a share of the minimum, for losses with arbitrary units

    def regret(self, values: np.ndarray) -> np.ndarray:
        """How far noise-free values lie above the minimum."""
        return (values - self.minimum) / (self.minimum if self.relative else 1.0)

    def params_at(self, unit: np.ndarray) -> Params:
        """The parameters at a point of the unit cube."""
        return {name: p.at(u) for (name, p), u in zip(self.space.items(), unit, strict=True)}


def on_box(
    title: str,
    function: Callable[[np.ndarray], float],
    bounds: list[tuple[float, float]],
    minimum: float,
    n_trials: int,
    noise: float = 0.0,
) -> Problem:
    """A problem over real parameters x0, x1, ... from a function of a vector."""
    space: dict[str, Range | Options] = {f"x{k}": Range(*pair) for k, pair in enumerate(bounds)}

    def of_params(params: Params) -> float:
        return float(function(np.array([params[name] for name in space])))

    return Problem(title, space, of_params, minimum, n_trials, noise)


def branin(x: np.ndarray) -> float:
    valley = x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


def hartmann(x: np.ndarray, widths: list[list[float]], centres: list[list[float]]) -> float:
    exponents = np.sum(np.array(widths) * (x - 1e-4 * np.array(centres)) ** 2, axis=1)
    return -np.dot([1.0, 1.2, 3.0, 3.2], np.exp(-exponents))


def hartmann3(x: np.ndarray) -> float:
    return hartmann(
        x,
        widths=[[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]],
        centres=[[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
    )


def hartmann6(x: np.ndarray) -> float:
    return hartmann(
        x,
        widths=[
            [10, 3, 17, 3.5, 1.7, 8],
            [0.05, 10, 17, 0.1, 8, 14],
            [3, 3.5, 1.7, 10, 17, 8],
            [17, 8, 0.05, 10, 0.1, 14],
        ],
        centres=[
            [1312, 1696, 5569, 124, 8283, 5886],
            [2329, 4135, 8307, 3736, 1004, 9991],
            [2348, 1451, 3522, 2883, 3047, 6650],
            [4047, 8828, 8732, 5743, 1091, 381],
        ],
    )


def rosenbrock(x: np.ndarray) -> float:
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def levy(x: np.ndarray) -> float:
    w = 1 + (x - 1) / 4
    middle = np.sum((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2))
    last = (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + middle + last


def ackley(x: np.ndarray) -> float:
    funnel = -20 * np.exp(-0.2 * np.sqrt(np.mean(x**2)))
    return funnel - np.exp(np.mean(np.cos(2 * np.pi * x))) + 20 + np.e


def six_hump_camel(x: np.ndarray) -> float:
    a, b = x
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


def hartmann3_among_30(x: np.ndarray) -> float:
    return hartmann3(x[[4, 13, 22]])


def failing_styblinski_tang(x: np.ndarray) -> float:
    """Fails on a third of its box, part of which borders the optimum at -2.9 on each axis."""
    if x[0] + x[1] < -6.5 or x[2] > 2:
        return math.nan
    return np.sum(x**4 - 16 * x**2 + 5 * x) / 2


@cache
def diabetes() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_diabetes
    from sklearn.preprocessing import scale

    X, y = load_diabetes(return_X_y=True)
    return scale(X), scale(y)


def svr_error(params: Params) -> float:
    """Three-fold mean squared error of a support vector regression on the diabetes data."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import cross_val_predict
    from sklearn.svm import SVR

    X, y = diabetes()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        predicted = cross_val_predict(SVR(**params, coef0=1.0, max_iter=5000), X, y, cv=3)
    return float(np.mean((predicted - y) ** 2))


@cache
def digits() -> list[np.ndarray]:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    X, y = load_digits(return_X_y=True)
    return train_test_split(X / 16, y, train_size=800, random_state=0)


def network_loss(params: Params) -> float:
    """Validation log loss of a one-layer network on the 8×8 digits after eight epochs."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import log_loss
    from sklearn.neural_network import MLPClassifier

    X_train, X_valid, y_train, y_valid = digits()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        network = MLPClassifier(**params, solver="sgd", max_iter=8, random_state=0)
        network.fit(X_train, y_train)
    return float(log_loss(y_valid, network.predict_proba(X_valid)))


SVR_SPACE: dict[str, Range | Options] = {
    "kernel": Options(("rbf", "poly", "sigmoid")),
    "C": Range(1e-2, 1e3, log=True),
    "gamma": Range(1e-4, 1, log=True),
    "epsilon": Range(1e-2, 2, log=True),
    "degree": Range(1, 5, integer=True),
}
NETWORK_SPACE: dict[str, Range | Options] = {
    "activation": Options(("relu", "tanh", "logistic")),
    "hidden_layer_sizes": Range(4, 128, log=True, integer=True),
    "batch_size": Range(32, 512, log=True, integer=True),
    "learning_rate_init": Range(1e-4, 3, log=True),
    "momentum": Range(0, 0.99),
    "alpha": Range(1e-6, 1, log=True),
}

PROBLEMS = {
    "branin": on_box("Branin", branin, [(-5, 10), (0, 15)], 0.397887, 30),
    "hartmann6": on_box("Hartmann-6", hartmann6, [(0, 1)] * 6, -3.322368, 60),
    "rosenbrock4": on_box("Rosenbrock-4", rosenbrock, [(-5, 10)] * 4, 0.0, 50),
    "levy10": on_box("Levy-10", levy, [(-7, 13)] * 10, 0.0, 80),
    "ackley4": on_box("Ackley-4", ackley, [(-12, 28)] * 4, 0.0, 40),
    "noisy": on_box("Noisy camel", six_hump_camel, [(-2, 3), (-1, 2)], -1.031628, 40, noise=0.1),
    "sparse30": on_box("Hartmann-3 in 30", hartmann3_among_30, [(0, 1)] * 30, -3.862780, 50),
    "failing": on_box(
        "Failing Styblinski-Tang-3", failing_styblinski_tang, [(-5, 5)] * 3, -117.498497, 40
    ),
    "svr": Problem("SVR on diabetes", SVR_SPACE, svr_error, 0.49174, 40, relative=True),
    "network": Problem(
        "Network on digits", NETWORK_SPACE, network_loss, 0.09918, 40, relative=True
    ),
}


def best_known_loss(problem: Problem) -> float:
    """The lowest loss that differential evolution finds in 2,000 evaluations."""
    from scipy.optimize import differential_evolution

    d = len(problem.space)
    result = differential_evolution(
        lambda unit: problem.function(problem.params_at(unit)),
        [(0, 1)] * d,
        init=np.random.default_rng(0).random((40, d)),
        maxiter=49,
        tol=0,
        polish=False,
        rng=0,
    )
    return float(result.fun)


if __name__ == "__main__":
    for task in ("svr", "network"):
        print(task, best_known_loss(PROBLEMS[task]))
