"""The chance that a trial succeeds: a GP whose value, noise included, is above 0 where one does.

Expectation propagation (Rasmussen and Williams, 2006, section 3.6) replaces each success or
failure with a Gaussian pseudo-result, after which it is ordinary regression. Unlike a regression on
0 and 1, it can grow steep at a sharp edge without ringing. Failures by chance show up as noise.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr
from jax.scipy.stats import norm
from scipy.special import ndtr

from bo_space import Space
from gpbo.core import linalg
from gpbo.core.conditioned import Conditioned, covariances
from gpbo.core.exact import JITTER, Exact
from gpbo.core.inference import maximize
from gpbo.core.process import GP, Rows
from gpbo.tuning.model.prior import SEARCHING, prior_gp
from gpbo.tuning.model.surrogate import TOLERANCE, choices_of, solver_of, tuner_settings

MOST_OF_EACH = 128  # the latest successes and failures that are used
FIRST_ROUNDS, STEPS = 6, 5
SWEEPS, DAMPING = 20, 0.4
VAGUEST = 1e6  # the variance of a pseudo-result that says nothing


def success_score(gp: GP, mean: Any, variance: Any) -> Any:
    """Φ of this is the chance of success, given the latent function's moments."""
    return (gp.mean + mean) / (variance + gp.noise.variance) ** 0.5


@tuner_settings()
def chance_of_success(conditioned: Conditioned, points: np.ndarray) -> np.ndarray:
    """At any number of points."""
    return ndtr(success_score(conditioned.gp, *conditioned.mean_and_variance(points)))


class SuccessFitter:
    """Fits a growing record again and again, each time starting from the last fit."""

    def __init__(self, space: Space) -> None:
        self._is_choice = choices_of(space)
        self._gp: GP
        self._count = 0

    @tuner_settings()
    def fit(self, points: np.ndarray, succeeded: np.ndarray) -> Conditioned:
        """The posterior of the latent function."""
        kept = np.concatenate(
            [np.flatnonzero(kind)[-MOST_OF_EACH:] for kind in (succeeded, ~succeeded)]
        )
        signs = solver_of(points[kept], np.where(succeeded[kept], 1.0, -1.0)).rows
        n_new, self._count = len(points) - self._count, len(points)
        rounds = min(n_new, 1)
        if not 0 <= n_new <= len(points) / 3:  # the last fit, if any, says little about these data
            self._gp, rounds = prior_gp(self._is_choice, SEARCHING), FIRST_ROUNDS
        # With the pseudo-results held, their likelihood has the slope of the record's own.
        for _ in range(rounds):
            solver = _pseudo_results(self._gp, signs)
            self._gp = maximize(self._gp, solver, tolerance=TOLERANCE, max_iter=STEPS).gp
        return _pseudo_results(self._gp, signs).condition(self._gp)[0]


def _pseudo_results(gp: GP, signs: Rows) -> Exact:
    gp = gp.settled()
    K, prior = covariances(gp.kernel, signs.X, signs.X)
    noise = gp.noise.variance + JITTER * np.asarray(prior)
    y, variance = propagate(K, gp.mean, noise, signs.y, signs.mask)
    return Exact(signs._replace(y=y, own_variance=variance))


@jax.jit
def propagate(
    K: Array, mean: Array, noise: Array, signs: Array, mask: Array
) -> tuple[Array, Array]:
    """The value and the variance of each pseudo-result, all updated at once."""

    def sweep(_: Array, sites: Array) -> Array:
        precision, y = sites[0], sites[1] / sites[0]
        posterior = linalg.condition(K, y - mean, noise + 1 / precision, mask)
        # What the other rows expect of each, and the moments of that once it is cut off at 0.
        others, variance = linalg.leave_one_out(posterior, y - mean)
        others, variance = mean + others, jnp.maximum(variance - 1 / precision, noise)
        z = jnp.clip(signs * others / jnp.sqrt(variance), -30, 30)
        hazard = jnp.exp(norm.logpdf(z) - log_ndtr(z))
        shrinkage = hazard * (hazard + z)
        precision = shrinkage / (1 - shrinkage) / variance + 1 / VAGUEST
        y = others + signs * jnp.sqrt(variance) / (hazard + z)
        return jnp.where(
            mask, sites + DAMPING * (jnp.stack([precision, precision * y]) - sites), 1.0
        )

    precision, shift = jax.lax.fori_loop(0, SWEEPS, sweep, jnp.stack([jnp.ones_like(signs), signs]))
    return shift / precision, 1 / precision
