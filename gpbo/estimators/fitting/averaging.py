"""Averaging over the hyperparameters, where the rows leave them uncertain."""

from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from gpbo.core.hamiltonian import posterior_draws
from gpbo.core.likelihoods.heavy_tailed import gaussian_noise_for, without_tails
from gpbo.core.likelihoods.interface import Moments
from gpbo.core.process import Rows
from gpbo.estimators.fitting.censoring import shares_on_limits
from gpbo.estimators.fitting.fit import Fit

# Averaging changes the predictions until there are this many rows, and this many a hyperparameter.
FEW_ROWS, _ROWS_EACH = 300, 25
_DRAWS, _CHEAP_ROWS = 16, 64  # twice as many draws on so few rows
_MAX_ROWS = 1024
CHANCE = 3.0  # nats that a kernel can gain on noise alone


def is_pinned_down(fit: Fit) -> bool:
    """By its rows."""
    return bool(len(fit.problem) > max(FEW_ROWS, _ROWS_EACH * fit.numbers.free.sum()))


def with_draws(fit: Fit) -> Fit:
    """Classes get none, nor does a table or a series that is mostly censored: sites are held."""
    problem, n = fit.problem, int(fit.kept.sum())
    is_wanted = problem.settings.inference == "auto" and not problem.n_latents
    is_wanted &= shares_on_limits(fit, problem.X, problem.y).max() <= 0.5
    if not is_wanted or not fit.numbers.free.any() or n > _MAX_ROWS:
        return fit
    count = _DRAWS * (2 if n <= _CHEAP_ROWS else 1)
    draws = posterior_draws(fit.gp, fit.solver, fit.rows, count, problem.rng)
    return replace(fit, draws=tuple(draws))


def evidence_of_structure(fit: Fit) -> float:
    """By how many nats the kernel makes the rows more likely than noise or frequencies alone do."""
    if len(counts := fit.problem.counts):
        return float(fit.conditioned[1] - xlogy(counts, counts / counts.sum()).sum())
    rows, conditioned = fit.rows, fit.conditioned_draws or [fit.conditioned]
    return float(np.mean([whole for _, whole in conditioned]) - _log_likelihood_alone(fit, rows))


def _log_likelihood_alone(fit: Fit, rows: Rows) -> float:
    """That of noise around a constant, at its best variance."""
    gp = fit.gp.settled()
    if not (seen := without_tails(gp.likelihood)).needs_sites(rows.y, gp.warp).any():
        z, noise, _ = gp.observe(rows.singly())
        squares, weight = z**2 / (noise + 1e-300), rows.weight
        variance = (noise + 1e-300) * np.average(squares, weights=weight) + 1e-300
        log_scale = weight @ (np.log(gp.warp.slope(rows.y)) + rows.sites.log_scale)
        return log_scale - weight @ (z**2 / variance + np.log(2 * np.pi * variance)) / 2
    # An interval's site depends on the function, so it cannot stand in without one.
    mean, variance = (it[fit.kept] for it in fit.cavity)
    noise = gp.noise.at(rows.X) + mean.var() + variance.mean()
    level = Moments(np.full(len(noise), mean.mean()), 0 * noise)
    if gp.likelihood.tails:
        given = gp.likelihood, rows.y, gp.warp, level, noise, rows.variance
        return rows.weight @ gaussian_noise_for(*given).log_scale
    tilted = seen.tilted(rows.y, gp.warp, level._replace(variance=noise + rows.variance))
    return rows.weight @ tilted.log_normalizer
