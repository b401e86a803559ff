"""Averaging over the hyperparameters, where the rows leave them uncertain."""

from dataclasses import replace

import numpy as np
from scipy.special import xlogy
from scipy.stats import norm

from gpbo.core.hamiltonian import posterior_draws
from gpbo.estimators.fitting.fit import Fit

# Averaging changes the predictions until there are this many rows, and this many a hyperparameter.
FEW_ROWS, _ROWS_EACH = 300, 25
_DRAWS, _CHEAP_ROWS = 16, 64  # twice as many draws on so few rows
_MAX_ROWS = 1024


def is_pinned_down(fit: Fit) -> bool:
    """By its rows. However long a series is, it shows few of its slowest changes."""
    enough = max(FEW_ROWS, _ROWS_EACH * fit.numbers.free.sum())
    return len(fit.problem) > enough and not fit.structure.timeline


def with_draws(fit: Fit) -> Fit:
    """A classifier gets none: with the sites held they lean toward too small a variance."""
    problem, n = fit.problem, int(fit.kept.sum())
    is_wanted = problem.settings.inference == "auto" and not problem.n_latents
    if not is_wanted or not fit.numbers.free.any() or n > _MAX_ROWS:
        return fit
    count = _DRAWS * (2 if n <= _CHEAP_ROWS else 1)
    return replace(
        fit, draws=tuple(posterior_draws(fit.gp, fit.solver, fit.rows, count, problem.rng))
    )


def evidence_of_structure(fit: Fit) -> float:
    """By how many nats the kernel makes the rows more likely than noise or frequencies alone do."""
    if len(counts := fit.problem.counts):
        return float(fit.conditioned[1] - xlogy(counts, counts / counts.sum()).sum())
    gains = []
    for gp in fit.draws[::2] or [fit.gp]:
        z, noise, log_scale = gp.settled().observe(fit.rows)
        noise = noise + 1e-300
        alone = norm.logpdf(z, scale=np.sqrt(noise * np.mean(z**2 / noise)) + 1e-300).sum()
        whole = fit.solver.condition(gp, fit.rows)[1] if fit.draws else fit.conditioned[1]
        gains.append(whole - alone - log_scale)
    return float(np.mean(gains))
