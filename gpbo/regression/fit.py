"""Maximizing the exact marginal likelihood, with restarts that cost little.

Every start is first climbed on a small sample of the rows. The most promising ends are then
climbed on all rows, and a later one is dropped as soon as it cannot catch up.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpbo.core.exact import Exact
from gpbo.core.hyperparameters import Flat, flat, with_values
from gpbo.core.inference import Solver, maximize
from gpbo.core.kernel import Kernel
from gpbo.core.process import GP, Noise, Rows
from gpbo.core.units import Column, sized
from gpbo.regression.settings import Settings
from gpbo.regression.starts import starting_values
from gpbo.regression.target import LOG_EVIDENCE, Target

TOLERANCE = 3e-6  # nats a row, gained by the last two steps
_SCREENING_TOLERANCE = 5e-4
_SCREENING_ROWS = 192
_TYPICAL_NOISE = 0.1  # of the target's variance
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
    settings: Settings
    rng: np.random.Generator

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

    def solver(self) -> Exact:
        """The exact solver on these rows."""
        return Exact(Rows.padded(self.X, self.y))

    def start(self, kernel: Kernel, target: Target) -> "Fit":
        """This kernel on this scale, at the user's values or else at typical ones."""
        given, free = self.settings.noise_variance, not self.settings.fixed_noise
        noise = Noise(sized("noise", _TYPICAL_NOISE * target.variance, given, free=free))
        kernel = kernel.learnable(self.columns, target.variance)
        return Fit(target, GP(noise, kernel, target.warp, target.mean))


class Fit(NamedTuple):
    """One kernel on one scale of the target, and how its last climb ended."""

    target: Target
    gp: GP
    height: float = -np.inf
    converged: bool = False
    n_iter: int = 0

    @property
    def numbers(self) -> Flat:
        """Its hyperparameters."""
        return flat(self.gp)

    @property
    def kernel(self) -> Kernel:
        """The bound kernel."""
        return self.gp.kernel.frozen()

    @property
    def noise(self) -> float:
        """The noise variance."""
        return float(self.gp.noise.variance.value)

    @property
    def merit(self) -> float:
        """The log posterior, less the evidence that a logarithm has to show."""
        return self.height - LOG_EVIDENCE * self.target.log

    def moved_to(self, values: np.ndarray) -> "Fit":
        """The same fit with other `numbers.value`."""
        return self._replace(gp=with_values(self.gp, values))

    def with_noise(self, variance: float) -> "Fit":
        """The same fit with another noise variance."""
        numbers = self.numbers
        return self.moved_to(np.where(numbers.unit == "noise", variance, numbers.value))

    def climbed(
        self,
        problem: Problem,
        tolerance: float = TOLERANCE,
        max_iter: float = np.inf,
        merit_to_beat: float = -np.inf,
        solver: Solver | None = None,
    ) -> "Fit":
        """The fit after climbing on from here, by default exactly on the problem's rows."""
        optimum = maximize(
            self.gp,
            solver or problem.solver(),
            tolerance=tolerance,
            max_iter=int(min(max_iter, problem.settings.max_iter)),
            to_beat=merit_to_beat + LOG_EVIDENCE * self.target.log,
        )
        return Fit(self.target, *optimum)

    def accepted(self, problem: Problem) -> "Fit":
        """The fit taken where it stands, with its height on the problem's rows."""
        return self.climbed(problem, max_iter=0)._replace(converged=True)


def fit_kernel(problem: Problem, kernel: Kernel, targets: Sequence[Target]) -> Fit:
    """The best fit of this kernel on any of these scales."""
    starts: list[Fit] = []
    for target in targets:
        first, z = problem.start(kernel, target), target.to_model(problem.y)
        values = starting_values(
            first.numbers, problem.X, z, problem.settings.n_restarts, problem.rng
        )
        starts += map(first.moved_to, values)
    if len(problem.y) == 1:
        # One value says nothing of any variance: the maximum would claim certainty everywhere.
        return starts[0].accepted(problem)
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
    if not np.isfinite(fit.height):
        raise ValueError(
            f"The likelihood of {fit.kernel!r} or its gradient is not finite. A kernel must be "
            "positive semi-definite, and should take square roots with kernels.distance."
        )


def revived(fit: Fit) -> Fit:
    """Pull back what a fit has switched off, where gradients vanish, so that it can return."""
    numbers = fit.numbers
    values = numbers.value.copy()
    lengths, variances = numbers.of_unit("length"), numbers.of_unit("variance")
    values[lengths] = np.minimum(values, 10 * numbers.typical)[lengths]
    values[variances] = np.maximum(values, 1e-6 * numbers.typical)[variances]
    return fit.moved_to(values)


def _unless_chasing_noise(best: Fit, others: Sequence[Fit], problem: Problem) -> Fit:
    """Prefer a much noisier explanation that is about as likely.

    A short enough length scale imitates noise, and each parameter can gain a nat by luck.
    """
    trust = min(1, len(problem.y) / 60)  # a handful of rows cannot show that they are noise
    for other in others:
        noisier = other.target is best.target and other.noise > _NOISIER * best.noise
        if noisier and other.merit > best.merit - trust * _INTERPOLATION_EVIDENCE:
            best = other.climbed(problem)
            break
    numbers, variance = best.numbers, best.target.variance
    if (
        not numbers.free[0]
        or not numbers.of_unit("length").any()
        or variance < _NOISIER * best.noise
    ):
        return best
    values = np.where(numbers.free, numbers.typical, numbers.value)
    values[numbers.of_unit("variance", "slope")] /= len(problem.y)
    values[0] = variance
    noise_alone = best.moved_to(values).accepted(problem)
    # Capped, or a real effect of one input among hundreds would be put down to luck.
    lucky_parameters = min(numbers.free[1:].sum(), len(problem.y) / 5)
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
        alike = [other for other in chosen if other.target is fit.target]
        if not alike or (len(chosen) < limit and all(_apart(fit, other) for other in alike)):
            chosen.append(fit)
    return chosen[1:]


def _apart(a: Fit, b: Fit) -> bool:
    free = a.numbers.free
    gap = np.abs(np.log(a.numbers.value[free] / b.numbers.value[free]))
    return bool(np.any(gap > np.where(a.numbers.of_unit("period")[free], 0.01, 1.0)))
