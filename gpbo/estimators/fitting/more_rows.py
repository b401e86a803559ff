"""From a fit on a sample to one on more of the table's rows."""

from dataclasses import replace

from gpbo.core.propagation import propagate
from gpbo.estimators.fitting.first_fit import with_gaps_weighed
from gpbo.estimators.fitting.fit import Fit
from gpbo.estimators.fitting.outliers import inliers_of
from gpbo.estimators.problem import Problem


def extended(fit: Fit, problem: Problem) -> Fit:
    """On these rows, whose gaps, sites and outliers it judges as it stands."""
    if len(fit.problem) == len(problem.table.y):
        return fit
    problem = with_gaps_weighed(fit, problem)
    if not problem.settings.adapts_noise:
        return fit.on(problem)
    fit = fit.on(problem, cavity := fit.cavity_at(problem))
    return replace(fit, kept=inliers_of(fit, fit.errors(cavity)))


def with_settled_sites(fit: Fit) -> Fit:
    """For classes, which rest on their sites alone. A censored row's first is close enough."""
    if not fit.problem.n_latents:
        return fit
    return replace(fit, sites=propagate(fit.gp, fit.solver, fit.rows).rows.sites)
