"""Refining a first fit: change points, heteroscedastic noise, and a richer kernel.

Each is looked for in the held-out errors or by a trial. A table that shows none keeps its fit.
"""

from dataclasses import replace

import numpy as np

from gpbo.core.inference import compiled_log_prior
from gpbo.core.kernel import Sum
from gpbo.estimators.fitting.fit import ROUGH, Fit
from gpbo.estimators.series.change_points import find_change_points
from gpbo.estimators.series.forecast_kernel import step_at
from gpbo.estimators.structure.heteroscedasticity import find_heteroscedasticity
from kernels import SquaredExponential

_FIRST_OVER_SECOND = 15


def with_change_points(fit: Fit) -> Fit:
    """Along time, with a term for each step of the level, which is yet to be optimized."""
    if not (timeline := fit.structure.timeline) or not fit.problem.settings.adapts_noise:
        return fit
    errors, columns = fit.errors(), fit.problem.columns
    weighted = (errors.standardized / errors.std)[fit.kept]
    for time in find_change_points(fit.inliers.X, weighted, timeline):
        fit = fit.with_term(step_at(time, columns, timeline, fit.target.variance))
    return fit


def with_heteroscedastic_noise(fit: Fit) -> Fit:
    """With a variance that follows the inputs, which is yet to be optimized."""
    problem = fit.problem
    if not problem.settings.adapts_noise or len(problem) == 1:
        return fit
    errors = fit.errors()
    found = find_heteroscedasticity(
        problem.X, problem.columns, errors.mean, np.nan_to_num(errors.standardized)
    )
    return replace(fit, gp=fit.gp.with_noise(heteroscedasticity=found)) if found else fit


def with_second_joint_term(fit: Fit) -> Fit:
    """Let the default's terms go their own ways, beside one more smooth function of all inputs.

    Rows enough can show two interactions on different scales. The richer kernel is kept if it
    gains what the Bayesian information criterion asks of the new term, and is tried only where the
    first joint term is worth many times that.
    """
    *others, joint = fit.kernel.leaves()
    cost = (len(joint.bound_columns) + 1) * np.log(fit.kept.sum()) / 2
    flattened = Sum.of(*others, joint.changed(variance=0.0))
    without = replace(fit, gp=fit.gp._replace(kernel=flattened)).conditioned[1]
    if fit.log_likelihood - without < _FIRST_OVER_SECOND * cost:
        return fit
    variance = joint.settings()["variance"] / 3
    second = SquaredExponential(variance=variance, inputs=joint.inputs, straighten=joint.straighten)
    needed = fit.log_likelihood + cost
    richer = fit.with_kernel(fit.kernel + second)
    richer = richer.optimized(ROUGH, to_beat=needed + float(compiled_log_prior(richer.gp)))
    return richer if richer.log_likelihood > needed else fit
