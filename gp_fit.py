"""Maximizing the exact marginal likelihood, with restarts that cost little.

Every start is first climbed on a small sample of the rows. The most promising ends are then
climbed on all rows, and a later one is dropped as soon as it cannot catch up.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gp_exact import exact_objective
from gp_optimize import Hyperparameters, Noise, Objective, Optimum
from gp_periods import spectral_peaks
from gp_target import LOG_EVIDENCE, Target
from kernel_algebra import Kernel
from kernel_parameters import Column

TOLERANCE = 3e-6  # nats a row, gained by the last two steps
_SCREENING_TOLERANCE = 5e-4
_SCREENING_ROWS = 192
_FINALISTS = 2
_CLUSTER_ROWS = 12
# Local optima differ mostly in what they call noise, so restarts vary all length scales together.
_LENGTH_FACTORS = (0.3, 0.05, 2.0, 0.15, 0.01, 1.0)


@dataclass(frozen=True)
class Problem:
    """A table to model, and the user's settings for it."""

    X: np.ndarray
    y: np.ndarray
    columns: Sequence[Column]
    noise: Noise
    max_iter: int
    rng: np.random.Generator
    progress: bool = False

    def sample(self, size: int) -> "Problem":
        """At most `size` rows: half spread over the table, half in clusters of neighbours.

        Random rows alone lie too far apart to tell fine structure from noise.
        """
        n = len(self.y)
        if n <= size:
            return self
        pool = self.rng.choice(n, min(n, 50 * size), replace=False)
        numeric = [k for k, column in enumerate(self.columns) if not column.n_levels]
        points = self.X[pool][:, numeric] / [self.columns[k].spread for k in numeric]
        taken = np.arange(len(pool)) < size - size // 2 // _CLUSTER_ROWS * _CLUSTER_ROWS
        for anchor in range(size // 2 // _CLUSTER_ROWS):
            distance = np.where(taken, np.inf, np.sum((points - points[anchor]) ** 2, axis=1))
            taken[np.argpartition(distance, _CLUSTER_ROWS - 1)[:_CLUSTER_ROWS]] = True
        return self.rows(pool[taken])

    def rows(self, index: np.ndarray) -> "Problem":
        """The same problem on these rows."""
        return replace(self, X=self.X[index], y=self.y[index])

    def hyperparameters(self, kernel: Kernel, target: Target) -> Hyperparameters:
        """What there is to learn for this kernel, on this scale."""
        return Hyperparameters(kernel, self.columns, target.variance, self.noise)

    def objective(self, space: Hyperparameters, target: Target) -> Objective:
        """The exact log density of y, in the user's units."""
        z = target.to_model(self.y)
        return exact_objective(space.structure, self.X, z, target.log_jacobian(self.y))


class Fit(NamedTuple):
    """Hyperparameters for one kernel and one scale of the target."""

    target: Target
    space: Hyperparameters
    optimum: Optimum

    @property
    def kernel(self) -> Kernel:
        """The bound kernel at the optimum."""
        return self.space.kernel.with_values(self.optimum.values[1:])

    @property
    def noise(self) -> float:
        """The noise variance at the optimum."""
        return float(self.optimum.values[0])

    @property
    def merit(self) -> float:
        """The log likelihood, less the evidence that a logarithm has to show."""
        return self.optimum.log_likelihood - LOG_EVIDENCE * self.target.log

    def moved_to(self, values: np.ndarray) -> "Fit":
        """The same fit with other values."""
        return self._replace(optimum=self.optimum._replace(values=values))

    def climbed(
        self,
        problem: Problem,
        tolerance: float = TOLERANCE,
        max_iter: int | None = None,
        merit_to_beat: float = -np.inf,
    ) -> "Fit":
        """The fit after climbing on from here, on the problem's rows."""
        optimum = self.space.maximize(
            problem.objective(self.space, self.target),
            self.optimum.values,
            tolerance=tolerance,
            max_iter=problem.max_iter if max_iter is None else min(max_iter, problem.max_iter),
            to_beat=merit_to_beat + LOG_EVIDENCE * self.target.log,
        )
        return self._replace(optimum=optimum)

    @classmethod
    def at(cls, target: Target, space: Hyperparameters, values: np.ndarray) -> "Fit":
        """A start that is yet to be evaluated."""
        return cls(target, space, Optimum(values, -np.inf, False, 0))


def fit_kernel(problem: Problem, kernel: Kernel, targets: Sequence[Target], n_restarts: int) -> Fit:
    """The best fit of this kernel on any of these scales."""
    starts = [start for t in targets for start in _starts(problem, kernel, t, n_restarts)]
    if len(problem.y) == 1:
        # One value says nothing of any variance: the maximum would claim certainty everywhere.
        return starts[0]._replace(optimum=starts[0].optimum._replace(converged=True))
    if len(starts) == 1:
        finalists = starts
    elif len(problem.y) <= 1.5 * _SCREENING_ROWS:
        finalists = _ranked([start.climbed(problem, _SCREENING_TOLERANCE) for start in starts])
    else:
        finalists = _ranked([_screened(start, problem) for start in starts])

    best = finalists[0].climbed(problem)
    for rival in _rivals(finalists):
        best = max(best, rival.climbed(problem, merit_to_beat=best.merit), key=lambda f: f.merit)
    require_finite_fit(best)
    return best


def require_finite_fit(fit: Fit) -> None:
    """Explain a likelihood that could not be computed from any start."""
    if not np.isfinite(fit.optimum.log_likelihood):
        raise ValueError(
            f"The likelihood of {fit.kernel!r} or its gradient is not finite. A kernel must be "
            "positive semi-definite, and should take square roots with kernels.distance."
        )


def revived(fit: Fit) -> Fit:
    """Pull back what a fit has switched off, where gradients vanish, so that it can return."""
    space, values = fit.space, fit.optimum.values.copy()
    lengths, variances = space.of_unit("length"), space.of_unit("variance")
    values[lengths] = np.minimum(values, 10 * space.typical)[lengths]
    values[variances] = np.maximum(values, 1e-6 * space.typical)[variances]
    return Fit.at(fit.target, space, values)


def _screened(start: Fit, problem: Problem) -> Fit:
    """Climb on a sample of its own, then judge the end on the rows that all starts share."""
    on_sample = start.climbed(problem.sample(_SCREENING_ROWS), _SCREENING_TOLERANCE)
    return revived(on_sample).climbed(problem, max_iter=0)


def _ranked(fits: Sequence[Fit]) -> list[Fit]:
    return sorted(fits, key=lambda fit: -fit.merit)


def _rivals(ranked: Sequence[Fit]) -> list[Fit]:
    """The best fits after the first that stand somewhere else, or on the other scale."""
    chosen = [ranked[0]]
    for fit in ranked[1:]:
        alike = [other for other in chosen if other.target == fit.target]
        if not alike or (len(chosen) < _FINALISTS and all(_apart(fit, other) for other in alike)):
            chosen.append(fit)
    return chosen[1:]


def _apart(a: Fit, b: Fit) -> bool:
    free = a.space.free
    gap = np.abs(np.log(a.optimum.values[free] / b.optimum.values[free]))
    return bool(np.any(gap > np.where(a.space.of_unit("period")[free], 0.01, 1.0)))


def _starts(problem: Problem, kernel: Kernel, target: Target, n_restarts: int) -> Iterator[Fit]:
    """The user's or the typical values, then others around the typical ones."""
    space = problem.hyperparameters(kernel, target)
    periods = _proposed_periods(problem, space, target)
    varied = space.free & ~space.of_unit("period")
    for restart in range(1 + n_restarts * space.free.any()):
        values = space.start.copy()
        if restart:
            factors = np.exp(0.5 * problem.rng.normal(size=len(values)))
            length_factor = _LENGTH_FACTORS[(restart - 1) % len(_LENGTH_FACTORS)]
            factors[space.of_unit("length")] *= length_factor
            factors[0] *= min(length_factor, 1)
            values[varied] = (space.typical * factors)[varied]
        for order, (index, proposals) in enumerate(periods.items()):
            values[index] = proposals[(order + restart // 2) % len(proposals)]
        yield Fit.at(target, space, values)


def _proposed_periods(
    problem: Problem, space: Hyperparameters, target: Target
) -> dict[int, list[float]]:
    """Spectral peaks for each period that the user gave no value for."""
    proposals, leaves = {}, space.kernel.leaves()
    for index, entry in enumerate(space.entries):
        if entry.unit == "period" and not entry.given:
            first = leaves[entry.leaf].positions(problem.columns)[0]
            column = first if entry.column is None else entry.column
            if peaks := spectral_peaks(problem.X, target.to_model(problem.y), column):
                proposals[index] = [peak.period for peak in peaks]
    return proposals
