"""Finding the most probable hyperparameters, with restarts that cost little.

Every start is first climbed on a small sample of the rows. The most promising ends are then
climbed on all rows, and a later one is dropped as soon as it cannot catch up.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpbo.core.compilation import quick_jit
from gpbo.core.hyperparameters import Flat, flat, log_prior, with_values
from gpbo.core.inference import Solver, maximize
from gpbo.core.process import GP
from gpbo.regression.priors import Structure, prior_gp
from gpbo.regression.problem import Problem
from gpbo.regression.starts import starting_values
from gpbo.regression.target import Target
from kernels import Kernel

# In nats a row, gained by the last two steps.
TOLERANCE = 3e-6
LOOSE_TOLERANCE = 3e-5
ROUGH_TOLERANCE = 5e-4
_SCREENING_ROWS = 192
_LARGE_TABLE = 1500  # rows; above, larger samples are a cheaper safeguard than a second full climb

compiled_log_prior = quick_jit(log_prior)


class Fit(NamedTuple):
    """One kernel on one scale of the target, and how its last climb ended."""

    target: Target
    gp: GP
    height: float = -np.inf
    converged: bool = False
    n_iter: int = 0

    @classmethod
    def start(cls, problem: Problem, kernel: Structure, target: Target) -> "Fit":
        """A fit that is yet to be climbed."""
        return cls(target, prior_gp(problem, kernel, target))

    @property
    def numbers(self) -> Flat:
        """Its hyperparameters."""
        return flat(self.gp)

    @property
    def kernel(self) -> Kernel:
        """The bound kernel."""
        return self.gp.settled().kernel.frozen()

    @property
    def noise(self) -> float:
        """The noise variance of a typical row."""
        return float(self.gp.noise.variance.value)

    @property
    def log_likelihood(self) -> float:
        """The height without the priors."""
        return self.height - float(compiled_log_prior(self.gp))

    def moved_to(self, values: np.ndarray) -> "Fit":
        """The same fit with other `numbers.value`."""
        return self._replace(gp=with_values(self.gp, values))

    def revived(self) -> "Fit":
        """The same fit with nothing switched off."""
        return self._replace(gp=revived(self.gp))

    def with_noise(self, variance: float) -> "Fit":
        """The same fit with another noise variance."""
        numbers = self.numbers
        return self.moved_to(np.where(numbers.unit == "noise", variance, numbers.value))

    def with_kernel(self, problem: Problem, kernel: Kernel) -> "Fit":
        """A start for another kernel, with this fit's scale and noise."""
        return Fit(
            self.target, prior_gp(problem, kernel, self.target)._replace(noise=self.gp.noise)
        )

    def climbed(
        self,
        problem: Problem,
        tolerance: float = TOLERANCE,
        max_iter: float = np.inf,
        to_beat: float = -np.inf,
        solver: Solver | None = None,
    ) -> "Fit":
        """The fit after climbing on from here, by default exactly on the problem's rows."""
        optimum = maximize(
            self.gp,
            solver or problem.solver(self.target),
            tolerance=tolerance,
            max_iter=int(min(max_iter, problem.settings.max_iter)),
            to_beat=to_beat,
        )
        return Fit(self.target, *optimum)


def fit_kernel(
    problem: Problem,
    kernels: Sequence[Structure],
    targets: Sequence[Target],
    tolerance: float,
) -> Fit:
    """The best fit of any of these kernels on any scale. The best of each kind gets restarts."""
    n, n_restarts = len(problem.y), problem.settings.n_restarts

    def starts(fit: Fit, n_restarts: int) -> list[Fit]:
        z = fit.target.to_model(problem.y)
        return list(
            map(fit.moved_to, starting_values(fit.numbers, problem.X, z, n_restarts, problem.rng))
        )

    priors = [Fit.start(problem, kernel, target) for target in targets for kernel in kernels]
    finalists = [starts(prior, 0)[0] for prior in priors]
    if n == 1:
        # One value says nothing of any variance: a maximum would claim certainty everywhere.
        return finalists[0].climbed(problem, max_iter=0)._replace(converged=True)
    if len(finalists) > 1 or n_restarts:
        finalists = _screened(finalists, problem)
        rising = sorted(zip(finalists, priors, strict=True), key=lambda pair: pair[0].height)
        leaders = {type(prior.gp.kernel): prior for _, prior in rising}
        for leader in leaders.values():
            for restart in starts(leader, n_restarts)[1:]:
                finalists += _screened([restart], problem)
        finalists = _ranked(finalists)

    best = finalists[0].climbed(problem, tolerance)
    for rival in _rivals(finalists, limit=1 if n > _LARGE_TABLE else 2):
        best = _ranked([best, rival.climbed(problem, tolerance, to_beat=best.height)])[0]
    require_finite(best.height, best.gp)
    return best


def require_finite(height: float, gp: GP) -> None:
    """Explain a likelihood that could not be computed from any start."""
    if not np.isfinite(height):
        raise ValueError(
            f"The likelihood of {gp.settled().kernel.frozen()!r} or its gradient is not finite. A "
            "kernel must be positive semi-definite, and should take square roots with "
            "kernels.distance."
        )


def revived(gp: GP) -> GP:
    """Pull back what a fit has switched off, where gradients vanish, so that it can return."""
    numbers = flat(gp)
    values = numbers.value.copy()
    lengths, variances = numbers.of_unit("length"), numbers.of_unit("variance")
    values[lengths] = np.minimum(values, 10 * numbers.typical)[lengths]
    values[variances] = np.maximum(values, 1e-6 * numbers.typical)[variances]
    return with_values(gp, values)


def _screened(starts: list[Fit], problem: Problem) -> list[Fit]:
    """Climb on a sample, then judge each end on the rows that all starts share."""
    n = len(problem.y)
    if n <= 1.75 * _SCREENING_ROWS:
        return [start.climbed(problem, ROUGH_TOLERANCE) for start in starts]
    sample = problem.sample(n // 4 if n > _LARGE_TABLE else _SCREENING_ROWS)
    ends = [start.climbed(sample, ROUGH_TOLERANCE) for start in starts]
    return [end.revived().climbed(problem, max_iter=0) for end in ends]


def _ranked(fits: Sequence[Fit]) -> list[Fit]:
    return sorted(fits, key=lambda fit: -fit.height)


def _rivals(ranked: Sequence[Fit], limit: int) -> list[Fit]:
    """The best fit after the first that stands somewhere else, and the best on another scale."""
    leader, others = ranked[0], ranked[1:]
    elsewhere = [fit for fit in others if fit.target is leader.target and _apart(fit, leader)]
    return elsewhere[: limit - 1] + [fit for fit in others if fit.target is not leader.target][:1]


def _apart(a: Fit, b: Fit) -> bool:
    if type(a.gp.kernel) is not type(b.gp.kernel):
        return True
    free = a.numbers.free
    gap = np.abs(np.log(a.numbers.value[free] / b.numbers.value[free]))
    return bool(np.any(gap > np.where(a.numbers.of_unit("period")[free], 0.01, 1.0)))
