"""Expectation propagation (Minka, 2001; Rasmussen and Williams, 2006, section 3.6).

A row's cavity is what the other rows expect of its latent value. Its site is the Gaussian
observation that moves the cavity as the row's own likelihood would. The rest is ordinary
regression, with any solver, and with the sites held the marginal likelihood has the right slope in
the hyperparameters.
"""

from typing import Any, NamedTuple

import numpy as np

from gpbo.core.likelihoods.interface import Moments, Tilted
from gpbo.core.process import GP, Rows, Sites
from gpbo.core.solvers.interface import Solver

_DAMPING = 0.7  # all sites move at once, and would overshoot
_SHARPEST = 1e-6  # a site's least variance, over that of its distance from the cavity's mean
_TOLERANCE, _MAX_SWEEPS = 2e-3, 30


class Propagated(NamedTuple):
    """Rows whose sites have settled, their posterior, and the log marginal likelihood."""

    rows: Rows
    posterior: Any
    log_likelihood: float


def propagate(gp: GP, solver: Solver, rows: Rows, tolerance: float = _TOLERANCE) -> Propagated:
    """Update the sites until the rows' leave-one-out probabilities change by under `tolerance`."""
    gp, on, earlier = gp.settled(), gp.needs_sites(rows), np.inf
    condition = solver.conditioner(gp, rows.X)
    for sweep in range(1, _MAX_SWEEPS + 1):
        posterior, log_likelihood = condition(rows)
        update = _Update.of(gp, rows, solver.leave_one_out(posterior, rows))
        probabilities = np.exp(update.tilted.log_normalizer)
        if sweep == _MAX_SWEEPS or not np.mean((probabilities - earlier) ** 2) > tolerance**2:
            break
        rows, earlier = rows._replace(sites=rows.sites.put(on, update.damped())), probabilities
    sites = update.scaled(*update.rows.sites[:2])
    log_likelihood += np.sum(sites.log_scale - update.rows.sites.log_scale)
    return Propagated(rows._replace(sites=rows.sites.put(on, sites)), posterior, log_likelihood)


def sites_under(gp: GP, rows: Rows, cavity: Moments) -> Sites:
    """Those that suit these cavities: where propagation starts, or one step of it."""
    if not (on := gp.needs_sites(rows)).any():
        return rows.sites
    update = _Update.of(gp.settled(), rows, cavity)
    return rows.sites.put(on, update.scaled(*update.matched()))


class _Update(NamedTuple):
    """The rows that need sites. Values count from each row's warp(y), as a site's shift does."""

    rows: Rows
    cavity: Moments
    noise: np.ndarray
    tilted: Tilted
    log_slope: np.ndarray  # of the warp, which a density has and a probability has not

    @classmethod
    def of(cls, gp: GP, rows: Rows, cavity: Moments) -> "_Update":
        on = gp.needs_sites(rows)
        rows, (mean, variance) = rows.take(on), (it[..., on] for it in cavity)
        noise = gp.noise.at(rows.X) + rows.variance
        tilted = gp.likelihood.tilted(rows.y, gp.warp, Moments(mean, variance + noise))
        cavity = Moments(mean - gp.warp.apply(rows.y), variance)
        return cls(rows, cavity, noise, tilted, np.log(gp.warp.slope(rows.y)))

    def matched(self) -> tuple[np.ndarray, np.ndarray]:
        """The shift and the variance that have the tilted distribution's moments."""
        total = 1 / self.tilted.curvature
        variance = np.maximum(total - self.cavity.variance - self.noise, _SHARPEST * total)
        return self.cavity.mean + self.tilted.slope * total, variance

    def damped(self) -> Sites:
        """Part of the way there, in the natural parameters."""
        (shift, variance), old = self.matched(), self.rows.sites
        stays, moves = (
            (1 - _DAMPING) / (old.variance + self.noise),
            _DAMPING / (variance + self.noise),
        )
        total = stays + moves
        return self.scaled((stays * old.shift + moves * shift) / total, 1 / total - self.noise)

    def scaled(self, shift: np.ndarray, variance: np.ndarray) -> Sites:
        """Sites that give each row its own probability under its cavity."""
        total = self.cavity.variance + self.noise + variance
        log_density = -0.5 * ((shift - self.cavity.mean) ** 2 / total + np.log(2 * np.pi * total))
        log_density = np.atleast_2d(log_density).sum(axis=0) + self.log_slope
        return Sites(shift, variance, self.tilted.log_normalizer - log_density)
