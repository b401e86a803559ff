"""A whole fit, in order: choose a method, find the mode, fit the noise, average, condition."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import norm
from sklearn.utils import check_random_state

from gpbo.core.averaging import posterior_draws
from gpbo.core.predictive import Predictive
from gpbo.core.process import GP
from gpbo.regression import methods
from gpbo.regression.default_kernel import DefaultKernel
from gpbo.regression.fit import ROUGH_TOLERANCE, TOLERANCE, Fit, fit_kernel, require_finite_fit
from gpbo.regression.gaps import Donors
from gpbo.regression.outliers import wild_log_density
from gpbo.regression.problem import Problem
from gpbo.regression.refinement import (
    Refined,
    adapt_noise,
    with_gaps_weighed,
    with_second_joint_term,
)
from gpbo.regression.search import search_kernel
from gpbo.regression.settings import Settings
from gpbo.regression.state import FittedState, Training
from gpbo.regression.table import Table, describe_columns
from gpbo.regression.target import candidate_targets, stated_limits, with_limits
from kernels import Kernel

_REFERENCE_ROWS = 512
_FIRST_GAP_SHARE = 0.25
_DRAWS, _CHEAP_ROWS = 16, 64  # twice as many draws on so few rows
_LOOSE_TOLERANCE = 3e-5
# Averaging changes the predictions until there are this many rows, and this many a hyperparameter.
_UNSETTLED_ROWS, _UNSETTLED_ROWS_EACH, _MAX_AVERAGED_ROWS = 300, 25, 1000


def train(settings: Settings, table: Table) -> FittedState:
    """Fit a table. The caller turns on 64-bit mode."""
    rng = np.random.default_rng(check_random_state(settings.random_state).randint(2**31))
    donors, gaps = Donors.among(table.X, table.fields, rng), np.isnan(table.X)
    X, y, y_std, n = donors.filled(table.X), table.y, table.y_std, len(table.y)
    columns = describe_columns(X, table.fields)
    stated_limits(y, settings.target_range)
    own = settings.kernel.as_written(columns) if isinstance(settings.kernel, Kernel) else None
    settings = settings.on_held_scale(own.entries(columns) if own else [])
    gap_share = _FIRST_GAP_SHARE * gaps.any(axis=1)
    problem = Problem(X, y, y_std, gap_share, np.arange(n), columns, settings, rng)
    method = methods.choose_method(settings, n, len(own.leaves()) if own else 3)

    sample = problem.sample(methods.hyperparameter_rows(method, n)).without_copies()
    refined, is_settled = _most_probable(
        sample, [own] if own else DefaultKernel.readings(sample.X, columns), table, donors
    )
    ranking = None
    if settings.kernel == "auto":
        fit, ranking = search_kernel(refined.inliers, refined.fit)
        refined = refined._replace(fit=fit)
    if gaps.any():
        problem = with_gaps_weighed(refined, problem, table.X, donors)
    kept = _kept(refined, problem)
    fit = _limited(refined)
    is_settled |= n > methods.hyperparameter_rows(method, n)
    draws = [] if is_settled else _draws(fit, refined.inliers)
    structure = _evidence_of_structure(fit, draws, refined.inliers)
    mode, posteriors, log_likelihood = methods.condition(method, problem.rows(kept), fit, draws)
    require_finite_fit(fit._replace(height=log_likelihood))

    with np.errstate(invalid="ignore", divide="ignore"):  # an outlier may lie beyond a pole
        own_variance = np.nan_to_num(problem.own_variance(fit.target))
    return FittedState(
        fields=table.fields,
        columns=columns,
        from_frame=table.from_frame,
        target_name=table.target_name,
        target_mean=float(y.mean()),
        mode=mode,
        draws=posteriors,
        method=method,
        log_likelihood=log_likelihood + float(wild_log_density(y)[~kept].sum()),
        structure=structure,
        noise=float(np.median(mode.gp.noise.at(X))),
        typical_y_std=float(np.median(y_std)),
        outliers=np.flatnonzero(~kept),
        converged=fit.converged,
        n_iter=fit.n_iter,
        n_rows=n,
        search=ranking,
        reference_rows=X[rng.choice(n, min(n, _REFERENCE_ROWS), replace=False)],
        donors=donors,
        extent=np.array([X.min(axis=0), X.max(axis=0)]),
        training=Training(X, y, gaps, y_std, own_variance),
    )


def _most_probable(
    problem: Problem, kernels: Sequence[Kernel | DefaultKernel], table: Table, donors: Donors
) -> tuple[Refined, bool]:
    """The mode of the posterior, and whether there are rows enough to pin it down."""
    settings = problem.settings
    is_default, has_gaps = isinstance(kernels[0], DefaultKernel), problem.gap_share.any()
    is_plain = not (is_default or has_gaps or settings.adapts_noise)
    tolerance = TOLERANCE if is_plain or len(problem.y) <= _UNSETTLED_ROWS else _LOOSE_TOLERANCE

    def fit_afresh(rows: Problem) -> Fit:
        targets = candidate_targets(rows.y, settings.target_transform, settings.target_range)
        return fit_kernel(rows, kernels, targets, tolerance if is_plain else ROUGH_TOLERANCE)

    refined = Refined(problem, np.ones(len(problem.y), bool), fit_afresh(problem))
    if len(problem.y) == 1:
        return refined, False
    n_free = refined.fit.numbers.free.sum()
    is_settled = len(problem.y) > max(_UNSETTLED_ROWS, _UNSETTLED_ROWS_EACH * n_free)
    if has_gaps:
        problem = with_gaps_weighed(refined, problem, table.X, donors)
        refined = Refined(problem, refined.kept, refined.fit.climbed(problem, ROUGH_TOLERANCE))
    if settings.adapts_noise:
        refined = adapt_noise(refined, fit_afresh)
    if is_default and is_settled:
        refined = with_second_joint_term(refined)
    if has_gaps:
        refined = refined._replace(problem=with_gaps_weighed(refined, problem, table.X, donors))
    if not is_plain:
        refined = refined._replace(fit=refined.fit.climbed(refined.inliers, tolerance))
    return refined, is_settled


def _kept(refined: Refined, problem: Problem) -> np.ndarray:
    """The mask of all rows that are no outliers, also where the fit saw only a sample."""
    if len(refined.kept) == len(problem.y) or not problem.settings.adapts_noise:
        return ~np.isin(problem.positions, refined.problem.positions[~refined.kept])
    return ~refined.outliers(refined.errors(problem), problem)


def _limited(refined: Refined) -> Fit:
    """The fit, with any floor or ceiling that its rows press against."""
    fit, y = refined.fit, refined.inliers.y
    if refined.problem.settings.target_range != "auto" or len(y) == 1:
        return fit
    errors = refined.errors()
    mean, variance = errors.mean[None, refined.kept], errors.std[None, refined.kept] ** 2
    held_out = Predictive(fit.gp.warp, mean + fit.gp.mean, variance, 0 * variance)
    return fit._replace(gp=fit.gp._replace(warp=with_limits(fit.gp.warp, y, held_out)))


def _draws(fit: Fit, problem: Problem) -> list[GP]:
    """Draws of the hyperparameters, or none where their mode is enough."""
    n, is_free = len(problem.y), fit.numbers.free.any()
    if problem.settings.inference != "auto" or not is_free or n > _MAX_AVERAGED_ROWS:
        return []
    n_draws = _DRAWS * (2 if n <= _CHEAP_ROWS else 1)
    return posterior_draws(fit.gp, problem.solver(fit.target), n_draws, problem.rng)


def _evidence_of_structure(fit: Fit, draws: list[GP], problem: Problem) -> float:
    """By how many nats the kernel makes the rows more likely than the same noise alone does."""
    solver, z = problem.solver(fit.target), fit.target.to_model(problem.y)
    gains = []
    for gp in draws[::2] or [fit.gp]:
        noise = gp.settled().noise.at(problem.X) + problem.own_variance(fit.target) + 1e-300
        alone = norm.logpdf(z, scale=np.sqrt(noise * np.mean(z**2 / noise)) + 1e-300).sum()
        gains.append(solver.condition(gp)[1] - alone - np.log(fit.gp.warp.slope(problem.y)).sum())
    return float(np.mean(gains))
