"""The tuner's policy for its GP: which results it sees, when it is refitted, and from where.

Data are padded to 64, 128, 256, ... rows, so a study of n trials compiles about log n times.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np

from bo_space import Space
from gpbo.core.conditioned import Conditioned
from gpbo.core.exact import Exact
from gpbo.core.hyperparameters import flat, with_values
from gpbo.core.inference import maximize
from gpbo.core.linalg import padded_size
from gpbo.core.noise import Noise
from gpbo.core.predictive import Predictive
from gpbo.core.process import GP, Rows
from gpbo.core.runtime import blas_threads, float64
from gpbo.tuning.prior import prior_gp, with_curves
from gpbo.tuning.values import cap_outliers, to_unit

SMALLEST_SIZE = 64
MAX_FITTED = 256  # results that the hyperparameters are fitted to
MAX_CONDITIONED = 1000  # results that the posterior is conditioned on
MAX_FAILED = 256  # the most recent failures, whose surroundings count as explored

# A warm start tracks one optimum cheaply; an occasional cold one can find a better one.
WARM_EVERY, COLD_EVERY = 2, 10  # results
WARM_STEPS, COLD_STEPS, FIRST_STEPS = 10, 26, 90
TOLERANCE = 3e-5


@contextmanager
def tuner_settings() -> Iterator[None]:
    """Float64 on one core of the CPU, which leaves the user's own models and GPU as they were."""
    try:
        device = jax.devices("cpu")[0]
    except RuntimeError:  # as under JAX_PLATFORMS=cuda
        device = None
    with float64(), blas_threads(), jax.default_device(device):
        yield


class Surrogate(NamedTuple):
    """A GP conditioned on the results so far, and what a search needs to know about it."""

    conditioned: Conditioned
    best: Any  # the lowest posterior mean at any result, in warped units
    ranked: np.ndarray  # the results' rows, lowest posterior mean first
    ends: tuple[float, float]  # the values at u = 0 and u = 1

    @property
    def kernel(self) -> Any:
        """The fitted `TunerKernel`."""
        return self.conditioned.gp.kernel

    def predict(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of the noise-free objective, in its own units."""
        (mean, std), (low, high) = self._predictive(rows).moments(), self.ends
        return low + (high - low) * mean, (high - low) * std

    def interval(self, rows: np.ndarray, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The ends of a central credible interval, which is skewed if the values are."""
        (lower, upper), (low, high) = self._predictive(rows).interval(level), self.ends
        return low + (high - low) * lower, low + (high - low) * upper

    def _predictive(self, rows: np.ndarray) -> Predictive:
        with tuner_settings():
            return Predictive.of([self.conditioned], with_curves(rows), latent=True)


class Fitter:
    """Fits a growing set of results again and again, each time starting from the last fit."""

    def __init__(self, space: Space) -> None:
        self._is_choice = tuple((space.n_options > 0).tolist())
        self._gp: GP
        self._values: np.ndarray  # its hyperparameters, for the next warm start
        self._fitted_values = np.empty(0)
        self._count_at_cold_start = 0

    @tuner_settings()
    def fit(
        self,
        X: np.ndarray,
        y: np.ndarray,
        pending: np.ndarray | None = None,
        failed: np.ndarray | None = None,
    ) -> Surrogate:
        """Fit finite values y at rows X.

        The model then pretends that the pending and failed rows gave what it predicts for them, so
        that a search is no longer curious about them. A pending row is also taken not to improve.
        """
        pending = X[:0] if pending is None else pending
        failed = X[:0] if failed is None else failed[-MAX_FAILED:]
        kept, capped = _representatives(y, MAX_CONDITIONED, MAX_CONDITIONED // 2), cap_outliers(y)
        X, u = X[kept], to_unit(capped)[kept]
        if steps := self._steps_due(y):
            sample = _representatives(u, MAX_FITTED, n_best=1)
            self._refit(X[sample], u[sample], **steps)
            self._fitted_values = y.copy()
        gp = self._gp._replace(warp=self._gp.warp.calibrated(u, True))

        # Warped here, since a pretended value may lie where no u does.
        bare, z = GP(Noise(0.0), gp.kernel, mean=gp.mean), gp.warp.apply(u)
        noise, points = np.full(len(u), gp.noise.variance), with_curves(X)
        size = padded_size(len(X) + len(pending) + len(failed), SMALLEST_SIZE)
        conditioned, _ = Exact(Rows.padded(points, z, noise, size)).condition(bare)
        means = z - noise * np.asarray(conditioned.posterior.alpha)[: len(z)]
        if len(unseen := np.vstack([pending, failed])):
            points = np.vstack([points, with_curves(unseen)])
            pretended = gp.mean + conditioned.mean(points[len(X) :])
            z = np.r_[z, pretended[: len(pending)].clip(means.min()), pretended[len(pending) :]]
            noise = np.r_[noise, np.full(len(unseen), min(noise[0], 1e-6))]
            conditioned, _ = Exact(Rows.padded(points, z, noise, size)).condition(bare)
        ends = y.min(), capped.max()
        return Surrogate(conditioned._replace(gp=gp), means.min(), X[np.argsort(means)], ends)

    def _steps_due(self, y: np.ndarray) -> dict[str, int]:
        """How far to climb from a warm and a cold start; nothing if the last fit will still do."""
        n_new = len(y) - len(self._fitted_values)
        corrected = not np.isin(self._fitted_values, y).all()
        if corrected or n_new > len(y) / 3:  # the last fit, if any, says little about these data
            self._count_at_cold_start = len(y)
            return {"cold": FIRST_STEPS}
        if len(y) - self._count_at_cold_start >= COLD_EVERY:
            self._count_at_cold_start = len(y)
            return {"warm": WARM_STEPS, "cold": COLD_STEPS}
        return {"warm": WARM_STEPS} if n_new >= WARM_EVERY else {}

    def _refit(self, X: np.ndarray, u: np.ndarray, warm: int = 0, cold: int = 0) -> None:
        solver = Exact(Rows.padded(with_curves(X), u, size=padded_size(len(u), SMALLEST_SIZE)))
        prior = prior_gp(u, self._is_choice)
        starts = [(prior, cold)] if cold else []
        if warm:
            numbers = flat(prior)
            starts.append((with_values(prior, self._values.clip(numbers.low, numbers.high)), warm))
        optima = [maximize(gp, solver, tolerance=TOLERANCE, max_iter=n) for gp, n in starts]
        best = max(optima, key=lambda optimum: optimum.height).gp
        self._values, self._gp = flat(best).value, best.settled()


def fit_surrogate(space: Space, X: np.ndarray, y: np.ndarray) -> Surrogate:
    """Model the values y at the (n, d) encoded rows X. Failed trials, marked NaN, are left out."""
    succeeded = np.isfinite(y)
    if not succeeded.any():
        raise ValueError("There is nothing to model yet: no trial has finished with a value.")
    if not space.free_names:
        raise ValueError("There is nothing to model: every parameter of the space is fixed.")
    return Fitter(space).fit(X[succeeded], y[succeeded])


def _representatives(values: np.ndarray, limit: int, n_best: int) -> np.ndarray:
    """At most `limit` indices: those of the lowest values, then others evenly spaced in rank."""
    if len(values) <= limit:
        return np.arange(len(values))
    others = np.linspace(n_best, len(values) - 1, limit - n_best).astype(int)
    return np.argsort(values, kind="stable")[np.r_[:n_best, others]]
