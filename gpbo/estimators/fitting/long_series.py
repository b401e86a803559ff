"""From a fit on a sample of a long series to one on all of it, by the solver along time."""

from dataclasses import replace

import numpy as np

from gpbo.core.kernel import Sum
from gpbo.core.memory import require_memory
from gpbo.core.solvers.along_time import AlongTime
from gpbo.core.solvers.state_space import Timeline, carried_by_points, timeline_of
from gpbo.estimators.fitting.first_fit import with_gaps_weighed
from gpbo.estimators.fitting.fit import Fit
from gpbo.estimators.fitting.inducing import NEGLIGIBLE, TOLERABLE, inducing_points, sums_of
from gpbo.estimators.fitting.refinement import with_change_points
from gpbo.estimators.fitting.tails import reweighed
from gpbo.estimators.problem import Problem
from gpbo.estimators.series.forecast_kernel import trimmed

_POINTS, _MORE_POINTS, _MORE_UP_TO = 128, 512, 200_000  # the last in rows
_RUNS, _RUN_ROWS, _SCATTERED_ROWS = 6, 1024, 2048
_TOLERANCE, _MAX_ITER = 3e-4, 40
_FAINT = 0.01  # of the noise variance: a harmonic costs the solver more than that is worth


def along_time_on_all_rows(sampled: Fit, problem: Problem) -> Fit:
    """Find outliers and change points among all rows, and optimize on more of them."""
    timeline = timeline_of(sampled.gp.kernel)
    assert timeline
    if len(sampled.problem) == len(problem):
        return replace(sampled, solver=AlongTime(timeline, _points(problem, sampled, timeline)))
    fit = sampled.on(with_gaps_weighed(sampled, problem))
    if fit.structure.timeline:
        fit = replace(fit, gp=fit.gp._replace(kernel=trimmed(fit.gp.kernel, _FAINT * fit.noise)))
    fit = replace(fit, solver=AlongTime(timeline, _points(problem, sampled, timeline)))
    needed = fit.solver.bytes_needed(fit.gp, problem.X)
    require_memory(needed, f"A series of {len(problem):,} rows", "Fit its later part.")

    fit = with_change_points(judged := _judged(fit))
    runs = fit.on(_runs(fit.inliers, timeline).without_copies())
    refitted = replace(fit, gp=runs.optimized(_TOLERANCE, _MAX_ITER).gp, draws=())
    # Once more under the final kernel, which also clears the neighbours of an outlier.
    is_plain = judged.kept.all() and not judged.gp.needs_sites(judged.rows).any()
    return refitted if is_plain else _judged(refitted)


def _judged(fit: Fit) -> Fit:
    if fit.problem.settings.adapts_noise:
        return reweighed(fit, fit.cavity)[0]
    return fit.with_sites_under(fit.cavity) if fit.gp.needs_sites(fit.rows).any() else fit


def _points(problem: Problem, sampled: Fit, timeline: Timeline) -> np.ndarray:
    """Inducing points for the terms without a state: many more if the other inputs need them."""
    if not (carried := carried_by_points(sampled.gp.kernel, timeline)):
        return problem.X[:0]
    negligible, limit = NEGLIGIBLE * sampled.noise, _POINTS
    timeless = [
        term
        for term in carried.terms()
        if all(timeline.time not in leaf.bound_columns for leaf in term.leaves())
    ]
    if timeless and len(problem) <= _MORE_UP_TO:
        others = replace(sampled, gp=sampled.gp._replace(kernel=Sum.of(*timeless)))
        missed = sums_of(others, inducing_points(problem, others.kernel, limit, negligible)).missed
        limit = _MORE_POINTS if missed > TOLERABLE * len(sampled.problem) else limit
    return inducing_points(problem, carried, limit, negligible)


def _runs(problem: Problem, timeline: Timeline) -> Problem:
    """Unbroken runs of rows, the last among them, and scattered rows for what changes slowly."""
    order, n = timeline.order(problem.X), len(problem)
    if n <= _RUNS * _RUN_ROWS + _SCATTERED_ROWS:
        return problem
    starts = np.linspace(0, n - _RUN_ROWS, _RUNS).astype(int)
    runs = order[starts[:, None] + np.arange(_RUN_ROWS)].ravel()
    others = problem.rng.choice(np.delete(np.arange(n), runs), _SCATTERED_ROWS, replace=False)
    return problem.take(np.r_[runs, others])
