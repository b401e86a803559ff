"""Maximizing the exact marginal likelihood, with restarts that cost little.

Every start is first climbed on a small sample of the rows. The most promising ends are then
climbed on all rows, and a later one is dropped as soon as it cannot catch up.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpbo.core.exact import exact_objective
from gpbo.core.kernel_algebra import Kernel
from gpbo.core.optimize import Hyperparameters, Noise, Objective, Optimum
from gpbo.core.parameters import Column
from gpbo.regression.starts import starting_values
from gpbo.regression.target import LOG_EVIDENCE, Target

TOLERANCE = 3e-6  # nats a row, gained by the last two steps
_SCREENING_TOLERANCE = 5e-4
_SCREENING_ROWS = 192
_LARGE_TABLE = 1500  # rows; above, larger samples are a cheaper safeguard than a second full climb
_CLUSTER_ROWS = 12
_MOSTLY_COPIES = 0.8
_INTERPOLATION_EVIDENCE = 2.0  # nats
_NOISIER = 4.0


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
        n_clusters = size // 2 // _CLUSTER_ROWS
        taken = np.arange(len(pool)) < size - n_clusters * _CLUSTER_ROWS
        for anchor in range(n_clusters):
            distance = np.where(taken, np.inf, np.sum((points - points[anchor]) ** 2, axis=1))
            taken[np.argpartition(distance, _CLUSTER_ROWS - 1)[:_CLUSTER_ROWS]] = True
        return self.rows(pool[taken])

    def without_copies(self) -> "Problem":
        """Drop exact copies of rows, unless repeated inputs often come with different targets.

        Copies come from joins and double entry, and each would be proof that there is no noise.
        """
        distinct = np.unique(np.c_[self.X, self.y], axis=0, return_index=True)[1]
        copies = len(self.y) - len(distinct)
        repeats = len(self.y) - len(np.unique(self.X, axis=0))
        return self.rows(np.sort(distinct)) if copies > _MOSTLY_COPIES * repeats else self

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

    def settled(self, problem: Problem) -> "Fit":
        """The fit accepted where it stands, with its likelihood on the problem's rows."""
        optimum = self.climbed(problem, max_iter=0).optimum
        return self._replace(optimum=optimum._replace(converged=True))

    @classmethod
    def at(cls, target: Target, space: Hyperparameters, values: np.ndarray) -> "Fit":
        """A start that is yet to be evaluated."""
        return cls(target, space, Optimum(values, -np.inf, False, 0))


def fit_kernel(problem: Problem, kernel: Kernel, targets: Sequence[Target], n_restarts: int) -> Fit:
    """The best fit of this kernel on any of these scales."""
    starts = []
    for target in targets:
        space, z = problem.hyperparameters(kernel, target), target.to_model(problem.y)
        for values in starting_values(space, problem.X, z, n_restarts, problem.rng):
            starts.append(Fit.at(target, space, values))
    if len(problem.y) == 1:
        # One value says nothing of any variance: the maximum would claim certainty everywhere.
        return starts[0].settled(problem)
    if len(starts) == 1:
        finalists = starts
    elif len(problem.y) <= 1.5 * _SCREENING_ROWS:
        finalists = _ranked([start.climbed(problem, _SCREENING_TOLERANCE) for start in starts])
    else:
        finalists = _ranked([_screened(start, problem) for start in starts])

    best = finalists[0].climbed(problem)
    for rival in _rivals(finalists, limit=1 if len(problem.y) > _LARGE_TABLE else 2):
        best = max(best, rival.climbed(problem, merit_to_beat=best.merit), key=lambda f: f.merit)
    require_finite_fit(best)
    return _unless_chasing_noise(best, finalists, problem)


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


def _unless_chasing_noise(best: Fit, others: Sequence[Fit], problem: Problem) -> Fit:
    """Prefer a much noisier explanation that is about as likely.

    A short enough length scale imitates noise, and each parameter can gain a nat by luck.
    """
    trust = min(1, len(problem.y) / 60)  # a handful of rows cannot show that they are noise
    for other in others:
        noisier = other.target == best.target and other.noise > _NOISIER * best.noise
        if noisier and other.merit > best.merit - trust * _INTERPOLATION_EVIDENCE:
            best = other.climbed(problem)
            break
    space, variance = best.space, best.target.variance
    if not space.free[0] or not space.of_unit("length").any() or variance < _NOISIER * best.noise:
        return best
    values = np.where(space.free, space.typical, space.start)
    values[space.of_unit("variance") | space.of_unit("slope")] /= len(problem.y)
    values[0] = variance
    noise_alone = best.moved_to(values).settled(problem)
    # Capped, or a real effect of one input among hundreds would be put down to luck.
    lucky_parameters = min(space.free[1:].sum(), len(problem.y) / 5)
    lucky_gain = trust * (_INTERPOLATION_EVIDENCE + lucky_parameters)
    return noise_alone if noise_alone.merit > best.merit - lucky_gain else best


def _screened(start: Fit, problem: Problem) -> Fit:
    """Climb on a sample of its own, then judge the end on the rows that all starts share."""
    n = len(problem.y)
    sample = problem.sample(n // 4 if n > _LARGE_TABLE else _SCREENING_ROWS)
    on_sample = start.climbed(sample, _SCREENING_TOLERANCE)
    return revived(on_sample).climbed(problem, max_iter=0)


def _ranked(fits: Sequence[Fit]) -> list[Fit]:
    return sorted(fits, key=lambda fit: -fit.merit)


def _rivals(ranked: Sequence[Fit], limit: int) -> list[Fit]:
    """The best fits after the first that stand somewhere else, or on the other scale."""
    chosen = [ranked[0]]
    for fit in ranked[1:]:
        alike = [other for other in chosen if other.target == fit.target]
        if not alike or (len(chosen) < limit and all(_apart(fit, other) for other in alike)):
            chosen.append(fit)
    return chosen[1:]


def _apart(a: Fit, b: Fit) -> bool:
    free = a.space.free
    gap = np.abs(np.log(a.optimum.values[free] / b.optimum.values[free]))
    return bool(np.any(gap > np.where(a.space.of_unit("period")[free], 0.01, 1.0)))
