"""One outcome as a report must see it: averaged over the hyperparameters that the results allow.

A search can act on the most probable ones. On a dozen noisy results those often explain every
wiggle, and an interval from them alone would be far too narrow.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from gpbo.core.hamiltonian import posterior_draws
from gpbo.core.hyperparameters import resolved
from gpbo.core.predictive import Predictive
from gpbo.core.process import GP, Rows
from gpbo.core.solvers.posterior import predict
from gpbo.tuning.model.in_context import LEAD
from gpbo.tuning.model.prior import SCEPTICAL, prior_gp
from gpbo.tuning.model.surrogate import (
    FIRST_STEPS,
    MAX_CONDITIONED,
    Outcome,
    optimized,
    solver_for,
    tuner_settings,
)
from gpbo.tuning.model.values import Units, extended

NOISE_STARTS = np.array([1e-3, 0.5])  # the results are nearly exact, or half noise
EXACT = 1e-10  # the noise variance of results that show none
DRAWS_TIMES_ROWS, FEWEST_DRAWS, THINNING = 64 * 64, 8, 3  # many results leave little to average
_NORMAL_GRID = ndtri((np.arange(64) + 0.5) / 64)


class Averaged:
    """The posterior of the noise-free outcome, in its own units, with less as better."""

    @tuner_settings()
    def __init__(self, outcome: Outcome, points: np.ndarray, y: np.ndarray) -> None:
        u, self._units = outcome.scaled(y)
        kept = outcome.sample(points, u, MAX_CONDITIONED, MAX_CONDITIONED // 2)
        rows = Rows.of(points[kept], u[kept])
        if self._units.half:
            count = max(DRAWS_TIMES_ROWS // solver_for(rows).size, FEWEST_DRAWS)
            gps = _posterior_gps(outcome, points, u, self._units, count)
        else:
            # Equal results have no scale but their size. A fit would shrink all doubt to nothing.
            self._units = self._units._replace(half=abs(y[0]) / 2 or 0.5)
            gps = [prior_gp(outcome.is_choice, SCEPTICAL, None, EXACT, outcome.terms)]
        warp = resolved(gps[0].warp).calibrated(u[kept], True)
        self._warp = replace(warp, limits=self._units.to_unit(np.array(outcome.possible)))
        self._draws = [solver_for(rows).condition(gp, rows)[0] for gp in gps]
        self._z = self._warp.apply(u)
        self._known_std, self._least_noise = outcome.noise_std, gps[0].noise.variance.low

    def mean(self, points: np.ndarray) -> np.ndarray:
        """The posterior mean."""
        of_measurement = self._predictive(points)._replace(latent=False)  # the same, and quicker
        return self._units.from_unit(of_measurement.moments()[0])

    def miss(self, points: np.ndarray, target: float) -> np.ndarray:
        """The root mean square of the distance from a target."""
        mean, std = self._predictive(points).moments()
        return np.hypot(self._units.from_unit(mean) - target, 2 * self._units.half * std)

    def describe(self, points: np.ndarray, level: float) -> tuple[np.ndarray, ...]:
        """The mean, the standard deviation, and an interval, which is skewed if the values are."""
        predictive, own = self._predictive(points), self._units.from_unit
        mean, std = predictive.moments()
        return own(mean), 2 * self._units.half * std, *map(own, predictive.interval(level))

    def noise_std(self, points: np.ndarray) -> np.ndarray:
        """The scatter of a measurement around the noise-free value.

        It is the known one, unless most draws have more.
        """
        predictive = self._predictive(points)
        if (
            self._known_std
            and np.mean(np.isclose(predictive.noise, self._least_noise, atol=0)) >= 0.5
        ):
            return np.full(len(points), self._known_std)
        exact = predictive._replace(variance=np.zeros_like(predictive.variance), latent=False)
        around = exact._replace(mean=np.broadcast_to(exact.mean.mean(axis=0), exact.mean.shape))
        return 2 * self._units.half * around.moments()[1]

    def chance_between(self, points: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """The probability that the value lies within (low, high)."""
        predictive = self._predictive(points)
        ends = extended(self._warp, self._units.to_unit(bounds))[:, None, None]
        low, high = ndtr((ends - predictive.mean) / np.maximum(predictive.std, 1e-150))
        return (high - low).mean(axis=0)

    @tuner_settings()
    def samples(self, points: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
        """Joint draws, as (points, count)."""
        predictive = self._predictive(points)
        u = predictive.samples(lambda draw: self._draws[draw].covariance(points), count, random)
        return self._units.from_unit(u)

    def expected_gain(
        self, points: np.ndarray, best: np.ndarray, score: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """By how much one measurement at each point is expected to beat the (1, ·) point `best`.

        Only as much of the uncertainty counts as that measurement would resolve. Values are
        judged by their `score`.
        """
        predictive = self._predictive(np.vstack([best, points]))
        resolved_std = predictive.variance / np.sqrt(predictive.variance + predictive.noise)
        after = predictive.mean[:, 1:, None] + resolved_std[:, 1:, None] * _NORMAL_GRID
        now, then = (
            score(self._units.from_unit(self._warp.invert(z)))
            for z in (predictive.mean[:, :1, None], after)
        )
        return (now - then).clip(0).mean(axis=(0, 2))

    def chance_of_scatter_from_noise(self) -> float:
        """How often the noise alone would scatter as many results as widely as these."""
        noises = np.array([draw.gp.noise.variance for draw in self._draws])
        return float(chdtrc(max(len(self._z) - 1, 1), len(self._z) * self._z.var() / noises).mean())

    def _predictive(self, points: np.ndarray) -> Predictive:
        with tuner_settings():
            return predict(self._draws, points)._replace(warp=self._warp, latent=True)


def _posterior_gps(
    outcome: Outcome, points: np.ndarray, u: np.ndarray, units: Units, count: int
) -> list[GP]:
    """Draws of the hyperparameters, from a chain that starts at their mode."""
    prior, rows = outcome.problem(points, u, units, SCEPTICAL)
    if outcome.terms.has_curves and not outcome.noise_std:
        prior = _with_warp_gentle(prior, rows.y, rows.X[:, len(outcome.is_choice) + LEAD])
    noise = prior.noise.variance
    starts = [
        prior.with_noise(variance=replace(noise, value=it)) for it in NOISE_STARTS.clip(noise.low)
    ]
    optima = [optimized(gp, rows, FIRST_STEPS) for gp in starts]
    mode = _with_warp_held(max(optima, key=lambda optimum: optimum.log_posterior).gp)
    rng = np.random.default_rng(0)
    return posterior_draws(mode, solver_for(rows), rows, THINNING * count, rng)[::THINNING]


def _with_warp_gentle(gp: GP, u: np.ndarray, leads: np.ndarray) -> GP:
    """One that bends no more sharply than the best curves fall, as it serves every checkpoint.

    Bent to the best final values, it would distort what a reading says of a trial's end.
    """
    shifts, fall = gp.warp.shifts, np.ptp([u[leads == lead].min() for lead in np.unique(leads)])
    low = np.maximum(shifts.low, fall)
    shifts = replace(shifts, low=low, value=np.maximum(shifts.value, low))
    return gp._replace(warp=replace(gp.warp, shifts=shifts))


def _with_warp_held(gp: GP) -> GP:
    """All draws of a `Predictive` share one warp."""
    if not hasattr(gp.warp.shifts, "free"):
        return gp
    return gp._replace(warp=replace(gp.warp, shifts=replace(gp.warp.shifts, free=False)))
