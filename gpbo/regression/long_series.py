"""From a fit on a sample of a long series to one on all of it, by the solver along time."""

from dataclasses import replace

import numpy as np

from gpbo.core.along_time import along_time_bytes
from gpbo.core.memory import require_memory
from gpbo.core.state_space import Timeline, carried_by_points, state_size, timeline_of
from gpbo.regression import methods
from gpbo.regression.censoring import with_stand_ins
from gpbo.regression.fit import Fit
from gpbo.regression.forecast_kernel import AlongTimeAndOthers
from gpbo.regression.problem import Problem
from gpbo.regression.refinement import Refined

_POINTS, _MORE_POINTS, _MORE_UP_TO = 128, 512, 200_000  # the last in rows
_RUNS, _RUN_ROWS, _SCATTERED_ROWS = 6, 1024, 2048
_TOLERANCE, _MAX_ITER = 1e-4, 40
_FAINT = 0.01  # of the noise variance
_ROUNDS = 2  # the second clears the neighbours that an outlier made suspect in the first


def on_all_rows(sampled: Refined, problem: Problem) -> Refined:
    """Find outliers and level shifts among all rows, and climb on to the mode of more rows."""
    fit = _without_faint_harmonics(sampled.fit)
    timeline = timeline_of(fit.gp.kernel)
    assert timeline
    Z = _points(problem, sampled.inliers, fit, timeline)
    size = state_size(fit.gp.kernel, timeline) + len(Z)
    needed = along_time_bytes(len(problem.y), size, len(problem.columns))
    require_memory(needed, f"A series of {len(problem.y):,} rows", "Fit its later part.")

    problem = replace(problem, timeline=timeline, points=Z)
    with np.errstate(invalid="ignore", divide="ignore"):  # an outlier may lie beyond a pole
        kept = np.isfinite(fit.target.to_model(problem.y))
    kept[sampled.problem.positions[~sampled.kept]] = False
    refined = Refined(problem, kept, fit)
    for _ in range(_ROUNDS):
        refined = refined._replace(problem=with_stand_ins(refined, refined.problem))
    if problem.settings.adapts_noise:
        refined = _with_outliers_and_shifts(refined)
    fit = refined.fit
    end = fit.climbed(_runs(refined.inliers, timeline).without_copies(), _TOLERANCE, _MAX_ITER)
    return refined._replace(fit=fit._replace(gp=end.gp))


def _points(problem: Problem, sample: Problem, fit: Fit, timeline: Timeline) -> np.ndarray:
    """Inducing points for the terms without a state: many more if the other inputs need them."""
    if not (carried := carried_by_points(fit.gp.kernel, timeline)):
        return problem.X[:0]
    negligible, kernel = methods.NEGLIGIBLE * fit.noise, fit.gp.kernel
    Z = problem.inducing_points(carried, _POINTS, negligible)
    if isinstance(kernel, AlongTimeAndOthers) and kernel.others and len(problem.y) <= _MORE_UP_TO:
        others = fit._replace(gp=fit.gp._replace(kernel=kernel.others))
        own = problem.inducing_points(others.kernel, _POINTS, negligible)
        if methods.missed_variance(sample, others, own) > methods.TOLERABLE:
            return problem.inducing_points(carried, _MORE_POINTS, negligible)
    return Z


def _with_outliers_and_shifts(refined: Refined) -> Refined:
    errors = refined.errors()
    for _ in range(_ROUNDS):
        kept = ~refined.outliers(errors, refined.problem)
        if (kept == refined.kept).all():
            break
        refined = refined._replace(kept=kept)
        errors = refined.errors()
    return refined.with_level_shifts(errors)


def _runs(problem: Problem, timeline: Timeline) -> Problem:
    """Unbroken runs of rows, the last among them, and scattered rows for what changes slowly."""
    order, n = timeline.order(problem.X), len(problem.y)
    if n <= _RUNS * _RUN_ROWS + _SCATTERED_ROWS:
        return problem
    starts = np.linspace(0, n - _RUN_ROWS, _RUNS).astype(int)
    runs = order[starts[:, None] + np.arange(_RUN_ROWS)].ravel()
    others = problem.rng.choice(np.delete(np.arange(n), runs), _SCATTERED_ROWS, replace=False)
    return problem.rows(np.r_[runs, others])


def _without_faint_harmonics(fit: Fit) -> Fit:
    """The solver's cost grows with their square."""
    if not isinstance(kernel := fit.gp.kernel, AlongTimeAndOthers):
        return fit
    return fit._replace(gp=fit.gp._replace(kernel=kernel.trimmed(_FAINT * fit.noise)))
