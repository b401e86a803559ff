"""Averaging over the hyperparameters, where the rows leave them uncertain."""

from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from gpbo.core.hamiltonian import posterior_draws
from gpbo.estimators.fitting.fit import Fit

# Averaging changes the predictions until there are this many rows, and this many a hyperparameter.
FEW_ROWS, _ROWS_EACH = 300, 25
_DRAWS, _CHEAP_ROWS = 16, 64  # twice as many draws on so few rows
_MAX_ROWS = 1024


def is_pinned_down(fit: Fit) -> bool:
    """By its rows."""
    return bool(len(fit.problem) > max(FEW_ROWS, _ROWS_EACH * fit.numbers.free.sum()))


def with_draws(fit: Fit) -> Fit:
    """A classifier gets none: with the sites held they lean toward too small a variance."""
    problem, n = fit.problem, int(fit.kept.sum())
    is_wanted = problem.settings.inference == "auto" and not problem.n_latents
    if not is_wanted or not fit.numbers.free.any() or n > _MAX_ROWS:
        return fit
    count = _DRAWS * (2 if n <= _CHEAP_ROWS else 1)
    draws = posterior_draws(fit.gp, fit.solver, fit.rows, count, problem.rng)
    return replace(fit, draws=tuple(draws))


def evidence_of_structure(fit: Fit) -> float:
    """By how many nats the kernel makes the rows more likely than noise or frequencies alone do."""
    if len(counts := fit.problem.counts):
        return float(fit.conditioned[1] - xlogy(counts, counts / counts.sum()).sum())
    gains, rows = [], fit.rows
    for posterior, whole in fit.conditioned_draws or [fit.conditioned]:
        z, noise, log_scale = posterior.gp.observe(rows)
        noise = noise + 1e-300
        variance = noise * np.mean(z**2 / noise) + 1e-300
        gains.append(whole - log_scale + np.sum(z**2 / variance + np.log(2 * np.pi * variance)) / 2)
    return float(np.mean(gains))
