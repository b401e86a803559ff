"""More rows for a fitted model, whose hyperparameters are kept.

The solver goes on from its posterior, and the new rows are judged as those of a fit are. All rows
are taken up again only if they outgrow that solver, or a series changes or is new.
"""

import warnings
from dataclasses import is_dataclass, replace
from typing import Any

import numpy as np

from gpbo.core.likelihoods.interface import Moments
from gpbo.core.likelihoods.ordinal import OrderedClasses
from gpbo.core.memory import require_memory
from gpbo.core.process import GP
from gpbo.core.solvers.interface import Continued
from gpbo.core.solvers.posterior import moments_at
from gpbo.core.solvers.state_space import timeline_of
from gpbo.estimators.columns.placeholders import codes, outages
from gpbo.estimators.columns.table import BY_ROW, Table
from gpbo.estimators.fitting.first_fit import gap_variances
from gpbo.estimators.fitting.fit import Fit
from gpbo.estimators.fitting.methods import METHODS, Method, choose_methods
from gpbo.estimators.fitting.more_rows import with_settled_sites
from gpbo.estimators.fitting.outliers import held_out, log_density_of_outliers
from gpbo.estimators.fitting.own_scales import with_new_series
from gpbo.estimators.fitting.refinement import with_change_points
from gpbo.estimators.fitting.tails import are_too_many, judged
from gpbo.estimators.problem import Problem
from gpbo.estimators.series.forecast_kernel import ForecastKernel
from gpbo.estimators.series.many_series import ManySeries
from gpbo.estimators.settings import Settings
from gpbo.estimators.state import FittedState, Training, reference_sample
from gpbo.estimators.structure.interface import AsGiven, Structure
from gpbo.estimators.structure.target import Target, stated_limits
from gpbo.estimators.training import train
from kernels import BaseKernel, Scale

_SURPRISING = 4.0  # standard deviations


def update(settings: Settings, state: FittedState, new: Table) -> FittedState:
    """Rows that the model cannot hold call for a whole new fit."""
    stated_limits(new.y, settings.target_range)
    blanks = np.r_[state.blanks, state.n_rows + len(state.blanks) + new.blanks]
    state = _with_fields(state, new)
    if not len(new.y):
        return state._replace(blanks=blanks)
    table = _joined(state, new)._replace(blanks=blanks)
    is_new = np.arange(len(table.y)) >= len(table.y) - len(new.y)
    is_whole = state.training or len(state.classes)
    usual = table.y if is_whole else np.r_[state.usual_values(), table.y]
    is_placeholder = codes(table.y, usual) & settings.adapts_noise
    if reason := _ruled_out(state, new, is_placeholder[is_new]):
        return _fitted_again(settings, state, table, reason)

    whole = _as_fit(settings, state, table, is_new, is_placeholder)
    method = _method_for(state, whole)
    goes_on = isinstance(state.solver, method.solver)
    solver: Any = method.solver_for(whole, state.mode if goes_on else None)
    job = f"A model of {state.n_rows + len(new.y):,} rows"
    require_memory(solver.bytes_needed(whole.gp, whole.problem.X), job, 'Fit with method="sparse".')

    later = replace(whole, problem=whole.problem.take(is_new), kept=whole.kept[is_new], sites=None)
    whole, solver = replace(whole, solver=solver), Continued(solver, state.mode)
    cavity = moments_at(state.mode, later.problem.X)
    later = judged(replace(later, solver=solver), cavity, whole)
    is_surprising, sized = _is_surprising(later, cavity, whole), with_new_series(whole, is_new)
    if not goes_on or sized is not whole or (is_surprising and whole.structure.timeline):
        updated, fit = _taken_up_again(state, _with_rows_of(sized, later, is_new), is_new)
    else:
        if len(new.classes):
            later = with_settled_sites(later)
        elif later.kept.any() and (is_surprising or later.gp.needs_sites(later.rows).any()):
            later = judged(later, later.cavity, whole)
        updated, fit = _continued(state, _with_rows_of(whole, later, is_new), later)
    errors = ~fit.kept & fit.problem.has_value
    if errors[is_new].any() and are_too_many(errors.sum(), state.n_rows + len(new.y)):
        return _fitted_again(settings, state, table, f"{errors.sum():,} values so far off")
    return _updated(updated, fit, method, is_new)


def _fitted_again(settings: Settings, state: FittedState, table: Table, reason: str) -> FittedState:
    cause = f"The model of {state.target_name!r} cannot hold {reason}"
    if not state.training:
        raise ValueError(f"{cause}, and was saved without its rows. Call fit on all of them.")
    warnings.warn(f"{cause}, so all its rows are fitted again.", stacklevel=4)
    return train(settings, table)


