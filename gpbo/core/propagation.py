"""Expectation propagation (Minka, 2001; Rasmussen and Williams, 2006, section 3.6).

Each row's class is replaced by a Gaussian observation of each latent function, a site, that moves
what the other rows expect of it as the class itself would. The rest is ordinary regression, and
with the sites held, their likelihood has the same slope in the hyperparameters as the classes'.

The latent functions are independent and share one GP, whose `mean` has an entry for each.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from gpbo.core import linalg
from gpbo.core.compilation import quick_jit
from gpbo.core.conditioned import Conditioned, covariances
from gpbo.core.exact import JITTER, Exact
from gpbo.core.link import Evidence
from gpbo.core.memory import factorization_bytes
from gpbo.core.process import GP, Rows

_DAMPING = 0.7  # all sites move at once, and would overshoot
_VAGUEST = 1e6  # the variance of a site that says nothing, over that of what is expected of it

Belief = tuple[np.ndarray, np.ndarray]  # means and variances, each (latents, rows)


class Sites(NamedTuple):
    """Each is (latents, rows)."""

    value: Any
    variance: Any

    @classmethod
    def matching(cls, belief: Belief, evidence: Evidence) -> "Sites":
        """The observations that have this evidence's slope and curvature under the belief."""
        mean, variance = belief
        total = 1 / np.maximum(evidence.curvature, 1 / (_VAGUEST * (1 + variance)))
        return cls(mean + evidence.slope * total, np.maximum(total - variance, total / _VAGUEST))

    def towards(self, other: "Sites") -> "Sites":
        """Part of the way, in the natural parameters."""
        own, others = (1 - _DAMPING) / self.variance, _DAMPING / other.variance
        return Sites((own * self.value + others * other.value) / (own + others), 1 / (own + others))


class Propagated(NamedTuple):
    """Sites that have settled, and the approximate log marginal likelihood of the classes."""

    sites: Sites
    log_likelihood: float
    held_out: Belief  # about each row, from the others


def propagate(
    held_out: Callable[[Sites], tuple[Belief, float]],
    evidence_of: Callable[[Belief], Evidence],
    sites: Sites,
    tolerance: float,
    max_sweeps: int,
) -> Propagated:
    """Update the sites until the rows' held-out probabilities change by under `tolerance`.

    `held_out` gives what the other rows' sites expect of each row, and the log density of them all.
    """
    earlier = np.inf
    for sweep in range(1, max_sweeps + 1):
        (mean, variance), log_density = held_out(sites)
        evidence = evidence_of((mean, variance))
        probabilities = np.exp(evidence.log_probability)
        if sweep == max_sweeps or np.mean((probabilities - earlier) ** 2) < tolerance**2:
            break
        sites, earlier = sites.towards(Sites.matching((mean, variance), evidence)), probabilities
    total = variance + sites.variance
    of_sites = -0.5 * np.sum((sites.value - mean) ** 2 / total + np.log(2 * np.pi * total))
    log_likelihood = float(log_density - of_sites + evidence.log_probability.sum())
    return Propagated(sites, log_likelihood, (mean, variance))


def latent_gp(gp: GP, latent: int) -> GP:
    """The settled GP of one latent function."""
    gp = gp.settled()
    return gp._replace(mean=gp.mean[latent])


class ExactSites(NamedTuple):
    """The exact solver on the sites of all latent functions, which share one covariance."""

    X: Array
    mask: Array
    sites: Sites

    @classmethod
    def of(cls, X: np.ndarray, sites: Sites) -> "ExactSites":
        """Padded as `Rows` are."""
        rows = Rows.padded(X, sites.value[0])
        return cls(rows.X, rows.mask, jax.device_put(_padded(sites, len(rows.mask))))

    @property
    def n_rows(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def matrix_rows(self) -> int:
        return len(self.mask)

    def log_likelihood(self, gp: GP) -> Array:
        K, jitter = gp.kernel.matrix(self.X, self.X), JITTER * gp.kernel.diagonal(self.X)
        density = jax.vmap(linalg.gaussian_log_density, (None, 0, 0, None))
        z = self.sites.value - gp.mean[:, None]
        return density(K, z, self.sites.variance + jitter, self.mask).sum()

    def held_out(self, gp: GP) -> Callable[[Sites], tuple[Belief, float]]:
        """What `propagate` needs, for any sites on these rows."""
        gp, n = gp.settled(), self.n_rows
        K, prior = covariances(gp.kernel, self.X, self.X)
        jitter = JITTER * np.asarray(prior)

        def given(sites: Sites) -> tuple[Belief, float]:
            value, variance = _padded(sites, self.matrix_rows)
            rows = zip(value - gp.mean[:, None], variance + jitter, strict=True)
            results = [_held_out(K, z, noise, self.mask) for z, noise in rows]
            mean, whole, log_density = map(np.array, zip(*results, strict=True))
            belief = gp.mean[:, None] + mean[:, :n], np.maximum(whole - variance, 0)[:, :n]
            return belief, log_density.sum()

        return given

    def condition(self, gp: GP) -> list[Conditioned]:
        """The posterior of each latent function."""
        zeros = np.zeros(self.matrix_rows)
        return [
            Exact(Rows(self.X, value, variance, self.mask, zeros)).condition(latent_gp(gp, k))[0]  # type: ignore[arg-type]
            for k, (value, variance) in enumerate(zip(*jax.device_get(self.sites), strict=True))
        ]


def exact_bytes(n_rows: int, n_latents: int) -> int:
    """The peak of conditioning every latent function on these rows."""
    return factorization_bytes(n_rows) + 8 * n_latents * n_rows**2


def _padded(sites: Sites, size: int) -> Sites:
    return Sites._make(linalg.pad_rows(it.T, size).T for it in sites)


@quick_jit
def _held_out(K: Array, z: Array, noise: Array, mask: Array) -> tuple[Array, Array, Array]:
    posterior = linalg.condition(K, z, noise, mask)
    return *linalg.leave_one_out(posterior, z), linalg.log_density_of(posterior, z * mask)
