"""From a fit on a sample to one on more of the table's rows."""

from dataclasses import replace

import numpy as np

from gpbo.core.propagation import propagate
from gpbo.estimators.fitting.first_fit import with_gaps_weighed
from gpbo.estimators.fitting.fit import LOOSE, Fit
from gpbo.estimators.fitting.refinement import with_change_points
from gpbo.estimators.fitting.tails import reweighed
from gpbo.estimators.problem import Problem

_TOLERANCE = 2e-3  # nats a row in two steps, which would narrow an interval by 0.2%


def extended(fit: Fit, problem: Problem) -> Fit:
    """On these rows, whose gaps, sites and outliers it judges as it stands."""
    if len(fit.problem) == len(problem.table.y):
        return fit
    problem = with_gaps_weighed(fit, problem)
    if not problem.settings.adapts_noise:
        return fit.on(problem)
    cavity = fit.cavity_at(problem)
    fit = reweighed(fit.on(problem, cavity), cavity)[0]
    # All draws share the tails and the mean, which may have moved.
    draws = (fit.gp.with_noise(**it.noise._asdict())._replace(kernel=it.kernel) for it in fit.draws)
    return replace(fit, draws=tuple(draws))


def optimized_on_more_rows(fit: Fit, sample: Problem) -> Fit:
    """A classifier's first sample may be too small to show an interaction, so all inputs return."""
    fit = with_change_points(extended(fit, sample.without_copies()))
    return (
        _with_every_input(fit).optimized(LOOSE) if sample.n_latents else fit.optimized(_TOLERANCE)
    )


def _with_every_input(fit: Fit) -> Fit:
    values, typical = fit.numbers.value, fit.numbers.typical
    return fit.with_values(
        np.where(fit.numbers.of_unit("length"), values.clip(max=typical), values)
    )


def with_settled_sites(fit: Fit) -> Fit:
    """For classes, which rest on their sites alone. A value's first is close enough."""
    if not fit.problem.n_latents:
        return fit
    return replace(fit, sites=propagate(fit.gp, fit.solver, fit.rows).rows.sites)