def _with_fields(state: FittedState, new: Table) -> FittedState:
    """Its kernels tell the new labels apart, which they took for one and the same."""
    columns = [
        column._replace(n_levels=len(field.categories))
        for column, field in zip(state.columns, new.fields, strict=True)
    ]
    if columns == state.columns:
        return state

    def rebound(leaf: BaseKernel) -> BaseKernel:
        if type(leaf).matrix is not BaseKernel.matrix:  # it compares codes, and has no one-hot
            return leaf
        levels = zip(leaf.bound_columns, leaf.bound_levels, strict=True)
        return leaf.changed(bound_levels=tuple(columns[k].n_levels or n for k, n in levels))

    def of(posterior: Any) -> Any:
        kernel = posterior.gp.kernel
        gp = posterior.gp._replace(kernel=kernel.with_leaves(map(rebound, kernel.leaves())))
        return replace(posterior, gp=gp) if is_dataclass(posterior) else posterior._replace(gp=gp)  # type: ignore[type-var]

    mode, *draws = map(of, [state.mode, *state.draws])
    return state._replace(fields=new.fields, columns=columns, mode=mode, draws=draws)


def _joined(state: FittedState, new: Table) -> Table:
    """With the earlier rows, if it has them."""
    if not state.training:
        return new
    old = state.table("")
    if len(old.classes):
        old = old._replace(y=new.classes.searchsorted(old.classes)[old.y.astype(int)] * 1.0)
    rows: Any = {name: np.concatenate([getattr(old, name), getattr(new, name)]) for name in BY_ROW}
    return new._replace(**rows, target_name=old.target_name)


def _ruled_out(state: FittedState, new: Table, is_placeholder: np.ndarray) -> str:
    gp, y = state.mode.gp, new.y[~is_placeholder]
    low, high = state.extent
    for k in np.flatnonzero((low == high) & (np.abs(new.X - low) > 0).any(axis=0)):
        return f"other values of {state.fields[k].name!r}, which was constant"
    if len(new.classes):
        others = np.setdiff1d(new.classes, state.classes).tolist()
        return f"the new classes {others}" if others else ""
    with np.errstate(invalid="ignore", divide="ignore"):
        is_possible = np.isfinite(gp.warp.apply(y)) & (y == y.clip(*gp.warp.limits))
    is_possible &= (y % 1 == 0) | (not gp.likelihood.step)
    return "" if is_possible.all() else f"the value {y[~is_possible][0]:g}"


def _as_fit(
    settings: Settings,
    state: FittedState,
    table: Table,
    is_new: np.ndarray,
    is_placeholder: np.ndarray,
) -> Fit:
    """The model on all rows. The new ones have no sites yet."""
    gp, n, X = state.mode.gp, len(table.y), state.imputer.filled(table.X[is_new])
    X = np.vstack([state.training.rows.X, X]) if state.training else X
    rng = settings.generator()
    by_row = np.arange(n), X, table.weights, np.zeros(n)
    rest = settings, rng, lambda: None, is_placeholder
    is_ordinal = isinstance(gp.likelihood, OrderedClasses)
    problem = Problem(table, *by_row, state.imputer, state.columns, *rest, is_ordinal)
    structure = _structure(state, problem)
    if structure.timeline:
        dead = outages(X, table.y, structure.timeline)
        problem = replace(problem, placeholders=problem.placeholders | dead)
    kept = problem.has_value | ~is_new
    kept[state.outliers if state.training else []] = False
    target = (
        Target.of_classes(problem.n_latents) if problem.n_latents else _target(gp, table.y[kept])
    )
    fit = Fit(problem, structure, target, gp, kept, solver=state.solver)
    shares = gap_variances(state.mode, problem.take(is_new)) / target.variance
    if state.training:
        old = state.training.rows
        shares = np.r_[(old.variance - fit.all_rows.variance[~is_new]) / target.variance, shares]
        fit = replace(fit, sites=fit.all_rows.sites.put(~is_new, old.sites))
    return replace(fit, problem=replace(problem, gap_share=shares))


def _target(gp: GP, y: np.ndarray) -> Target:
    return Target(gp.warp, gp.mean, (len(y) and gp.warp.apply(y).var()) or 1.0)


