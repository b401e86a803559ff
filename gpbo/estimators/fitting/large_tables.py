"""From a fit on a sample of a large table to one on all of it, by the sparse solver."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array
from scipy.optimize import minimize_scalar

from gp_progress import progress_bar
from gpbo.core.compilation import quick_jit
from gpbo.core.memory import available_bytes, gradient_bytes
from gpbo.core.solvers.interface import JITTER
from gpbo.core.solvers.posterior import parts_of
from gpbo.core.solvers.sparse import Sparse, Sums
from gpbo.estimators.fitting.fit import Fit
from gpbo.estimators.fitting.inducing import NEGLIGIBLE, TOLERABLE, inducing_points, sums_of
from gpbo.estimators.fitting.more_rows import extended, with_settled_sites
from gpbo.estimators.problem import Problem

_MORE_POINTS, _MAX_WORK = (2048, 4096), 2e12  # rows times points squared: a minute or two
_TRIAL_ROWS, _TRIAL_ROWS_PER_POINT = 8192, 8
_ADAPTING_STEPS = 12
_NEGLIGIBLE_LOG_ODDS = 0.01  # a variance that no probability would show


def sparse_on_all_rows(sampled: Fit, problem: Problem, n_points: int) -> Fit:
    """With so many inducing points. Unless the user asked for that, it takes what it needs."""
    fit, settings = extended(sampled, problem), problem.settings
    watched = _with_progress_bar if settings.progress else iter
    if problem.n_latents:
        return with_settled_sites(replace(fit, solver=sparse_solver_for(fit, n_points)))

    fit = fit.with_noise(max(fit.noise, JITTER * fit.target.variance))  # the bound divides by it
    size = max(_TRIAL_ROWS, _TRIAL_ROWS_PER_POINT * (settings.n_inducing or 0))
    some = problem.rng.permutation(np.flatnonzero(fit.kept))[:size]
    sites = fit.all_rows.sites.take(some)
    trial = replace(fit, problem=fit.problem.take(some), kept=fit.kept[some], sites=sites)
    negligible = 0.0 if settings.n_inducing else NEGLIGIBLE * fit.noise
    for limit in [n_points] if settings.n_inducing else _ever_more(n_points, fit):
        Z = inducing_points(fit.inliers, fit.kernel, limit, negligible)
        sums = sums_of(trial, Z)
        if (missed := float(sums.missed) / len(some)) < TOLERABLE:
            break  # the bound is tight, so the exact optimum is its own too
    else:
        if not settings.fixed_noise:
            trial = trial.with_noise(trial.noise * (1 + missed))  # as the bound counts it
        trial = replace(trial, solver=Sparse(Z)).optimized(1e-3, _ADAPTING_STEPS)
        sums = sums_of(trial, Z)
    # Draws are of the exact likelihood, and what error bars or sites add must not be scaled.
    is_known = settings.fixed_noise or bool(problem.table.y_std.any())
    is_known |= bool(np.any(trial.rows.sites.variance > NEGLIGIBLE * trial.noise))
    if not trial.draws and not is_known:
        trial = trial.with_noise(_most_likely_noise(trial, sums))
    return replace(fit, gp=trial.gp, draws=trial.draws, solver=Sparse(Z, watched=watched))


def sparse_solver_for(fit: Fit, n_points: int, earlier: Any = None) -> Sparse:
    """The points of an `earlier` posterior stay. More cover the rows that they serve worst."""
    problem, is_fitc = fit.problem, bool(fit.problem.n_latents)
    negligible = _NEGLIGIBLE_LOG_ODDS if is_fitc else NEGLIGIBLE * fit.noise
    if earlier:
        part: Any = parts_of(earlier)[0]
        missed = part.mean_and_variances(problem.imputer.filled(problem.imputer.rows))[1]
        negligible = max(negligible if is_fitc else TOLERABLE * fit.noise, 2 * missed.max())
        Z = inducing_points(problem, fit.kernel, n_points, negligible, part.support)
    else:
        Z = inducing_points(
            problem, fit.kernel, n_points, negligible * (not problem.settings.n_inducing)
        )
    return Sparse(Z, is_fitc, _with_progress_bar if problem.settings.progress else iter)


def sparse_bytes(n_points: int, n_leaves: int) -> int:
    """The peak of a gradient of the bound."""
    return 3 * gradient_bytes(n_points, n_leaves)


def _with_progress_bar(chunks: range) -> Iterable[int]:
    return progress_bar(chunks, description="rows", enabled=True)


def _ever_more(first: int, fit: Fit) -> list[int]:
    """As far as time and memory allow."""
    n, n_leaves = len(fit.problem), len(fit.kernel.leaves())
    more = [m for m in _MORE_POINTS if m > 1.5 * first and n * m**2 <= _MAX_WORK]
    return [first, *(m for m in more if sparse_bytes(m, n_leaves) <= available_bytes())]


def _most_likely_noise(fit: Fit, sums: Sums) -> float:
    """Without what the points miss, which predictions add for themselves."""
    noise, n = fit.gp.noise.variance, len(fit.problem)

    def loss(log_factor: float) -> float:
        return n * log_factor / 2 - float(_bound_at(sums, np.exp(log_factor)))

    low = max(noise.low, JITTER * fit.target.variance)
    bounds = np.log(np.array([low, noise.high]) / fit.noise)
    return fit.noise * np.exp(minimize_scalar(loss, bounds=bounds, options={"xatol": 0.002}).x)


@quick_jit
def _bound_at(sums: Sums, factor: float) -> Array:
    """The sums give the bound at any multiple of the noise, with no further pass."""
    AAt, Az, zz, _, log_noise = sums
    return Sums(AAt / factor, Az / factor, zz / factor, 0.0, log_noise).solved()[1]
