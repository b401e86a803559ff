"""Published problems with constraints or several objectives, on the unit cube.

Each function returns its objectives, to be minimized, and then its constraints, to be at most 0.
"""

from collections.abc import Callable
from dataclasses import dataclass

import moocore
import numpy as np

from benchmarks.tuning.problems import branin

REGRET_FLOOR = 1e-4


@dataclass(frozen=True)
class Problem:
    """`ideal` is the constrained minimum or, given a `reference` point, the largest hypervolume."""

    title: str
    function: Callable[[np.ndarray], list[float]]
    d: int
    n_trials: int
    ideal: float
    reference: tuple[float, ...] = ()
    worst: float = np.inf  # the value that a run is scored by if nothing in it is feasible

    @property
    def n_objectives(self) -> int:
        return len(self.reference) or 1

    @property
    def n_constraints(self) -> int:
        return len(self.function(np.full(self.d, 0.5))) - self.n_objectives

    def score(self, outcomes: np.ndarray) -> float:
        """The regret of the best feasible trial, or the hypervolume that the feasible ones lack."""
        objectives, constraints = np.hsplit(outcomes, [self.n_objectives])
        feasible = objectives[(constraints <= 0).all(axis=1)]
        if not self.reference:
            return max(feasible.min(initial=self.worst) - self.ideal, REGRET_FLOOR)
        volume = moocore.hypervolume(feasible, ref=self.reference) if len(feasible) else 0.0
        return self.ideal - volume


def gramacy(x: np.ndarray) -> list[float]:
    """Gramacy et al. (2016)."""
    a, b = x
    return [a + b, 1.5 - a - 2 * b - np.sin(2 * np.pi * (a**2 - 2 * b)) / 2, a**2 + b**2 - 1.5]


def gardner(x: np.ndarray) -> list[float]:
    """The second simulation of Gardner et al. (2014), of which under 2% is feasible."""
    a, b = 6 * x
    return [np.sin(a) + b, np.sin(a) * np.sin(b) + 0.95]


def g24(x: np.ndarray) -> list[float]:
    """Of the CEC 2006 suite. Both constraints are active at its optimum."""
    a, b = x * [3, 4]
    return [-a - b, b - np.polyval([2, -8, 8, 0, 2], a), b - np.polyval([4, -32, 88, -96, 36], a)]


def branin_currin(x: np.ndarray) -> list[float]:
    a, b = x
    ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return [branin(15 * x - [5, 0]), (1 - np.exp(-0.5 / max(b, 1e-12))) * ratio]


def dtlz2(x: np.ndarray, n_objectives: int = 3) -> list[float]:
    """Deb et al. (2002). The front is the unit sphere."""
    angles, radius = (
        np.pi / 2 * x[: n_objectives - 1],
        1 + np.sum((x[n_objectives - 1 :] - 0.5) ** 2),
    )
    return list(radius * np.cumprod([1, *np.cos(angles)]) * [*np.sin(angles), 1])[::-1]


def c2_dtlz2(x: np.ndarray) -> list[float]:
    """Jain and Deb (2014), with two objectives and the radius of 0.2 as BoTorch has it."""
    f = np.array(dtlz2(x, 2))
    at_ends = np.min((f - 1) ** 2 + f[::-1] ** 2 - 0.2**2)
    return [*f, min(at_ends, np.sum((f - np.sqrt(0.5)) ** 2 - 0.2**2))]


# The reference points and the largest hypervolumes are BoTorch's.
PROBLEMS = {
    "gramacy": Problem("Gramacy", gramacy, 2, 30, 0.599788, worst=2),
    "gardner": Problem("Gardner", gardner, 2, 30, np.arcsin(0.95) - 1, worst=7),
    "g24": Problem("G24", g24, 2, 30, -5.508013, worst=0),
    "branin-currin": Problem("Branin-Currin", branin_currin, 2, 40, 59.360119, (18, 6)),
    "dtlz2": Problem("DTLZ2", dtlz2, 4, 40, 1.1**3 - np.pi / 6, (1.1, 1.1, 1.1)),
    "c2-dtlz2": Problem("C2-DTLZ2", c2_dtlz2, 4, 40, 0.399641, (1.1, 1.1)),
}
