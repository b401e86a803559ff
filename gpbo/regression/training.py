"""A whole fit, in order: find the mode, its limits and tails, average, and condition."""

import numpy as np
from scipy.stats import norm
from sklearn.utils import check_random_state

from gpbo.core import tails
from gpbo.core.averaging import posterior_draws
from gpbo.core.predictive import Predictive
from gpbo.core.process import GP
from gpbo.regression import methods
from gpbo.regression.censoring import censored, with_stand_ins
from gpbo.regression.fit import (
    LOOSE_TOLERANCE,
    Fit,
    require_finite,
)
from gpbo.regression.gaps import Donors
from gpbo.regression.long_series import on_all_rows
from gpbo.regression.mode import find_mode
from gpbo.regression.outliers import Errors, unless_wild, wild_log_density
from gpbo.regression.problem import Problem, StandIns
from gpbo.regression.refinement import (
    Refined,
    with_gaps_weighed,
)
from gpbo.regression.settings import Settings
from gpbo.regression.state import FittedState, Training, reference_rows
from gpbo.regression.table import Table, describe_columns
from gpbo.regression.target import possible_limits, stated_limits, with_limits
from kernels import Kernel

_FIRST_GAP_SHARE = 0.25
_DRAWS, _CHEAP_ROWS = 16, 64  # twice as many draws on so few rows
_MAX_AVERAGED_ROWS = 1024
# Over the number of rows: what choosing the model on those same rows adds to the tails' squared
# weight, and to the width. Held-out errors cannot show it, since they keep those choices.
_CHOICE_WEIGHT, _CHOICE_WIDTH = 3.0, 4.0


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
    problem = Problem(
        X, y, y_std, gap_share, StandIns.none(n), np.arange(n), columns, settings, rng
    )
    refined, method, is_settled, ranking = find_mode(problem, own, table, donors)
    if gaps.any():
        problem = with_gaps_weighed(refined, problem, table.X, donors)
    errors = refined.errors()
    refined = refined._replace(fit=_limited(refined, errors, y))
    (tail_weight, widening), refined = _margin(refined, errors), censored(refined)
    fit = refined.fit
    draws = [] if is_settled else _draws(fit, refined.inliers)
    structure = _evidence_of_structure(fit, draws, refined.inliers)
    problem = with_stand_ins(refined, problem)
    if method == "along time":
        problem, kept, fit = on_all_rows(refined, problem)
    else:
        kept = _kept(refined, problem)
        fit = _on_more_rows(refined, problem.rows(kept), methods.hyperparameter_rows(method, n))
    mode, posteriors, log_likelihood = methods.condition(method, problem.rows(kept), fit, draws)
    require_finite(log_likelihood, fit.gp)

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
        tail_weight=tail_weight,
        widening=widening,
        method=method,
        log_likelihood=log_likelihood
        + float(wild_log_density(y)[~kept].sum() + problem.stand_ins.log_ratio[kept].sum()),
        structure=structure,
        noise=float(np.median(mode.gp.noise.at(X))),
        typical_y_std=float(np.median(y_std)),
        outliers=np.flatnonzero(~kept),
        converged=fit.converged,
        n_iter=fit.n_iter,
        n_rows=n,
        search=ranking,
        reference_rows=reference_rows(X, rng),
        donors=donors,
        extent=np.array([X.min(axis=0), X.max(axis=0)]),
        training=Training(X, y, gaps, y_std, own_variance, *problem.stand_ins[:2]),
    )


def _kept(refined: Refined, problem: Problem) -> np.ndarray:
    """The mask of all rows that are no outliers, also where the fit saw only a sample."""
    if len(refined.kept) == len(problem.y) or not problem.settings.adapts_noise:
        return ~np.isin(problem.positions, refined.problem.positions[~refined.kept])
    return ~refined.outliers(refined.errors(problem), problem)


def _on_more_rows(refined: Refined, inliers: Problem, size: int) -> Fit:
    """One last climb, where all the choices were made on fewer rows than the method fits."""
    if len(refined.problem.y) > methods.CHOOSING_ROWS or size <= methods.MAX_CHOOSING_ROWS:
        return refined.fit
    return refined.fit.climbed(inliers.sample(size).without_copies(), LOOSE_TOLERANCE)


def _limited(refined: Refined, errors: Errors, all_y: np.ndarray) -> Fit:
    """The fit, with any floor or ceiling that its rows press against."""
    fit, y = refined.fit, refined.inliers.y
    if refined.problem.settings.target_range != "auto" or len(y) == 1:
        return fit
    mean, variance = errors.mean[None, refined.kept], errors.std[None, refined.kept] ** 2
    held_out = Predictive(fit.gp.warp, mean + fit.gp.mean, variance, 0 * variance)
    possible = possible_limits(unless_wild(all_y, refined.problem.y, y), "auto")
    return fit._replace(gp=fit.gp._replace(warp=with_limits(fit.gp.warp, possible, y, held_out)))


def _margin(refined: Refined, errors: Errors) -> tuple[float, float]:
    """The weight of the tails and the widening, from errors that no limit has cut short."""
    problem, settings, n = refined.problem, refined.problem.settings, int(refined.kept.sum())
    if not settings.adapts_noise or settings.inference != "auto" or n == 1:
        return 0.0, 1.0
    whole = refined.kept & ~np.isin(problem.y, refined.fit.gp.warp.limits)
    square = tails.weight_of(errors.standardized[whole]) ** 2 + _CHOICE_WEIGHT / n
    return min(square**0.5, tails.MAX_WEIGHT), 1 + _CHOICE_WIDTH / n


def _draws(fit: Fit, problem: Problem) -> list[GP]:
    """Draws of the hyperparameters, or none where their mode is enough."""
    n, is_free = len(problem.y), fit.numbers.free.any()
    if problem.settings.inference != "auto" or not is_free or n > _MAX_AVERAGED_ROWS:
        return []
    n_draws = _DRAWS * (2 if n <= _CHEAP_ROWS else 1)
    return posterior_draws(fit.gp, problem.solver(fit.target), n_draws, problem.rng)


def _evidence_of_structure(fit: Fit, draws: list[GP], problem: Problem) -> float:
    """By how many nats the kernel makes the rows more likely than the same noise alone does."""
    solver, z = problem.solver(fit.target), problem.z(fit.target)
    gains = []
    for gp in draws[::2] or [fit.gp]:
        noise = problem.noise(gp.settled(), fit.target) + 1e-300
        alone = norm.logpdf(z, scale=np.sqrt(noise * np.mean(z**2 / noise)) + 1e-300).sum()
        gains.append(solver.condition(gp)[1] - alone - np.log(fit.gp.warp.slope(problem.y)).sum())
    return float(np.mean(gains))
