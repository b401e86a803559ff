"""From a fit on a sample of a long series to one on all of it, by the solver along time."""

from dataclasses import replace

import numpy as np

from gpbo.core.kernel import Sum
from gpbo.core.memory import require_memory
from gpbo.core.solvers.along_time import AlongTime
from gpbo.core.solvers.interface import Solver
from gpbo.core.solvers.state_space import Timeline, carried_by_points, timeline_of
from gpbo.estimators.fitting.first_fit import with_gaps_weighed
from gpbo.estimators.fitting.fit import Fit
from gpbo.estimators.fitting.inducing import NEGLIGIBLE, TOLERABLE, inducing_points, sums_of
from gpbo.estimators.fitting.own_scales import with_own_scales
from gpbo.estimators.fitting.refinement import with_change_points
from gpbo.estimators.fitting.tails import reweighed
from gpbo.estimators.problem import Problem
from gpbo.estimators.series.forecast_kernel import trimmed
from gpbo.estimators.series.frequency import next_times
from gpbo.estimators.series.samples import runs_along

_POINTS, _MORE_POINTS, _MORE_UP_TO = 128, 512, 200_000  # the last in rows
_LATEST_POINTS = 96
_STEPS_AHEAD = np.r_[:44, np.geomspace(48, 1000, 12).astype(int)]  # each at first, then ever fewer
_TOLERANCE, _MAX_ITER = 3e-4, 40
_FAINT = 0.01  # of the noise variance: a harmonic costs the solver more than that is worth


def along_time_on_all_rows(sampled: Fit, problem: Problem) -> Fit:
    """Find outliers and change points among all rows, and optimize on more of them."""
    timeline = timeline_of(sampled.gp.kernel)
    assert timeline
    if len(sampled.problem) == len(problem):
        return replace(sampled, solver=along_time_solver_for(sampled))
    fit = sampled.on(with_gaps_weighed(sampled, problem))
    if fit.structure.timeline and sampled.is_representative:
        fit = replace(fit, gp=fit.gp._replace(kernel=trimmed(fit.gp.kernel, _FAINT * fit.noise)))
    fit = replace(fit, solver=AlongTime(timeline, _points(problem, sampled, timeline)))
    final = _with_later_points(fit.solver, problem, timeline)
    needed = final.bytes_needed(fit.gp, problem.X)
    require_memory(needed, f"A series of {len(problem):,} rows", "Fit its later part.")

    fit = with_change_points(judged := _judged(fit))
    if (refitted := with_own_scales(fit)) is fit:
        runs = fit.on(fit.inliers.take(runs_along(fit.inliers, timeline)).without_copies())
        refitted = replace(fit, gp=runs.optimized(_TOLERANCE, _MAX_ITER).gp)
    refitted = replace(refitted, draws=())
    # Once more under the final kernel, which also clears the neighbours of an outlier.
    is_plain = judged.kept.all() and not judged.gp.needs_sites(judged.rows).any()
    return replace(refitted if is_plain else _judged(refitted), solver=final)


def along_time_solver_for(fit: Fit) -> Solver:
    """For a fit on all rows."""
    timeline = timeline_of(fit.gp.kernel)
    assert timeline
    solver = AlongTime(timeline, _points(fit.problem, fit, timeline))
    return _with_later_points(solver, fit.problem, timeline)


def _judged(fit: Fit) -> Fit:
    return (
        reweighed(fit, fit.cavity)[0]
        if fit.problem.settings.adapts_noise
        else fit.with_sites_of(fit)
    )


def _points(problem: Problem, sampled: Fit, timeline: Timeline) -> np.ndarray:
    """Inducing points for the terms without a state: many more if the other inputs need them."""
    if not (carried := carried_by_points(sampled.gp.kernel, timeline)):
        return problem.X[:0]
    terms = [
        (it, {k for leaf in it.leaves() for k in leaf.bound_columns}) for it in carried.terms()
    ]
    points, negligible, limit = [problem.X[:0]], NEGLIGIBLE * sampled.noise, _POINTS
    if timeline.series:
        points = [_shared_times(problem, timeline)]
        terms = [it for it in terms if it[1] - {timeline.time, *timeline.series}]
    timeless = [term for term, inputs in terms if timeline.time not in inputs]
    if timeless and len(problem) <= _MORE_UP_TO:
        others = replace(sampled, gp=sampled.gp._replace(kernel=Sum.of(*timeless)))
        missed = sums_of(others, inducing_points(problem, others.kernel, limit, negligible)).missed
        limit = _MORE_POINTS if missed > TOLERABLE * len(sampled.problem) else limit
    if terms:
        points.append(inducing_points(problem, Sum.of(*(it[0] for it in terms)), limit, negligible))
    return np.unique(np.vstack(points), axis=0)


def _shared_times(problem: Problem, timeline: Timeline) -> np.ndarray:
    """What several series share at each time is rough, and matters most at the end."""
    times = np.unique(problem.X[:, timeline.time])
    early = np.linspace(0, max(len(times) - _LATEST_POINTS, 0), _POINTS - _LATEST_POINTS + 1)
    return _at(np.union1d(times[early.astype(int)], times[-_LATEST_POINTS:]), problem, timeline)


def _with_later_points(solver: Solver, problem: Problem, timeline: Timeline) -> Solver:
    """Several series err together in a forecast, but only through points that lie there."""
    if not timeline.series or not len(solver.Z):
        return solver
    times, field = problem.X[:, timeline.time], problem.table.fields[timeline.time]
    later = next_times(times, times.max(keepdims=True), 1 + _STEPS_AHEAD[-1], field.is_date)[0]
    return AlongTime(timeline, np.vstack([solver.Z, _at(later[_STEPS_AHEAD], problem, timeline)]))


def _at(times: np.ndarray, problem: Problem, timeline: Timeline) -> np.ndarray:
    """One row, at each of these."""
    rows = np.tile(problem.X[0], (len(times), 1))
    rows[:, timeline.time] = times
    return rows