def _structure(state: FittedState, problem: Problem) -> Structure:
    """Enough of it to add a change point or a series."""
    timeline = timeline_of(state.kernel)
    if state.calibration.time is None or not timeline or not state.training:
        return AsGiven(state.kernel)
    reading: Any = timeline, state.columns, [], None, 0.0, None, problem
    scales = [leaf for leaf in state.kernel.leaves() if isinstance(leaf, Scale)]
    return replace(ManySeries(*reading), scale=scales[0]) if scales else ForecastKernel(*reading)


def _method_for(state: FittedState, whole: Fit) -> Method:
    """Its own, unless the rows have outgrown exact algebra."""
    own = METHODS[state.method](whole.problem, [whole.structure])
    if own.solver is not Method.solver:
        return own
    return next(it for it in choose_methods(whole.problem, [whole.structure]) if it.suits(whole))


def _is_surprising(fit: Fit, cavity: Moments, whole: Fit) -> bool:
    if not fit.problem.settings.adapts_noise:
        return False
    rows = held_out(fit, cavity, whole).take(fit.problem.has_value)
    return bool(np.any(np.abs(rows.residual) > _SURPRISING * rows.std))


def _with_rows_of(whole: Fit, later: Fit, is_new: np.ndarray) -> Fit:
    sites = whole.all_rows.sites.put(is_new, later.all_rows.sites)
    return replace(whole, kept=np.r_[whole.kept[~is_new], later.kept], sites=sites)


def _continued(state: FittedState, fit: Fit, later: Fit) -> tuple[FittedState, Fit]:
    """Its posteriors with the later rows too."""
    is_old = np.arange(len(fit.problem)) < later.problem.positions[0]
    of_errors = log_density_of_outliers(replace(fit, kept=fit.kept | is_old))
    log_likelihood = state.log_likelihood + of_errors
    if later.kept.any():
        mode, gain = later.conditioned
        draws = [Continued(fit.solver, it).condition(it.gp, later.rows)[0] for it in state.draws]
        state = state._replace(mode=mode, draws=draws, solver=fit.solver)
        log_likelihood += gain
    return state._replace(log_likelihood=log_likelihood), fit


def _taken_up_again(state: FittedState, fit: Fit, is_new: np.ndarray) -> tuple[FittedState, Fit]:
    """Later rows may bear out an earlier one that stood alone, as the start of a lasting shift."""
    if fit.problem.n_latents:
        fit = with_settled_sites(fit)
    elif (changed := with_change_points(fit := judged(fit, fit.cavity, fit))) is not fit:
        fit = judged(changed, changed.cavity, changed)
    added = fit.gp.kernel.terms()[len(state.kernel.terms()) :]
    gps = [with_new_series(replace(fit, gp=it.gp), is_new).gp for it in state.draws]
    fit = replace(fit, draws=tuple(gp._replace(kernel=sum(added, gp.kernel)) for gp in gps))
    (mode, log_likelihood), draws = fit.conditioned, [it for it, _ in fit.conditioned_draws]
    log_likelihood += log_density_of_outliers(fit)
    return state._replace(
        mode=mode, draws=draws, solver=fit.solver, log_likelihood=log_likelihood
    ), fit


def _updated(state: FittedState, fit: Fit, method: Method, is_new: np.ndarray) -> FittedState:
    """With what it says of its rows brought up to date."""
    problem, table, new = fit.problem, fit.problem.table, fit.problem.take(is_new)
    fit.require_finite(state.log_likelihood)
    # A model that was saved without its rows knows them by a sample, of rows that weigh alike.
    earlier = state.reference_rows[: 0 if state.training else None]
    shares = np.r_[np.full(len(earlier), state.n_rows / max(len(earlier), 1)), table.weights]
    values = np.r_[np.full(len(earlier), state.target_mean), table.y]
    start, calibration = state.n_rows - np.sum(~is_new), state.calibration
    if calibration.highest is not None:
        calibration = calibration._replace(
            highest=float(fit.inliers.y.max(initial=calibration.highest))
        )
    return state._replace(
        target_mean=float(np.average(values, weights=shares)),
        counts=state.counts + new.counts,
        calibration=calibration,
        method=method.name,
        outliers=np.r_[state.outliers[state.outliers < start], start + np.flatnonzero(~fit.kept)],
        blanks=table.blanks,
        n_rows=state.n_rows + len(new),
        reference_rows=reference_sample(np.vstack([earlier, problem.X]), shares, problem.rng),
        extent=np.quantile(np.vstack([state.extent, new.X]), [0, 1], axis=0),
        training=state.training and Training(fit.all_rows, np.isnan(table.X), table.y_std),
    )
