"""Expectation propagation (Minka, 2001; Rasmussen and Williams, 2006, section 3.6).

A row's cavity is what the other rows expect of its latent value. Its site is the Gaussian
observation that moves the cavity as the row's own likelihood would. The rest is ordinary
regression, with any solver, and with the sites held the marginal likelihood has the right slope in
the hyperparameters.
"""

from typing import Any, NamedTuple

import numpy as np

from gpbo.core.likelihoods.heavy_tailed import gaussian_noise_for
from gpbo.core.likelihoods.interface import Moments, Tilted
from gpbo.core.process import GP, Rows, Sites
from gpbo.core.solvers.interface import Solver

_DAMPING = 0.7  # all sites move at once, and would overshoot
_SHARPEST = 1e-6  # a site's least variance, over that of its distance from the cavity's mean
_TOLERANCE, _MAX_SWEEPS = 2e-5, 30


class Propagated(NamedTuple):
    """Rows whose sites have settled, their posterior, and the log marginal likelihood."""

    rows: Rows
    posterior: Any
    log_likelihood: float


def propagate(gp: GP, solver: Solver, rows: Rows, tolerance: float = _TOLERANCE) -> Propagated:
    """Update the sites until one more sweep would move the fit by under `tolerance` nats a site."""
    gp, on = gp.settled(), gp.needs_sites(rows)
    condition = solver.conditioner(gp, rows.X)
    for sweep in range(1, _MAX_SWEEPS + 1):
        posterior, log_likelihood = condition(rows)
        cavity = _with_other_copies(gp, rows, solver.leave_one_out(posterior, rows))
        update = _Update.of(gp, rows, cavity)
        if sweep == _MAX_SWEEPS or not update.distance() > tolerance:
            break
        rows = rows._replace(sites=rows.sites.put(on, update.damped(gp.mean)))
    old = update.rows.sites
    sites = update.scaled(old)
    log_likelihood += np.sum(update.rows.weight * (sites.log_scale - old.log_scale))
    return Propagated(rows._replace(sites=rows.sites.put(on, sites)), posterior, log_likelihood)


def sites_under(gp: GP, rows: Rows, cavity: Moments) -> Sites:
    """Those that suit these cavities: where propagation starts, or one step of it."""
    if not (on := gp.needs_sites(rows)).any():
        return rows.sites
    update = _Update.of(gp.settled(), rows, cavity)
    return rows.sites.put(on, update.with_moments(*update.matched()))


def _with_other_copies(gp: GP, rows: Rows, cavity: Moments) -> Moments:
    """A row that weighs more than 1 leaves only one of its copies out."""
    z, noise, _ = gp.observe(rows)
    trust = cavity.variance * np.maximum(1 - 1 / rows.weight, 0)
    gain = trust / (trust + noise + 1e-300)
    mean = cavity.mean + gain * (z + gp.mean[..., None] - cavity.mean)
    return Moments(mean, cavity.variance * (1 - gain))


class _Update(NamedTuple):
    """The rows that need sites. Values count from each row's warp(y), as a site's shift does."""

    rows: Rows
    cavity: Moments
    noise: np.ndarray  # σ²
    mixed: Sites  # the Gaussian noise that stands for any heavy tails
    tilted: Tilted  # under that noise
    log_slope: np.ndarray  # of the warp, which a density has and a probability has not

    @classmethod
    def of(cls, gp: GP, rows: Rows, cavity: Moments) -> "_Update":
        on, likelihood, warp = gp.needs_sites(rows), gp.likelihood, gp.warp
        rows, cavity = rows.take(on), Moments._make(it[..., on] for it in cavity)
        noise, mixed = gp.noise.at(rows.X), Sites.none(len(rows.y))
        if likelihood.tails:
            mixed = gaussian_noise_for(likelihood, rows.y, warp, cavity, noise, rows.variance)
        shift, variance = mixed.moments(noise)
        noisy = Moments(cavity.mean - shift, cavity.variance + variance + rows.variance)
        tilted = likelihood.tilted(rows.y, warp, noisy)
        if likelihood.tails:
            tilted = tilted._replace(log_normalizer=mixed.log_scale)
        cavity = Moments(cavity.mean - warp.apply(rows.y), cavity.variance)
        return cls(rows, cavity, noise, mixed, tilted, np.log(warp.slope(rows.y)))

    def moments(self, sites: Sites) -> tuple[np.ndarray, np.ndarray]:
        """Where these observe each row, and with what variance in all."""
        shift, variance = sites.moments(self.noise)
        return shift, variance + self.rows.variance

    def matched(self) -> tuple[np.ndarray, np.ndarray]:
        """The same of the sites that have the tilted distribution's moments."""
        total = 1 / self.tilted.curvature
        least = np.maximum(self.moments(self.mixed)[1], _SHARPEST * total)
        variance = np.maximum(total - self.cavity.variance, least)
        return self.cavity.mean + self.tilted.slope * total, variance

    def distance(self) -> float:
        """From the rows' sites to those: about the divergence between the fits, for each site."""
        (shift, variance), (mean, latent) = self.moments(self.rows.sites), self.cavity
        change = self.tilted.slope - (shift - mean) / (latent + variance)
        reach = latent + np.minimum(variance, np.quantile(variance, 0.25))
        return float(np.sum(change**2 * reach) / 2 / change.size)

    def damped(self, prior_mean: np.ndarray) -> Sites:
        """Part of the way there, in the natural parameters.

        A class says nothing of what its latent functions have in common, so that ends at its prior.
        Independent sites would take many sweeps to let it go, so they are moved there at once.
        """
        (shift, variance), (old_shift, old_variance) = self.matched(), self.moments(self.rows.sites)
        stays, moves = (1 - _DAMPING) / old_variance, _DAMPING / variance
        total = stays + moves
        shift = (stays * old_shift + moves * shift) / total
        if prior_mean.size > 1:
            fitted = self.rows.y + self.cavity.mean + self.cavity.variance * self.tilted.slope
            shift -= np.mean(fitted - prior_mean[:, None], axis=0)
        return self.with_moments(shift, 1 / total)

    def with_moments(self, shift: np.ndarray, variance: np.ndarray) -> Sites:
        """Such sites, of which only the tails' part follows the noise while it is optimized."""
        mixed, (own_shift, own_variance) = self.mixed, self.moments(self.mixed)
        variance = np.maximum(mixed.variance + (variance - own_variance), 0.0)
        return self.scaled(mixed._replace(shift=mixed.shift + shift - own_shift, variance=variance))

    def scaled(self, sites: Sites) -> Sites:
        """So that they give each row its own probability under its cavity."""
        shift, variance = self.moments(sites)
        total = self.cavity.variance + variance
        log_density = -0.5 * ((shift - self.cavity.mean) ** 2 / total + np.log(2 * np.pi * total))
        log_density = np.atleast_2d(log_density).sum(axis=0) + self.log_slope
        return sites._replace(log_scale=self.tilted.log_normalizer - log_density)
