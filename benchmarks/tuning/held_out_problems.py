"""Published functions that have no part in choosing the tuner's defaults. Never tune on them.

Each seed moves the box by up to 15% of its width. A mixed problem makes some parameters whole
numbers or unordered options, whose values always include the minimizer's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.tuning.problems import Options, Params, Problem, Range


def goldstein_price(x: np.ndarray) -> float:
    a, b = x
    first = 19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2
    second = 18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2
    return (1 + (a + b + 1) ** 2 * first) * (30 + (2 * a - 3 * b) ** 2 * second)


def shekel5(x: np.ndarray) -> float:
    centres = np.array([[4] * 4, [1] * 4, [8] * 4, [6] * 4, [3, 7, 3, 7]])
    return -np.sum(1 / (np.sum((x - centres) ** 2, axis=1) + np.array([0.1, 0.2, 0.2, 0.4, 0.4])))


def trid(x: np.ndarray) -> float:
    return np.sum((x - 1) ** 2) - np.sum(x[1:] * x[:-1])


def powell(x: np.ndarray) -> float:
    a, b, c, d = x.reshape(-1, 4).T
    return np.sum((a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4)


def salomon(x: np.ndarray) -> float:
    radius = np.sqrt(np.sum(x**2))
    return 1 - np.cos(2 * np.pi * radius) + radius / 10


def zakharov(x: np.ndarray) -> float:
    weighted = np.sum(np.arange(1, len(x) + 1) * x) / 2
    return np.sum(x**2) + weighted**2 + weighted**4


def colville(x: np.ndarray) -> float:
    a, b, c, d = x
    valleys = 100 * (a**2 - b) ** 2 + (a - 1) ** 2 + (c - 1) ** 2 + 90 * (c**2 - d) ** 2
    return valleys + 10.1 * ((b - 1) ** 2 + (d - 1) ** 2) + 19.8 * (b - 1) * (d - 1)


def alpine(x: np.ndarray) -> float:
    return np.sum(np.abs(x * np.sin(x) + x / 10))


def himmelblau(x: np.ndarray) -> float:
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def failing_beale(x: np.ndarray) -> float:
    """Fails in a half plane that passes close to the minimizer."""
    if x[0] + 2 * x[1] > 4.5:
        return math.nan
    return np.sum(([1.5, 2.25, 2.625] - x[0] * (1 - x[1] ** np.arange(1, 4))) ** 2)


def failing_dixon_price(x: np.ndarray) -> float:
    """Fails in two slabs, away from the minimizer."""
    if x[0] < -2 or x[3] > 3:
        return math.nan
    return (x[0] - 1) ** 2 + np.sum(np.arange(2, len(x) + 1) * (2 * x[1:] ** 2 - x[:-1]) ** 2)


@dataclass(frozen=True)
class Published:
    title: str
    function: Callable[[np.ndarray], float]
    box: tuple[float, float]
    minimizer: list[float]
    n_trials: int
    kinds: str = ""  # of the leading parameters: i for an integer, o for five unordered options
    noise: float = 0.0


HELD_OUT = {
    "goldstein": Published("Goldstein-Price", goldstein_price, (-2, 2), [0, -1], 40),
    "shekel": Published("Shekel-5", shekel5, (0, 10), [4.00004, 4.00013] * 2, 60),
    "powell8": Published("Powell-8", powell, (-4, 5), [0] * 8, 60),
    "salomon3": Published("Salomon-3", salomon, (-20, 20), [0] * 3, 50),
    "zakharov5": Published("Mixed Zakharov-5", zakharov, (-5, 10), [0] * 5, 50, kinds="oii"),
    "colville": Published("Mixed Colville", colville, (-4, 4), [1] * 4, 50, kinds="oi"),
    "trid6": Published("Noisy Trid-6", trid, (-36, 36), [6, 10, 12, 12, 10, 6], 60, noise=20),
    "himmelblau": Published("Noisy Himmelblau", himmelblau, (-5, 5), [3, 2], 40, noise=2),
    "alpine4": Published("Alpine-4", alpine, (-10, 10), [0] * 4, 50),
    "beale": Published("Failing Beale", failing_beale, (-4.5, 4.5), [3, 0.5], 40),
    "dixon4": Published(
        "Failing Dixon-Price-4", failing_dixon_price, (-5, 5), [1, 2**-0.5, 2**-0.75, 2**-0.875], 50
    ),
}


def held_out_problem(name: str, seed: int) -> Problem:
    source, rng = HELD_OUT[name], np.random.default_rng([seed, 3])
    space: dict[str, Range | Options] = {}
    for k, best in enumerate(source.minimizer):
        low, high = source.box + rng.uniform(-0.15, 0.15) * np.ptp(source.box)
        kind = source.kinds[k : k + 1]
        if kind == "o":
            levels = rng.permutation([best, *rng.uniform(low, high, 4)])
            space[f"x{k}"] = Options(tuple(map(str, levels)))
        elif kind == "i":
            space[f"x{k}"] = Range(round(low), round(high), integer=True)
        else:
            space[f"x{k}"] = Range(float(low), float(high))

    def of_params(params: Params) -> float:
        return float(source.function(np.array([float(params[key]) for key in space])))

    minimum = float(source.function(np.array(source.minimizer, float)))
    return Problem(source.title, space, of_params, minimum, source.n_trials, source.noise)
